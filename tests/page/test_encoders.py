"""What the page says of an encoder, and of the confidence of any model of labels."""

import ast
import re

import pytest
from playwright.sync_api import expect

from tests.evaluating import as_csv, from_csv
from tests.live import JOBS
from tests.page.driving import (
    button,
    choose,
    field,
    link,
    main,
    partly_vague_rows,
    posted,
    run_the_code,
    saved,
    shown,
    tab_to,
    type_in,
    visit,
)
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
    expect(field(page, "Format").locator("option")).to_have_text(["For transformers", "ONNX, for ONNX Runtime"])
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


def test_a_sweep_and_a_comparison_say_which_jobs_are_scored_out_of_fold(page, service, encoder_jobs):
    body = {"model": "local:encoder", "training_file": encoder_jobs[0]["training_file"]}
    sweep = service.post("/v1/fine_tuning/sweeps", {"job": body, "grid": {"seed": [1, 2]}})
    held_out = service.post(
        JOBS, body | {"validation_file": service.upload(as_csv(partly_vague_rows(9, 300)), "b.csv")}
    )
    service.until(held_out["id"], "succeeded")
    visit(page, service, f"sweeps/{sweep['id']}")
    expect(main(page)).to_contain_text("The best is")
    expect(main(page)).to_contain_text("Ranking measured out of fold")
    service.http.delete(f"/v1/fine_tuning/sweeps/{sweep['id']}").raise_for_status()
    visit(page, service, f"compare?jobs={encoder_jobs[0]['id']},{held_out['id']}")
    expect(main(page)).to_contain_text("Only some of these jobs are scored out of fold")
    visit(page, service, f"jobs/{held_out['id']}")
    expect(page.locator(".lead")).to_have_text(re.compile(r"of 9 held-out rows \([^)]+\)\.$"))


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
    expect(main(page)).to_contain_text(f"promise 95%: it takes at least {rows_to_promise(0.95)}, and there are 20")
    link(page, "Use").click()
    expect(field(page, "Format")).to_contain_text("GGUF")


def test_the_chosen_precision_carries_to_files_and_to_the_program(page, service, encoder_jobs):
    job = encoder_jobs[0]
    visit(page, service, f"jobs/{job['id']}")
    page.get_by_role("slider").press("ArrowLeft")
    link(page, "Use").click()
    expect(shown(page, SLIDER)).to_have_text("94%")
    rows = partly_vague_rows(20, first=100)
    choose(page, "new.csv", as_csv(rows))
    expect(main(page)).to_contain_text(re.compile(r"At a least precision of 94%, [\d.]+% of the rows need no review"))
    with page.expect_download() as download:
        button(page, "Download with predictions").click()
    header, *table = from_csv(saved(download).read_bytes())
    asked = {"model": job["id"], "input": [text for text, _ in rows], "min_precision": 0.94}
    marks = [each["needs_review"] for each in service.post("/v1/predictions", asked)["data"]]
    assert set(marks) == {True, False}
    assert [row[header.index("needs_review")].lower() == "true" for row in table] == marks

    button(page, "Change how it is read").click()
    field(page, "First row").select_option("true")
    button(page, "Read it again").click()
    expect(page.get_by_text("At a least precision of 94%")).to_have_count(2)

    field(page, SLIDER).select_option(label="99.5%")
    expect(main(page)).to_contain_text("too few to promise 99.5%")
    assert ast.literal_eval(run_the_code(page, "A request in Python"))["needs_review"] is True
    link(page, "Results").click()
    expect(page.get_by_role("slider")).to_have_attribute("aria-valuetext", re.compile("^99.5%"))


def test_the_playground_asks_a_tuned_encoder_and_never_a_base(page, service, encoder_jobs):
    model, text = encoder_jobs[0]["fine_tuned_model"], "Quux? Xyzzy, plugh! Frobnicate the zorkmid."
    visit(page, service, f"playground?model={model}&beside=local:encoder&system=Be+brief.")
    expect(main(page)).to_contain_text("local:encoder is an encoder, which cannot answer")
    expect(button(page, "Send")).to_be_disabled()
    field(page, "Beside it").select_option("")
    expect(field(page, "Beside it")).not_to_contain_text(re.compile("MiniLM|(?<!tuned )local:encoder"))
    type_in(page, "Prompt", text)
    page.keyboard.press("Enter")
    labels = service.post("/v1/predictions", {"model": model, "input": [text]})["data"][0]["probabilities"]
    listed = page.get_by_role("list", name="probabilities").get_by_role("listitem")
    expect(listed).to_have_text([f"{label} {share:.1%}" for label, share in labels.items()])
    expect(main(page)).to_contain_text(f"The other {1 - sum(labels.values()):.1%} is the chance that none")
    assert posted(page, "/chat/completions")[0]["messages"] == [{"role": "user", "content": text}]
