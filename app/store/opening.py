"""Opening a data directory: creating it, migrating it, or refusing it."""

import sqlite3
from contextlib import closing
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock
from sqlalchemy import func, select

from tiletune.app.data_dir import DataDir
from tiletune.app.store.database import Database, sqlite_errors
from tiletune.app.store.tables import VERSIONED
from tiletune.engine import durable
from tiletune.engine.errors import EngineError

REVISION = "v6"  # of the latest migration


def open_database(root: Path, lease_seconds: float = 30) -> Database:
    """Creates or migrates a data directory. One from a newer release is refused before anything is written."""
    data = DataDir(root)
    database = Database(data, lease_seconds)

    def attempt() -> None:
        stored = _stored_revision(data.database)
        if stored != REVISION:
            _migrate(database, stored)
        data.create()
        with database.read() as db:  # the first connection makes SQLite's shared index, which takes room
            for table in VERSIONED:  # reading a newer version raises
                db.scalar(select(func.max(table.c.format_version)))

    database.insist(attempt)
    data.hold_reserve()
    return database


def _migrate(database: Database, stored: str | None) -> None:
    from alembic import command
    from alembic.config import Config
    from alembic.script import ScriptDirectory

    data, config = database.data, Config()
    config.set_main_option("script_location", str(files("tiletune.migrations")).replace("%", "%%"))
    if stored and stored not in {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}:
        raise EngineError(
            f"The data directory {data.root} is from a newer tiletune (format {stored}), and was left untouched. "
            "Upgrade tiletune, or choose another with --data-dir."
        )
    data.create()
    with durable.storage_errors(data.root), FileLock(data.workers / "migration"):
        with sqlite_errors(), closing(sqlite3.connect(data.database, timeout=30)) as connection:
            if not stored:
                connection.execute("PRAGMA auto_vacuum = FULL")  # so that deleting a job frees its bytes
            connection.execute("PRAGMA journal_mode = WAL")
        with database.write() as config.attributes["connection"]:
            command.upgrade(config, REVISION)


def _stored_revision(path: Path) -> str | None:
    if not path.exists():
        return None
    # With no log beside it, even a read-only connection would make one.
    mode = "mode=ro" if path.with_name(f"{path.name}-wal").exists() else "immutable=1"
    name = quote(bytes(path), safe="")  # SQLite would refuse `as_uri` of a network drive, or of a long path's form
    try:
        with sqlite_errors(), closing(sqlite3.connect(f"file:{name}?{mode}", uri=True, timeout=30)) as db:
            if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'").fetchone():
                return None
            return str(db.execute("SELECT max(version_num) FROM alembic_version").fetchone()[0] or "")
    except sqlite3.DatabaseError as error:
        raise EngineError(f"{path} is damaged ({error}). Restore it from a backup.") from error
