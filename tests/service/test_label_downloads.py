"""A label model's download gives the job's own answers as a `local:` model, and can be trained further."""

import pytest

from tests import tiny
from tests.evaluating import as_csv, rows_of, submit, tickets, until
from tests.live import JOBS, refusal
from tiletune.engine.models.weights import CALIBRATION_FILE, OWN_FILES

H = {"max_steps": 6, "batch_size": 8}
KINDS = {"encoder": {}, "encoder-lora": {"lora": {"rank": 2}}, "causal": {"model": "local:gpt2"}}


@pytest.fixture(scope="module")
def jobs(service):
    tiny.write_model(service.data_dir / "models/bert-to-download", "bert")
    fields = {"model": "local:bert-to-download", "training_file": service.upload(as_csv(tickets(120)), "train.csv")}
    return {kind: service.train(H, backend="cpu", **fields | own) for kind, own in KINDS.items()}


def answers(service, model):
    rows = rows_of(service, until(service, submit(service, model, as_csv(tickets(12, seed=1, first=500)))))
    return [row["predicted"] for row in rows], [row["confidence"] for row in rows]


@pytest.mark.parametrize("kind", KINDS)
def test_a_local_copy_has_the_jobs_answers_and_confidences_and_trains_further(service, jobs, kind):
    job, name = jobs[kind], f"downloaded-{kind}"
    service.download(job["id"], checkpoint="final").extractall(folder := service.data_dir / "models" / name)
    assert CALIBRATION_FILE in (folder / "README.md").read_text("utf-8")
    labels, confidences = answers(service, f"{job['fine_tuned_model']}:ckpt-step-{H['max_steps']}")
    rounding = 0.01 if "lora" in kind else 0  # a merged adapter is rounded with its weight
    assert answers(service, f"local:{name}") == (labels, pytest.approx(confidences, abs=rounding, rel=0))

    further = service.train(H, model=f"local:{name}", training_file=job["training_file"])
    assert further["results"]["score"] is not None
    assert CALIBRATION_FILE in service.download(further["id"]).namelist()


def test_the_other_formats_hold_the_head_and_the_calibration_too(service, jobs):
    assert set(OWN_FILES) < set(service.download(jobs["encoder-lora"]["id"], format="adapter").namelist())
    assert CALIBRATION_FILE in service.download(jobs["causal"]["id"], format="gguf").namelist()


def test_an_encoder_is_refused_as_gguf(service, jobs):
    error = refusal(service.http.get(f"{JOBS}/{jobs['encoder']['id']}/download", params={"format": "gguf"}), 400)
    assert error["param"] == "format"
    assert "Choose the format transformers" in error["message"]
