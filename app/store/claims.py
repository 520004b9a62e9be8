"""How a worker takes a job or an evaluation, holds it, and gives it up.

A worker takes the work by setting its claim in one statement. Every later write of that worker is conditional on the
claim, and a job's process changes files only through a workspace that is discarded with the claim. So a worker that
has been taken for lost can change nothing.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, null, select, update

from tiletune.app.data_dir import DataDir
from tiletune.app.errors import Fault
from tiletune.app.store import evaluations, held_checkpoints, history, queue, sweep_halving, tables, work
from tiletune.app.store.database import Database
from tiletune.app.store.jobs import WORKSPACE_PREFIX, discard_workspaces, release, waiting_status
from tiletune.app.store.queue import ONE_TURN, Turns
from tiletune.app.store.records import Activity, EvaluationRecord, JobRecord, StopRequest, WorkRecord
from tiletune.app.store.work import Work
from tiletune.engine import durable
from tiletune.engine.errors import EngineError

MAX_CRASHES = 3
MADE_WAY = "Made way for an evaluation."  # the cause of that interruption

_END_REASONS = {
    "completed": "all steps are done",
    "budget_seconds": "its budget of seconds is spent",
    "budget_joules": "its budget of joules is spent",
    "patience": "the validation loss has stopped improving",
}


class Claim(NamedTuple):
    work_id: str  # a job's or an evaluation's
    token: str  # WORKER.PURPOSE-RANDOM, or WORKER.PURPOSE-cluster-RANDOM

    @property
    def worker(self) -> str:
        return self.token.partition(".")[0]

    @property
    def purpose(self) -> str:
        """Says what the worker does: `train` a job, only `check` its files, or `evaluate`."""
        return self.token.partition(".")[2].partition("-")[0]

    def workspace(self, data: DataDir) -> Path:
        return data.jobs / self.work_id / f"{WORKSPACE_PREFIX}{self.token.rpartition('-')[2]}"


class ClaimLostError(Exception):
    """The work was stopped, deleted, or given to another worker."""


class Outcome(NamedTuple):
    """Says how a job's or an evaluation's process ended."""

    kind: Literal["finished", "validated", "interrupted", "blocked", "failed", "crashed"]
    fault: Fault | None = None  # why it was blocked, failed or crashed
    cause: str = ""  # why it was interrupted


def held(db: Connection) -> dict[Claim, StopRequest | None]:
    """Returns every claim, with the status that a user wants its job to take. An evaluation is never asked to stop."""
    job, evaluation = tables.jobs.c, tables.evaluations.c
    claimed_jobs = db.execute(select(job.id, job.claim, job.stop_request).where(job.claim > "")).all()
    claimed_evaluations = db.execute(select(evaluation.id, evaluation.claim, null()).where(evaluation.claim > "")).all()
    return {Claim(work_id, token): stop for work_id, token, stop in (*claimed_jobs, *claimed_evaluations)}


def claim_next(
    database: Database, worker: str, turns: Turns = ONE_TURN, *, only_evaluations: bool = False
) -> Claim | None:
    """Claims the job or the evaluation that is next in the queue. Returns None while all turns are taken."""
    place = queue.ON_CLUSTER if turns.on_cluster else ""
    job = None if only_evaluations else _claim(database, tables.jobs, f"{worker}.train{place}", queue.next_job(turns))
    evaluation = queue.next_evaluation(turns, behind_jobs=not only_evaluations)
    return job or _claim(database, tables.evaluations, f"{worker}.evaluate{place}", evaluation)


def claim_validation(database: Database, worker: str) -> Claim | None:
    """Claims a job that waits behind other work, so that a fault in its files shows now and not in an hour."""
    return _claim(database, tables.jobs, f"{worker}.check", queue.next_to_validate())


@contextmanager
def holding(database: Database, claim: Claim, kind: type[Work]) -> Iterator[tuple[Connection, Work]]:
    """Yields a transaction in which the claim holds, and the claimed record, whose changes are then saved."""
    with database.write() as db:
        record = _claimed(db, claim, kind)
        yield db, record
        work.save(db, record)


def keep_waiting(database: Database, claim: Claim, warning: str | None) -> None:
    """Shows a job as queued, while its claim waits for a node."""
    with holding(database, claim, JobRecord) as (db, job):
        job.status, job.activity = "queued", None
        if warning:
            history.add_event(db, job.number, warning, "warn")


def start_running(database: Database, claim: Claim, node: str | None = None) -> None:
    """Marks a job as running, and makes the one workspace through which its files can be changed."""
    with holding(database, claim, JobRecord) as (db, job), durable.storage_errors(database.data.jobs):
        job.status, job.activity, job.error, job.node = "running", Activity(kind="loading"), None, node
        if node:
            history.add_event(db, job.number, f"Sending the job to the node {node}.")
        discard_workspaces(database.data, job.id)
        claim.workspace(database.data).mkdir(parents=True)


def settle(database: Database, claim: Claim, outcome: Outcome) -> None:
    """Moves the work to its next status, by how its process ended. Does nothing if the claim has been lost."""

    def attempt() -> None:
        with suppress(ClaimLostError), database.write() as db:
            if claim.purpose == "evaluate":
                _settle_evaluation(db, database.data, _claimed(db, claim, EvaluationRecord), outcome)
            else:
                job = _claimed(db, claim, JobRecord)
                _settle_job(db, database.data, job, outcome)
                queue.keep_place(db, job, made_way=outcome.cause == MADE_WAY and job.status == "queued")
                if job.sweep_id:
                    sweep_halving.review(db, database.data, job.sweep_id)

    database.insist(attempt)


def _settle_job(db: Connection, data: DataDir, job: JobRecord, outcome: Outcome) -> None:
    kind, fault, goes_on = outcome.kind, outcome.fault, "The job goes on from its last checkpoint."
    if kind == "finished" and job.results and job.results.end_reason:
        message = f"Succeeded at step {job.step:,}: {_END_REASONS[job.results.end_reason]}."
        release(db, data, job, "succeeded", f"{message} The model is {job.model_name}.")
    elif job.stop_request:
        release(db, data, job, job.stop_request, f"{job.stop_request.capitalize()} at step {job.step:,}.")
    elif fault and kind == "failed":
        release(db, data, job, "failed", fault.message, "error", fault)
    elif fault and kind == "blocked":
        release(db, data, job, "paused", f"Paused. {fault.message}", "warn", fault)
    elif fault and (last := _count_crash(job, "job", fault)):
        release(db, data, job, "failed", last.message, "error", last)
    elif fault:
        release(db, data, job, waiting_status(job), f"{fault.message} {goes_on}", "warn")
    elif kind == "validated":
        release(db, data, job, "queued", "Queued.")
    else:
        release(db, data, job, waiting_status(job), f"{outcome.cause} {goes_on}")


def _settle_evaluation(db: Connection, data: DataDir, evaluation: EvaluationRecord, outcome: Outcome) -> None:
    if outcome.kind == "finished":
        evaluations.release(db, evaluation, "succeeded")
    elif outcome.kind in ("failed", "blocked"):
        evaluations.release(db, evaluation, "failed", outcome.fault, resumable=outcome.kind == "blocked")
    elif outcome.fault and (last := _count_crash(evaluation, "evaluation", outcome.fault)):
        evaluations.release(db, evaluation, "failed", last, resumable=True)
    else:
        evaluations.release(db, evaluation, "queued")
    if evaluation.finished_at and not evaluation.resumable:
        held_checkpoints.let_go(db, data, evaluation.job_id, evaluation.id)


def _count_crash(record: WorkRecord, noun: str, fault: Fault) -> Fault | None:
    """Counts a crash. If that was one too many, returns the fault with which the work fails."""
    record.crashes += 1
    if record.crashes < MAX_CRASHES:
        return None
    message = f"The {noun} crashed {MAX_CRASHES} times without getting further. {fault.message}"
    return Fault.of(EngineError(message, code="crashed"))


def _claimed(db: Connection, claim: Claim, kind: type[Work]) -> Work:
    record = work.find(db, kind, claim.work_id)
    if not record or record.claim != claim.token:
        raise ClaimLostError
    return record


def _claim(database: Database, table: Table, prefix: str, condition: ColumnElement[bool]) -> Claim | None:
    token, free = f"{prefix}-{secrets.token_hex(8)}", (table.c.claim.is_(None), condition)
    with database.read() as db:  # so that an idle worker never takes the write lock
        if not db.scalar(select(table.c.id).where(*free)):
            return None
    with database.write() as db:
        work_id = db.scalar(update(table).where(*free).values(claim=token).returning(table.c.id))
    return Claim(work_id, token) if work_id else None
