"""How New job reads its two files: a choice stays until the user changes it, and the job gets what the form shows."""

import re

from playwright.sync_api import expect

from tests.evaluating import as_csv, tickets
from tests.files import workbook
from tests.live import JOBS
from tests.page.driving import (
    NEW_JOB,
    button,
    choose,
    drop,
    field,
    held_back,
    labelled_csv,
    link,
    main,
    ready,
    shown,
    status,
    type_in,
    until,
    visit,
)

NUMBERED = [[f"T-{1000 + n}", f"Is it {n} today?", f"It is {n} indeed."] for n in range(30)]
LABELLED = [[text, label] for text, label in tickets(60)]


def started(page, service):
    """Presses Start, and returns the request that the job got."""
    ready(page).click()
    expect(status(page)).to_have_text("succeeded")
    return service.get(f"{JOBS}/{service.get(JOBS)['data'][0]['id']}/request")


def validation_card(page):
    return page.get_by_role("group", name="Validation file")


def test_a_question_about_columns_is_answered_from_left_to_right(page, service):
    visit(page, service, NEW_JOB)
    choose(page, "tickets.csv", as_csv(NUMBERED, ("ref", "west", "east")))
    expect(shown(page, "Input column")).to_have_text("Choose…")
    field(page, "Task").select_option(label="Free replies")
    field(page, "Input column").select_option("west")
    expect(field(page, "Answer column")).to_have_accessible_description("Choose the answer column too.")
    expect(page).to_have_url(re.compile("input=west"))
    page.reload()
    field(page, "Answer column").select_option("west")
    expect(page.get_by_role("alert")).to_contain_text("two different columns")
    field(page, "Answer column").select_option("east")
    field(page, "Task").select_option(label="Running text")
    expect(main(page)).to_contain_text("learn to continue text")
    field(page, "Task").select_option(label="Free replies")
    request = started(page, service)
    assert (request["task"], request["data"]) == ("reply", {"prompt_column": "west", "completion_column": "east"})

    link(page, "Run again").click()
    expect(field(page, "Input column")).to_have_value("west")
    assert started(page, service) == request


def test_a_label_column_that_cannot_be_one_is_asked_about(page, service):
    visit(page, service, NEW_JOB)
    choose(page, "free.csv", as_csv([row[1:] for row in NUMBERED]))
    question = field(page, "Answer column")
    expect(question).to_have_accessible_description(re.compile("cannot be labels.*set “Task” to “Running text”\\.$"))
    expect(question).not_to_have_accessible_description(re.compile(r"data\.|_column"))
    field(page, "Task").select_option(label="Free replies")
    ready(page)
    expect(main(page)).to_contain_text("learn to write a reply, as in “category”")


def test_the_first_row_can_be_called_a_row_of_data(page, service):
    visit(page, service, NEW_JOB)
    choose(page, "bare.csv", as_csv(LABELLED, ("text", "label")))
    expect(shown(page, "First row")).to_have_text("Found: A header")
    expect(main(page)).to_contain_text("60 rows with")
    field(page, "First row").select_option(label="A row of data")
    expect(main(page)).to_contain_text("61 rows with")
    assert started(page, service)["data"] == {"header": False}


def test_joined_columns_show_their_template_which_a_pick_confirms(page, service):
    rows = [
        [f"About the {text.split()[-1]} of day {n}", f"We saw {text} and more.", label]
        for n, (text, label) in enumerate(LABELLED)
    ]
    visit(page, service, NEW_JOB)
    choose(page, "mail.csv", as_csv(rows, ("subject", "body", "team")))
    expect(shown(page, "Input column")).to_have_text("Found: several, joined")
    template = page.locator(".card pre.text").first.text_content()
    assert re.findall("{(.*?)}", template) == ["subject", "body"]
    field(page, "Answer column").select_option("team")
    field(page, "Task").select_option(label="Free replies")
    assert started(page, service)["data"] == {"prompt_template": template, "completion_column": "team"}


def test_each_file_has_its_own_controls_and_errors(page, service):
    visit(page, service, NEW_JOB)
    choose(page, "train.xlsx", workbook(Notes=[["a", "b"], ["1", "2"]], Train=[["text", "category"], *LABELLED]))
    field(page, "Sheet").select_option("Train")
    held = [["west", "middle", "east", "north"], *([f"{a} early", f"{a} late", b, b] for a, b in tickets(12, 1, 500))]
    choose(page, "held.xlsx", workbook(May=held, June=held[:9]), "Choose a validation file")
    expect(field(page, "Validation sheet")).to_have_accessible_description(re.compile("held.xlsx.*“Validation sheet”"))
    field(page, "Validation sheet").select_option("June")
    expect(validation_card(page).locator(".field-error")).to_contain_text("'middle'")
    expect(page).to_have_url(re.compile("sheet=June"))
    page.reload()
    expect(shown(page, "Input column")).to_have_text("Found: text")
    expect(main(page)).to_contain_text("choose one of 3 labels")
    expect(main(page)).not_to_contain_text("never trains on")
    expect(page.locator(".card .field-error")).to_have_count(1)
    field(page, "Validation input column").select_option("middle")
    field(page, "Validation answer column").select_option("east")
    expect(main(page)).to_contain_text("checked on 8 rows")
    expect(shown(page, "Validation first row")).to_have_text("Found: A header")
    request = started(page, service)
    assert request["data"] == {"sheet": "Train"}
    assert request["validation_data"] == {"sheet": "June", "text_column": "middle", "label_column": "east"}


def test_another_training_file_takes_away_nothing_else(page, service):
    visit(page, service, NEW_JOB)
    choose(page, "first.csv", labelled_csv(40))
    type_in(page, "Prompt template", "Sky: {text}")
    drop(page, "held.csv", labelled_csv(9, 1, 500).decode(), validation_card(page))
    expect(validation_card(page)).to_contain_text("held.csv")

    fault = {"message": "The disk is full.", "type": "server_error", "param": None, "code": "no_disk"}
    page.route("**/v1/files", lambda route: route.fulfill(status=507, json={"error": fault}), times=1)
    choose(page, "refused.csv", labelled_csv(50))
    expect(page.get_by_role("alert")).to_contain_text(fault["message"])
    expect(main(page)).to_contain_text("first.csv")

    choose(page, "second.csv", labelled_csv(60))
    expect(main(page)).to_contain_text("60 rows with")
    expect(main(page)).to_contain_text("checked on 9 rows")
    expect(field(page, "Prompt template")).to_have_value("Sky: {text}")
    button(page, "Find them all from the file").click()
    expect(shown(page, "Input column")).to_have_text("Found: text")
    assert "data" not in started(page, service)


def test_the_draft_outlasts_leaving_a_refused_file_and_its_own_start(page, service):
    visit(page, service, NEW_JOB)
    choose(page, "train.xlsx", workbook(Notes=[["a", "b"], ["1", "2"]], Train=[["text", "category"], *LABELLED]))
    field(page, "Sheet").select_option("Train")
    type_in(page, "Name", "tickets (v2)")
    with held_back(page, "**/v1/files") as uploads:
        held = workbook(May=[["text", "category"], *tickets(12, 1, 500)])
        choose(page, "held.xlsx", held, "Choose a validation file")
        until(page, lambda: uploads)
        link(page, "Machines").click()
        expect(button(page, "Start training")).to_have_count(0)
    link(page, "New job").click()
    expect(main(page)).to_contain_text("checked on 12 rows")

    for name in ("a.pdf", "b.pdf"):
        drop(page, name, "%PDF-1.4")
        expect(page.get_by_role("alert")).to_contain_text(name)
    button(page, "Go back to train.xlsx").click()
    request = started(page, service)
    assert (request["suffix"], request["data"]) == ("tickets (v2)", {"sheet": "Train"})
    expect(page.get_by_role("heading", level=1)).to_contain_text("tickets (v2)")

    link(page, "Sweeps").click()
    link(page, "New sweep").click()
    expect(field(page, "Seed to try")).to_be_visible()
    expect(main(page)).to_contain_text("checked on 12 rows")
    link(page, "Clear the form").click()
    expect(main(page)).to_contain_text("Choose a file first.")
    expect(field(page, "Name")).to_have_value("")
    page.go_back()
    expect(field(page, "Sheet")).to_have_value("Train")
