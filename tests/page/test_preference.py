"""A preference job's results."""

from playwright.sync_api import expect

from tests import pairs, runs
from tests.page.driving import main, visit


def test_a_preference_job_shows_its_margin_beside_the_bases(page, service):
    file = service.upload(runs.jsonl(pairs.pairs(60)).encode(), "pairs.jsonl")
    job = service.train({"max_steps": 2, "sequence_length": 64, "learning_rate": 2e-4}, training_file=file)
    visit(page, service, f"jobs/{job['id']}")
    for text in ("has a preference accuracy of", "The base model's", "Training favoured", "of 6 rows, the unlikeliest"):
        expect(main(page)).to_contain_text(text)
    expect(main(page)).not_to_contain_text("NaN")
