"""An alias's record, and what a user can do to it.

The job that an alias names has ended, and `jobs` refuses to delete it or to resume it. So it keeps its checkpoints.
"""

import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, delete, insert, select, update

from tiletune.app.errors import ApiError
from tiletune.app.store import jobs
from tiletune.app.store.database import Database, mark_for_scrubbing
from tiletune.app.store.records import AliasRecord, EarlierModel
from tiletune.app.store.tables import aliases

_EARLIER_MODELS_KEPT = 100


def model_of(db: Connection, name: str) -> str | None:
    """Returns the model that an alias names, or None if there is no such alias."""
    model: str | None = db.scalar(select(aliases.c.model).filter_by(id=name))
    return model


def find(db: Connection, name: str) -> AliasRecord | None:
    row = db.execute(select(aliases).filter_by(id=name)).first()
    return AliasRecord.of(row) if row else None


def get(db: Connection, name: str) -> AliasRecord:
    if alias := find(db, name):
        return alias
    raise ApiError(404, "alias_not_found", f"There is no alias {name[:100]!r}. Check it against the list of aliases.")


def move(database: Database, name: str, model: str, job_id: str | None) -> tuple[AliasRecord, str | None]:
    """Makes an alias name a model. Returns the alias, and the model that it named before unless it is new."""

    def attempt() -> tuple[AliasRecord, str | None]:
        with database.write() as db:
            if not (old := find(db, name)):
                values = _naming(db, model, job_id, [])
                db.execute(insert(aliases).values(id=name, created_at=values["moved_at"], **values))
            elif old.model != model:
                replaced = EarlierModel(model=old.model, job_id=old.job_id, replaced_at=int(time.time()))
                values = _naming(db, model, job_id, [replaced, *old.history])
                db.execute(update(aliases).filter_by(id=name).values(values))
            return get(db, name), old.model if old else None

    return database.insist(attempt)


def roll_back(database: Database, seen: AliasRecord) -> AliasRecord | None:
    """Returns an alias to the first model of its history. Does nothing if it has changed since it was `seen`."""
    earlier, *rest = seen.history

    def attempt() -> AliasRecord | None:
        with database.write() as db:
            if get(db, seen.id) != seen:
                return None
            db.execute(update(aliases).filter_by(id=seen.id).values(_naming(db, earlier.model, earlier.job_id, rest)))
            return get(db, seen.id)

    return database.insist(attempt)


def remove(database: Database, name: str) -> None:
    def attempt() -> None:
        with database.write() as db:
            db.execute(delete(aliases).filter_by(id=get(db, name).id))
            mark_for_scrubbing(db)

    database.insist(attempt)


def _naming(db: Connection, model: str, job_id: str | None, history: Sequence[EarlierModel]) -> dict[str, Any]:
    """Returns the columns by which an alias names a model, if that model's job is still there and has ended."""
    if job_id:
        jobs.check_ended(jobs.get(db, job_id))
    kept = [earlier.model_dump() for earlier in history[:_EARLIER_MODELS_KEPT]]
    return {"model": model, "job_id": job_id, "moved_at": int(time.time()), "history": kept}
