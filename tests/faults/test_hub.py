"""Base models from a hub that fails, and from a cache that other programs fill."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import tiny
from tests.commands import run
from tests.faults.machine import TRAINER
from tests.live import ENDLESS, JOBS, Service, refusal, wait_for
from tests.mock_hub import MAIN_COMMIT, OLD_COMMIT, MockHub

CARD = "---\nlanguage: en\nlicense: mit\n---\n"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    with MockHub(folder) as hub, Service(folder / "data", **hub.variables) as service:
        yield hub, service


@pytest.fixture
def hub(running):
    hub = running[0]
    hub.status, hub.cuts = None, 0
    hub.may_finish.set()
    hub.requests.clear()
    return hub


@pytest.fixture
def service(running):
    return running[1]


def publish(hub, name, family="gpt2", **overrides):
    folder = tiny.write_model(hub.root / name, family, **overrides)
    (folder / "README.md").write_text(CARD)
    return folder


def download_as_another_program(service, repository, names):
    script = "import sys, huggingface_hub as hub\nfor name in sys.argv[2:]: hub.hf_hub_download(sys.argv[1], name)"
    subprocess.run([sys.executable, "-c", script, repository, *names], env=service.environment, check=True)


def test_a_model_is_downloaded_once_and_a_killed_download_leaves_nothing(hub, service):
    size = (publish(hub, "small") / "model.safetensors").stat().st_size
    hub.may_finish.clear()
    job_id = service.submit(model="us/small")

    def bytes_to_download():
        activity = service.job(job_id)["progress"]["activity"]
        return activity and activity["kind"] == "downloading" and activity["total_bytes"]

    assert wait_for(bytes_to_download) == size
    assert list(hub.cache.rglob("*.incomplete"))
    service.kill(service.process(TRAINER))
    hub.may_finish.set()
    assert service.until(job_id, "succeeded")["base_revision"] == MAIN_COMMIT
    assert 'license: "mit"' in service.download(job_id).read("README.md").decode()
    assert not list(hub.cache.rglob("*.incomplete"))
    hub.requests.clear()
    service.train(model="us/small")
    assert hub.requests == []


def test_progress_does_not_run_backwards_when_a_download_starts_again(hub, service):
    publish(hub, "large", n_embd=768, n_head=12)
    hub.cuts = 2
    script = "from tiletune.engine import hub; hub.fetch('us/large', None, lambda done, total: print(done))"
    output = subprocess.check_output([sys.executable, "-c", script], env=service.environment, text=True)
    shown = list(map(int, output.split()))
    assert shown == sorted(shown)
    assert shown[-1] == (hub.root / "large/model.safetensors").stat().st_size


def test_a_revision_is_taken_and_reported(hub, service):
    publish(hub, "tagged")
    publish(hub, "tagged@old", seed=1)
    jobs = [service.train(model=name) for name in ("us/tagged", "us/tagged@old", f"us/tagged@{OLD_COMMIT}")]
    assert [job["base_revision"] for job in jobs] == [MAIN_COMMIT, OLD_COMMIT, OLD_COMMIT]
    main, tag, commit = (job["results"]["initial_valid_loss"] for job in jobs)
    assert main != tag == commit
    adapter = service.download(service.train(model="us/tagged@old", lora={})["id"], format="adapter")
    assert json.loads(adapter.read("adapter_config.json"))["revision"] == OLD_COMMIT
    assert jobs[1]["fine_tuned_model"].startswith("ft:us/tagged::")
    for name in ("us/tagged@new", "us/tagged@", "us/tagged@../x"):
        assert "has no revision" in refusal(service.http.post(JOBS, json=service.body(model=name)), 400)["message"]


def test_a_cache_that_another_program_filled_in_part_is_completed(hub, service):
    publish(hub, "part", "llama")
    download_as_another_program(service, "us/part", ["config.json", "model.safetensors", "tokenizer.json"])
    hub.status = 503
    assert refusal(service.http.post(JOBS, json=service.body(model="us/part")), 400)["code"] == "hub_unreachable"
    hub.status = None
    files = service.download(service.train(model="us/part")["id"])
    assert files.read("chat_template.jinja").decode() == tiny.CHATML
    assert 'license: "mit"' in files.read("README.md").decode()


def test_a_cache_that_an_earlier_release_filled_needs_no_hub(hub, service):
    download_as_another_program(service, "us/whole", [path.name for path in publish(hub, "whole", "llama").iterdir()])
    hub.status = 503
    assert service.train(model="us/whole")["base_revision"] == MAIN_COMMIT


@pytest.mark.parametrize("status", [401, 403, 503])
def test_a_cached_model_needs_no_card(hub, service, status):
    names = [path.name for path in publish(hub, f"bare{status}", "llama").iterdir() if path.name != "README.md"]
    download_as_another_program(service, f"us/bare{status}", names)
    hub.status = status
    assert service.train(model=f"us/bare{status}")["base_revision"] == MAIN_COMMIT


def test_a_snapshot_needs_no_card_but_does_need_its_template(hub, service):
    (publish(hub, "listed", "llama") / "chat_template.jinja").write_text(tiny.CHATML)
    script = "import huggingface_hub as hub; print(hub.snapshot_download('us/listed', ignore_patterns='README.md'))"
    folder = subprocess.check_output([sys.executable, "-c", script], env=service.environment, text=True).strip()
    hub.status = 503
    assert service.train(model="us/listed")["base_revision"] == MAIN_COMMIT
    Path(folder, "chat_template.jinja").unlink()
    assert "not whole" in service.until(service.submit(model="us/listed"), "paused")["error"]["message"]


@pytest.mark.parametrize(("status", "words"), [(401, "refused your token"), (403, "the right to read it")])
def test_a_refused_token_is_named(hub, service, status, words):
    hub.status = status
    script = "from tiletune.engine import hub; hub.fetch('us/none')"
    variables = service.environment | {"HF_TOKEN": "made-up", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "0"}
    last_line = run(sys.executable, "-c", script, env=variables, status=1).splitlines()[-1]
    assert "HubError" in last_line  # which pauses a job, and does not fail it
    assert words in last_line


@pytest.mark.parametrize(
    ("status", "code", "words"),
    [
        (None, "model_not_found", "There is no model"),
        (401, "model_not_found", "is private, or is not on the hub (401)"),
        (403, "hub_refused", "forbids access to us/none (403)"),
        (429, "hub_unreachable", "limiting the rate"),
        (503, "hub_unreachable", "a fault of its own (503)"),
    ],
)
def test_an_error_of_the_hub_names_its_cause(hub, service, status, code, words):
    hub.status = status
    error = refusal(service.http.post(JOBS, json=service.body(model="us/none")), 400)
    assert (error["code"], words in error["message"]) == (code, True)


def test_a_model_that_cannot_be_trained_is_refused_before_its_weights_are_downloaded(hub, service):
    pickled = publish(hub, "pickled")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    assert refusal(service.http.post(JOBS, json=service.body(model="us/pickled")), 400)["code"] == "no_safetensors"
    for name, file, change, code in (
        ("pieces", "tokenizer.json", {"pre_tokenizer": None}, "unsupported_model"),
        ("huge", "config.json", {"intermediate_size": 1 << 24, "num_hidden_layers": 1000}, "insufficient_memory"),
    ):
        path = publish(hub, name, "llama") / file
        path.write_text(json.dumps(json.loads(path.read_text()) | change))
        assert service.until(service.submit(model=f"us/{name}"), "failed")["error"]["code"] == code
    assert not [path for path in hub.requests if path.endswith(".safetensors")]


def test_a_hub_that_fails_pauses_a_resumed_job(hub, service):
    publish(hub, "resumed")
    job_id = service.submit(ENDLESS, model="us/resumed")
    step = service.pause_after(job_id, 2)
    shutil.rmtree(hub.cache)
    hub.status = 503
    service.post(f"{JOBS}/{job_id}/resume")
    assert "(503)" in service.until(job_id, "paused")["error"]["message"]
    hub.status = None
    service.post(f"{JOBS}/{job_id}/resume")
    service.until(job_id, step=step + 1)
    service.cancel(job_id)
