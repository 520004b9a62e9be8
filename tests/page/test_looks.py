"""Every screen, at a phone's width and a laptop's, in light and dark: it fits, and axe-core finds nothing serious.

With SCREENSHOTS set to a folder, this also saves a picture of each there.
"""

import os
from itertools import product
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests import evaluating
from tests.live import wait_for
from tests.page.driving import MARKUP, NEW_JOB, button, choose, forget_compared, labelled_csv, main, type_in, visit

AXE = Path(__file__).parent / "node_modules/axe-core/axe.min.js"
AUDIT = """async () => (await axe.run({ resultTypes: ["violations"] })).violations
    .filter(({ impact }) => ["serious", "critical"].includes(impact))
    .map(({ id, nodes }) => [id, nodes[0].html, nodes[0].failureSummary])"""
SWEEPS = "/v1/fine_tuning/sweeps"
NODE = {"id": "1", "address": "192.0.2.1", "cores": 8, "memory_bytes": 16e9, "version": "1", "kernel": "avx2"}


def look_at(page, name):
    """Checks the screen as it is now. Width and colours do not depend on each other, so two audits cover all four."""
    expect(main(page)).not_to_contain_text("Loading…")
    for width, scheme in product((400, 1400), ("dark", "light")):
        is_audited = (width, scheme) in ((400, "dark"), (1400, "light"))
        if not (is_audited or "SCREENSHOTS" in os.environ):
            continue
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{name}-{width}-{scheme}.png", full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, name
        if is_audited:
            assert page.evaluate(AUDIT) == [], (name, width, scheme)


@pytest.fixture
def audited(page):
    page.add_init_script(path=AXE)
    return page


def test_new_job_and_sign_in(audited, service):
    page = audited
    visit(page, service, "new")
    expect(main(page)).to_contain_text("Drop a file")
    look_at(page, "new-empty")
    file_id = service.upload(labelled_csv(60) + b"one of a kind,hail\n,\n", f"{MARKUP}.csv")
    held = service.upload(labelled_csv(9, seed=1, first=500), "held.csv")
    visit(page, service, f"{NEW_JOB}&training_file={file_id}&validation_file={held}&lora=on")
    expect(main(page)).to_contain_text("What it will take")
    look_at(page, "new")
    page.evaluate("document.querySelectorAll('details').forEach((fold) => (fold.open = true))")
    type_in(page, "Epochs", "many")
    expect(page.get_by_role("alert")).to_be_visible()
    look_at(page, "new-unfolded")

    page.route("**/v1/system", lambda route: route.fulfill(status=401, json={"error": {"message": "No key."}}))
    expect(main(page)).to_contain_text("API key")
    look_at(page, "sign-in")


def test_the_screens_of_jobs(audited, service, label_job, text_jobs):
    page, job = audited, f"jobs/{label_job['id']}"
    scored = evaluating.submit(service, label_job["fine_tuned_model"], labelled_csv(40, seed=2, first=900))
    evaluating.until(service, scored)
    for name, path, words in (
        ("job-score", job, "Mistakes"),
        ("job-use", f"{job}/use", "Mistakes"),
        ("job-training", f"{job}/training", "Created."),
        ("job-npu", f"{job}/npu", "The array"),
        ("job-loss", f"jobs/{text_jobs[0]['id']}", "Samples"),
        ("compare", f"compare?jobs={','.join(each['id'] for each in text_jobs)}", "What differs"),
        ("jobs", "jobs", "weather.csv"),
        ("storage", "storage", "Uploads"),
        ("playground", f"playground?model={label_job['fine_tuned_model']}", "Prompt"),
    ):
        visit(page, service, path)
        expect(main(page)).to_contain_text(words)
        if name == "playground":
            type_in(page, "Prompt", "4: the storm")
            page.keyboard.press("Enter")
            expect(page.get_by_role("list", name="probabilities")).to_be_visible()
        look_at(page, name)


def test_the_screens_of_an_encoder(audited, service, encoder_jobs):
    page, job = audited, f"jobs/{encoder_jobs[1]['id']}"
    for name, path, words in (
        ("encoder-score", job, "Mistakes"),
        ("encoder-use", f"{job}/use?precision=0.995", "Take the model"),
        ("encoder-training", f"{job}/training", "Step 1 fits the head"),
    ):
        visit(page, service, path)
        expect(main(page)).to_contain_text(words)
        page.evaluate("document.querySelectorAll('details').forEach((fold) => (fold.open = true))")
        look_at(page, name)


def test_two_models_on_a_file(audited, service, label_job, encoder_jobs):
    page = audited
    service.http.put("/v1/aliases/looked-at", json={"model": label_job["id"]}).raise_for_status()
    visit(page, service, f"compare?jobs={label_job['id']},{encoder_jobs[0]['id']}")
    choose(page, "test.csv", labelled_csv(40, seed=1))
    expect(button(page, "Give it this name")).to_be_visible()
    page.evaluate("document.querySelectorAll('details').forEach((fold) => (fold.open = true))")
    look_at(page, "compare-on-a-file")
    service.http.delete("/v1/aliases/looked-at").raise_for_status()
    forget_compared(page, service)


def test_sweeps_and_machines(audited, service, label_job):
    page = audited
    if not service.get(SWEEPS)["data"]:
        body = service.body({"sequence_length": 96}, training_file=label_job["training_file"])
        service.post(SWEEPS, {"job": body, "grid": {"hyperparameters.learning_rate": [1e-3, 3e-3]}})
    sweep = wait_for(lambda: [each for each in service.get(SWEEPS)["data"] if each["finished_at"]])[0]
    nodes = [
        NODE | {"name": MARKUP, "cpu": "A CPU", "energy_source": "rapl", "refusal": None, "running": [label_job["id"]]},
        NODE | {"id": "2", "name": "old", "refusal": "The node old has another version.", "running": []},
    ]
    system = service.get("/v1/system") | {"nodes": nodes}
    page.route("**/v1/system", lambda route: route.fulfill(json=system))
    for name, path, words in (
        ("sweeps", "sweeps", "Learning rate"),
        ("sweep", f"sweeps/{sweep['id']}", "The best is"),
        ("machines", "machines", "The node old has another version."),
    ):
        visit(page, service, path)
        expect(main(page)).to_contain_text(words)
        look_at(page, name)
    expect(page.get_by_role("group", name="Nodes").locator("tbody tr").first).to_contain_text(MARKUP)
