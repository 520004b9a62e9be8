"""An evaluation's record, and what a user can do to it. Only this module and `claims` change an evaluation's status.

queued ─▶ running ─▶ succeeded, failed or cancelled
  ▲                                │
  └──────── if resumable ──────────┘
"""

import secrets
import time

from sqlalchemy import ColumnElement, Connection, delete, insert, select

from tiletune.app.data_dir import DataDir
from tiletune.app.errors import ApiError, Fault, conflict, not_found
from tiletune.app.limits import LIMITS
from tiletune.app.store import held_checkpoints, remains, work
from tiletune.app.store.database import Database, mark_for_scrubbing
from tiletune.app.store.records import ENDED, UNFINISHED, EvaluationRecord, EvaluationSettings, EvaluationStatus
from tiletune.app.store.tables import evaluations, files, jobs


def get(db: Connection, evaluation_id: str) -> EvaluationRecord:
    if evaluation := work.find(db, EvaluationRecord, evaluation_id):
        return evaluation
    raise not_found("evaluation", evaluation_id)


def rows_deleted() -> ApiError:
    return conflict("rows_deleted", "The rows were deleted with their file. Upload it again, and evaluate that.")


def create(
    database: Database, settings: EvaluationSettings, idempotency_key: str | None, request_hash: str
) -> EvaluationRecord:
    """Queues an evaluation, unless an earlier request with the same key has."""
    evaluation_id = f"eval-{secrets.token_hex(12)}"
    with held_checkpoints.holding(database, evaluation_id, settings) as db:
        if evaluation := work.repeated(db, EvaluationRecord, idempotency_key, request_hash):
            held_checkpoints.let_go(db, database.data, settings.job_id, evaluation_id)
            return evaluation
        _check_inputs(db, settings)
        work.check_room_in_queue(db, EvaluationRecord, LIMITS.waiting_evaluations)
        values = settings.model_dump(mode="json") | {
            "id": evaluation_id,
            "status": "queued",
            "created_at": int(time.time()),
            "idempotency_key": idempotency_key,
            "request_hash": request_hash,
        }
        return EvaluationRecord.of(db.execute(insert(evaluations).returning(evaluations), values).one())


def cancel(database: Database, evaluation_id: str) -> EvaluationRecord:
    """Ends an evaluation at once. Its rows so far are stored, so its process has nothing to save."""

    def attempt() -> EvaluationRecord:
        with database.write() as db:
            evaluation = get(db, evaluation_id)
            if evaluation.status in ("succeeded", "failed"):
                message = f"The evaluation has {evaluation.status} already, so it cannot be cancelled."
                raise conflict("evaluation_ended", message)
            if evaluation.status != "cancelled":
                release(db, evaluation, "cancelled", resumable=True)
            return evaluation

    return database.insist(attempt)


def resume(database: Database, evaluation_id: str) -> EvaluationRecord:
    with database.write() as db:
        evaluation = get(db, evaluation_id)
        if evaluation.resumable:
            evaluation.crashes = 0
            release(db, evaluation, "queued")
        elif evaluation.status in ENDED:
            message = "The evaluation cannot be resumed: it has ended for good, or its file or its model was deleted."
            raise conflict("evaluation_ended", f"{message} Create a new one.")
        return evaluation


def remove(database: Database, evaluation_id: str) -> None:
    """Deletes an evaluation and its rows. A running one must be cancelled first."""

    def attempt() -> None:
        with database.write() as db:
            evaluation = get(db, evaluation_id)
            if evaluation.status == "running":
                raise conflict("evaluation_running", "The evaluation is running. Cancel it first.")
            db.execute(delete(evaluations).filter_by(id=evaluation_id))
            _leave_files(db, database.data, evaluation)
            mark_for_scrubbing(db)

    database.insist(attempt)
    remains.clear(database)


def release(
    db: Connection,
    evaluation: EvaluationRecord,
    status: EvaluationStatus,
    fault: Fault | None = None,
    *,
    resumable: bool = False,
) -> None:
    """Gives an evaluation a new status, and takes it from its worker."""
    evaluation.status, evaluation.error, evaluation.resumable = status, fault, resumable
    evaluation.finished_at = int(time.time()) if status in ENDED else None
    evaluation.claim = evaluation.activity = evaluation.estimated_finish = None
    work.save(db, evaluation)


def detach_file(db: Connection, data: DataDir, file_id: str) -> None:
    """Prepares for a file's deletion. Its evaluations keep their figures, and lose all that holds its text."""
    for evaluation in _ended_users(db, evaluations.c.file_id == file_id, "file_in_use", "this file"):
        evaluation.data, evaluation.rows_bytes, evaluation.resumable = None, 0, False
        if evaluation.survey:
            evaluation.survey = evaluation.survey.without_text()
        if evaluation.report:
            evaluation.report = evaluation.report.model_copy(update=dict.fromkeys(("labels", "confusions", "fields")))
        if evaluation.error:
            message = "The evaluation failed. The cause was deleted with its file."
            evaluation.error = evaluation.error.model_copy(update={"message": message, "choices": None})
        work.save(db, evaluation)
        _leave_files(db, data, evaluation)


def detach_job(db: Connection, job_id: str) -> None:
    """Prepares for a job's deletion. The evaluations of its model stay whole, but cannot be resumed."""
    for evaluation in _ended_users(db, evaluations.c.job_id == job_id, "job_in_use", "this job's model"):
        evaluation.resumable = False
        work.save(db, evaluation)


def _leave_files(db: Connection, data: DataDir, evaluation: EvaluationRecord) -> None:
    remains.leave_paths(db, data, [data.rows_of(evaluation.id)])
    held_checkpoints.let_go(db, data, evaluation.job_id, evaluation.id)


def _ended_users(db: Connection, uses: ColumnElement[bool], code: str, thing: str) -> list[EvaluationRecord]:
    """Returns the evaluations that used something, or refuses its deletion if one of them is unfinished."""
    if user := db.scalar(select(evaluations.c.id).where(uses, evaluations.c.status.in_(UNFINISHED))):
        raise conflict(code, f"The evaluation {user} still needs {thing}. Let it finish, or cancel it.")
    return list(map(EvaluationRecord.of, db.execute(select(evaluations).where(uses))))


def _check_inputs(db: Connection, settings: EvaluationSettings) -> None:
    if not db.scalar(select(files.c.id).filter_by(id=settings.file_id)):
        raise not_found("file", settings.file_id, "file")
    if settings.job_id and not db.scalar(select(jobs.c.id).filter_by(id=settings.job_id)):
        raise not_found("model", settings.model, "model")
