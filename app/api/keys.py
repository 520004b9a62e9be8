"""The service's key, and the sessions for which the page trades it."""

import hmac
import secrets
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import ValidationError

from tiletune.app.settings import Settings
from tiletune.app.store.database import Database
from tiletune.engine import durable
from tiletune.engine.record import Record

_MOST_SESSIONS = 100


class _StoredSessions(Record):
    format_version: Literal[1] = 1
    digests: tuple[str, ...] = ()  # the oldest first


class Keys:
    """Holds the key that the settings give, or else a generated one, which is kept so that it outlasts a restart.

    A browser gets a session's token as a cookie, since its streams and downloads can send no header. What is stored is
    the token's digest under the key, so the file lets nobody in, and a new key ends every session.
    """

    def __init__(self, settings: Settings, database: Database) -> None:
        self._database, self._sessions_file = database, database.data.root / "sessions.json"
        self.file = None if settings.api_key else database.data.root / "api-key"
        self.key = self._kept_key(self.file) if self.file else str(settings.api_key)

    def is_session(self, token: str) -> bool:
        return bool(token) and self._digest(token) in self._sessions()

    def begin_session(self) -> str:
        """Stores a new session, and returns its token. Past the limit, the oldest session ends."""
        token = secrets.token_urlsafe(24)
        with self._lock():
            self._store([*self._sessions(), self._digest(token)])
        return token

    def end_session(self, token: str) -> None:
        if self.is_session(token):
            with self._lock():
                self._store([digest for digest in self._sessions() if digest != self._digest(token)])

    def _digest(self, token: str) -> str:
        return hmac.new(self.key.encode(), token.encode(), "sha256").hexdigest()

    def _sessions(self) -> tuple[str, ...]:
        """Reads the sessions, which another service of the directory may have changed. A damaged file holds none."""
        try:
            return _StoredSessions.model_validate_json(self._sessions_file.read_bytes()).digests
        except (FileNotFoundError, ValidationError):
            return ()

    def _store(self, digests: list[str]) -> None:
        self._write(self._sessions_file, _StoredSessions(digests=tuple(digests[-_MOST_SESSIONS:])).model_dump_json())

    def _kept_key(self, path: Path) -> str:
        with durable.storage_errors(path.parent), self._lock():
            if not path.exists() or not path.read_text().strip():
                self._write(path, secrets.token_urlsafe(24))
            return path.read_text().strip()

    def _lock(self) -> FileLock:
        return FileLock(self._database.data.workers / "keys")

    def _write(self, path: Path, text: str) -> None:
        """Replaces a file, on a full disk too: a user has to sign in before deleting anything."""

        def write() -> None:
            with durable.new_file(path) as scratch:
                scratch.write_text(text)

        self._database.insist(write)
