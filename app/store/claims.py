"""How a worker takes a job or an evaluation, holds it, and gives it up.

A worker takes the work by setting its claim in one statement. Every later write of that worker is conditional on the
claim, and a job's process changes files only through a workspace that is discarded with the claim. So a worker that
has been taken for lost can change nothing.

A claim to train or to evaluate has a turn, which is the use of a share of the cores and the memory. By default this
machine has one turn. A cluster's turns are counted apart from it.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, and_, func, or_, select, update

from tiletune.app.data_dir import DataDir
from tiletune.app.errors import Fault
from tiletune.app.store import evaluations, history, sweep_halving, sweeps, tables, work
from tiletune.app.store.database import Database
from tiletune.app.store.jobs import WORKSPACE_PREFIX, discard_workspaces, release, waiting_status
from tiletune.app.store.records import WAITING, Activity, EvaluationRecord, JobRecord, StopRequest, WorkRecord
from tiletune.app.store.work import Work
from tiletune.engine import durable
from tiletune.engine.errors import EngineError

MAX_CRASHES = 3

_ON_CLUSTER = "-cluster"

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


class Turns(NamedTuple):
    """Says how many jobs and evaluations may run at once, among all workers, and where."""

    at_once: int = 1
    on_cluster: bool = False


ONE_TURN = Turns()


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
    claimed_evaluations = db.execute(select(evaluation.id, evaluation.claim).where(evaluation.claim > "")).all()
    stop_requests: dict[Claim, StopRequest | None] = {
        Claim(row.id, row.claim): row.stop_request for row in claimed_jobs
    }
    return stop_requests | {Claim(row.id, row.claim): None for row in claimed_evaluations}


def claim_next(
    database: Database, worker: str, turns: Turns = ONE_TURN, *, only_evaluations: bool = False
) -> Claim | None:
    """Claims the oldest waiting evaluation, or else the oldest waiting job. Returns None while all turns are taken.

    Evaluations go first because they are short, and so that one need not wait for a whole queue of jobs.
    """
    place = _ON_CLUSTER if turns.on_cluster else ""
    claim = _claim(database, tables.evaluations, f"{worker}.evaluate{place}", _is_next(tables.evaluations, turns))
    if claim or only_evaluations:
        return claim
    return _claim(database, tables.jobs, f"{worker}.train{place}", _is_next(tables.jobs, turns))


def claim_validation(database: Database, worker: str) -> Claim | None:
    """Claims a job that waits behind other work, so that a fault in its files shows now and not in an hour."""
    return _claim(database, tables.jobs, f"{worker}.check", _is_next_to_validate())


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
                _settle_evaluation(db, _claimed(db, claim, EvaluationRecord), outcome)
            else:
                job = _claimed(db, claim, JobRecord)
                _settle_job(db, database.data, job, outcome)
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


def _settle_evaluation(db: Connection, evaluation: EvaluationRecord, outcome: Outcome) -> None:
    if outcome.kind == "finished":
        evaluations.release(db, evaluation, "succeeded")
    elif outcome.kind in ("failed", "blocked"):
        evaluations.release(db, evaluation, "failed", outcome.fault, resumable=outcome.kind == "blocked")
    elif outcome.fault and (last := _count_crash(evaluation, "evaluation", outcome.fault)):
        evaluations.release(db, evaluation, "failed", last, resumable=True)
    else:
        evaluations.release(db, evaluation, "queued")


def _count_crash(record: WorkRecord, noun: str, fault: Fault) -> Fault | None:
    """Counts a crash. If that was one too many, returns the fault with which the work fails."""
    record.crashes += 1
    if record.crashes < MAX_CRASHES:
        return None
    message = f"The {noun} crashed {MAX_CRASHES} times without getting further. {fault.message}"
    return Fault.of(EngineError(message, code="crashed"))


@cache  # a busy worker asks three times a second, and building a condition takes far longer than testing it
def _is_next(table: Table, turns: Turns) -> ColumnElement[bool]:
    """Returns the condition that a row is its table's oldest that waits for a turn, and that a turn is free."""

    def turns_taken(claim: ColumnElement[str]) -> ColumnElement[int]:
        is_here = claim.contains(f"{_ON_CLUSTER}-") == turns.on_cluster
        return select(func.count()).where(_has_turn(claim), is_here).scalar_subquery()

    taken = turns_taken(tables.jobs.alias().c.claim) + turns_taken(tables.evaluations.alias().c.claim)
    other = table.alias()
    ready = [other.c.status.in_(WAITING), or_(other.c.claim.is_(None), ~_has_turn(other.c.claim))]
    if table is tables.jobs:
        ready.append(sweeps.lets_start(other))
    oldest = select(func.min(other.c.number)).where(*ready).scalar_subquery()
    return and_(table.c.number == oldest, taken < turns.at_once)


@cache
def _is_next_to_validate() -> ColumnElement[bool]:
    other = tables.jobs.alias()
    unchecked = other.c.status == "validating_files", other.c.claim.is_(None), sweeps.lets_start(other)
    return tables.jobs.c.number == select(func.min(other.c.number)).where(*unchecked).scalar_subquery()


def _has_turn(claim: ColumnElement[str]) -> ColumnElement[bool]:
    return and_(claim > "", claim.not_like("%.check-%"))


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
