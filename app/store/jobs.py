"""A job's record, and what a user can do to it. Only this module and `claims` change a job's status.

validating_files ─▶ queued ─▶ running ─▶ succeeded, failed or cancelled
                      ▲          │                     │
                      ├─ paused ◀┘                     │
                      └────── with a checkpoint ───────┘

A running job also goes back to `queued` when it is interrupted, when it makes way for an evaluation, and when it waits
for the other jobs of its sweep.
"""

import secrets
import time
from collections.abc import Callable

from sqlalchemy import Connection, delete, insert, select

from tiletune.app.data_dir import DataDir
from tiletune.app.errors import Fault, conflict, not_found
from tiletune.app.limits import LIMITS
from tiletune.app.planning.job_settings import StoredSettings
from tiletune.app.store import evaluations, files, remains, work
from tiletune.app.store.database import Database, mark_for_scrubbing
from tiletune.app.store.history import add_event
from tiletune.app.store.records import ENDED, Base, JobRecord, Level, Status, StopRequest
from tiletune.app.store.tables import aliases, jobs
from tiletune.app.store.work import save
from tiletune.engine import durable

WORKSPACE_PREFIX = "workspace-"


def find(db: Connection, job_id: str) -> JobRecord | None:
    return work.find(db, JobRecord, job_id)


def get(db: Connection, job_id: str) -> JobRecord:
    if job := find(db, job_id):
        return job
    raise not_found("job", job_id)


def read(database: Database, job_id: str) -> JobRecord:
    """Does what `get` does, in a transaction of its own."""
    with database.read() as db:
        return get(db, job_id)


def create(
    database: Database, settings: StoredSettings, base: Base, idempotency_key: str | None, request_hash: str
) -> JobRecord:
    with database.write() as db:
        if job := work.repeated(db, JobRecord, idempotency_key, request_hash):
            return job
        return add(db, settings, base, idempotency_key=idempotency_key, request_hash=request_hash)


def add(db: Connection, settings: StoredSettings, base: Base, **columns: object) -> JobRecord:
    """Queues a job, if its files and its base are still there and the queue has room."""
    for field, file_id in settings.file_ids.items():
        files.get(db, file_id, field)
    if base.job_id:
        check_ended(get(db, base.job_id))
    work.check_room_in_queue(db, JobRecord, LIMITS.waiting_jobs)
    job_id = f"ftjob-{secrets.token_hex(12)}"
    values = {
        "number": remains.unused_job_number(db),
        "id": job_id,
        "status": "validating_files",
        "created_at": int(time.time()),
        "settings": settings.model_dump(mode="json"),
        "base": base.model_dump(),
        "parent_id": base.job_id,
        "model_name": settings.model_name(job_id, base.origin),
    }
    job = JobRecord.of(db.execute(insert(jobs).returning(jobs), values | columns).one())
    for message in filter(None, ("Created.", settings.model_note)):
        add_event(db, job.number, message)
    return job


def check_ended(parent: JobRecord) -> None:
    """Refuses to build on the checkpoint of a job that may still remove it."""
    if parent.status not in ENDED:
        raise conflict("job_not_ended", "That checkpoint's job has not ended. Wait for it, or cancel it.", "model")


def stop(database: Database, job_id: str, wanted: StopRequest) -> None:
    """Pauses or cancels a job, unless it has ended."""

    def attempt() -> None:
        with database.write() as db:
            job = get(db, job_id)
            if job.status == wanted:
                return
            if job.status in ENDED or (job.stop_request, wanted) == ("cancelled", "paused"):
                message = f"The job is {job.stop_request or job.status} already, so it cannot be {wanted}."
                raise conflict("job_ended", message)
            halt(db, database.data, job, wanted)

    database.insist(attempt)


def halt(db: Connection, data: DataDir, job: JobRecord, wanted: StopRequest) -> None:
    """Stops an unfinished job. One that is training is asked to, so that it can save first. Others stop at once."""
    if job.status == "running" and not job.activity:
        job.stop_request = wanted
        save(db, job)
    else:
        release(db, data, job, wanted, f"{wanted.capitalize()}.")


def resume(database: Database, job_id: str) -> JobRecord:
    with database.write() as db:
        job = get(db, job_id)
        if job.resumable:
            if job.status == "failed":
                _check_revivable(db, job)
                job.crashes = 0
            release(db, database.data, job, waiting_status(job), "Resumed.")
        elif job.status in ENDED:
            state = "failed before its first checkpoint" if job.status == "failed" else f"is {job.status}"
            raise conflict("job_ended", f"The job {state}, so it cannot be resumed. Create a new one.")
        elif job.stop_request == "paused":
            job.stop_request = None
            save(db, job)
        return job


def remove(database: Database, job_id: str) -> None:
    """Deletes a job and its checkpoints. A running job must be cancelled first."""
    remove_all(database, lambda db: [get(db, job_id)])


def remove_all(database: Database, choose: Callable[[Connection], list[JobRecord]]) -> None:
    """Deletes all the jobs that `choose` returns, or none of them. It is called in the same transaction."""
    data = database.data

    def attempt() -> None:
        with database.write() as db:
            chosen = choose(db)
            for job in chosen:
                if job.status == "running":
                    raise conflict("job_running", "The job is running. Cancel it first.")
                _check_unused(db, job.id)
                evaluations.detach_job(db, job.id)
                remains.leave_paths(db, data, [data.jobs / job.id])
                remains.leave_history(db, job.number)
            db.execute(delete(jobs).where(jobs.c.id.in_([job.id for job in chosen])))
            mark_for_scrubbing(db)

    database.insist(attempt)
    remains.clear(database)


def waiting_status(job: JobRecord) -> Status:
    return "queued" if job.dataset else "validating_files"


def release(
    db: Connection,
    data: DataDir,
    job: JobRecord,
    status: Status,
    message: str,
    level: Level = "info",
    fault: Fault | None = None,
) -> None:
    """Gives a job a new status and takes it from its worker, whose process can then change none of its files."""
    job.status, job.error = status, fault
    job.finished_at = int(time.time()) if status in ENDED else None
    job.claim = job.stop_request = job.activity = job.estimated_finish = None
    save(db, job)
    add_event(db, job.number, message, level)
    discard_workspaces(data, job.id)


def discard_workspaces(data: DataDir, job_id: str) -> None:
    for workspace in (data.jobs / job_id).glob(f"{WORKSPACE_PREFIX}*"):
        durable.discard(workspace, into=data.jobs)


def _check_unused(db: Connection, job_id: str) -> None:
    if alias := db.scalar(select(aliases.c.id).filter_by(job_id=job_id)):
        message = f"The alias {alias!r} names the model of the job {job_id}. Move the alias or delete it first."
        raise conflict("job_in_use", message)
    for child in map(JobRecord.of, db.execute(select(jobs).where(jobs.c.parent_id == job_id))):
        if child.status not in ENDED or (child.settings.lora and child.checkpoints):
            raise conflict("job_in_use", f"The job {child.id} still needs this one's model. Delete that job first.")


def _check_revivable(db: Connection, job: JobRecord) -> None:
    """Checks what may have changed while a failed job counted as ended."""
    _check_unused(db, job.id)
    gone = [file_id for file_id in job.settings.file_ids.values() if not files.find(db, file_id)]
    parent = find(db, job.parent_id) if job.parent_id else None
    if job.parent_id and not parent:
        gone.append(job.parent_id)
    if gone:
        raise conflict("job_ended", f"The job needs {gone[0]}, which has been deleted. Create a new job.")
    if parent:
        check_ended(parent)
