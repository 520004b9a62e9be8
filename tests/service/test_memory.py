"""The settings that save memory, from a request to the model's answers."""

import json
import subprocess

import pytest
from safetensors.numpy import load

from tests import runs, tiny
from tests.evaluating import EVALUATIONS, until
from tests.live import ENDLESS, JOBS, TILETUNE, refusal
from tiletune.app.planning import job_plan
from tiletune.app.planning.job_request import JobRequest
from tiletune.engine import machine
from tiletune.engine.models.registry import read_config
from tiletune.engine.training.spec import Host

MODEL = "local:in-blocks"
LORA = {"rank": 8, "alpha": 16, "layers": 2, "quantization": "q4_0"}
REPLIES = runs.jsonl({"prompt": f"Loaf {number}?", "completion": "The bread is in the oven."} for number in range(12))


@pytest.fixture(scope="module")
def job(service, tmp_path_factory):
    """Trains by the command line's flags, and returns the job."""
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 3}
    tiny.write_model(service.data_dir / "models/in-blocks", "llama", **sizes)
    data = tmp_path_factory.mktemp("memory") / "replies.jsonl"
    data.write_text(REPLIES)
    flags = ["--quantization", "q4_0", "--lora-layers", "2", "--recompute", "--max-steps", "4", "--json"]
    flags += ["--validation-file", data, "--set", "sample_prompts=[]", "--output", data.parent / "out"]
    command = [*TILETUNE, "train", data, "--model", MODEL, "--url", service.url, *flags]
    ended = subprocess.run(command, env=service.environment, capture_output=True, text=True, timeout=300)
    assert ended.returncode == 0, ended.stderr
    return service.job(json.loads(ended.stdout)["id"])


def test_the_flags_reach_the_job_and_its_adapter(service, job):
    assert (job["lora"], job["recompute"]) == (LORA, True)
    download = service.download(job["id"], format="adapter")
    assert {name.split(".")[4] for name in load(download.read("adapter_model.safetensors"))} == {"1", "2"}


def test_an_evaluation_holds_the_model_as_the_job_did(service, job):
    body = {"model": job["fine_tuned_model"], "file": job["validation_file"]}
    evaluation = until(service, service.post(EVALUATIONS, body))
    assert evaluation["scores"]["loss"] == pytest.approx(job["results"]["valid_loss"], abs=1e-4)


def test_a_continued_adapter_keeps_its_blocks_and_its_quantisation(service, job):
    fields = {name: job[name] for name in ("training_file", "validation_file")}
    fields |= {"model": job["fine_tuned_model"], "continue_adapter": True}
    h = {"max_steps": 1, "sequence_length": job["hyperparameters"]["sequence_length"]}
    continued = service.train(h, **fields)
    assert (continued["lora"], continued["recompute"]) == (LORA, False)
    assert continued["results"]["initial_valid_loss"] == pytest.approx(job["results"]["valid_loss"], abs=1e-6)
    error = refusal(service.http.post(JOBS, json=service.body(lora={"layers": 1}, **fields)), 400)
    assert "on the last 2 of the blocks, which cannot change" in error["message"]


def test_a_resumed_job_goes_on_with_the_losses_of_one_that_neither_paused_nor_recomputed(service, job):
    fields = {"model": MODEL, "lora": LORA, "training_file": service.upload()}
    h = {"lr_schedule": "constant"}
    paused = service.submit(h | ENDLESS, recompute=True, **fields)
    steps = service.pause_after(paused, 2) + 2
    service.post(f"{JOBS}/{paused}/resume")
    service.until(paused, step=steps)
    service.cancel(paused)
    plain = service.train(h | {"max_steps": steps}, **fields)["id"]
    ours, expected = ([row["train_loss"] for row in service.metrics(each)] for each in (paused, plain))
    assert ours[: len(expected)] == expected


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"lora": {"layers": 3}}, "lora.layers"),
        ({"lora": {"layers": 0}}, "lora.layers"),
        ({"lora": {"quantization": "nf4"}}, "lora.quantization"),
        ({"recompute": "always"}, "recompute"),
    ],
)
def test_a_wrong_setting_is_refused_at_once(service, fields, param):
    assert refusal(service.http.post(JOBS, json=service.body(**fields)), 400)["param"] == param


@pytest.mark.parametrize(
    ("asked", "memory_bytes", "resolved"), [("auto", 1e12, False), ("auto", 1e6, True), (False, 1e6, False)]
)
def test_only_auto_follows_the_machines_memory(models, tmp_path, monkeypatch, asked, memory_bytes, resolved):
    monkeypatch.setattr(machine, "total_memory_bytes", lambda: memory_bytes)
    folder, request = models["llama"], JobRequest(model="any", training_file="any", lora={}, recompute=asked)
    settings = job_plan.resolve_at_once(request, read_config(folder))
    dataset = runs.dataset(tiny.SAMPLE, folder, tmp_path, 256)
    assert job_plan.resolve_with_data(settings, dataset, folder, Host()).recompute is resolved
