"""A job may be called anything that fits on a line, and its model's name stays safe wherever it goes."""

import pytest

from tests.live import JOBS, Service, refusal
from tiletune.app.planning.job_settings import name_part


@pytest.mark.parametrize(
    ("suffix", "part"),
    [
        ("tickets (v2)", "tickets-v2"),
        ("<b>`a`</b> | ../c:d?e#f%", "b-a-b-..-c-d-e-f"),
        ("\u202e🙂", ""),
        (" two  words_1.5-", "-two--words_1.5-"),
        ("टिकट सूची", "टिकट-सूची"),
    ],
)
def test_only_words_dots_and_hyphens_reach_a_models_name(suffix, part):
    assert name_part(suffix) == part


def test_a_job_keeps_its_name_as_typed_and_its_model_can_be_asked_for(tmp_path):
    with Service(tmp_path) as service:
        job = service.train({"max_steps": 1}, suffix="tickets (v2): a/b")
        name = f"ft:gpt2:tickets-v2-a-b:{job['id'].removeprefix('ftjob-')}"
        assert (job["suffix"], job["fine_tuned_model"]) == ("tickets (v2): a/b", name)
        assert service.get(f"/v1/models/{name}")["id"] == name
        for suffix in ("two\nlines", "\x1b[2J", "x" * 65):
            error = refusal(service.http.post(JOBS, json=service.body(suffix=suffix)), 400)
            assert "64 characters on one line" in error["message"]
