"""What the store keeps, refuses and announces, with no service running."""

import os
import shutil

import pytest

from tests import tiny
from tiletune.app.errors import ApiError
from tiletune.app.models import catalog, local_models
from tiletune.app.planning.job_plan import resolve_at_once
from tiletune.app.planning.job_request import JobRequest
from tiletune.app.store import files, history, housekeeping, jobs, work
from tiletune.app.store.opening import open_database
from tiletune.app.store.records import Base
from tiletune.app.worker.recorder import record
from tiletune.engine.errors import StorageError, TemporaryError
from tiletune.engine.models.registry import parse_config
from tiletune.engine.training.events import Checkpoint, MetricsRow, Results, Stepped


@pytest.fixture
def database(tmp_path):
    return open_database(tmp_path / "data")


@pytest.fixture
def add_job(database, tmp_path):
    """Makes a job with an upload of its own, and gives its record these fields."""

    def add(base=None, **fields):
        (tmp_path / "upload").write_text("text")
        request = JobRequest(model="gpt2", training_file=files.add(database, tmp_path / "upload", "a.txt", "").id)
        settings = resolve_at_once(request, parse_config({"model_type": "gpt2"}))
        job = jobs.create(database, settings, Base(origin="gpt2", **base or {}), None, "")
        for name, value in fields.items():
            setattr(job, name, value)
        with database.write() as db:
            work.save(db, job)
        return job

    return add


def stored(database, job):
    with database.read() as db:
        return jobs.get(db, job.id)


def checkpoint(step, valid_loss=None):
    return Checkpoint(step=step, created_at=0, train_loss=1.0, valid_loss=valid_loss, resumable=True, size_bytes=1)


FAILED = {"status": "failed", "checkpoints": (checkpoint(2),)}


def refusal_to_resume(database, job):
    with pytest.raises(ApiError) as raised:
        jobs.resume(database, job.id)
    assert stored(database, job).status == "failed"
    return raised.value


def test_a_failed_job_is_not_resumed_without_its_file(database, add_job):
    job = add_job(**FAILED)
    files.remove(database, job.settings.training_file)
    assert job.settings.training_file in refusal_to_resume(database, job).message


def test_a_failed_job_is_not_resumed_while_another_builds_on_it(database, add_job):
    parent = add_job(**FAILED)
    add_job({"job_id": parent.id, "step": 2})
    assert refusal_to_resume(database, parent).code == "job_in_use"


def test_a_failed_job_is_not_resumed_while_its_parent_goes_on_or_is_gone(database, add_job):
    parent = add_job(**FAILED)
    child = add_job({"job_id": parent.id, "step": 2}, **FAILED)
    jobs.resume(database, parent.id)
    assert refusal_to_resume(database, child).code == "job_not_ended"
    jobs.remove(database, parent.id)
    assert parent.id in refusal_to_resume(database, child).message


def test_a_job_of_the_first_release_is_pinned_to_its_local_base_once(database, add_job):
    folder = tiny.write_model(database.data.models / "mine")
    add_job({"local": "away"}, status="succeeded", starts=1)
    job = add_job({"local": "mine"}, status="succeeded", starts=1)
    local_models.pin_earlier_jobs(database)
    assert catalog.base_in_use(database, stored(database, job).base) == folder
    shutil.rmtree(folder)
    tiny.write_model(folder, seed=1)
    local_models.pin_earlier_jobs(database)
    with pytest.raises(TemporaryError, match="local:mine have changed"):
        catalog.base_in_use(database, stored(database, job).base)


def test_a_base_that_changes_while_it_is_read_gets_no_revision(database, monkeypatch):
    folder, digest = tiny.write_model(database.data.models / "mine"), local_models.hashlib.file_digest

    def digest_beside_a_writer(file, name):
        with (folder / "config.json").open("a") as config:
            config.write(" ")
        return digest(file, name)

    monkeypatch.setattr(local_models.hashlib, "file_digest", digest_beside_a_writer)
    with pytest.raises(StorageError, match="changed while"):
        local_models.revision_of(database.data, folder)


def test_a_remembered_revision_does_not_hide_a_change_that_keeps_size_and_mtime(database, monkeypatch):
    monkeypatch.setattr(local_models, "_SETTLED_NANOSECONDS", -(10**12))
    weights = tiny.write_model(database.data.models / "mine") / "model.safetensors"
    before, status = local_models.revision_of(database.data, weights.parent), weights.stat()
    assert (database.data.revisions / "mine").exists()
    content = bytearray(weights.read_bytes())
    content[-4] ^= 1
    weights.write_bytes(content)
    os.utime(weights, ns=(status.st_atime_ns, status.st_mtime_ns))
    while weights.stat().st_ctime_ns == status.st_ctime_ns:  # the disk's clock may be coarse
        os.utime(weights, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert local_models.revision_of(database.data, weights.parent) != before


def test_pruning_keeps_the_datasets_that_unfinished_jobs_need_and_the_latest(database, add_job):
    paused, ended = add_job(status="paused", dataset="a" * 32), add_job(status="succeeded", dataset="c" * 32)
    undecided = add_job()
    for last_use, (job, letter) in enumerate(
        [(paused, "a"), (paused, "b"), (ended, "c"), (undecided, "d"), (ended, "e")]
    ):
        folder = database.data.datasets_of(job.settings.training_file, None) / (letter * 32)
        folder.mkdir(parents=True)
        os.utime(folder, (last_use, last_use))
    housekeeping.prune_datasets(database)
    assert sorted(path.name[0] for path in database.data.datasets.glob("*/*")) == ["a", "d", "e"]


def test_the_best_checkpoint_is_the_lowest_saved_one_that_beats_the_base(add_job):
    saved = checkpoint(1, 2.5), checkpoint(2, 2.0), checkpoint(3), checkpoint(4, 2.2)
    job = add_job(checkpoints=saved, results=Results(initial_valid_loss=3.0, best_step=5))
    assert catalog.choose_checkpoint(job, "best").step == 2
    job.results = Results(initial_valid_loss=1.5, best_step=0)
    with pytest.raises(ApiError, match="No saved step beat"):
        catalog.choose_checkpoint(job, "best")


def test_an_evaluation_that_is_reported_again_is_announced_once(database, add_job):
    job = add_job(total_steps=9)
    with database.write() as db:
        for step in (0, 3, 3, 0, 3, 6):
            record(db, job, Stepped(row=MetricsRow(step=step, valid_loss=1.0), results=Results(), seconds_left=None))
            history.add_event(db, job.number, "Something else.")
        assert [event.data.step for event in history.events_after(db, job.number, 0) if event.data] == [0, 3, 6]
