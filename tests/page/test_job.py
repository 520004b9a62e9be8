"""A job's screen: its verdict, its checkpoints and downloads, files to fill in, and its NPU."""

import io
import json
import re
import zipfile

import pytest
from openpyxl import load_workbook
from playwright.sync_api import expect

from benchmarks.load import add_steps
from tests import evaluating, tiny
from tests.evaluating import EVALUATIONS, from_csv
from tests.files import workbook
from tests.live import ENDLESS, JOBS
from tests.page.driving import (
    MARKUP,
    button,
    choose,
    drop,
    field,
    labelled_csv,
    link,
    main,
    posted,
    saved,
    shown,
    status,
    type_in,
    until,
    visit,
    wait_for_updates,
)
from tiletune.engine.npu.ledger import Ledger
from tiletune.engine.npu.options import NpuOptions
from tiletune.engine.npu.recorder import Call


def test_overfitting_and_diverging_are_told_apart(page, service, text_jobs):
    overfit, wild = text_jobs
    undecided = overfit | {"status": "paused", "results": overfit["results"] | {"chosen_step": None}}
    page.route(f"**/jobs/{overfit['id']}", lambda route: route.fulfill(json=undecided))
    visit(page, service, f"jobs/{overfit['id']}")
    expect(main(page)).to_contain_text("The model overfits")
    expect(main(page)).not_to_contain_text("diverged")
    best = overfit["results"]["best_step"]
    expect(link(page, f"Use step {best}")).to_have_attribute("href", f"#/jobs/{overfit['id']}/use?checkpoint={best}")
    visit(page, service, f"jobs/{wild['id']}")
    expect(main(page)).to_contain_text("Training has diverged")
    expect(main(page)).not_to_contain_text("overfits")


def test_every_screen_shows_the_figures_of_a_model_that_is_not_the_last_step(page, service, text_jobs):
    job = text_jobs[0]
    results = job["results"]
    step, own, last = results["chosen_step"], f"{results['chosen_valid_loss']:.3f}", f"{results['valid_loss']:.3f}"
    assert step < 90
    visit(page, service, f"jobs/{job['id']}")
    expect(page.locator(".lead")).to_contain_text(f"to {own}.")
    expect(main(page)).to_contain_text(re.compile(f"The model is step {step} of 90.*{last}"))
    expect(main(page)).to_contain_text("After step 90, which is not the model")
    expect(page.locator("aside [aria-current]")).to_contain_text(re.compile(f"loss {own}.*step {step} of 90"))

    link(page, "Use").click()
    expect(shown(page, "Checkpoint")).to_contain_text(f"Step {step}, the model")
    with page.expect_download() as download:
        button(page, "Download the model").click()
    weights = zipfile.ZipFile(saved(download)).read("model.safetensors")
    assert weights == service.download(job["id"]).read("model.safetensors")

    link(page, "Try it").click()
    expect(shown(page, "Checkpoint")).to_contain_text(f"Step {step}, the model")
    field(page, "Checkpoint").select_option(label="Step 90, the latest")
    expect(field(page, "Checkpoint")).to_have_value(f"{job['fine_tuned_model']}:ckpt-step-90")

    visit(page, service, f"compare?jobs={job['id']}")
    expect(page.get_by_role("group", name="Results")).to_contain_text(re.compile(f"step {step} of 90.*{own}"))


def test_one_hard_batch_is_not_called_diverging_while_the_model_improves(page, service, label_job):
    assert label_job["results"]["valid_loss"] < label_job["results"]["initial_valid_loss"]
    metrics = service.get(f"{JOBS}/{label_job['id']}/metrics")
    metrics["data"] = [metrics["data"][1] | {"train_loss": 0.1}, metrics["data"][-1] | {"train_loss": 1.5}]
    page.route("**/metrics?*", lambda route: route.fulfill(json=metrics))
    visit(page, service, f"jobs/{label_job['id']}")
    expect(main(page)).to_contain_text("The trained model is right")
    expect(main(page)).not_to_contain_text("diverged")


def test_a_download_makes_its_export_once_and_says_if_the_service_is_away(page, service, label_job):
    asked = []
    page.on("request", lambda request: "/download?" in request.url and asked.append(request.resource_type))
    visit(page, service, f"jobs/{label_job['id']}/use")
    with page.expect_download() as download:
        button(page, "Download the model").click()
    assert zipfile.ZipFile(saved(download)).testzip() is None
    assert asked == ["document"]

    page.context.set_offline(True)
    button(page, "Download the model").click()
    expect(main(page).get_by_role("alert")).to_contain_text("The service is not answering")


def test_a_live_job_obeys_its_buttons_and_keeps_the_chosen_checkpoint(page, service):
    job_id = service.submit(ENDLESS, eval_every=100_000)
    visit(page, service, f"jobs/{job_id}/use")
    expect(main(page)).to_contain_text("left (estimated)")
    button(page, "Pause").click()
    expect(status(page)).to_have_text("paused")
    first = service.job(job_id)["progress"]["step"]
    expect(page.locator(".progress")).to_have_text(f"Step {first:,} of 1,000,000.")
    field(page, "Checkpoint").select_option(str(first))
    button(page, "Resume").click()
    service.until(job_id, step=first + 1)
    button(page, "Cancel").click()
    expect(status(page)).to_have_text("cancelled")
    expect(field(page, "Checkpoint").get_by_role("option")).to_have_count(2)
    expect(field(page, "Checkpoint")).to_have_value(str(first))
    expect(main(page)).not_to_contain_text(re.compile("left|Waiting|Saving"))

    (service.data_dir / f"jobs/{job_id}/checkpoints/step-{first}/model.safetensors").write_bytes(b"")
    button(page, "Download the model").click()
    expect(page.get_by_role("alert")).to_contain_text(f"The checkpoint of step {first} is damaged")

    add_steps(service.data_dir, job_id, 5000)
    visit(page, service, f"jobs/{job_id}/training")
    page.reload()
    expect(page.get_by_role("group", name="Loss")).to_have_attribute("data-points", re.compile(r"^[45]\d\d$"))
    button(page, "Delete").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("New job")
    page.go_back()
    expect(page.get_by_role("alert")).to_contain_text("There is no such job")


def test_a_running_job_shows_no_figure_of_its_base_and_swaps_no_checkpoint(page, service):
    job_id = service.submit(ENDLESS, eval_every=100_000)
    service.until(job_id, step=1)
    visit(page, service, f"jobs/{job_id}/training")
    expect(page.locator(".figures div", has_text="Validation loss")).to_contain_text("– no step has been checked")
    expect(page.get_by_role("list", name="Log")).to_contain_text("on 1 thread.")
    drop(page, "early.txt", "The wind")
    expect(main(page).get_by_role("alert")).to_contain_text("The file was not read. This job has saved no weights yet")

    first = service.pause_after(job_id, 1)
    field(page, "Checkpoint").select_option(str(first))
    expect(link(page, "Try it")).to_have_attribute("href", f"#/playground?model={job_id}")
    button(page, "Try again").click()
    expect(main(page)).to_contain_text("The model's loss on this text")
    last = first
    for _ in range(2):
        service.post(f"{JOBS}/{job_id}/resume")
        last = service.pause_after(job_id, last + 1)
    service.cancel(job_id)
    page.reload()
    expect(shown(page, "Checkpoint")).to_have_text(f"Step {first:,}, no longer kept")
    expect(button(page, "Download the model")).to_have_count(0)
    drop(page, "late.txt", "The rain")
    expect(main(page).get_by_role("alert")).to_contain_text(f"The file was not read. Step {first:,} is no longer kept")
    field(page, "Checkpoint").select_option(str(last))
    expect(button(page, "Download the model")).to_be_visible()
    button(page, "Change how it is read").click()
    expect(main(page)).to_contain_text(re.compile(f"Its checkpoint is no longer kept, so .* step {last} will answer"))


def test_the_choices_on_use_outlast_a_reload_and_other_screens(page, service, label_job):
    kept = service.get(f"{JOBS}/{label_job['id']}/checkpoints")["data"]
    other = next(each for each in kept if not each["chosen"])
    visit(page, service, f"jobs/{label_job['id']}/use")
    field(page, "Checkpoint").select_option(str(other["step_number"]))
    field(page, "Size").select_option("bfloat16")
    link(page, "Results").click()
    page.reload()
    expect(link(page, "Try it")).to_have_attribute("href", re.compile(f"ckpt-step-{other['step_number']}$"))
    link(page, "Machines").click()
    visit(page, service, f"jobs/{label_job['id']}")
    link(page, "Use").click()
    page.reload()
    with page.expect_download() as download:
        button(page, "Download the model").click()
    wanted = service.download(label_job["id"], checkpoint=other["step_number"], dtype="bfloat16")
    assert zipfile.ZipFile(saved(download)).read("model.safetensors") == wanted.read("model.safetensors")


@pytest.fixture
def _forgetting_evaluations(service, label_job):
    """Leaves none for the other tests to find on the shared job."""
    yield
    for evaluation in service.get(EVALUATIONS, job=label_job["id"])["data"]:
        service.http.delete(f"{EVALUATIONS}/{evaluation['id']}")


def card_of(page, name):
    """Returns the latest evaluation of a file."""
    return page.locator(".card", has=page.get_by_role("heading", name=name)).first


@pytest.mark.usefixtures("_forgetting_evaluations")
def test_a_wrong_guess_of_sheet_header_or_column_is_corrected(page, service, label_job):
    visit(page, service, f"jobs/{label_job['id']}/use")
    march = [["1: the sun", "x"], ["2: the rain", None], [None, "y"]]
    choose(page, "months.xlsx", workbook(April=[["text"], ["9: the wind"]], March=[["text", "remark"], *march]))
    card = card_of(page, "months.xlsx")
    field(card, "Sheet").select_option("April")
    button(card, "Read it again").click()
    expect(card).to_contain_text("1 row filled in.")
    expect(card).to_contain_text("Read as Excel (xlsx) · sheet “April” · with a header · input “text”")
    button(card, "Change how it is read").click()
    field(card, "Sheet").select_option("March")
    page.reload()
    expect(field(card, "Sheet")).to_have_value("March")
    button(card, "Read it again").click()
    expect(card).to_contain_text("2 rows filled in, and 1 skipped.")

    button(card, "Change how it is read").click()
    field(card, "Input column").select_option("remark")
    button(card, "Read it again").click()
    expect(card.get_by_role("list", name="Predictions").locator(".prompt").first).to_have_text("x")
    expect(card).to_contain_text("sheet “March” · with a header · input “remark”")
    button(card, "Change how it is read").click()
    field(card, "First row").select_option(label="A row of data")
    button(card, "Read it again").click()
    expect(card).to_contain_text(re.compile("with no header|Choose…"))
    data = service.get(EVALUATIONS, limit=1)["data"][0]["data"]
    assert (data["sheet"], data["header"], data["text_column"]) == ("March", False, "remark")


@pytest.mark.usefixtures("_forgetting_evaluations")
def test_a_refused_file_is_read_with_another_encoding_and_a_tab(page, service, label_job):
    content = "text\tcategory\n1: the sun, café\tsun\n2: the rain\train\n".encode("cp1252")
    options = {"encoding": "utf-8", "delimiter": "~"}
    evaluating.submit(service, label_job["fine_tuned_model"], content, "legacy.csv", data=options)
    visit(page, service, f"jobs/{label_job['id']}/use")
    card = card_of(page, "legacy.csv")
    expect(card).to_contain_text("failed")
    expect(field(card, "Delimiter character")).to_have_value("~")
    type_in(page, "Encoding", "windows-1252")
    field(card, "Delimiter").select_option(label="Tab")
    button(card, "Read it again").click()
    expect(card).to_contain_text(re.compile("of 2 rows.*delimiter tab.*answer “category”"))
    expect(page.get_by_role("heading", name="legacy.csv")).to_have_count(1)

    visit(page, service, f"new?model=local:gpt2&training_file={service.upload(content, 'legacy.csv')}")
    page.get_by_text("Encoding, delimiter and format").click()
    field(page, "Delimiter").select_option(label="Tab")
    until(page, lambda: {"delimiter": "\t"} in [body.get("data") for body in posted(page, "/previews")])


def test_an_evaluation_outlasts_its_job_and_gives_no_share_of_no_rows(page, service, label_job):
    h = {"max_steps": 1, "sequence_length": 96}
    job = service.train(h, training_file=label_job["training_file"])
    content = b"text,category\n1: the sun,hail\n"
    evaluation = evaluating.until(service, evaluating.submit(service, job["fine_tuned_model"], content, "hail.csv"))
    service.http.delete(f"{JOBS}/{job['id']}").raise_for_status()
    visit(page, service, f"evaluations/{evaluation['id']}")
    expect(page.locator(".lead")).to_contain_text("right on 0.0% of 1 row (")
    labels = page.get_by_role("group", name="By label").locator("tbody tr")
    expect(labels.filter(has_text="hail").locator("td, th")).to_have_text(["hail", "1", "0.0%", "–"])
    expect(labels.filter(has_not_text="hail").locator("td, th")).to_have_text([re.compile("."), "0", "–", "0.0%"])
    field(page, "Save the file").select_option("tsv")
    page.reload()
    with page.expect_download() as download:
        button(page, "Download with predictions").click()
    assert from_csv(saved(download).read_bytes(), "\t")[0] == ["text", "category", "prediction", "confidence"]
    button(page, "Delete this result").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Storage")


def test_a_dropped_file_is_filled_in_once_its_column_is_chosen(page, service, label_job):
    visit(page, service, f"jobs/{label_job['id']}")
    expect(status(page)).to_have_text("succeeded")
    drop(page, "inbox.csv", "left,right\n" + "".join(f"{n} the sun,{n} the rain\n" for n in range(12)))
    field(page, "Input column").select_option("right")
    button(page, "Read it again").click()
    expect(main(page)).to_contain_text("12 rows filled in")
    expect(page.get_by_role("list", name="Predictions").locator(".prompt").first).to_have_text("0 the rain")
    expect(page.get_by_role("heading", name="inbox.csv")).to_have_count(1)
    with page.expect_download() as download:
        button(page, "Download with predictions").click()
    assert from_csv(saved(download).read_bytes())[0] == ["left", "right", "prediction", "confidence"]


def test_predictions_come_back_in_the_users_own_workbook_or_in_another_format(page, service, label_job):
    visit(page, service, f"jobs/{label_job['id']}/use")
    rows = [["text", "price", "remark"], ["1: the sun", 2.5, "@SUM(1+1)"], [], ["2: the rain", 3, "+44 20 7946 0958"]]
    choose(page, "März.xlsx", workbook(Inbox=rows))
    card = card_of(page, "März.xlsx")
    expect(card.get_by_role("list", name="Predictions").get_by_role("listitem")).to_contain_text(["row 2", "row 4"])

    def downloaded():
        with page.expect_download() as download:
            button(card, "Download with predictions").click()
        return download.value.suggested_filename, saved(download).read_bytes()

    name, content = downloaded()
    assert re.fullmatch(r"März.*\.xlsx", name)
    assert [cell.value for cell in load_workbook(io.BytesIO(content))["Inbox"][2][:3]] == rows[1]
    expect(card).not_to_contain_text("apostrophe")
    field(card, "Save the file").select_option(label="CSV")
    expect(card).to_contain_text("1 cell will start with an apostrophe")
    assert [row[2] for row in from_csv(downloaded()[1]) if any(row)] == ["remark", "'@SUM(1+1)", "+44 20 7946 0958"]


def test_a_long_file_shows_its_progress_and_can_be_stopped(page, service, label_job):
    evaluation = evaluating.submit(service, label_job["fine_tuned_model"], labelled_csv(3000), "long.csv")
    evaluating.catch(service, evaluation)
    visit(page, service, f"jobs/{label_job['id']}/use")
    expect(page.locator(".progress")).to_contain_text(re.compile(r"Row [1-9][\d,]* of 3,000"))
    button(page, "Stop").click()
    expect(button(page, "Download the rows so far")).to_be_visible()
    expect(button(page, "Go on")).to_be_visible()
    button(page, "Delete this result").first.click()
    expect(main(page)).not_to_contain_text("long.csv")


def test_a_file_is_answered_while_a_job_runs(page, service, label_job):
    job_id = service.submit(ENDLESS)
    service.until(job_id, step=1)
    visit(page, service, f"jobs/{label_job['id']}/use")
    choose(page, "urgent.csv", b"text\n1: the sun\n2: the rain\n3: the wind\n")
    expect(main(page)).to_contain_text("3 rows filled in")
    service.cancel(job_id)


def test_a_json_job_is_scored_by_field(page, service):
    rows = [{"prompt": f"{n} sun", "completion": json.dumps({MARKUP: n % 2 == 0})} for n in range(20)]
    file_id = service.upload(json.dumps(rows).encode(), "objects.json")
    job = service.train({"max_steps": 1, "sequence_length": 96}, training_file=file_id)
    visit(page, service, f"jobs/{job['id']}")
    expect(page.locator(".lead")).to_contain_text(
        f"exactly right on {job['results']['chosen_score']:.1%} of 2 held-out rows"
    )
    expect(page.get_by_role("group", name="By field")).to_contain_text(MARKUP)
    valid = service.get(f"{JOBS}/{job['id']}/scores")["scores"]["valid_json"]
    expect(page.locator(".figures div", has_text="Valid JSON")).to_contain_text(f"{valid:.1%}")


def test_the_npu_tab_opens_with_one_sentence_that_says_it_is_modelled(page, service, label_job):
    visit(page, service, f"jobs/{label_job['id']}")
    link(page, "NPU").click()
    expect(page.locator(".tabs + p")).to_have_text(re.compile("^With an xdna1 NPU nothing would change.* modelled"))

    tiny.write_model(service.data_dir / "models/wide", n_embd=256, n_head=4, n_layer=1)
    job_id = service.train({"max_steps": 2, "sequence_length": 128}, model="local:wide")["id"]
    visit(page, service, f"jobs/{job_id}/npu")
    speedup = service.get(f"{JOBS}/{job_id}/offload")["projection"]["speedup"]
    effect = f"{speedup:.1f} times as fast" if speedup > 1 else f"{1 / speedup:.1f} times as slowly"
    effect = "about as fast" if effect.startswith("1.0 ") else effect
    expect(page.locator(".tabs + p")).to_have_text(re.compile(f"^With an xdna1 NPU .* {effect}, .* modelled"))
    expect(page.locator(".array .core")).to_have_count(16)
    expect(main(page)).not_to_contain_text(re.compile(r" ([\d.]+)–\1 J| 1 (tile|product|block|matmul)s"))
    field(page, "Shape").select_option(index=1)
    wait_for_updates(page, job_id)
    expect(field(page, "Shape")).to_have_value("1")
    page.reload()
    expect(field(page, "Shape")).to_have_value("1")


def test_the_npu_tab_shows_each_products_type(page, service, label_job):
    ledger, forward = Ledger(NpuOptions()), Call(256, 768, 3072, "forward", True, 0.004)
    ledger.add_step([forward, forward._replace(role="input_gradient", int8=True)], 0.02, 1, 5)
    page.route("**/offload", lambda route: route.fulfill(json=ledger.report().model_dump(mode="json")))
    visit(page, service, f"jobs/{label_job['id']}/npu")
    expect(main(page).locator("tbody td:nth-child(2)")).to_have_text(["bfloat16", "int8"])
    expect(main(page)).to_contain_text("multiplies 64 × 64 of A")
    field(page, "Shape").select_option(label="256 × 768 × 3072, int8")
    expect(main(page)).to_contain_text(re.compile("multiplies 64 × 128 of A.* 3 parts of K.*convert, modelled"))


def test_an_event_source_stops_after_a_jobs_end(page, service, label_job):
    page.goto(f"{service.url}/#/machines")
    follow = """(url) => new Promise((resolve) => {
        const source = new EventSource(url);
        let opened = 0;
        source.onopen = () => ++opened > 1 && resolve(opened);
        source.onerror = () => source.readyState === EventSource.CLOSED && resolve(opened);
    })"""
    assert page.evaluate(follow, f"{JOBS}/{label_job['id']}/stream") == 1
