"""Connections and transactions, on a disk that may be full and beside processes that may be frozen.

SQLite before 3.51.3 can lose a commit that is made just as another connection begins a checkpoint of its log
(https://sqlite.org/wal.html#walresetbug). Its own write lock does not keep the two apart: an automatic checkpoint never
takes it, and the other kinds go ahead if they cannot get it. So every commit and every checkpoint holds a file lock as
well. An automatic checkpoint is part of a commit. One at closing is made only by the last connection, which locks out
all others itself.
"""

import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from filelock import FileLock, Timeout
from sqlalchemy import URL, ColumnElement, Connection, Row, Select, Table, create_engine, event, select, tuple_
from sqlalchemy.exc import DBAPIError

from tiletune.app.data_dir import DataDir
from tiletune.app.errors import ApiError
from tiletune.app.store.presence import Silences
from tiletune.engine import durable
from tiletune.engine.errors import NoDiskError, StorageError, TemporaryError

AnyRow = Row[*tuple[Any, ...]]
Result = TypeVar("Result")

_ATTEMPT_SECONDS = 0.5
_POLL_SECONDS = 0.002
# In SQLite's user_version. Any other value asks for a scrub, as does the zero that release 0.1.0 left.
_SCRUBBED = 1
_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE", "SQLITE_IOERR_SHMOPEN")


class BusyError(TemporaryError):
    code = "database_busy"

    def __init__(self) -> None:
        super().__init__("Another process keeps the database locked. Wake it or end it, then try again.")


class Database:
    def __init__(self, data: DataDir, lease_seconds: float = 30, *, read_only: bool = False) -> None:
        self.data = data
        self._lease_seconds, self._read_only = lease_seconds, read_only
        url = URL.create("sqlite", database=str(data.database))
        options = {"timeout": _ATTEMPT_SECONDS, "isolation_level": None}
        self._engine = create_engine(url, connect_args=options, max_overflow=-1)
        event.listen(self._engine, "connect", self._configure)
        self._watcher: sqlite3.Connection | None = None

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Yields one snapshot of the database. It does not wait for a writer."""
        with sqlite_errors(), self._connect("BEGIN", "PRAGMA schema_version") as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """Yields a transaction that holds the write lock from its start. One that asked later could not wait for it."""
        with self._alone(), sqlite_errors(), self._connect("BEGIN IMMEDIATE") as connection:
            yield connection
            connection.commit()

    def insist(self, change: Callable[[], Result]) -> Result:
        """Makes a change that has to be possible on a full disk, using as much of the reserve as it takes."""
        while True:
            try:
                return change()
            except NoDiskError:
                if not self.data.release_reserve():
                    raise

    def close(self) -> None:
        """Closes the idle connections, on the thread of `version`. The last to close folds the log into the file."""
        self._engine.dispose()
        if self._watcher:
            self._watcher.close()

    def version(self) -> int:
        """Returns a number that changes with every commit by any process. It costs microseconds, on one thread."""
        with sqlite_errors():
            self._watcher = self._watcher or sqlite3.connect(self.data.database, timeout=30)
            return int(self._watcher.execute("PRAGMA data_version").fetchone()[0])

    def scrub(self) -> None:
        """Removes every trace of the rows that `mark_for_scrubbing` was called for.

        SQLite zeroes a deleted row, but not the copies that it left as it moved the row between pages, nor those in
        its log. So the file is rebuilt and the log is emptied. With a reader in the log, or no room, the mark stays.
        """
        with self.read() as db:
            if db.exec_driver_sql("PRAGMA user_version").scalar_one() == _SCRUBBED:
                return
        with self._alone(), sqlite_errors(), self._connect() as connection:
            run = connection.exec_driver_sql
            if run("PRAGMA wal_checkpoint(TRUNCATE)").one().busy:
                return
            if shutil.disk_usage(self.data.root).free < 2 * self.data.database.stat().st_size:
                return
            run("VACUUM")
            if not run("PRAGMA wal_checkpoint(TRUNCATE)").one().busy:
                run(f"PRAGMA user_version = {_SCRUBBED}")

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Keeps every other thread and process from committing, and from making a checkpoint."""
        lock = FileLock(self.data.database_lock, timeout=_ATTEMPT_SECONDS, poll_interval=_POLL_SECONDS)

        def acquire() -> None:
            with durable.storage_errors(self.data.root):
                try:
                    lock.acquire()
                except Timeout as error:
                    raise BusyError from error

        self._outwait(acquire)
        try:
            yield
        finally:
            lock.release()

    def _connect(self, *statements: str) -> Connection:
        """Connects and runs some statements, however often the database is locked for them."""

        def attempt() -> Connection:
            with sqlite_errors(), ExitStack() as on_failure:
                connection = on_failure.enter_context(self._engine.connect())
                for statement in statements:
                    connection.exec_driver_sql(statement).close()
                on_failure.pop_all()
            return connection

        return self._outwait(attempt)

    def _outwait(self, attempt: Callable[[], Result]) -> Result:
        """Repeats an attempt while the database is locked, and meanwhile looks for a frozen worker to end."""
        silences, deadline = Silences(self.data), time.monotonic() + self._lease_seconds + 30
        while True:
            try:
                return attempt()
            except BusyError:
                if time.monotonic() > deadline:
                    raise
            silences.kill_frozen(self._lease_seconds)

    def _configure(self, connection: sqlite3.Connection, _: object) -> None:
        # A step must be on disk before the checkpoint that holds it is, also if the power fails.
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA fullfsync = ON")  # on macOS, that takes F_FULLFSYNC
        connection.execute("PRAGMA foreign_keys = OFF")  # a job's history is deleted after it, by `remains`
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute("PRAGMA temp_store = MEMORY")  # keeps users' text out of the system's temporary folder
        connection.execute(f"PRAGMA query_only = {self._read_only}")


def mark_for_scrubbing(db: Connection) -> None:
    """Notes, in the transaction that deletes some rows, that `Database.scrub` has work to do."""
    db.exec_driver_sql(f"PRAGMA user_version = {_SCRUBBED + 1}")


@contextmanager
def sqlite_errors() -> Iterator[None]:
    """Raises those of SQLite's errors that can pass as the faults that they are."""
    try:
        yield
    except (DBAPIError, sqlite3.Error) as error:
        cause = error.orig if isinstance(error, DBAPIError) else error
        name = getattr(cause, "sqlite_errorname", "")
        if name in _NO_ROOM:
            raise NoDiskError("The disk is full: the database cannot grow. Free some space, then try again.") from error
        if name.startswith("SQLITE_BUSY"):
            raise BusyError from error
        if name.startswith(("SQLITE_IOERR", "SQLITE_CANTOPEN")):
            message = f"The database cannot be read or written ({cause}). Check it and its disk, then try again."
            raise StorageError(message) from error
        raise


def page(
    db: Connection,
    table: Table,
    query: Select[*tuple[Any, ...]],
    after: str | None,
    limit: int | None,
    *,
    ascending: bool = False,
    by: ColumnElement[Any] | None = None,
) -> tuple[list[AnyRow], bool]:
    """Returns the rows that follow the one with the id `after`, and whether there are more.

    The newest comes first, or the one with the highest value of `by`.
    """
    keys = [table.c.number] if by is None else [by, table.c.number]
    if after is not None:
        place = db.execute(select(*keys).where(table.c.id == after)).first()
        if place is None:
            raise unknown_cursor(after)
        query = query.where(tuple_(*keys) > tuple_(*place) if ascending else tuple_(*keys) < tuple_(*place))
    query = query.order_by(*(key if ascending else key.desc() for key in keys))
    rows = db.execute(query.limit(limit and limit + 1)).all()
    return list(rows[:limit]), limit is not None and len(rows) > limit


def unknown_cursor(after: str) -> ApiError:
    return ApiError(400, "invalid_cursor", f"Nothing in this list has the id {after!r}. Leave `after` out.", "after")
