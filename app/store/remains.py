"""Keeps records and their files together, wherever a process is killed.

One transaction deletes a record and lists what it leaves behind: its files, and a job's history. That transaction is
small, so that the reserve has room for it on a full disk. `clear` then removes what is listed, and can be cut off and
run again. Nothing is removed only for lacking a record, so an older database that is restored costs no file.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import Connection, delete, func, insert, select

from tiletune.app.data_dir import DataDir
from tiletune.app.store.database import Database, mark_for_scrubbing
from tiletune.app.store.tables import jobs, metadata, remains
from tiletune.engine import durable
from tiletune.engine.errors import TemporaryError
from tiletune.engine.operating_system import sync

_HISTORY = [key.parent for table in metadata.tables.values() for key in table.foreign_keys if key.references(jobs)]
_IN_USE_SECONDS = 0.1  # for which all writers wait, each time that Windows keeps a file for being open


def leave_paths(db: Connection, data: DataDir, paths: Iterable[Path]) -> None:
    """Lists files and folders, in the transaction after which nothing needs them."""
    for path in paths:
        db.execute(insert(remains).values(path=_name_of(data, path)))


def leave_history(db: Connection, job_number: int) -> None:
    """Lists a job's rows in the other tables, in the transaction that deletes the job."""
    db.execute(insert(remains).values(job=job_number))


def unused_job_number(db: Connection) -> int:
    """Returns the number for a new job. SQLite's own choice could be that of a job whose history is still there."""
    return 1 + max(db.scalar(select(func.max(column))) or 0 for column in (jobs.c.number, remains.c.job))


@contextmanager
def moving_in(database: Database, source: Path, target: Path) -> Iterator[Connection]:
    """Moves a new record's file or folder into place, and yields the transaction that must store the record.

    Until that commits the target is listed, so that a kill leaves no file without its record.
    """
    listing = delete(remains).filter_by(path=_name_of(database.data, target))
    while True:
        with database.write() as db:
            leave_paths(db, database.data, [target])
        try:
            with database.write() as db, durable.storage_errors(target.parent):
                if db.execute(listing).rowcount:  # or else `clear` has come between
                    durable.rename(source, target)
                    sync(target.parent)
                    yield db
                    return
        except BaseException:
            with suppress(OSError):
                durable.rename(target, source)
            raise


def clear(database: Database) -> None:
    """Removes all that is listed, and the pieces of writes that were cut off. What resists stays for the next call."""
    data = database.data
    with suppress(TemporaryError, OSError):
        with database.read() as db:
            is_any_listed = db.scalar(select(remains.c.number))
        if is_any_listed:
            with database.write() as db:
                _discard_paths(db, data)
            data.remove_partials()  # on a full disk, this makes the room in which the rows are deleted
            with database.write() as db:
                db.execute(delete(remains).where(remains.c.number.in_(_discard_paths(db, data))))
                _delete_histories(db)
    with suppress(OSError):
        data.remove_partials()


def _discard_paths(db: Connection, data: DataDir) -> list[int]:
    """Sets the listed paths aside, and returns the numbers of those that are gone. It needs the write lock."""
    gone, folders = [], set()
    for row in db.execute(select(remains).where(remains.c.path.is_not(None))).all():
        top = data.root / row.path.partition("/")[0]
        with suppress(OSError):
            durable.discard(data.root / row.path, into=top, patience_seconds=_IN_USE_SECONDS)
            gone.append(row.number)
            folders.add(top)
    for folder in folders:
        sync(folder)
    return gone


def _delete_histories(db: Connection) -> None:
    if numbers := db.scalars(delete(remains).where(remains.c.job.is_not(None)).returning(remains.c.job)).all():
        for column in _HISTORY:
            db.execute(delete(column.table).where(column.in_(numbers)))
        mark_for_scrubbing(db)


def _name_of(data: DataDir, path: Path) -> str:
    """Returns a path as it is stored, which holds wherever the data directory is moved."""
    return path.relative_to(data.root).as_posix()
