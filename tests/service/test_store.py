import re
import sqlite3
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import Pool, event, update

from tests.live import JOBS, Service, environment, refusal
from tests.released.records import FOLDER
from tiletune.app.data_dir import DataDir
from tiletune.app.errors import ApiError
from tiletune.app.limits import LIMITS
from tiletune.app.planning.job_plan import resolve_at_once
from tiletune.app.planning.job_request import JobRequest
from tiletune.app.store import claims, evaluations, files, jobs, queue, tables
from tiletune.app.store.database import Database, mark_for_scrubbing
from tiletune.app.store.opening import open_database
from tiletune.app.store.records import Base, EvaluationSettings, JobRecord
from tiletune.app.worker.job_attempt import JobAttempt
from tiletune.engine import durable
from tiletune.engine.errors import EngineError
from tiletune.engine.models.registry import parse_config
from tiletune.engine.training.events import MetricsRow, Results, Stepped


@pytest.fixture
def database(tmp_path):
    return open_database(tmp_path)


@pytest.fixture
def add_job(database, tmp_path):
    (tmp_path / "upload").write_text("text")
    request = JobRequest(model="gpt2", training_file=files.add(database, tmp_path / "upload", "a.txt", "").id)
    settings = resolve_at_once(request, parse_config({"model_type": "gpt2"}))
    return lambda: jobs.create(database, settings, Base(origin="gpt2"), None, "").id


@pytest.fixture
def add_evaluation(database, tmp_path):
    (tmp_path / "upload").write_text("text")
    file_id = files.add(database, tmp_path / "upload", "a.txt", "").id
    settings = EvaluationSettings(model="gpt2", job_id=None, base=None, file_id=file_id, data=None, task=None)
    return lambda: evaluations.create(database, settings, None, "").id


def run_next(database, turns=queue.ONE_TURN):
    """Claims the next work as a worker would, and starts it if it is a job."""
    claim = claims.claim_next(database, "worker", turns)
    if claim.purpose == "train":
        with claims.holding(database, claim, JobRecord) as (_, job):
            job.dataset = "folder"
        claims.start_running(database, claim)
    return claim


def in_the_way(database, turns=queue.ONE_TURN):
    with database.read() as db:
        return queue.jobs_in_the_way(db, turns)


def test_the_migrations_make_the_tables(tmp_path):
    with open_database(tmp_path).read() as db:
        context = MigrationContext.configure(db, opts={"compare_server_default": True})
        assert compare_metadata(context, tables.metadata) == []


def test_processes_that_start_together_migrate_a_released_directory_once(tmp_path):
    with tarfile.open(FOLDER / "data.tar.gz") as members:
        members.extractall(tmp_path, filter="data")
    script = "import pathlib, sys, alembic.command; from tiletune.app.store.opening import open_database; "
    script += "print(flush=True); input(); open_database(pathlib.Path(sys.argv[1]))"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": environment()}
    starting = [subprocess.Popen([sys.executable, "-c", script, tmp_path], **pipes) for _ in range(2)]
    for process in starting:
        process.stdout.readline()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda process: process.communicate(b"\n"), starting))
    assert [process.returncode for process in starting] == [0, 0]
    with Database(DataDir(tmp_path)).read() as db:
        assert compare_metadata(MigrationContext.configure(db), tables.metadata) == []
        assert [row.format_version for row in db.execute(tables.jobs.select())] == [1] * 7


def test_a_newer_data_directory_is_refused_untouched(tmp_path):
    with closing(sqlite3.connect(tmp_path / "tiletune.db")) as db:
        db.executescript("PRAGMA journal_mode=WAL; CREATE TABLE alembic_version AS SELECT 'v99' AS version_num")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(EngineError, match="newer tiletune"):
        open_database(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_row_holds_the_newest_format_that_was_written_to_it(database, add_job):
    ids = [add_job() for _ in range(3)]
    with database.write() as db:
        db.exec_driver_sql("UPDATE jobs SET format_version = ? WHERE id = ?", [(0, ids[0]), (99, ids[1])])
        db.execute(update(tables.jobs).where(tables.jobs.c.id != ids[2]).values(step=1))
        stored = db.exec_driver_sql("SELECT format_version FROM jobs ORDER BY number").scalars().all()
    assert stored == [tables.FORMAT_VERSION, 99, tables.FORMAT_VERSION]


@pytest.mark.parametrize("table", ["jobs", "evaluations", "events"])
def test_a_data_directory_with_a_newer_row_is_refused(database, add_job, add_evaluation, tmp_path, table):
    add_job(), add_evaluation()
    with database.write() as db:
        db.exec_driver_sql(f"UPDATE {table} SET format_version = {tables.FORMAT_VERSION + 1}")
    with pytest.raises(EngineError, match=r"A newer tiletune .* Upgrade tiletune"):
        open_database(tmp_path)


def test_a_running_service_refuses_a_job_that_a_newer_release_wrote(tmp_path):
    with Service(tmp_path, TILETUNE_NO_WORKER="1") as service:
        newer, other = (service.post(JOBS, service.body())["id"] for _ in range(2))
        with Database(DataDir(tmp_path)).write() as db:
            change = "format_version = 99, settings = json_set(settings, '$.unheard_of', 1)"
            db.exec_driver_sql(f"UPDATE jobs SET {change} WHERE id = ?", (newer,))
        fault = refusal(service.http.get(f"{JOBS}/{newer}"), 409)
        assert (fault["code"], "Upgrade tiletune" in fault["message"]) == ("newer_record", True)
        assert service.get(f"{JOBS}/{other}")["id"] == other


def test_every_commit_and_checkpoint_locks_out_all_others(tmp_path):
    """SQLite before 3.51.3 can lose a commit that meets a checkpoint. It makes automatic ones inside COMMIT."""
    seen = set()

    def note(statement):
        if found := re.search("COMMIT|VACUUM$|wal_checkpoint|user_version =", statement):
            seen.add((found[0], durable.is_locked(DataDir(tmp_path).database_lock)))

    def trace(connection, _):
        connection.set_trace_callback(note)

    event.listen(Pool, "connect", trace)
    try:
        database = open_database(tmp_path)
        with database.write() as db:
            mark_for_scrubbing(db)
        database.scrub()
    finally:
        event.remove(Pool, "connect", trace)
    assert seen == {("COMMIT", True), ("VACUUM", True), ("wal_checkpoint", True), ("user_version =", True)}


def test_the_log_stays_short_beside_many_writers(database, add_job):
    add_job()

    def write(number):
        with database.write() as db:
            db.execute(update(tables.jobs).values(stop_reason=f"{number:03}" * 100_000))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(100)))  # 30 MB in all
    assert (database.data.root / "tiletune.db-wal").stat().st_size < 8 << 20


def test_one_worker_gets_the_oldest_job_and_a_lost_claim_changes_nothing(database, add_job):
    first, _ = add_job(), add_job()
    with ThreadPoolExecutor(8) as pool:
        (claim,) = filter(None, pool.map(lambda n: claims.claim_next(database, f"worker{n}"), range(32)))
    assert claim.work_id == first
    claims.start_running(database, claim)
    assert claim.workspace(database.data).exists()
    claims.settle(database, claim, claims.Outcome("interrupted"))
    assert not claim.workspace(database.data).exists()
    successor = claims.claim_next(database, "successor")
    assert successor.work_id == first
    with pytest.raises(claims.ClaimLostError):
        claims.start_running(database, claim)
    claims.settle(database, claim, claims.Outcome("interrupted"))
    with database.read() as db:
        assert list(claims.held(db)) == [successor]


def test_racing_workers_take_no_more_than_the_turns_and_a_cluster_has_its_own(database, add_job):
    ids = [add_job() for _ in range(8)]

    def race(turns):
        with ThreadPoolExecutor(8) as pool:
            return list(filter(None, pool.map(lambda n: claims.claim_next(database, f"worker{n}", turns), range(32))))

    here = race(queue.Turns(3))
    there = race(queue.Turns(2, on_cluster=True))
    assert [{claim.work_id for claim in part} for part in (here, there)] == [set(ids[:3]), set(ids[3:5])]
    assert {claim.purpose for claim in here + there} == {"train"}
    claims.settle(database, there[0], claims.Outcome("interrupted"))
    assert race(queue.Turns(3)) == []
    assert [claim.work_id for claim in race(queue.Turns(2, on_cluster=True))] == [there[0].work_id]


@pytest.mark.parametrize("on_cluster", [False, True])
def test_the_newest_job_makes_way_for_each_evaluation_that_finds_no_turn(database, add_job, add_evaluation, on_cluster):
    turns = queue.Turns(3, on_cluster)
    older, newer = add_job(), add_job()
    run_next(database, turns), run_next(database, turns)
    add_evaluation()
    assert in_the_way(database, turns) == []
    run_next(database, turns)
    second = add_evaluation()
    assert in_the_way(database, turns) == [newer]
    assert in_the_way(database, queue.Turns(1, not on_cluster)) == []
    add_evaluation()
    assert in_the_way(database, turns) == [newer, older]
    evaluations.cancel(database, second)
    jobs.stop(database, add_job(), "cancelled")
    with database.write() as db:
        db.execute(update(tables.jobs).filter_by(id=older).values(stop_request="paused"))
    assert in_the_way(database, turns) == [older]


def test_a_job_that_made_way_is_next_and_cannot_be_held_up_for_ever(database, add_job, add_evaluation, monkeypatch):
    older, job_id = add_job(), add_job()
    jobs.stop(database, older, "paused")
    claim = run_next(database)
    jobs.resume(database, older)
    for _ in range(2):
        evaluation_id = add_evaluation()
        assert in_the_way(database) == [claim.work_id] == [job_id]
        claims.settle(database, claim, claims.Outcome("interrupted", cause=claims.MADE_WAY))
        claim = run_next(database)
        assert claim.work_id == evaluation_id
        claims.settle(database, claim, claims.Outcome("finished"))
        claim = run_next(database)
        with database.write() as db:
            earlier = tables.jobs.c.made_way_at - queue.PATIENCE_SECONDS * 2 // 3
            db.execute(update(tables.jobs).values(made_way_at=earlier))
    waiting = add_evaluation()
    assert in_the_way(database) == []
    claims.settle(database, claim, claims.Outcome("interrupted", cause=claims.MADE_WAY))
    own = claims.claim_next(database, "a command's own", only_evaluations=True)
    assert own.work_id == waiting
    claims.settle(database, own, claims.Outcome("interrupted"))
    claim = run_next(database)
    assert claim.work_id == job_id

    def step(number):
        JobAttempt._record(attempt, Stepped(row=MetricsRow(step=number), results=Results(), seconds_left=None))

    attempt = JobAttempt.__new__(JobAttempt)  # without a process
    attempt.claim, attempt._database, attempt._has_unsaved_work = claim, database, True
    step(1)
    assert in_the_way(database) == []
    monkeypatch.setattr(queue, "STRETCH_SECONDS", 0)
    step(2)
    assert in_the_way(database) == [job_id]


def test_the_queue_has_a_limit(database, add_job):
    for _ in range(LIMITS.waiting_jobs):
        last = add_job()
    with pytest.raises(ApiError, match="1,000 jobs are waiting"):
        add_job()
    jobs.stop(database, last, "cancelled")
    assert add_job()
