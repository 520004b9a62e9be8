"""New job: what is shown is what is trained, each guess can be changed, and each error stands beside its field."""

import re

import pytest
from playwright.sync_api import expect

from tests.evaluating import as_csv
from tests.files import table, workbook
from tests.live import JOBS
from tests.page.driving import (
    MARKUP,
    NEW_JOB,
    button,
    choose,
    drop,
    field,
    held_back,
    is_firefox,
    labelled_csv,
    link,
    main,
    posted,
    ready,
    run_the_code,
    shown,
    status,
    type_in,
    until,
    visit,
)

PAIRS = [[f"What is {n}?", f"It is {n}.", f"Qu'est {n}?"] for n in range(30)]


def test_start_trains_the_file_that_is_shown_and_only_once(page, service):
    before = len(service.get(JOBS, limit=1000)["data"])
    visit(page, service, NEW_JOB)
    choose(page, "first.csv", as_csv(PAIRS, ("question", "answer", "autre"), ";"))
    ready(page)
    with held_back(page, "**/previews") as previews:
        with held_back(page, "**/v1/files") as uploads:
            choose(page, "second.csv", labelled_csv(40))
            until(page, lambda: uploads)
            expect(main(page)).not_to_contain_text("first.csv")
            button(page, "Start training").click(force=True)
        until(page, lambda: previews)
        expect(main(page)).to_contain_text("second.csv")
        button(page, "Start training").click(force=True)
    ready(page).dblclick()
    expect(status(page)).to_have_text("succeeded")
    jobs = service.get(JOBS, limit=1000)["data"]
    assert (len(jobs), jobs[0]["training_filename"]) == (before + 1, "second.csv")


def test_the_sheet_and_one_column_of_a_pair_can_be_changed(page, service):
    visit(page, service, NEW_JOB)
    sheets = {
        "Help": [["question", "answer", MARKUP], *PAIRS],
        "Other": [["left", "right"], *(row[:2] for row in PAIRS)],
    }
    choose(page, "book.xlsx", workbook(**sheets))
    expect(shown(page, "Sheet")).to_have_text("Found: Help")
    field(page, "Input column").select_option(MARKUP)
    ready(page)
    expect(field(page, "Answer column")).to_have_value("answer")
    page.get_by_text("The data as the model will see it").click()
    expect(page.locator("pre.text").first).to_contain_text("Qu'est")

    field(page, "Sheet").select_option("Other")
    expect(field(page, "Input column")).to_have_attribute("aria-invalid", "true")
    expect(field(page, "Input column")).to_have_value(MARKUP)
    field(page, "Input column").select_option("right")
    field(page, "Answer column").select_option("left")
    expect(main(page)).to_contain_text("learn to write a reply, as in “left”")


def test_an_error_stands_beside_its_field_in_the_pages_words(page, service):
    visit(page, service, f"{NEW_JOB}&training_file={service.upload()}&hyperparameters.learning_rate=fast")
    page.set_viewport_size({"width": 400, "height": 700})
    expect(page.get_by_role("alert")).to_be_in_viewport()
    button(page, "Show the field").click()
    rate = field(page, "Learning rate")
    expect(rate).to_be_focused()
    expect(rate).to_be_in_viewport()
    expect(rate).to_have_accessible_description(re.compile("^'fast' is not a number"))

    fault = {"message": "The preview process was killed.", "type": "server_error", "param": None, "code": "task_failed"}
    page.route("**/previews", lambda route: route.fulfill(status=500, json={"error": fault}), times=1)
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.press("Delete")
    expect(page.get_by_role("alert")).to_have_text(fault["message"])
    button(page, "Try again").click()
    ready(page)

    drop(page, "a.pdf", "%PDF-1.4")
    expect(page.locator(".card .field-error")).to_contain_text("a.pdf: the PDF is damaged")
    expect(button(page, "Start training")).to_be_disabled()


def test_a_folders_hidden_parts_are_listed_and_its_code_runs_anywhere(page, service, tmp_path):
    if is_firefox(page):
        pytest.skip("Firefox's driver cannot choose a folder")
    for name in ("a.txt", "inner/é.md", ".hidden", ".git/config"):
        (path := tmp_path / "notes" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"Text of {name}")
    visit(page, service, f"{NEW_JOB}&suffix=copied&data.special_tokens=false")
    page.locator("input[webkitdirectory]").set_input_files(tmp_path / "notes")
    expect(main(page)).to_contain_text("Read as zip, utf-8: 2 documents")
    for text in ("Skipped, since they are hidden:", "notes/.git/", "notes/.hidden"):
        expect(main(page)).to_contain_text(text)
    expect(page.get_by_role("cell", name="notes.zip/.hidden")).to_have_count(0)
    job = service.cancel(run_the_code(page, cwd=tmp_path))
    assert (job["suffix"], job["training_filename"]) == ("copied", "notes.zip")


def test_several_files_of_one_name_are_told_apart(page, service):
    visit(page, service, NEW_JOB)
    texts = [f"Where is my order number {n}?" for n in range(12)]
    tables = [table([("text", "team"), *zip(texts, "ab" * 6, strict=True)]), table([("text",), *zip(texts)])]
    files = [{"name": "export.csv", "mimeType": "text/csv", "buffer": each.encode()} for each in tables]
    page.locator("input[type=file]").first.set_input_files(files)
    expect(main(page)).to_contain_text("files.zip/export (2).csv: this lacks 'team'")


def test_every_option_reaches_the_job_and_run_again_brings_it_back(page, service):
    visit(page, service, "new?model=local:gpt2")
    field(page, "Base model").select_option(label="Another, by its name…")
    type_in(page, "Its name", "local:llama")
    type_in(page, "Minutes you have", "0.01")
    field(page, "Train").select_option(label="LoRA adapters")
    type_in(page, "LoRA rank", "2")
    type_in(page, "System message", 'Be "brief".')
    type_in(page, "Name", "auto")  # in other settings, this word stands for the default
    page.get_by_text("More settings").click()
    type_in(page, "Other settings", '{"sample_prompts": [], "hyperparameters": {"max_grad_norm": null}}')
    header = ("question", "answer", "autre")
    choose(page, "held.csv", as_csv(PAIRS[:4], header), "Choose a validation file")
    choose(page, "pairs.csv", as_csv(PAIRS, header))
    type_in(page, "Prompt template", "{autre} {question}")
    page.get_by_role("button", name=re.compile(r"\d warning")).click()
    expect(page.get_by_text("4 of these 4 examples are also in the training data")).to_be_in_viewport()
    ready(page).click()
    expect(status(page)).to_have_text("succeeded")
    first = service.get(JOBS)["data"][0]
    request = service.get(f"{JOBS}/{first['id']}/request")
    assert request == {
        "model": "local:llama",
        "training_file": first["training_file"],
        "validation_file": first["validation_file"],
        "suffix": "auto",
        "lora": {"rank": 2},
        "budget": {"seconds": 0.6, "fit": True},
        "data": {"system": 'Be "brief".', "prompt_template": "{autre} {question}"},
        "hyperparameters": {"max_grad_norm": None},
        "sample_prompts": [],
    }

    link(page, "Run again").dblclick()
    type_in(page, "LoRA rank", "4")
    expect(page).to_have_url(re.compile("lora.rank=4"))
    page.reload()
    expect(main(page)).to_contain_text("held.csv")
    ready(page).click()
    expect(status(page)).to_be_visible()
    second, before = service.get(JOBS)["data"][:2]
    service.cancel(second["id"])
    assert before["id"] == first["id"]
    assert service.get(f"{JOBS}/{second['id']}/request") == request | {"lora": {"rank": 4}}


def test_wrong_minutes_are_named(page, service):
    visit(page, service, f"new?model=local:gpt2&training_file={service.upload()}&minutes=0")
    expect(field(page, "Minutes you have")).to_have_accessible_description(re.compile("^Give a number of minutes"))
    type_in(page, "Minutes you have", "1,5")
    page.get_by_text("More settings").click()
    type_in(page, "Epochs", "2")
    expect(field(page, "Epochs")).to_have_accessible_description(
        re.compile("no effect, since “Minutes you have” chooses")
    )


def test_a_message_unfolds_the_settings_that_it_names_and_leads_to_them(page, service):
    visit(page, service, f"{NEW_JOB}&sweep=on")
    choose(page, "old.csv", as_csv(PAIRS, ("question", "answer", "à part")).decode().encode("cp1252"))
    expect(field(page, "Encoding")).to_be_visible()
    button(page, "Go to “Encoding”").click()
    expect(field(page, "Encoding")).to_be_focused()

    type_in(page, "Minutes you have", "1")
    expect(field(page, "Steps")).to_be_visible()
    button(page, "Go to “Minutes you have”").click()
    expect(field(page, "Minutes you have")).to_be_focused()
    page.keyboard.press("Backspace")

    type_in(page, "LoRA rank to try", "2,4")
    expect(button(page, "Start training")).to_be_disabled()
    button(page, "Go to “Train”").click()
    expect(field(page, "Train")).to_be_focused()
    field(page, "Train").select_option(label="LoRA adapters")
    ready(page, "Start 2 jobs")


def test_what_is_typed_is_sent_as_it_is_meant_or_refused_before_start(page, service):
    visit(page, service, f"{NEW_JOB}&training_file={service.upload()}&sweep=on&lora=on")
    page.get_by_text("More settings").click()
    for label, wrong, message, right in [
        ("Name", "x" * 65, "at most 64 characters", "x"),
        ("Weight decay", "1,500", "can mean 1.5 or 1500", "0,5"),
        ("Warm-up steps", "2,5", "not a whole number", "1,000"),
        ("Learning rate to try", "0,001,0,003", "not a number", "0,001; 0,003"),
        ("Other settings", '{"suffix": "y"}', "“Name” has a value in its own field", '{"lora": {"alpha": 3}}'),
    ]:
        type_in(page, label, wrong)
        expect(field(page, label)).to_have_accessible_description(re.compile(message))
        expect(page.get_by_role("button", name=re.compile("^Start"))).to_be_disabled()
        type_in(page, label, right)
    expect(field(page, "Learning rate to try")).to_have_accessible_description("Read as 0.001 and 0.003")
    page.route("**/sweeps", lambda route: route.abort())
    with page.expect_request("**/sweeps"):
        ready(page, "Start 2 jobs").click()
    job, grid = posted(page, "/sweeps")[-1].values()
    assert grid == {"hyperparameters.learning_rate": [0.001, 0.003]}
    assert job["hyperparameters"] == {"max_steps": 2, "weight_decay": 0.5, "warmup_steps": 1000}
    assert job["lora"] == {"alpha": 3}


def test_a_comma_parts_numbers_only_where_it_cannot_be_inside_one(page, service):
    lists = {
        "0,001, 0,003": [[0.001], [0.003]],
        "0,001 0,003,": [[0.001], [0.003]],
        "0.001,0.003": [[0.001], [0.003]],
        "1e-4,3e-4": [[1e-4], [3e-4]],
        "1,5e-4": [[1.5e-4]],
        "0x10 1e999": [[], []],
    }
    whole = {"0,1,2": [[0], [1], [2]], "64,128": [[64], [128]], "1,024": [[1024]], "1,5; 2": [[], [2]]}
    visit(page, service, "machines")
    script = """async ([texts, isWhole]) => {
        const { listedNumbers, readingsOf } = await import("/static/page/lib/numbers.js");
        return texts.map((text) => listedNumbers(text, isWhole).map((each) => readingsOf(each, isWhole)));
    }"""
    assert page.evaluate(script, [list(lists), False]) == list(lists.values())
    assert page.evaluate(script, [list(whole), True]) == list(whole.values())
