"""The model `auto` is chosen from the file, and encoders do all that a job can do."""

import json

import pytest

from tests import evaluating, tiny
from tests.commands import run
from tests.live import JOBS, TILETUNE, Service, refusal
from tests.mock_hub import MockHub
from tests.sweeping import RATE, SWEEPS, ended
from tiletune.app.planning.model_choice import FOR_REPLIES, LADDER, MULTILINGUAL

SMALL = LADDER[0].model
TICKETS = tiny.ROOT / "examples/tickets.csv"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("auto")
    with MockHub(folder) as hub:
        for model, family in {SMALL: "bert", MULTILINGUAL: "bert", FOR_REPLIES: "llama"}.items():
            tiny.write_model(hub.root / model.partition("/")[2], family)
        tiny.write_model(folder / "data/models/bert", "bert")
        with Service(folder / "data", **hub.variables) as service:
            yield service


def rows(service, count=60):
    return service.upload(evaluating.as_csv(evaluating.tickets(count)), "train.csv")


def finished(service, **body):
    return service.until(service.post(JOBS, body)["id"], "succeeded")


def test_a_job_shows_auto_and_then_the_choice_that_its_preview_showed(served):
    body = {"training_file": rows(served), "suffix": "router"}
    streamed = served.http.post("/v1/fine_tuning/previews", json=body | {"stream": True}).text
    preview, created = json.loads(streamed.rpartition("data: ")[2]), served.post(JOBS, body)
    assert (created["model"], created["hyperparameters"]["learning_rate"]) == ("auto", "auto")
    job = served.until(created["id"], "succeeded")
    assert job["model"] == preview["settings"]["model"] == SMALL
    assert job["fine_tuned_model"].startswith(f"ft:{SMALL}:router:")
    note = job["data_summary"]["notes"][0]
    assert note == preview["data"]["notes"][0]
    assert note.startswith(f"Chose the model {SMALL}: ")
    assert served.messages(job["id"]).count(note) == 1
    assert "model" not in served.get(f"{JOBS}/{job['id']}/request")
    listed = {model["id"]: model["encoder"] for model in served.get("/v1/models")["data"]}
    assert all(listed[name] for name in (SMALL, LADDER[-1].model, "local:bert", job["fine_tuned_model"]))
    assert not any(listed[name] for name in ("gpt2", "local:gpt2"))


def test_settings_are_checked_at_once_or_when_the_model_is_known(served):
    body = {"training_file": rows(served)}
    assert refusal(served.http.post(JOBS, json=body | {"continue_adapter": True}), 400)["param"] == "continue_adapter"
    error = served.until(served.post(JOBS, body | {"lora": {"layers": 9}})["id"], "failed")["error"]
    assert (error["param"], SMALL in error["message"]) == ("lora.layers", True)


def test_the_jobs_of_a_sweep_share_one_choice(served):
    job = {"training_file": rows(served), "hyperparameters": {"max_steps": 1}}
    sweep = served.post(SWEEPS, {"job": job, "grid": {"data.system": [None, "Route it."]}})
    served.post(f"{SWEEPS}/{sweep['id']}/cancel")
    assert [each["model"] for each in served.get(JOBS, sweep=sweep["id"])["data"]] == [FOR_REPLIES] * 2


def test_a_sweep_of_a_small_file_holds_rows_out_to_stop_early(served):
    job = {"training_file": rows(served, 200), "hyperparameters": {"max_steps": 8}}
    body = {"job": job, "grid": {RATE: [1e-4, 1e-2]}, "early_stopping": {"rungs": 1}}
    sweep = ended(served, served.post(SWEEPS, body))
    jobs = served.get(JOBS, sweep=sweep["id"])["data"]
    assert sorted(each["status"] for each in jobs) == ["cancelled", "succeeded"]
    assert {each["model"] for each in jobs} == {SMALL}


def test_a_tuned_encoder_is_trained_further_in_each_way(served):
    body = {"training_file": rows(served), "hyperparameters": {"max_steps": 3}}
    adapter = finished(served, model="local:bert", lora={}, **body)["fine_tuned_model"]
    continued = finished(served, model=adapter, continue_adapter=True, **body)["fine_tuned_model"]
    full = finished(served, model=continued, **body)
    new = served.upload(b"text,label\n" + b"".join(b"a new kind of case %d,new\n" % n for n in range(12)), "new.csv")
    body |= {"model": full["fine_tuned_model"], "training_file": new, "lora": {}}
    assert served.post("/v1/fine_tuning/previews", body)["estimate"]["steps"] == 3
    before, after = (
        {each["label"] for each in job["data_summary"]["labels"]} for job in (full, finished(served, **body))
    )
    assert after == before | {"new"}


def test_a_local_encoders_revision_covers_its_pooling(served):
    folder = tiny.write_model(served.data_dir / "models/pooled", "bert")
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode_mean_tokens": True}))
    body = {"model": "local:pooled", "training_file": rows(served)}
    revision = finished(served, **body)["base_revision"]
    (folder / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode_cls_token": True}))
    response = served.http.post(JOBS, json=body | {"model": f"local:pooled@{revision}"})
    assert refusal(response, 409)["code"] == "base_model_changed"


def test_the_command_needs_no_model_and_claims_no_score_for_the_base(served, tmp_path):
    flags = "--output", tmp_path / "router", "--data-dir", tmp_path / "data"  # so it starts a service of its own
    output = run(*TILETUNE, "train", TICKETS, *flags, env=served.environment)
    assert (tmp_path / "router/model.safetensors").is_file()
    assert SMALL in output
    assert "out of fold" in output
    assert "The base model" not in output
