"""A disk that fills or cannot be read, and files that are cut or swapped."""

import shutil
import sys

import pytest

from tests import tiny
from tests.faults.machine import FailingReads, SmallDisk
from tests.live import ENDLESS, JOBS, Service, refusal, wait_for


def test_on_a_full_disk_a_job_pauses_and_the_service_starts_and_deletes(tmp_path):
    with SmallDisk(tmp_path / "disk", 32) as disk, disk.service() as service:
        tiny.write_model(service.data_dir / "models/wide", n_embd=192)
        old, job_id = service.train(model="local:wide")["id"], service.submit(ENDLESS, checkpoint_every=2)
        service.until(job_id, step=3)
        disk.fill()
        job = service.until(job_id, "paused")
        assert job["error"]["code"] == "insufficient_disk"
        for end in (lambda: service.server.terminate(), lambda: service.kill(service.server)):
            end()
            service.server.wait()
            for path in service.data_dir.glob("tiletune.db-shm"):  # SQLite removes it with its last connection
                path.unlink()
            disk.fill()
            service.start()
            assert "The disk is full" in service.get("/v1/system")["warnings"][0]
        disk.fill()
        assert refusal(service.http.post("/v1/files", files={"file": ("a", b"a")}), 507)["code"] == "insufficient_disk"
        assert service.http.delete(f"{JOBS}/{old}").json()["deleted"]
        assert service.get("/v1/system")["warnings"] == []
        disk.empty()
        assert service.post(f"{JOBS}/{job_id}/resume")["error"] is None
        service.until(job_id, "running", step=job["progress"]["step"] + 3)


def test_on_a_full_disk_a_job_is_deleted_whose_history_is_larger_than_its_files_and_the_reserve(tmp_path):
    with SmallDisk(tmp_path / "disk", 48) as disk, disk.service("--no-worker") as service:
        job_id = service.submit()
        sql = "UPDATE events SET message = printf('%.9000000c', 'Z'); PRAGMA wal_checkpoint(TRUNCATE)"
        script = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=30).executescript(sys.argv[2])"
        disk.run(sys.executable, "-c", script, f"{service.environment['TILETUNE_DATA_DIR']}/tiletune.db", sql)
        disk.fill()
        assert service.http.delete(f"{JOBS}/{job_id}").json()["deleted"]
        assert service.get(JOBS)["data"] == []
        disk.empty()
        wait_for(lambda: (service.data_dir / "tiletune.db").stat().st_size < 1 << 20)


@pytest.fixture(scope="module")
def reads(tmp_path_factory):
    return FailingReads(tmp_path_factory.mktemp("reads"))


@pytest.fixture(scope="module")
def service(tmp_path_factory, reads):
    with Service(tmp_path_factory.mktemp("data"), **reads.variables) as running:
        yield running


def resume_in_vain(service, job_id):
    """Resumes a job that must then pause itself, and returns its error."""
    service.post(f"{JOBS}/{job_id}/resume")
    return service.until(job_id, "paused")["error"]


def goes_on_from(service, job_id, step):
    service.post(f"{JOBS}/{job_id}/resume")
    service.until(job_id, step=step + 1)
    service.cancel(job_id)
    return any(message.startswith(f"Going on from step {step:,},") for message in service.messages(job_id))


def test_a_read_error_pauses_a_job_and_deletes_nothing(service, reads):
    job_id = service.submit(ENDLESS)
    step = service.pause_after(job_id, 2)
    for pattern in (r"checkpoint\.json$", r"optimizer\.safetensors$", r"train\.tokens$", r"models/gpt2/"):
        with reads.of(pattern):
            assert "Input/output error" in resume_in_vain(service, job_id)["message"]
    with reads.of(r"step-\d+/model"):
        assert refusal(service.http.get(f"{JOBS}/{job_id}/download"), 503)["code"] == "storage_error"
    assert goes_on_from(service, job_id, step)


def test_a_base_that_is_away_or_replaced_pauses_a_job(service):
    folder = tiny.write_model(service.data_dir / "models/mine")
    job_id = service.submit(ENDLESS, model="local:mine", lora={})
    step = service.pause_after(job_id, 2)
    away = folder.rename(service.data_dir / "away")
    assert "There is no model 'local:mine'" in resume_in_vain(service, job_id)["message"]
    tiny.write_model(folder, seed=1)
    assert resume_in_vain(service, job_id)["code"] == "base_model_changed"
    shutil.rmtree(folder)
    shutil.copytree(away, folder)
    assert goes_on_from(service, job_id, step)


def test_a_cut_dataset_is_made_again_but_never_from_other_data(service):
    file_id = service.upload()
    body = {"model": "local:gpt2", "training_file": file_id, "sample_prompts": [], "hyperparameters": ENDLESS}
    job_id = service.post(JOBS, body)["id"]
    step = service.pause_after(job_id, 2)
    summary, upload = service.job(job_id)["data_summary"], service.data_dir / "files" / file_id
    (tokens,) = service.data_dir.glob(f"datasets/{file_id}/*/train.tokens")
    tokens.write_bytes(tokens.read_bytes()[:100])
    upload.write_bytes(tiny.SAMPLE.read_bytes()[:2000])
    service.post(f"{JOBS}/{job_id}/resume")
    job = service.until(job_id, "failed")
    assert (job["error"]["code"], job["resumable"]) == ("data_changed", True)
    shutil.copy(tiny.SAMPLE, upload)
    assert goes_on_from(service, job_id, step)
    assert service.job(job_id)["data_summary"] == summary


def test_a_base_that_goes_away_while_the_data_is_read_pauses_a_job(service):
    folder, file_id = (
        tiny.write_model(service.data_dir / "models/brief"),
        service.upload(tiny.SAMPLE.read_bytes() * 400),
    )
    job_id = service.submit(model="local:brief", training_file=file_id)
    wait_for(lambda: list(service.data_dir.glob(f"datasets/{file_id}/*.partial")))
    away = folder.rename(service.data_dir / "brief")
    assert service.until(job_id, "paused")["error"]["code"] == "model_not_found"
    away.rename(folder)
    service.post(f"{JOBS}/{job_id}/resume")
    service.until(job_id, "succeeded")


def test_a_new_job_waits_for_room_unless_the_disk_could_never_hold_it(tmp_path):
    with SmallDisk(tmp_path / "disk", 48) as disk, disk.service() as service:
        tiny.write_model(service.data_dir / "models/wide", n_embd=192)
        tiny.write_model(service.data_dir / "models/wider", n_embd=384)
        assert service.until(service.submit(model="local:wider"), "failed")["error"]["code"] == "insufficient_disk"
        (service.data_dir / "other").write_bytes(bytes(15 << 20))
        job_id = service.submit(model="local:wide")
        assert "needs at least" in service.until(job_id, "paused")["error"]["message"]
        (service.data_dir / "other").unlink()
        service.post(f"{JOBS}/{job_id}/resume")
        service.until(job_id, "succeeded")
