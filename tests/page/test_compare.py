"""Compare, and sweeps, which share its chart."""

import re

from playwright.sync_api import expect

from tests.live import ENDLESS, JOBS
from tests.page.driving import button, field, link, main, status, tab_to, type_in, visit, wait_for_updates

SWEEPS = "/v1/fine_tuning/sweeps"


def test_compare_has_true_labels_and_a_chart_that_a_diverged_run_leaves_readable(page, service, text_jobs):
    overfit, wild = text_jobs
    visit(page, service, f"compare?jobs={wild['id']},{overfit['id']}")
    rows = page.get_by_role("group", name="Results").locator("tbody tr")
    expect(rows.first).to_contain_text(re.compile(f"overfit.*{overfit['results']['chosen_valid_loss']:.3f}.*succeeded"))
    expect(rows.last).to_contain_text(re.compile(r"\d\.\de\+\d.*diverged"))
    expect(page.get_by_role("group", name="What differs").locator("tbody tr")).to_have_text(["Learning rate300.01"])
    expect(main(page)).not_to_contain_text(re.compile("different (data|rows|tokens)"))
    ceiling = page.get_by_text("are off the chart").inner_text().split()[2]
    assert overfit["results"]["initial_valid_loss"] < float(ceiling) < 12

    field(page, "Show").select_option(label="Training loss")
    chart = page.get_by_role("group", name="Training loss")
    expect(chart).to_have_attribute("data-points", "90")
    tab_to(page, chart.get_by_role("img"))
    page.keyboard.press("+")
    page.keyboard.press("ArrowLeft")
    wait_for_updates(page, wild["id"])
    expect(chart).to_contain_text(re.compile("Step 89.*Zoomed to 45–90"))
    expect(chart.get_by_role("img")).to_be_focused()
    page.get_by_text("Show them on a log scale").click()
    expect(chart).to_contain_text(re.compile("Log scale.*Zoomed to 45–90"))


def test_compare_breaks_a_tie_as_a_sweep_does_and_keeps_its_sort(page, service, label_job):
    def train(name, rate, **others):
        h = {"max_steps": 1, "sequence_length": 96, "learning_rate": rate}
        return service.train(h, training_file=label_job["training_file"], suffix=name, **others)

    jobs = [train("timid", 1e-7), train("bolder", 1e-6, checkpoint_every=7, backend="cpu")]
    worse, better = sorted(jobs, key=lambda job: -job["results"]["chosen_valid_loss"])
    assert worse["results"]["chosen_score"] == better["results"]["chosen_score"]
    visit(page, service, f"compare?jobs={worse['id']},{better['id']}")
    rows = page.get_by_role("group", name="Results").locator("tbody tr")
    expect(rows).to_contain_text([re.compile(rf"1\s+{better['suffix']}"), re.compile(rf"2\s+{worse['suffix']}")])
    differences = page.get_by_role("group", name="What differs")
    expect(differences).to_contain_text(re.compile("float32.*Steps between checkpoints"))
    expect(differences).not_to_contain_text("_")

    button(page, "Validation loss").click()
    button(page, "Validation loss").click()
    page.reload()
    expect(rows).to_contain_text([worse["suffix"], better["suffix"]])
    button(page, "Choose none").click()
    page.reload()
    expect(page.get_by_role("checkbox", name="timid")).not_to_be_checked()


# Keeps the labels that were last drawn on each axis, which are told apart by their alignment.
SPY_ON_LABELS = """{
    const { clearRect, fillText } = CanvasRenderingContext2D.prototype;
    Object.assign(CanvasRenderingContext2D.prototype, {
        clearRect(...all) { this.canvas.drawn = {}; clearRect.apply(this, all) },
        fillText(...all) { (this.canvas.drawn[this.textAlign] ??= []).push(all[0]); fillText.apply(this, all) },
    });
}"""


def test_no_axis_label_or_colour_repeats(page, service, text_jobs):
    job = text_jobs[0]
    rows = service.get(f"{JOBS}/{job['id']}/metrics")["data"]
    level = [row | {"train_loss": 2 + row["step"] / 1e5, "elapsed_seconds": 500 + row["step"] / 1e3} for row in rows]
    page.route("**/jobs/copy*", lambda route: route.fulfill(json=job | {"id": route.request.url.split("/")[-1]}))
    page.route("**/jobs/copy*/metrics*", lambda route: route.fulfill(json={"data": level}))
    page.add_init_script(SPY_ON_LABELS)
    visit(page, service, f"compare?show=train_loss&by=time&jobs={','.join(f'copy{n}' for n in range(12))}")
    swatches = page.locator(".legend .swatch")
    expect(swatches).to_have_count(12)
    assert len(set(swatches.evaluate_all("all => all.map((each) => getComputedStyle(each).backgroundColor)"))) == 12
    page.get_by_role("group", name="Training loss").get_by_role("img").focus()
    for _ in range(20):
        page.keyboard.press("+")
    expect(main(page)).to_contain_text("Zoomed to 500.04–500.09")
    axes = page.locator("canvas").evaluate("canvas => Object.values(canvas.drawn)")
    assert [len(labels) == len(set(labels)) > 2 for labels in axes] == [True, True], axes


def test_a_bookmark_keeps_the_curve_and_its_axis(page, service, label_job):
    visit(page, service, f"compare?jobs={label_job['id']}&by=time")
    expect(field(page, "Against").locator(":checked")).to_have_text("Seconds")
    expect(page.locator(".picker")).to_contain_text("measured")
    field(page, "Show").select_option(label="Training loss")
    field(page, "Against").select_option(label="Joules")
    expect(page).to_have_url(re.compile("by=joules.*show=train_loss"))


def test_compare_lists_new_jobs_and_outlasts_a_deleted_one(page, service, label_job, text_jobs):
    visit(page, service, f"compare?jobs={text_jobs[0]['id']},{label_job['id']}")
    rows = page.get_by_role("group", name="Results").locator("tbody tr")
    expect(rows.first).to_contain_text(re.compile(f"weather.csv.*{label_job['results']['chosen_score']:.1%}"))
    expect(main(page)).to_contain_text("trained on different data")
    job_id = service.submit(ENDLESS, suffix="newcomer")
    service.post(f"{JOBS}/{job_id}/pause")
    page.get_by_role("checkbox", name="newcomer").check()
    expect(rows.filter(has_text="newcomer")).to_contain_text("paused")
    service.cancel(job_id)
    expect(rows.filter(has_text="newcomer")).to_contain_text("cancelled")
    service.http.delete(f"{JOBS}/{job_id}").raise_for_status()
    expect(main(page)).to_contain_text("Left out: 1 deleted job")
    expect(rows).to_have_count(2)


def test_a_sweep_is_made_and_read(page, service, label_job):
    settings = "hyperparameters.max_steps=24&hyperparameters.batch_size=16&hyperparameters.learning_rate=0.003"
    visit(page, service, f"new?model=local:gpt2&training_file={label_job['training_file']}&{settings}")
    page.get_by_text("Try several settings").click()
    type_in(page, "Learning rate to try", "1e-9, 1e-9")
    page.get_by_label("Stop the trailing jobs early").check()
    expect(button(page, "Start 2 jobs")).to_be_enabled()
    expect(page.locator(".start-bar")).to_contain_text("for one job with the settings above (estimated)")
    button(page, "Start 2 jobs").click()
    expect(field(page, "Learning rate to try")).to_have_accessible_description(re.compile("“Learning rate”.* twice"))
    type_in(page, "Learning rate to try", "1e-9, 0.003")
    button(page, "Start 2 jobs").click()
    expect(status(page)).to_have_text("succeeded", timeout=240_000)

    sweep = service.get(SWEEPS)["data"][0]
    best, stopped = sweep["ranking"]
    rows = page.get_by_role("group", name="Ranking").locator("tbody tr")
    name = "Learning rate " + {1e-9: "1e-9", 0.003: "0.003"}[best["combination"]["hyperparameters.learning_rate"]]
    expect(page.locator(".lead")).to_contain_text(f"The best is {name}, with a score of {best['score']:.1%}")
    expect(rows).to_contain_text([name, stopped["note"]])
    expect(page.locator(".legend li")).to_have_count(2)
    expect(main(page)).not_to_contain_text("may be chance")

    field(page, "Against").select_option(label="Seconds")
    page.reload()
    expect(field(page, "Against").locator(":checked")).to_have_text("Seconds")
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.get_by_role("group", name="Ranking").evaluate("node => node.scrollWidth - node.clientWidth") == 0

    page.route(f"**/sweeps/{sweep['id']}", lambda route: route.fulfill(json=sweep | {"best_within_interval": True}))
    expect(main(page)).to_contain_text("within the 95% interval of the next, so its lead may be chance")
    link(page, "Sweeps").click()
    expect(page.get_by_role("group", name="Sweeps")).to_contain_text(f"{best['score']:.1%}")
