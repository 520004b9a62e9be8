"""The Label screen, by real keys: labelling a file, checking a job's labels, and reviewing predictions."""

import re

import pytest
from playwright.sync_api import expect

from tests import evaluating, tiny
from tests.evaluating import WORDS, as_csv, from_csv
from tests.labeling import LABELINGS, inbox, settled, truth, with_flips, with_tags
from tests.live import JOBS
from tests.page.driving import (
    MARKUP,
    button,
    choose,
    field,
    held_back,
    link,
    main,
    saved,
    status,
    type_in,
    until,
    visit,
)
from tests.page.test_looks import AXE, look_at

MODEL = "local:labeller"


@pytest.fixture(autouse=True)
def _audited_with_an_encoder(page, service):
    """Other tests share the service, so each labeling is deleted afterwards."""
    page.add_init_script(path=AXE)
    if not (service.data_dir / "models/labeller").exists():
        tiny.write_model(service.data_dir / "models/labeller", "bert")
    yield
    page.goto("about:blank")
    for labeling in service.get(LABELINGS)["data"]:
        service.http.delete(f"{LABELINGS}/{labeling['id']}")


def asked(page):
    return page.locator(".asked")


def answering(page, *keys):
    """Presses keys until another row shows, and returns the text of the row that they were for."""
    text = asked(page).inner_text()
    for key in keys:
        page.keyboard.press(key)
    expect(asked(page).filter(has_text=re.compile(f"^{re.escape(text)}$"))).to_have_count(0)
    return text


def path_of(page):
    expect(asked(page)).to_be_visible()
    return f"{LABELINGS}/{page.url.rpartition('/')[2]}"


def answers(service, path):
    return {row["text"]: row["answer"] for row in service.get(f"{path}/rows", limit=100)["data"]}


def open_new(page, service, content, **fields):
    body = {"file": service.upload(content, "inbox.csv"), "model": MODEL, **fields}
    visit(page, service, f"label/{service.post(LABELINGS, body)['id']}")
    return path_of(page)


def test_from_a_bare_file_to_a_job_by_the_keys(page, service):
    visit(page, service, f"label?model={MODEL}")
    choose(page, "inbox.csv", inbox(60))
    type_in(page, "Labels", "Zanzibar wind: a gale\nrain\nsun")
    expect(button(page, "Start labelling")).to_be_enabled()
    look_at(page, "label-start")
    button(page, "Start labelling").click()
    path, given = path_of(page), {}
    assert service.get(path)["labels"][0]["description"] == "a gale"
    expect(main(page)).to_contain_text("Nothing has been scored yet")
    for _ in range(12):
        if "drawn at random" in page.locator(".why").inner_text():  # Enter has nothing to accept
            expect(page.locator(".choices .chosen")).to_have_count(0)
            page.keyboard.press("Enter")
        label = truth(asked(page).inner_text())
        given[answering(page, str(list(WORDS).index(label) + 1))] = label
    suggested = page.locator(".choices .chosen span").inner_text()
    given[answering(page, "Enter")] = suggested
    skipped = answering(page, "s")
    assert answers(service, path) == given | {skipped: None}
    expect(main(page)).to_contain_text(re.compile(r"95% interval: .*measured on 2 random rows"))
    look_at(page, "label")

    page.reload()
    answering(page, "u")
    expect(asked(page)).to_have_text(skipped)
    assert answers(service, path) == given
    with page.expect_download() as download:
        button(page, "Download").click()
    assert {text: label for _, text, label in from_csv(saved(download).read_bytes())[1:] if label} == given
    link(page, "Storage").click()
    type_in(page, "Search what is stored", "inbox.csv")  # other tests' uploads may fill the first page
    expect(page.get_by_role("group", name="Uploads")).to_contain_text("1 labeling")
    upload = page.get_by_role("group", name="Uploads").get_by_role("row").filter(has_text="1 labeling")
    upload.get_by_role("checkbox").check()
    with page.expect_event("dialog") as asking:
        button(page, "Delete the selected").click()
    assert "have answers, so their uploads are not deleted" in asking.value.message
    expect(main(page)).to_contain_text("needs this file for its 13 answers")
    link(page, "Label").click()
    page.get_by_role("link", name="Label inbox.csv").click()
    button(page, "Train").click()
    expect(status(page)).to_have_text("succeeded")
    expect(main(page)).to_contain_text("inbox.labelled.csv")


def test_a_row_stays_until_its_answer_is_stored_and_a_second_tab_follows(page, service):
    path = open_new(page, service, inbox(60), labels=list(WORDS))
    text = asked(page).inner_text()
    with held_back(page, "**/rows/*") as held:
        page.keyboard.press("2")
        until(page, lambda: any(route.request.method == "PUT" for route in held))
        page.keyboard.press("3")
        expect(asked(page)).to_have_text(text)
    expect(asked(page)).not_to_have_text(text)
    assert answers(service, path) == {text: "rain"}

    second = asked(page).inner_text()
    page.route("**/rows/*", lambda route: route.abort() if route.request.method == "PUT" else route.fallback())
    page.keyboard.press("3")
    expect(main(page)).to_contain_text("That was not stored")
    expect(asked(page)).to_have_text(second)
    page.unroute("**/rows/*")
    button(page, "Try again").click()
    expect(asked(page)).not_to_have_text(second)
    assert answers(service, path) == {text: "rain", second: "sun"}

    other = page.context.new_page()
    other.goto(page.url)
    path_of(other)
    answering(other, "u")
    expect(asked(other)).to_have_text(second)
    third = int(asked(page).inner_text().partition(":")[0]) + 1
    text = asked(page).inner_text()
    service.http.put(f"{path}/rows/{third}", json={"answer": "sun"})
    page.bring_to_front()
    expect(asked(page)).not_to_have_text(text)
    button(page, "Delete").click()
    expect(button(page, "Start labelling")).to_be_visible()
    assert service.get(LABELINGS)["data"] == []


def test_many_labels_are_searched_added_renamed_and_merged(page, service):
    path = open_new(page, service, inbox(60), labels=[*(f"kind_{number}" for number in range(30)), MARKUP])
    expect(page.locator(".choices li")).to_have_count(9)
    first = answering(page, "/", *"kind 27", "Enter")
    expect(field(page, "Search the labels, or type a new one")).to_have_value("")
    second = answering(page, "/", *"hail", "Enter", "Tab", "Enter")
    third = answering(page, "/", *"img", "Enter")
    assert answers(service, path) == {first: "kind_27", second: "hail", third: MARKUP}

    text = asked(page).inner_text()
    page.get_by_text("Add, rename or merge a label").click()
    field(page, "Label to change").select_option("hail")
    type_in(page, "Name", "sleet 1")
    button(page, "Save").click()
    expect(button(page, "Add")).to_be_visible()
    field(page, "Label to change").select_option("kind_27")
    field(page, "Merge it into").select_option("sleet 1")
    look_at(page, "label-many")
    button(page, "Merge").click()
    expect(button(page, "Add")).to_be_visible()
    assert answers(service, path) == {first: "sleet 1", second: "sleet 1", third: MARKUP}
    expect(asked(page)).to_have_text(text)


def test_a_job_has_its_labels_checked_and_its_predictions_reviewed(page, service):
    rows, flipped = with_flips(150)
    body = {"model": MODEL, "training_file": service.upload(as_csv(rows), "flipped.csv")}
    job = service.until(service.post(JOBS, body)["id"], "succeeded")
    visit(page, service, f"jobs/{job['id']}")
    button(page, "Check the labels").click()
    path = path_of(page)
    expect(main(page)).to_contain_text("says nearly the same")
    look_at(page, "label-check")
    mended, kept = answering(page, "Enter"), answering(page, "k")
    assert {mended, kept} <= flipped
    assert answers(service, path) == {mended: truth(mended), kept: dict(rows)[kept]}

    evaluation = evaluating.until(service, evaluating.submit(service, job["id"], inbox(2), min_precision=0.999))
    visit(page, service, f"evaluations/{evaluation['id']}")
    button(page, "Review the unsure rows").click()
    expect(page.locator(".why")).to_contain_text("The model gave")
    answering(page, "Enter")
    answering(page, "Enter")
    expect(main(page)).to_contain_text("No row is left that needs review")


def test_number_keys_tick_tags_and_enter_stores_them(page, service):
    rows = with_tags(with_flips(150)[0])
    path = open_new(page, service, as_csv(rows, ("text", "tags")), check=True)
    names = [label["name"] for label in settled(service, path)["labels"]]
    ticked = page.locator(".choices [aria-pressed=true] span:not(.faint)").all_inner_texts()
    text = answering(page, "1", "5", "Enter")
    assert set(answers(service, path)[text]) == set(ticked) ^ {names[0], names[4]}
