"""What the page says of an encoder, and of the confidence of any model of labels."""

import re

import pytest
from playwright.sync_api import expect

from tests.live import JOBS
from tests.page.driving import field, link, main, tab_to, visit
from tiletune.engine.models.calibration import rows_to_promise

SLIDER = "Least precision"


def scores_of(service, job):
    return service.get(f"{JOBS}/{job['id']}/scores")


def cells(page, table):
    rows = page.get_by_role("group", name=table).locator("tbody tr")
    expect(rows.first).to_be_visible()
    return [text.split("\t") for text in rows.all_inner_texts()]


def shares(texts):
    return pytest.approx([float(text.rstrip("%")) / 100 for text in texts], abs=0.00051)


def test_a_job_of_one_step_says_how_it_was_scored_and_draws_no_curve(page, service, encoder_jobs):
    job = encoder_jobs[0]
    visit(page, service, f"jobs/{job['id']}")
    expect(page.locator(".lead")).to_have_text(re.compile(r"right on [\d.]+% of 200 rows, out of fold \([^)]+\)\.$"))
    expect(main(page)).to_contain_text("The model is a head on the frozen encoder")
    expect(page.locator(".byline")).to_contain_text("local:encoder, frozen, with a head")
    expect(page.locator("aside [aria-current]")).to_contain_text("out of fold")
    untrue = re.compile("base model|held.out|all weights", re.IGNORECASE)
    for path, words in (
        (f"jobs/{job['id']}", "Mistakes"),
        (f"jobs/{job['id']}/training", "measured out of fold"),
        (f"compare?jobs={job['id']}", ", out of fold"),
    ):
        visit(page, service, path)
        expect(main(page)).to_contain_text(words)
        expect(page.locator(".chart")).to_have_count(0)
        assert not untrue.search(main(page).inner_text().partition("Log\n")[0])

    visit(page, service, f"jobs/{job['id']}/use")
    expect(field(page, "Format").locator("option")).to_have_text(["For transformers"])
    page.get_by_text("Load it with transformers").click()
    expect(page.locator(".code pre:visible")).to_contain_text('pipeline("text-classification"')

    visit(page, service, f"new?model=local:encoder&training_file={job['training_file']}")
    expect(main(page)).to_contain_text("Every row is trained on, and scored out of fold.")


def test_fine_tuning_is_set_against_the_head_whose_low_loss_is_no_sign_of_diverging(page, service, encoder_jobs):
    job = encoder_jobs[1]
    results = job["results"] | {"chosen_step": 12, "valid_loss": job["results"]["initial_valid_loss"]}
    page.route(f"**/jobs/{job['id']}", lambda route: route.fulfill(json=job | {"results": results}))
    rows = [row | {"train_loss": 1.5 if row["step"] > 1 else 0.01} for row in service.metrics(job["id"])]
    page.route("**/metrics?*", lambda route: route.fulfill(json={"data": rows}))
    visit(page, service, f"jobs/{job['id']}")
    expect(page.locator(".lead")).to_contain_text("where the head on the frozen encoder got")
    expect(page.get_by_role("group", name="Score")).to_have_attribute("data-points", "2")
    expect(main(page)).not_to_contain_text(re.compile("diverged|base model", re.IGNORECASE))


def test_the_slider_and_the_plot_give_the_services_figures_by_keyboard(page, service, encoder_jobs):
    scores = scores_of(service, encoder_jobs[0])
    visit(page, service, f"jobs/{encoder_jobs[0]['id']}")
    slider = page.get_by_role("slider", name=SLIDER)
    tab_to(page, slider)
    page.keyboard.press("Home")
    place, partial = next(each for each in enumerate(scores["thresholds"]) if 0 < each[1]["coverage"] < 1)
    for _ in range(place):
        page.keyboard.press("ArrowRight")
    coverage, spoken = partial["coverage"], re.compile(f"^{partial['min_precision']:.0%}: .* to review$")
    expect(slider).to_have_attribute("aria-valuetext", spoken)
    assert [coverage, 1 - coverage, partial["precision"]] == shares(page.locator(".precision strong").all_inner_texts())
    page.reload()
    expect(slider).to_have_attribute("aria-valuetext", spoken)
    slider.press("End")
    expect(main(page)).to_contain_text(f"too few to promise 99.5%: it takes at least {rows_to_promise(0.995)}")

    page.get_by_text("Every precision as a table").click()
    assert [each["coverage"] for each in scores["thresholds"]] == shares(row[1] for row in cells(page, "Precisions"))
    page.get_by_text("The plot as a table").click()
    assert [each["accuracy"] for each in scores["reliability"]] == shares(row[1] for row in cells(page, "Reliability"))
    expect(page.locator(".reliability circle")).to_have_count(len(scores["reliability"]))


def test_a_causal_model_has_the_slider_too_and_keeps_its_downloads(page, service, label_job):
    visit(page, service, f"jobs/{label_job['id']}")
    expect(main(page)).to_contain_text("too few to promise 95%: it takes at least 32, and there are 20")
    link(page, "Use").click()
    expect(field(page, "Format")).to_contain_text("GGUF")
