import json
import subprocess
import sys

import httpx
import pytest

from tests import tiny
from tests.live import ENDLESS, TILETUNE, Service, environment
from tiletune.app.api.streaming import event
from tiletune.app.cli.client import Api
from tiletune.engine.errors import EngineError


def tiletune(*arguments, status=0, **variables):
    done = subprocess.run(
        [*TILETUNE, *map(str, arguments)], env=environment(**variables), capture_output=True, text=True
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return json.loads(done.stdout) if "--json" in arguments else done.stdout + done.stderr


def test_train_starts_its_own_service_and_saves_the_model(tmp_path):
    Service(tmp_path / "data")
    (tmp_path / "notes/.git").mkdir(parents=True)
    for name in ("[bold]a.txt", "b.md", ".git/config"):
        (tmp_path / "notes" / name).write_text(f"Notes on {name}. " * 40)
    data = "--data-dir", tmp_path / "data"
    options = "--model", "local:gpt2", "--max-steps", 3, "--lora", "--set", "lora.rank=2", "--format", "adapter"
    options += "--dtype", "bfloat16", "--set", "lora.quantization=q8_0", "--arithmetic", "auto"
    job = tiletune("train", tmp_path / "notes", *options, "--output", tmp_path / "out", *data, "--json")
    assert (job["status"], job["data_summary"]["examples"], job["arithmetic"]) == ("succeeded", 2, "bfloat16")
    assert json.loads((tmp_path / "out/adapter_config.json").read_text())["r"] == 2
    assert b'"dtype":"BF16"' in (tmp_path / "out/adapter_model.safetensors").read_bytes()
    assert "held the base's weights in q8_0" in (tmp_path / "out/README.md").read_text()
    assert job["id"] in tiletune("list", *data)
    assert "not an empty folder" in tiletune("download", job["id"], "-o", tmp_path / "out", *data, status=1)


def test_commands_act_on_a_running_service(service, tmp_path):
    url, job_id = ("--url", service.url), service.submit()
    assert "4 steps in" in tiletune("watch", job_id, *url)
    assert tiletune("download", job_id, "-o", tmp_path / "out", *url, "--json") == {"output": str(tmp_path / "out")}
    generate = "generate", job_id, "Wind", "--max-tokens", 5, "--temperature", 0, *url
    assert tiletune(*generate).startswith(tiletune(*generate, "--json")["choices"][0]["text"] + "\nThe text was cut")
    assert tiletune("cancel", job_id, *url, "--json", status=1)["error"]["code"] == "job_ended"
    (tmp_path / "a.pdf").write_text("%PDF-1.4")
    assert "the PDF is damaged" in tiletune("train", tmp_path / "a.pdf", "--model", "local:gpt2", *url, status=1)
    assert "does not exist" in tiletune("train", tmp_path / "none", status=2)


def test_delete_takes_an_id_or_an_uploads_name(service):
    url, (first, second) = ("--url", service.url), (service.upload(name="file-twice.txt") for _ in "12")
    job_id = service.submit(ENDLESS, training_file=first)
    assert f"{second}, {first}" in tiletune("delete", "file-twice.txt", *url, status=1)
    assert tiletune("delete", first, *url, "--json", status=1)["error"]["code"] == "file_in_use"
    service.cancel(job_id)
    assert tiletune("delete", job_id, *url, "--json") == {"id": job_id, "object": "fine_tuning.job", "deleted": True}
    service.http.delete(f"/v1/files/{first}")
    assert second in tiletune("list", "--files", *url)
    assert tiletune("delete", "file-twice.txt", *url) == "Deleted file-twice.txt.\n"
    assert service.http.get(f"/v1/files/{second}").status_code == 404


def test_a_stream_is_read_past_keep_alives_up_to_its_error():
    first = event({"text": "a\u2028é"}, "job", "1:1")
    assert first.isascii()
    stream = first + b": keep-alive\n\n" + event({"error": {"message": "It is gone.", "code": "gone"}}, "error")
    response = httpx.Response(200, content=stream, headers={"content-type": "text/event-stream"})
    api = Api("http://localhost", None)
    api.http = httpx.Client(transport=httpx.MockTransport(lambda _: response))
    events = api.events("GET", "http://localhost/stream")
    assert next(events) == ("job", {"text": "a\u2028é"})
    with pytest.raises(EngineError, match="It is gone"):
        next(events)


def test_serve_says_why_it_cannot_start(service, tmp_path):
    assert "Choose another --port" in tiletune("serve", "--port", service.port, "--data-dir", tmp_path, status=1)
    assert "TILETUNE_THREADS is wrong" in tiletune("serve", "--data-dir", tmp_path, status=1, TILETUNE_THREADS="0")
    assert "no kernel 'x'" in tiletune("worker", "--data-dir", tmp_path, status=1, TILETUNE_KERNEL="x")


def test_paper_marks_every_line(models):
    sections = tiletune("paper", "--model", models["gpt2"], "--steps", 2, "--json")["sections"]
    assert sections[0]["lines"][0]["ours"].startswith("27 calls")
    assert {line["basis"] for s in sections for line in s["lines"]} >= {
        "measured here",
        "predicted",
        "fitted to the paper",
    }


@pytest.mark.parametrize(
    ("script", "arguments", "words"),
    [
        ("fine_tune.py", ["local:gpt2"], "Saved ftjob-"),
        ("sweep.py", ["local:gpt2"], "The best is hyperparameters.learning_rate=0.01"),
    ],
)
def test_the_examples_run(service, tmp_path, script, arguments, words):
    command = [sys.executable, tiny.ROOT / "examples" / script, tiny.SAMPLE, *arguments]
    assert words in subprocess.check_output(command, env=environment(TILETUNE_URL=service.url), cwd=tmp_path, text=True)
