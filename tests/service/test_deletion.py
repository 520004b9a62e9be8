"""Files come and go with their records, wherever a process is killed."""

import errno
import os
import shutil
import sqlite3
import sys
from contextlib import closing
from itertools import count
from pathlib import Path
from unittest.mock import Mock

import pytest
from sqlalchemy import Pool, event, insert

from tiletune.app.errors import ApiError
from tiletune.app.planning.job_plan import resolve_at_once
from tiletune.app.planning.job_request import JobRequest
from tiletune.app.store import claims, evaluations, files, history, jobs, remains, sweeps, tables
from tiletune.app.store.opening import open_database
from tiletune.app.store.records import Base, EvaluationSettings, SweepSettings
from tiletune.engine.models.registry import parse_config

KILLED = 9


def write(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("Zanzibar")
    return path


def upload(database):
    return files.add(database, write(database.data.root.parent / "upload"), "a.txt", "").id


def add_job(database, file_id):
    settings = resolve_at_once(JobRequest(model="gpt2", training_file=file_id), parse_config({"model_type": "gpt2"}))
    return jobs.create(database, settings, Base(origin="gpt2"), None, "")


def evaluate(database, job_id, file_id):
    settings = {"model": "ft:gpt2::0:ckpt-step-1", "job_id": job_id, "base": None, "data": None, "task": None}
    return evaluations.create(database, EvaluationSettings(**settings, file_id=file_id), None, "").id


@pytest.fixture
def stored(tmp_path):
    """A data directory with one thing of each kind, and their ids."""
    database = open_database(tmp_path / "data")
    data, file_id = database.data, upload(database)
    job = add_job(database, upload(database))
    planned = [sweeps.PlannedJob({}, job.settings, job.base)] * 2
    sweep = sweeps.create(database, SweepSettings(job={}, grid={}, early_stopping=None), planned, None, "")
    with database.read() as db:
        members = sweeps.jobs_of(db, sweep.id)
    for each in (job, *members):
        for name in ("checkpoint.json", "model.safetensors"):
            write(data.jobs / each.id / "checkpoints/step-1" / name)
    evaluation_id = evaluate(database, job.id, file_id)
    evaluations.cancel(database, evaluation_id)
    write(data.rows_of(evaluation_id))
    write(data.datasets_of(file_id, None) / "tokens")
    return database, {"file": file_id, "job": job.id, "sweep": sweep.id, "evaluation": evaluation_id}


def copy_of(database, root):
    shutil.copytree(database.data.root, root, ignore=shutil.ignore_patterns("tiletune.db*", "reserve"))
    with closing(sqlite3.connect(database.data.database)) as db, closing(sqlite3.connect(root / "tiletune.db")) as copy:
        db.backup(copy)
    return root


def after_a_start(root):
    """Returns the number of rows in each table, and the number of users' files in each folder."""
    database = open_database(root)
    remains.clear(database)
    with database.read() as db:
        rows = {name: len(db.execute(table.select()).all()) for name, table in tables.metadata.tables.items()}
    texts = [path for path in root.glob("*/**/*") if path.is_file() and path.read_text() == "Zanzibar"]
    return rows, sorted(path.relative_to(root).parts[0] for path in texts)


def is_killed(change, root, at):
    """Makes a change in a child, which dies before its commit, rename or removal of that number, if it has so many."""
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status in (0, KILLED)
        return status == KILLED
    try:
        database, points = open_database(root), count()

        def die_if(is_a_point):
            if is_a_point and next(points) == at:
                os._exit(KILLED)

        sys.addaudithook(lambda name, _: die_if(name in ("os.rename", "os.remove", "os.rmdir", "os.link")))
        event.listen(Pool, "checkout", lambda db, *_: db.set_trace_callback(lambda sql: die_if(sql == "COMMIT")))
        change(database)
        os._exit(0)
    finally:
        os._exit(1)


CHANGES = {
    "delete a file": lambda database, ids: files.remove(database, ids["file"]),
    "delete a job": lambda database, ids: jobs.remove(database, ids["job"]),
    "delete a sweep": lambda database, ids: sweeps.remove(database, ids["sweep"]),
    "delete an evaluation": lambda database, ids: evaluations.remove(database, ids["evaluation"]),
    "upload": lambda database, _: upload(database),
    "evaluate a checkpoint": lambda database, ids: evaluate(database, ids["job"], ids["file"]),
}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("change", CHANGES)
def test_a_kill_at_any_point_leaves_a_change_done_or_undone(stored, tmp_path, change):
    database, ids = stored
    before, outcomes = after_a_start(copy_of(database, tmp_path / "before")), []
    for point in count():
        root = copy_of(database, tmp_path / str(point))
        was_killed = is_killed(lambda copy: CHANGES[change](copy, ids), root, at=point)
        outcomes.append(after_a_start(root))
        if not was_killed:
            break
    done = outcomes.pop()
    assert done[0] != before[0]
    assert done[1] != before[1]
    assert before in outcomes
    assert [outcome for outcome in outcomes if outcome not in (before, done)] == []


def test_files_that_a_restored_database_does_not_list_are_kept(stored, tmp_path):
    database, _ = stored
    root = copy_of(database, tmp_path / "restored")
    with closing(sqlite3.connect(root / "tiletune.db")) as db, db:
        for table in tables.metadata.tables:
            db.execute(f"DELETE FROM {table}")
    assert after_a_start(root)[1] == after_a_start(database.data.root)[1]


def test_a_file_that_cannot_be_removed_yet_is_removed_later(stored, monkeypatch):
    (database, ids), rename = stored, Path.rename

    def refuse_the_upload(source, target):
        if source == database.data.files / ids["file"]:
            raise PermissionError(errno.EACCES, "Access is denied")
        return rename(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", refuse_the_upload)
        files.remove(database, ids["file"])
    assert [path.parent.name for path in database.data.root.rglob(f"*{ids['file']}*")] == ["files"]
    remains.clear(database)
    assert list(database.data.root.rglob(f"*{ids['file']}*")) == []


@pytest.mark.parametrize("has_links", [True, False])
def test_a_checkpoint_is_held_until_its_evaluation_can_never_run_again(stored, monkeypatch, has_links):
    (database, ids), data = stored, stored[0].data
    evaluations.remove(database, ids["evaluation"])
    if not has_links:
        monkeypatch.setattr(os, "link", Mock(side_effect=PermissionError(errno.EPERM, "Operation not permitted")))
    own_bytes, other_file = data.job_bytes(ids["job"]), upload(database)
    ended, blocked = (evaluate(database, ids["job"], ids["file"]) for _ in range(2))
    cancelled = evaluate(database, ids["job"], other_file)
    assert data.job_bytes(ids["job"]) == own_bytes * (1 if has_links else 4)
    shutil.rmtree(data.jobs / ids["job"] / "checkpoints")
    with pytest.raises(ApiError, match="has just pruned"):
        evaluate(database, ids["job"], ids["file"])

    def holders():
        remains.clear(database)
        return {path.name.removeprefix("held-for-") for path in (data.jobs / ids["job"]).iterdir()}

    evaluations.cancel(database, cancelled)
    for kind in ("finished", "blocked"):
        claims.settle(database, claims.claim_next(database, "worker"), claims.Outcome(kind))
    assert holders() == {blocked, cancelled}, ended
    files.remove(database, other_file)
    assert holders() == {blocked}
    assert data.job_bytes(ids["job"]) == own_bytes
    evaluations.remove(database, blocked)
    assert holders() == set()


def test_a_new_job_does_not_inherit_the_history_of_a_deleted_one(stored, monkeypatch):
    database, ids = stored
    old = add_job(database, ids["file"])
    with database.write() as db:
        db.execute(insert(tables.samples), {"job": old.number, "step": 0, "prompt": "", "text": "Zanzibar"})
    with monkeypatch.context() as patch:
        patch.setattr(remains, "clear", lambda _: None)  # as when the disk has no room for it
        jobs.remove(database, old.id)
    new = add_job(database, ids["file"])
    remains.clear(database)
    with database.read() as db:
        assert [event.message for event in history.events_after(db, new.number, 0)] == ["Created."]
        assert db.execute(tables.samples.select()).all() == []


def test_an_upload_is_whole_though_housekeeping_runs_at_every_point_of_it(stored, monkeypatch):
    database, _ = stored
    other, writes, write_alone = open_database(database.data.root), count(), database.write

    def write_after_housekeeping():
        if next(writes) < 3:
            remains.clear(other)
        return write_alone()

    monkeypatch.setattr(database, "write", write_after_housekeeping)
    file_id = upload(database)
    remains.clear(other)
    assert (database.data.files / file_id).read_text() == "Zanzibar"
