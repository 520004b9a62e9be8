"""Real processes, killed and frozen."""

import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import psutil
import pytest

from tests import tiny
from tests.faults.machine import TRAINER, WORKER, freeze_inside_a_write, freeze_outside_a_write, wake
from tests.live import ENDLESS, JOBS, Service, is_gone, refusal, wait_for

CANCEL_SECONDS = 10  # what docs/operations.md promises


def test_kills_of_every_process_change_no_bit(own_service):
    """An epoch is some 40 steps, and most of a run's time goes on its checkpoints."""
    service, chance, steps = own_service, random.Random(0), 300
    body = service.body({"max_steps": steps}, checkpoint_every=3, eval_every=50, sample_prompts=["Wind"])
    expected = service.outcome(service.until(service.post(JOBS, body)["id"], "succeeded")["id"])
    job_id = service.post(JOBS, body)["id"]
    victims = [victim for _ in range(2) for victim in chance.sample(["trainer", "worker", "server", "all"], 4)]
    for number, victim in enumerate(victims, 1):
        trainer = wait_for(lambda: service.process(TRAINER))
        if number == len(victims):  # as the final weights are written
            service.until(job_id, step=steps)
        elif number % 4 == 1:  # as it loads
            time.sleep(chance.uniform(0, 0.8))
        else:
            service.until(job_id, step=number * 25 + chance.randrange(25))
            time.sleep(chance.uniform(0, 0.02))
        if victim == "all":
            service.kill(service.server)
        else:
            with suppress(psutil.NoSuchProcess):
                {"trainer": trainer, "worker": service.process(WORKER), "server": service.server}[victim].kill()
        wait_for(lambda trainer=trainer: is_gone(trainer))
        if victim in ("server", "all"):
            service.server.wait()
            service.start()
    assert service.until(job_id, "succeeded")["progress"]["starts"] >= 6
    assert service.outcome(job_id) == expected
    wait_for(lambda: not list(service.data_dir.rglob("*.partial")))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_job_and_keys_outlast_the_restart(own_service, number):
    service, key = own_service, {"idempotency-key": "once"}
    body = service.body(ENDLESS)
    job_id = service.http.post(JOBS, json=body, headers=key).json()["id"]
    service.until(job_id, step=5)
    family = [service.server, *service.server.children(recursive=True)]
    for process in family if number == signal.SIGINT else family[:1]:  # a terminal signals them all
        process.send_signal(number)
    assert service.server.wait() == 0
    assert all(map(is_gone, family))
    service.flags = ["--no-worker"]
    service.start()
    job = service.http.post(JOBS, json=body, headers=key).json()
    saved = service.get(f"{JOBS}/{job_id}/checkpoints")["data"][0]
    assert (job["id"], job["status"], saved["step_number"], saved["resumable"]) == (
        job_id,
        "queued",
        job["progress"]["step"],
        True,
    )
    refusal(service.http.post(JOBS, json=body | {"seed": 1}, headers=key), 409)


def test_cancel_acts_with_no_worker_alive(tmp_path):
    with Service(tmp_path, "--no-worker") as service:
        worker, job_id = service.launch("worker"), service.submit(ENDLESS, checkpoint_every=2)
        service.until(job_id, step=5)
        service.kill(worker)
        assert service.post(f"{JOBS}/{job_id}/cancel")["status"] == "cancelled"
        assert "model.safetensors" in service.download(job_id).namelist()


def test_cancel_acts_if_the_worker_dies_as_it_is_asked(tmp_path):
    with Service(tmp_path, "--no-worker") as service, ThreadPoolExecutor() as beside:
        worker, job_id = service.launch("worker"), service.submit(ENDLESS)
        service.until(job_id, step=1)
        freeze_outside_a_write([worker, service.process(TRAINER, worker)], tmp_path / "tiletune.db")
        reply = beside.submit(service.post, f"{JOBS}/{job_id}/cancel")
        wait_for(lambda: service.job(job_id)["progress"]["stopping"])
        service.kill(worker)
        assert reply.result()["status"] == "cancelled"


def test_a_worker_that_wakes_cannot_overwrite_its_successor(tmp_path):
    with Service(tmp_path, "--no-worker", TILETUNE_LEASE_SECONDS="2") as service:
        sleeper, body = service.launch("worker"), service.body({"max_steps": 200}, checkpoint_every=5)
        expected = service.outcome(service.until(service.post(JOBS, body)["id"], "succeeded")["id"])
        job_id = service.post(JOBS, body)["id"]
        service.until(job_id, step=10)
        frozen = [sleeper, service.process(TRAINER, sleeper)]
        freeze_outside_a_write(frozen, tmp_path / "tiletune.db")
        service.launch("worker")
        wait_for(lambda: service.job(job_id)["progress"]["starts"] == 2)
        wake(frozen)
        wait_for(lambda: is_gone(frozen[1]))
        assert service.until(job_id, "succeeded")["progress"]["starts"] == 2
        assert service.outcome(job_id) == expected


def test_a_worker_that_is_frozen_inside_a_write_stops_nothing_else(tmp_path):
    with Service(tmp_path, "--no-worker") as service:
        sleeper, job_id = service.launch("worker"), service.submit(ENDLESS)
        service.until(job_id, step=1)
        freeze_inside_a_write([sleeper, service.process(TRAINER, sleeper)], tmp_path / "tiletune.db")
        assert service.http.post("/v1/files", files={"file": ("a", b"a")}, timeout=20).status_code == 200
        service.launch("worker")
        wait_for(lambda: service.job(job_id)["progress"]["starts"] == 2)


@pytest.mark.parametrize("module", [TRAINER, WORKER])
def test_the_service_replaces_its_own_frozen_process(tmp_path, module):
    with Service(tmp_path, TILETUNE_LEASE_SECONDS="2") as service:
        job_id = service.submit(ENDLESS)
        service.until(job_id, step=1)
        freeze_outside_a_write([service.process(module)], tmp_path / "tiletune.db")
        wait_for(lambda: service.job(job_id)["progress"]["starts"] == 2, seconds=30)


@pytest.mark.parametrize("modules", [[TRAINER], [TRAINER, WORKER]], ids=["trainer", "both"])
def test_cancel_takes_effect_on_a_frozen_job(own_service, modules):
    service = own_service
    job_id = service.submit(ENDLESS, checkpoint_every=2)
    service.until(job_id, step=3)
    frozen = list(map(service.process, modules))
    freeze_outside_a_write(frozen, service.data_dir / "tiletune.db")
    deadline = time.monotonic() + CANCEL_SECONDS
    service.post(f"{JOBS}/{job_id}/cancel")
    service.until(job_id, "cancelled", seconds=deadline - time.monotonic())
    wake(frozen[1:])
    service.train()
    assert not list(service.data_dir.rglob("optimizer*"))
    assert "model.safetensors" in service.download(job_id).namelist()


def test_pause_and_cancel_act_inside_a_long_step(own_service):
    service = own_service
    tiny.write_model(service.data_dir / "models/wide", n_embd=384, n_layer=6)
    h, file_id = {"batch_size": 4096, "sequence_length": 256}, service.upload(tiny.SAMPLE.read_bytes() * 400)
    job_id = service.submit(h, model="local:wide", training_file=file_id, data={"validation_fraction": 0})
    for starts, (verb, status) in enumerate([("pause", "paused"), ("cancel", "cancelled")], 1):
        service.post(f"{JOBS}/{job_id}/resume")
        wait_for(lambda starts=starts: service.job(job_id)["progress"]["starts"] == starts)
        trainer = service.process(TRAINER)
        busy = trainer.cpu_times().user
        wait_for(lambda trainer=trainer, busy=busy: trainer.cpu_times().user > busy + 0.3)
        service.post(f"{JOBS}/{job_id}/{verb}")
        assert service.until(job_id, status, seconds=CANCEL_SECONDS)["progress"]["step"] == 0


def test_a_job_that_keeps_crashing_fails_and_can_be_resumed(own_service):
    service = own_service
    job_id = service.submit(ENDLESS)
    step = service.pause_after(job_id, 2)
    service.slow_down_starts()
    service.post(f"{JOBS}/{job_id}/resume")
    for _ in range(3):
        service.kill(wait_for(lambda: service.process(TRAINER)))
    following, message = service.submit(), service.until(job_id, "failed")["error"]["message"]
    assert "3 times without getting further. The job's process was killed by signal 9" in message
    service.until(following, "succeeded")
    job = service.post(f"{JOBS}/{job_id}/resume")
    assert (job["status"], job["error"], job["finished_at"]) == ("queued", None, None)
    service.kill(wait_for(lambda: service.process(TRAINER)))  # the crashes are counted afresh
    service.until(job_id, step=step + 1)


def test_the_service_stops_without_a_word_while_it_holds_a_model(tmp_path):
    service = Service(tmp_path / "data")
    with (tmp_path / "log").open("w") as service.log, service:
        job = service.train()
        service.download(job["id"])
        service.post("/v1/completions", {"model": job["fine_tuned_model"], "prompt": "a", "max_tokens": 1})
        service.server.terminate()
        assert service.server.wait() == 0
    assert (tmp_path / "log").read_text() == ""


def test_a_process_that_cannot_be_started_pauses_its_job(own_service):
    """The worker is left room for no more than three files, and a child's pipes take more."""
    service = own_service
    service.train()
    worker = service.process(WORKER)
    limits = worker.rlimit(psutil.RLIMIT_NOFILE)
    worker.rlimit(psutil.RLIMIT_NOFILE, (worker.num_fds() + 3, limits[1]))
    job_id = service.submit()
    assert "cannot be started" in service.until(job_id, "paused", seconds=30)["error"]["message"]
    worker.rlimit(psutil.RLIMIT_NOFILE, limits)
    service.post(f"{JOBS}/{job_id}/resume")
    service.until(job_id, "succeeded")


def test_a_download_past_the_limit_waits_until_a_stalled_one_is_cut_off(tmp_path):
    with Service(tmp_path, TILETUNE_LEASE_SECONDS="5") as service, ExitStack() as stalled:
        tiny.write_model(tmp_path / "models/wide", n_embd=576, n_head=9)
        path = f"{JOBS}/{service.train({'max_steps': 1}, model='local:wide')['id']}/download"
        first, *_ = [stalled.enter_context(service.http.stream("GET", path)) for _ in range(4)]
        with service.http.stream("GET", path) as fifth:
            family = [child.as_dict(["cmdline"])["cmdline"] or () for child in service.server.children(recursive=True)]
            running = sum("tiletune.app.child.download" in command for command in family)
            assert (fifth.status_code, 1 <= running <= 4) == (200, True)
        with pytest.raises(httpx.RemoteProtocolError):
            first.read()
