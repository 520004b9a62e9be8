"""Reads and stores what jobs and evaluations have in common. Both are work that waits in the queue."""

from typing import TypeVar

from sqlalchemy import Connection, func, select, update

from tiletune.app.errors import ApiError, conflict
from tiletune.app.store.records import WAITING, RequestedRecord, WorkRecord

Work = TypeVar("Work", bound=WorkRecord)
Requested = TypeVar("Requested", bound=RequestedRecord)


def find(db: Connection, kind: type[Work], work_id: str) -> Work | None:
    row = db.execute(select(kind.table).filter_by(id=work_id)).first()
    return kind.of(row) if row else None


def save(db: Connection, work: WorkRecord) -> None:
    """Stores the fields that have been assigned to since the record was read."""
    if changes := work.model_dump(mode="json", include=work.model_fields_set):
        db.execute(update(work.table).filter_by(number=work.number), changes)


def repeated(db: Connection, kind: type[Requested], idempotency_key: str | None, request_hash: str) -> Requested | None:
    """Returns what an earlier request with the same key made, if there was one."""
    if not idempotency_key:
        return None
    row = db.execute(select(kind.table).filter_by(idempotency_key=idempotency_key)).first()
    if row and row.request_hash != request_hash:
        message = f"This Idempotency-Key made {row.id}, from another body. Use a new key."
        raise conflict("idempotency_key_reused", message)
    return kind.of(row) if row else None


def check_room_in_queue(db: Connection, kind: type[WorkRecord], limit: int) -> None:
    table = kind.table
    if db.execute(select(func.count()).where(table.c.status.in_(WAITING))).scalar_one() >= limit:
        message = f"{limit:,} {table.name} are waiting, which is the limit. Let some run, or cancel some."
        raise ApiError(429, f"too_many_{table.name}", message)
