"""From a spreadsheet to a scored model at work, by the keyboard alone and on a slow network."""

import re
import zipfile

from playwright.sync_api import expect

from tests.evaluating import from_csv
from tests.live import JOBS
from tests.page.driving import (
    MARKUP,
    button,
    choose,
    field,
    labelled_csv,
    link,
    main,
    press,
    saved,
    slow_down,
    status,
    tab_to,
    visit,
)


def test_a_model_is_trained_scored_and_used_without_a_mouse(page, service):
    visit(page, service, "new?model=local:gpt2&hyperparameters.learning_rate=0.003&hyperparameters.max_steps=40")
    expect(button(page, "Start training")).to_be_disabled()
    slow_down(page)
    choose(page, f"{MARKUP}.csv", labelled_csv(200), by_keyboard=True)
    expect(main(page)).to_contain_text("choose one of 3 labels, as in “category”")
    rows = labelled_csv(200).count(MARKUP.encode())
    expect(page.get_by_role("list", name="Labels")).to_contain_text(f"{MARKUP} {rows}")
    expect(button(page, "Start training")).to_be_enabled()
    press(page, button(page, "Start training"))

    expect(status(page)).to_have_text("succeeded")
    expect(page.get_by_role("heading", level=1)).to_contain_text(f"{MARKUP}.csv")
    job = service.get(JOBS)["data"][0]
    results, (low, high) = job["results"], job["results"]["chosen_score_interval"]
    expect(page.locator(".lead")).to_have_text(
        f"The trained model is right on {results['chosen_score']:.1%} of 20 held-out rows (95% interval: {low:.1%} to "
        f"{high:.1%}), where the base model got {results['initial_score']:.1%}."
    )
    expect(page.get_by_role("group", name="By label")).to_contain_text(MARKUP)
    expect(page.get_by_role("group", name="Most confused")).to_be_visible()
    mistake = service.get(f"{JOBS}/{job['id']}/scores")["mistakes"][0]
    expect(page.get_by_role("list", name="Mistakes").locator(".prompt").first).to_have_text(mistake["prompt"])

    press(page, link(page, "Use"))
    choose(page, "test.csv", labelled_csv(30, seed=1, first=500), by_keyboard=True)
    expect(main(page)).to_contain_text(re.compile(r"The model is right on [\d.]+% of 30 rows \(95% interval"))
    with page.expect_download() as download:
        press(page, button(page, "Download with predictions"))
    table = from_csv(saved(download).read_bytes())
    assert (table[0], len(table)) == (["text", "category", "prediction", "confidence"], 31)
    tab_to(page, field(page, "Format"))
    page.keyboard.press("ArrowDown")
    with page.expect_download() as download:
        press(page, button(page, "Download the model"))
    assert "Modelfile" in zipfile.ZipFile(saved(download)).namelist()

    press(page, link(page, "Try it"))
    tab_to(page, field(page, "Prompt"))
    page.keyboard.type("7: <b>gale</b>\n")
    asked = {"model": job["fine_tuned_model"], "messages": [{"role": "user", "content": "7: <b>gale</b>"}]}
    probabilities = service.post("/v1/chat/completions", asked)["choices"][0]["label_probabilities"]
    shown = page.get_by_role("list", name="probabilities").get_by_role("listitem")
    expect(shown).to_have_text([f"{label} {share:.1%}" for label, share in probabilities.items()])
    expect(page.locator(".turn pre")).to_have_text("7: <b>gale</b>")
