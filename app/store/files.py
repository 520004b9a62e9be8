"""Uploaded files."""

import secrets
import time
from collections.abc import Iterable
from pathlib import Path

from sqlalchemy import Connection, delete, insert, or_, select

from tiletune.app.errors import conflict, not_found
from tiletune.app.store import evaluations, labelings, remains
from tiletune.app.store.database import Database, mark_for_scrubbing
from tiletune.app.store.records import UNFINISHED, FileRecord
from tiletune.app.store.tables import files, jobs
from tiletune.engine.operating_system import sync


def find(db: Connection, file_id: str) -> FileRecord | None:
    row = db.execute(select(files).where(files.c.id == file_id)).first()
    return FileRecord.of(row) if row else None


def get(db: Connection, file_id: str, param: str | None = None) -> FileRecord:
    if file := find(db, file_id):
        return file
    raise not_found("file", file_id, param)


def names_of(db: Connection, file_ids: Iterable[str]) -> dict[str, str]:
    """Returns the names of those files that still exist, by their ids."""
    rows = db.execute(select(files.c.id, files.c.filename).where(files.c.id.in_(list(file_ids))))
    return {row.id: row.filename for row in rows}


def add(database: Database, upload: Path, filename: str, purpose: str) -> FileRecord:
    """Moves a finished upload into the data directory, and records it."""
    file_id, size = f"file-{secrets.token_hex(12)}", upload.stat().st_size
    file = FileRecord(id=file_id, filename=filename, purpose=purpose, bytes=size, created_at=int(time.time()))
    sync(upload)
    with remains.moving_in(database, upload, database.data.files / file.id) as db:
        db.execute(insert(files), file.model_dump())
    return file


def remove(database: Database, file_id: str) -> None:
    """Deletes an upload, and the tokens, rows and labelings that were made from it.

    No unfinished work may need it, and no labeling with answers.
    """
    data = database.data
    uses = or_(*(jobs.c.settings[field].as_string() == file_id for field in ("training_file", "validation_file")))

    def attempt() -> None:
        with database.write() as db:
            get(db, file_id)
            if user := db.scalar(select(jobs.c.id).where(jobs.c.status.in_(UNFINISHED), uses)):
                raise conflict("file_in_use", f"The job {user} still needs this file. Let it finish, or cancel it.")
            evaluations.detach_file(db, data, file_id)
            labelings.remove_of_file(db, data, file_id)
            db.execute(delete(files).where(files.c.id == file_id))
            remains.leave_paths(db, data, [data.files / file_id, *data.datasets.glob(f"*{file_id}*")])
            mark_for_scrubbing(db)

    database.insist(attempt)
    remains.clear(database)
