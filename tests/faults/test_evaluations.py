"""Evaluations under kills, freezes, Ctrl-C and a full disk."""

import signal
import subprocess
import tarfile
from functools import partial

import pytest

from tests.evaluating import EVALUATIONS, as_csv, catch, from_csv, rows_of, submit, tickets, train_on_tickets, until
from tests.faults.machine import WORKER, SmallDisk, freeze_outside_a_write, wake
from tests.live import ENDLESS, JOBS, TILETUNE, Service, environment, is_gone, refusal, wait_for
from tests.released.records import FOLDER
from tests.service.test_cli import tiletune

PROCESS = "worker.evaluation_process"
CONTENT = as_csv(tickets(4000))
MANY_ROWS = tickets(2500, seed=2, first=2000)


@pytest.fixture(scope="module")
def model(service):
    return train_on_tickets(service)["fine_tuned_model"]


def test_it_goes_on_after_a_kill_and_a_cancel_to_the_same_rows_and_scores(service, model):
    expected = until(service, submit(service, model, as_csv(MANY_ROWS)))
    evaluation = service.post(EVALUATIONS, {"model": model, "file": expected["file"]})
    path = f"{EVALUATIONS}/{evaluation['id']}"
    catch(service, evaluation).kill()
    wait_for(lambda: service.get(path)["progress"]["starts"] == 2)
    with (service.data_dir / f"evaluations/{evaluation['id']}.v1.jsonl").open("ab") as stored:
        stored.write(b'{"number": 1, "cel')  # as a write that was cut off leaves it
    process = catch(service, evaluation)
    assert refusal(service.http.delete(path), 409)["code"] == "evaluation_running"
    cancelled = service.post(f"{path}/cancel")
    wait_for(lambda: is_gone(process))
    assert (cancelled["status"], cancelled["scores"]) == ("cancelled", None)
    assert len(rows_of(service, evaluation)) == cancelled["progress"]["rows"] < len(MANY_ROWS)
    service.post(f"{path}/resume")
    ended = until(service, evaluation)
    assert (ended["scores"], ended["labels"], ended["progress"]["starts"]) == (
        expected["scores"],
        expected["labels"],
        3,
    )
    assert rows_of(service, ended) == rows_of(service, expected)


def test_predict_goes_on_after_ctrl_c_and_leaves_nothing_in_the_service(service, model, tmp_path):
    file, output = tmp_path / "inbox.csv", tmp_path / "routed.csv"
    file.write_bytes(as_csv([[number, text] for number, (text, _) in enumerate(MANY_ROWS)], ("id", "text"), ";"))
    arguments = "predict", model, str(file), "--url", service.url, "--output"
    assert "never written over" in tiletune(*arguments, file, status=1)
    before = service.get(EVALUATIONS, limit=1)["data"], service.get("/v1/files")["data"]
    hear_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
    options = {"env": environment(), "stderr": subprocess.PIPE, "preexec_fn": hear_ctrl_c}
    with subprocess.Popen([*TILETUNE, *arguments, output], **options) as command:
        (evaluation,) = wait_for(lambda: service.get(EVALUATIONS, status="running")["data"])
        catch(service, evaluation)
        command.send_signal(signal.SIGINT)
        assert b"again to go on" in command.stderr.read()
    assert (command.returncode, sorted(tmp_path.iterdir())) == (130, [file])
    answered = rows_of(service, until(service, evaluation, "cancelled"))
    assert f"Going on after the {len(answered):,} rows" in tiletune(*arguments, output)
    header, *lines = from_csv(output.read_bytes(), ";")
    assert header == ["id", "text", "prediction", "confidence"]
    assert [line[1] for line in lines] == [text for text, _ in MANY_ROWS]
    assert [line[2] for line in lines[: len(answered)]] == [row["predicted"] for row in answered]
    assert (service.get(EVALUATIONS, limit=1)["data"], service.get("/v1/files")["data"]) == before


def test_kills_and_a_frozen_worker_change_no_row(tmp_path):
    with Service(tmp_path, TILETUNE_LEASE_SECONDS="5") as service:
        expected = until(service, submit(service, "local:gpt2", CONTENT))
        evaluation = submit(service, "local:gpt2", CONTENT)
        for victim in (WORKER, "all"):
            process = catch(service, evaluation)
            if victim == "all":
                service.kill(service.server)
                service.flags = ["--no-worker"]
                service.start()
            else:
                service.process(victim).kill()
                process.resume()
            wait_for(lambda process=process: is_gone(process))
        worker = service.launch("worker")
        frozen = [worker, catch(service, evaluation, worker)]
        freeze_outside_a_write(frozen, tmp_path / "tiletune.db")
        successor = catch(service, evaluation, service.launch("worker"))
        wake(frozen)
        wait_for(lambda: is_gone(frozen[1]))
        successor.resume()
        ended = until(service, evaluation)
        assert (ended["scores"], ended["progress"]["starts"]) == (expected["scores"], 4)
        assert rows_of(service, ended) == rows_of(service, expected)


def test_three_crashes_fail_it_and_its_checkpoint_outlasts_pruning_and_a_restart(own_service):
    service = own_service
    job_id = service.submit(ENDLESS, checkpoint_every=20, data={"validation_fraction": 0})
    service.pause_after(job_id, 1)
    service.slow_down_starts()
    (checkpoint,) = service.get(f"{JOBS}/{job_id}/checkpoints", limit=1)["data"]
    evaluation = submit(service, checkpoint["fine_tuned_model_checkpoint"], b"Wind and rain.", "a.txt")
    path = f"{EVALUATIONS}/{evaluation['id']}"
    for _ in range(3):
        service.kill(wait_for(lambda: service.process(PROCESS)))
    assert "crashed 3 times" in until(service, evaluation, "failed")["error"]["message"]
    service.post(f"{JOBS}/{job_id}/resume")
    service.until(job_id, step=checkpoint["step_number"] + 70)
    service.kill(service.server)
    assert not (service.data_dir / f"jobs/{job_id}/checkpoints/step-{checkpoint['step_number']}").exists()
    service.start()
    service.until(job_id, step=service.job(job_id)["progress"]["step"] + 1)
    service.post(f"{path}/resume")
    assert until(service, evaluation)["scores"]["loss"] > 0


def test_on_a_full_disk_a_released_directory_migrates_and_an_evaluation_waits_for_room(tmp_path):
    with SmallDisk(tmp_path / "disk", 32) as disk:
        service = disk.service()
        with tarfile.open(FOLDER / "long-prompt.tar.gz") as members:
            members.extractall(service.data_dir, filter="data")
        (service.data_dir / "reserve").write_bytes(bytes(2 << 20))  # as a release that has run leaves it
        disk.fill()
        with service:
            assert (len(service.get(JOBS)["data"]), service.get(EVALUATIONS)["data"]) == (1, [])
            disk.empty()
            wait_for(lambda: (service.data_dir / "reserve").stat().st_size == 2 << 20)
            old, evaluation = (submit(service, "local:llama", CONTENT) for _ in range(2))
            first = catch(service, old)
            service.post(f"{EVALUATIONS}/{old['id']}/cancel")
            wait_for(lambda: is_gone(first))
            process = catch(service, evaluation)
            disk.fill()
            process.resume()
            assert until(service, evaluation, "failed")["error"]["code"] == "insufficient_disk"
            disk.fill()
            assert service.http.delete(f"{EVALUATIONS}/{old['id']}").json()["deleted"]
            disk.empty()
            service.post(f"{EVALUATIONS}/{evaluation['id']}/resume")
            assert [row["row"] for row in rows_of(service, until(service, evaluation))] == list(range(1, 4001))
