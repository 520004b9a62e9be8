"""A sweep's record, and what a user can do to it. Its jobs are ordinary jobs, which name it."""

import secrets
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, FromClause, delete, exists, insert, select, update

from tiletune.app.errors import conflict, not_found
from tiletune.app.planning.job_settings import StoredSettings
from tiletune.app.store import jobs, tables, work
from tiletune.app.store.database import Database
from tiletune.app.store.records import ENDED, Base, JobRecord, SweepRecord, SweepSettings


class PlannedJob(NamedTuple):
    combination: dict[str, Any]
    settings: StoredSettings
    base: Base


def get(db: Connection, sweep_id: str) -> SweepRecord:
    if row := db.execute(select(tables.sweeps).filter_by(id=sweep_id)).first():
        return SweepRecord.of(row)
    raise not_found("sweep", sweep_id)


def jobs_of(db: Connection, sweep_id: str) -> list[JobRecord]:
    """Returns a sweep's jobs in the order of its grid, without any that have been deleted."""
    query = select(tables.jobs).filter_by(sweep_id=sweep_id).order_by(tables.jobs.c.number)
    return list(map(JobRecord.of, db.execute(query)))


def lets_start(job: FromClause) -> ColumnElement[bool]:
    """Returns the condition that a job is not kept back by its sweep. `job` is the table of jobs, or an alias of it.

    A job is kept back while it waits at a rung. A sweep's jobs are also validated one at a time, so that each finds the
    tokens that an earlier one has prepared.
    """
    other = tables.jobs.alias().c
    is_sibling = (other.sweep_id == job.c.sweep_id) & (other.number != job.c.number)
    sibling_prepares = exists().where(is_sibling, other.claim > "", other.dataset.is_(None))
    return ~job.c.waits_at_rung & (job.c.dataset.is_not(None) | ~sibling_prepares)


def create(
    database: Database,
    settings: SweepSettings,
    planned: Sequence[PlannedJob],
    idempotency_key: str | None,
    request_hash: str,
) -> SweepRecord:
    """Stores a sweep with all its jobs, or nothing."""
    values = settings.model_dump(mode="json") | {
        "id": f"ftsweep-{secrets.token_hex(12)}",
        "created_at": int(time.time()),
        "idempotency_key": idempotency_key,
        "request_hash": request_hash,
    }
    with database.write() as db:
        if sweep := work.repeated(db, SweepRecord, idempotency_key, request_hash):
            return sweep
        sweep = SweepRecord.of(db.execute(insert(tables.sweeps).returning(tables.sweeps), values).one())
        for job in planned:
            jobs.add(db, job.settings, job.base, request_hash="", sweep_id=sweep.id, combination=job.combination)
        return sweep


def cancel(database: Database, sweep_id: str) -> None:
    """Cancels all the unfinished jobs of a sweep at once, so that none of them starts in another's place."""

    def attempt() -> None:
        with database.write() as db:
            sweep = get(db, sweep_id)
            unfinished = [job for job in jobs_of(db, sweep_id) if job.status not in ENDED]
            if not unfinished and not sweep.cancelled:
                raise conflict("sweep_ended", "The sweep has ended already, so it cannot be cancelled.")
            for job in unfinished:
                jobs.halt(db, database.data, job, "cancelled")
            db.execute(update(tables.sweeps).filter_by(id=sweep_id).values(cancelled=True))

    database.insist(attempt)


def remove(database: Database, sweep_id: str) -> None:
    """Deletes a sweep with all its jobs and their checkpoints, or nothing."""

    def take_jobs(db: Connection) -> list[JobRecord]:
        members = jobs_of(db, get(db, sweep_id).id)
        if any(job.status == "running" for job in members):
            raise conflict("sweep_running", "The sweep is running. Cancel it first.")
        db.execute(delete(tables.sweeps).filter_by(id=sweep_id))
        return members

    jobs.remove_all(database, take_jobs)
