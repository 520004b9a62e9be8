"""These run in Windows' own Python. test_windows.py starts them under Wine."""

import ctypes
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.live import ENDLESS, JOBS, Service, is_gone, refusal, wait_for
from tiletune.app.cli.client import connect
from tiletune.engine import machine, operating_system

LONG = {"max_steps": 600}


@pytest.fixture(scope="module")
def windows(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("data") / "Zoë Müller") as service:
        yield service


def test_the_system_and_the_page(windows):
    assert windows.get("/v1/system")["platform"] == "win-amd64"
    assert windows.http.get("/static/page/main.js").headers["content-type"].startswith("text/javascript")


def test_the_user_needs_no_key_and_a_command_finds_the_service(windows):
    assert not windows.get("/v1/system")["needs_key"]
    with connect(None, windows.data_dir) as api:
        assert not api.own


def test_a_job_that_is_paused_and_then_killed_ends_with_the_same_bits(windows):
    whole = windows.train(LONG, checkpoint_every=40)
    job_id = windows.submit(LONG, checkpoint_every=40)
    paused_at = windows.pause_after(job_id, 5)
    windows.post(f"{JOBS}/{job_id}/resume")
    assert windows.until(job_id, "running", step=paused_at + 50)["progress"]["step"] < 550

    windows.kill(windows.server)
    windows.start()
    job = windows.until(job_id, "succeeded")
    assert windows.outcome(job_id) == windows.outcome(whole["id"])
    request = {"model": job["fine_tuned_model"], "prompt": "The", "max_tokens": 4, "temperature": 0}
    assert windows.post("/v1/completions", request)["usage"]["completion_tokens"] == 4


def test_a_job_is_cancelled_and_deleted_with_its_upload(windows):
    file_id = windows.upload(name="con: nul?.txt")
    job_id = windows.submit(ENDLESS, training_file=file_id, lora={"rank": 2})
    windows.until(job_id, step=2)
    windows.cancel(job_id)
    with (windows.data_dir / "files" / file_id).open("rb"):
        windows.http.delete(f"/v1/files/{file_id}").raise_for_status()
    wait_for(lambda: not (windows.data_dir / "files" / file_id).exists())
    windows.http.delete(f"{JOBS}/{job_id}").raise_for_status()
    assert not [path for name in (job_id, file_id) for path in windows.data_dir.rglob(name)]


@pytest.mark.parametrize("name", ["local:nul", "local:gpt2:stream", "local:GPT2.", "local:C:\\Windows"])
def test_a_name_that_is_special_to_windows_is_no_model(windows, name):
    assert refusal(windows.http.post(JOBS, json=windows.body(model=name)), 400)["code"] == "model_not_found"


def test_every_process_ends_with_the_server_and_the_job_saves(tmp_path):
    with Service(tmp_path) as service:
        job_id = service.submit(ENDLESS)
        step = service.until(job_id, step=3)["progress"]["step"]
        family = service.server.children(recursive=True)
        service.server.kill()
        wait_for(lambda: all(map(is_gone, family)))
    (checkpoint,) = (tmp_path / "jobs" / job_id / "checkpoints").iterdir()
    assert int(checkpoint.name.removeprefix("step-")) >= step


@pytest.mark.parametrize(
    ("name", "allowed"),
    [
        ("C:\\Users\\Zoë\\..\\out.csv", True),
        ("console.csv", True),
        ("a\\NUL.csv", False),
        ("a:b\\c:d", False),
        ("x.", False),
    ],
)
def test_the_names_that_windows_allows(name, allowed):
    assert operating_system.can_be_named(Path(name)) == allowed


def test_the_machine_is_kept_awake_only_during_work():
    set_state, continuous, system_required = ctypes.windll.kernel32.SetThreadExecutionState, 0x80000000, 1

    def state():
        earlier = set_state(ctypes.c_uint(continuous))
        set_state(earlier)
        return earlier & system_required

    with operating_system.awake():
        assert state()
    assert not state()


def test_the_peak_memory_is_this_processes_own():
    size = machine.peak_memory_bytes() + (100 << 20)
    assert len(b"x" * size) < machine.peak_memory_bytes()


def press_ctrl_c_during_a_job(data_dir):
    """Runs in a console of its own, every process of which gets the key."""
    ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)
    with Service(data_dir) as service:
        job_id = service.submit(ENDLESS)
        step = service.until(job_id, step=3)["progress"]["step"]
        signal.signal(signal.SIGINT, lambda *_: None)
        os.kill(0, signal.CTRL_C_EVENT)
        wait_for(lambda: is_gone(service.server), seconds=60)
    (checkpoint,) = (data_dir / "jobs" / job_id / "checkpoints").iterdir()
    assert int(checkpoint.name.removeprefix("step-")) >= step


def test_ctrl_c_saves_the_job(tmp_path):
    command = [sys.executable, "-m", "tests.platforms.inside_windows.test_service", tmp_path]
    done = subprocess.run(command, capture_output=True, creationflags=subprocess.CREATE_NO_WINDOW)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    press_ctrl_c_during_a_job(Path(sys.argv[1]))
