"""Preference jobs through the API, the library and the command line."""

import json

import pytest

import tiletune
from tests import pairs, runs
from tests.commands import run
from tests.evaluating import EVALUATIONS, rows_of, until
from tests.live import JOBS, TILETUNE, environment
from tiletune.app.planning.job_request import JobRequest
from tiletune.app.planning.request_faults import parsed
from tiletune.engine.errors import EngineError

PREVIEWS = "/v1/fine_tuning/previews"
TRAINING, NEW = runs.jsonl(pairs.pairs(40)).encode(), runs.jsonl(pairs.pairs(12, seed=1)).encode()


def request(**fields):
    return parsed(JobRequest, {"training_file": "file"} | fields)


@pytest.mark.parametrize(
    "method",
    [
        {"type": "dpo", "dpo": {"hyperparameters": {"beta": 0.3, "n_epochs": "auto"}}, "supervised": None},
        {"type": "dpo", "beta": 0.3},
        {"beta": 0.3},
    ],
)
def test_each_spelling_of_the_method_gives_the_task_and_its_beta(method):
    asked = request(method=method)
    assert (asked.implied_task, asked.given_hyperparameters()) == ("preference", {"beta": 0.3})


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"method": {"type": "dpo"}, "task": "reply"}, "does not go with"),
        ({"method": {"type": "supervised"}, "task": "preference"}, "does not go with"),
        ({"method": {"type": "supervised", "beta": 0.1}}, "both"),
        ({"method": {"beta": 0.1, "dpo": {"hyperparameters": {"beta": 0.2}}}}, "Give it once"),
        ({"method": {"beta": 0.1}, "hyperparameters": {"beta": 0.2}}, "Give it once"),
        ({"method": {"beta": 0}}, "beta"),
    ],
)
def test_a_method_that_contradicts_the_request_is_refused(fields, cause):
    with pytest.raises(EngineError, match=cause):
        request(**fields)


def test_a_preview_has_the_defaults_and_refuses_what_the_file_cannot_serve(service):
    body = {"model": "local:gpt2", "training_file": service.upload(TRAINING, "pairs.jsonl")}
    for lora, rate in ((None, 1e-5), ({}, 3e-4)):
        job = service.post(PREVIEWS, body | {"lora": lora})["settings"]
        h = job["hyperparameters"]
        assert (job["task"], h["beta"], h["learning_rate"]) == ("preference", 0.1, rate)
    assert "beta" not in service.post(PREVIEWS, body | {"task": "reply"})["settings"]["hyperparameters"]
    for fields, cause in (
        ({"method": {"type": "supervised"}}, "set task to 'reply'"),
        ({"task": "reply", "hyperparameters": {"beta": 0.2}}, "beta is for"),
        ({"method": {"type": "dpo"}, "training_file": service.upload()}, "needs pairs"),
    ):
        assert cause in service.http.post(PREVIEWS, json=body | fields).json()["error"]["message"]


def test_a_job_is_scored_and_compared_with_its_base_and_writes_replies(service):
    method = {"type": "dpo", "dpo": {"hyperparameters": {"beta": 0.2}}}
    files = {"training_file": service.upload(TRAINING, "a.jsonl"), "validation_file": service.upload(NEW, "b.jsonl")}
    job = service.train({"max_steps": 20, "sequence_length": 64}, model="local:llama", method=method, **files)
    assert job["method"] == {"type": "dpo", "dpo": {"hyperparameters": job["hyperparameters"]}}
    assert (job["hyperparameters"]["beta"], job["results"]["score_name"]) == (0.2, "preference_accuracy")
    held_out, tuned = service.get(f"{JOBS}/{job['id']}/scores"), job["fine_tuned_model"]
    bodies = ({"model": model, "file": files["validation_file"]} for model in ("local:llama", tuned))
    old, new = (until(service, service.post(EVALUATIONS, body)) for body in bodies)
    assert new["scores"] == pytest.approx(held_out["scores"], abs=0.01)
    assert old["scores"]["margin"] == pytest.approx(held_out["base_margin"], abs=0.01)
    comparison = service.get(f"{EVALUATIONS}/{new['id']}/comparison", **{"with": old["id"]})
    assert comparison["difference"] == pytest.approx(1 - job["results"]["initial_score"])
    first = rows_of(service, new)[0]
    predicted = service.post("/v1/predictions", {"model": tuned, "input": [first["prompt"]]})["data"][0]
    assert predicted["prediction"][:20] == first["predicted"][:20]
    assert "Preference accuracy of the base model" in service.download(job["id"]).read("README.md").decode()
    settings = {name: job[name] for name in JobRequest.model_fields if name in job}
    assert service.post(PREVIEWS, settings)["settings"]["hyperparameters"] == job["hyperparameters"]


def test_a_saved_folder_is_scored_without_its_base(models, tmp_path):
    fields = {"method": "dpo", "beta": 0.2, "max_steps": 20, "learning_rate": 3e-3}
    model = tiletune.train(pairs.pairs(40), output=tmp_path / "out", model=models["llama"], **fields)
    rows = pairs.pairs(5, seed=1)
    swapped = rows[0] | {"chosen": rows[0]["rejected"], "rejected": rows[0]["chosen"]}
    result = model.evaluate([*rows[1:], swapped, rows[1] | {"rejected": ""}, {"prompt": "Is it?"}])
    assert (result.total_rows, result.scored_rows, result.scores["preference_accuracy"]) == (7, 5, 0.8)
    assert [row.row for row in result.mistakes] == [5]
    with pytest.raises(EngineError, match="a chosen and a rejected reply"):
        model.evaluate([{"prompt": "Is it?", "completion": "Yes."}])


def test_the_command_trains_by_the_method_and_prints_the_margin(service, tmp_path):
    (tmp_path / "pairs.jsonl").write_bytes(TRAINING)
    flags = "--method", "dpo", "--model", "local:gpt2", "--lora", "--max-steps", 3, "--set", "sample_prompts=[]"
    command = *TILETUNE, "train", tmp_path / "pairs.jsonl", *flags, "--url", service.url, "--output", tmp_path / "out"
    assert "against the base model's" in run(*command, env=environment())
    assert json.loads((tmp_path / "out/tiletune_task.json").read_text())["name"] == "preference"
