"""The list of jobs, and Storage."""

import re

import pytest
from playwright.sync_api import expect
from sqlalchemy import delete

from benchmarks.load import add_copies
from tests import evaluating
from tests.live import ENDLESS, JOBS
from tests.page.driving import MARKUP, button, field, main, press, type_in, visit, wait_for_updates
from tiletune.app.data_dir import DataDir
from tiletune.app.store import tables
from tiletune.app.store.database import Database


@pytest.fixture
def hundreds(service, label_job, text_jobs):
    add_copies(service.data_dir, text_jobs[0]["id"], 300)
    yield
    with Database(DataDir(service.data_dir)).write() as db:
        db.execute(delete(tables.jobs).where(tables.jobs.c.id.startswith("ftjob-000000000000")))


@pytest.fixture
def endless(service):
    """Returns what submits a job without end. Each is cancelled after the test, so that a failure holds up no other."""
    started = []

    def submit(**fields):
        started.append(service.submit(ENDLESS, **fields))
        return started[-1]

    yield submit
    for job_id in reversed(started):
        service.cancel(job_id)


def test_an_old_job_is_found_among_hundreds_and_the_list_keeps_its_place(page, service, label_job, hundreds):
    visit(page, service, "machines")
    jobs, scrolled = page.locator("aside .job"), page.locator("aside .found")
    button(page, "Show more jobs").click()
    expect(jobs).to_have_count(125)
    jobs.nth(60).focus()
    place = scrolled.evaluate("node => node.scrollTop")
    service.http.delete(f"{JOBS}/ftjob-{180:024x}").raise_for_status()
    wait_for_updates(page, f"{JOBS}?")
    expect(jobs.nth(60)).to_be_focused()
    assert scrolled.evaluate("node => node.scrollTop") == place > 0

    field(page, "Sort by").select_option(label="Best score")
    best = service.get(JOBS, sort="score")["data"][0]
    expect(jobs.first).to_contain_text(f"{best['results']['chosen_score']:.1%}")
    type_in(page, "Search the jobs", f"weather {label_job['id'][6:11]}")
    expect(jobs).to_have_text([re.compile(r"weather\.csv.*succeeded\s+\d+ \w+, \d\d:\d\d · [\d.]+ [kM]B")])
    press(page, jobs.first)
    expect(page).to_have_url(re.compile(label_job["id"]))


def test_the_search_finds_what_the_list_shows_and_outlasts_back_and_a_reload(page, service, endless):
    running = endless(suffix="ahead", eval_every=10**6)
    service.until(running, step=1)
    waiting = endless(suffix="behind")
    visit(page, service, "jobs")
    jobs = page.locator(".job")
    expect(jobs.filter(has_text="ahead").locator("b")).to_have_text("")  # the only loss so far is the base model's
    type_in(page, "Search the jobs", "waiting")
    field(page, "Sort by").select_option(label="Best score")
    expect(jobs).to_have_text([re.compile("behind.*waiting")])
    jobs.first.click()
    expect(page).to_have_url(re.compile(waiting))
    page.go_back()
    page.reload()
    expect(jobs).to_have_text([re.compile("behind")])
    expect(field(page, "Sort by")).to_have_value("score")
    type_in(page, "Search the jobs", f"ahead · {running[6:11]}")
    expect(jobs).to_have_text([re.compile("ahead")])


def test_storage_finds_and_deletes_many_things_and_keeps_what_others_need(page, service, endless):
    own, common, busy = (service.upload(b"Wind and rain. " * 1000, f"{name}.txt") for name in ("own", "common", "busy"))
    parent = service.train(suffix="spare", training_file=own)
    child = service.train(suffix="spare", training_file=common, model=parent["fine_tuned_model"], lora={"rank": 2})
    service.cancel(service.submit(ENDLESS, suffix="wanted", training_file=common))
    answered = evaluating.submit(service, parent["fine_tuned_model"], b"Wind and rain. " * 20)
    evaluating.until(service, answered)
    running = endless(suffix="spare", training_file=busy)
    service.until(running, step=1)

    visit(page, service, "storage")
    predictions = page.locator(".figures div").filter(has_text="Scores and predictions").locator("strong")
    expect(predictions).to_have_text(re.compile(r"[1-9].* k?B"))
    type_in(page, "Search what is stored", "SPARE")
    page.reload()
    page.get_by_role("checkbox", name="Select all: 3 jobs").check()
    page.get_by_label("With their uploads").check()
    with page.expect_event("dialog") as asked:
        button(page, "Delete the selected").click()
    assert re.search(r"(?s)Delete 3 jobs and 2 uploads.*busy.txt; own.txt.*Kept.*common.txt", asked.value.message)
    selection = page.get_by_role("region", name="Selection")
    expect(selection).to_contain_text(re.compile("Deleted 2 jobs and 1 upload .*Kept.*busy.txt.*Selected: 1 job"))
    expect(selection.get_by_role("alert")).to_contain_text(
        f"spare · {running[6:11]} is not deleted. The job is running"
    )
    paths = [f"{JOBS}/{parent['id']}", f"{JOBS}/{child['id']}", *(f"/v1/files/{each}" for each in (own, common, busy))]
    assert [service.http.get(path).status_code for path in paths] == [404, 404, 404, 200, 200]
    page.get_by_role("group", name="Scores and predictions").get_by_role("link").click()
    expect(page).to_have_url(re.compile(f"evaluations/{answered['id']}"))
    expect(main(page)).to_contain_text("Their model has been deleted")
    expect(button(page, "Change how it is read")).to_have_count(0)

    page.go_back()
    type_in(page, "Search what is stored", answered["file"])
    page.get_by_role("checkbox", name="Select all: 1 upload").check()
    type_in(page, "Search what is stored", "nothing-has-this")
    with page.expect_event("dialog") as asked:
        button(page, "Delete the selected").click()
    assert re.search(r"(?s)The search hides 1 upload.*These predictions lose their rows", asked.value.message)


def test_storage_deletes_jobs_and_uploads_and_says_why_it_cannot(page, service):
    file_id = service.upload(b"Wind and rain. " * 1000, f"{MARKUP}.txt")
    job_id = service.submit(ENDLESS, training_file=file_id, suffix="unwanted")
    service.post(f"{JOBS}/{job_id}/pause")
    visit(page, service, "storage")
    upload = page.get_by_role("group", name="Uploads").get_by_role("row").filter(has_text=f"{MARKUP}.txt")
    expect(upload).to_contain_text(re.compile("1 job.*15 kB"))
    press(page, upload.get_by_role("button"))
    expect(upload.get_by_role("alert")).to_contain_text(f"The job {job_id[6:11]} still needs this file")
    page.get_by_role("group", name="Jobs").get_by_role("button", name="Created").click()
    page.get_by_role("button", name="Delete unwanted").click()
    expect(upload).to_contain_text("0 jobs")
    button(page, "Try again").click()
    expect(upload).to_have_count(0)
    assert service.http.get(f"/v1/files/{file_id}").status_code == 404
