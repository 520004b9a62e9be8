"""How a command finds the service of its data directory, and makes sure that this service is what answers.

A service holds a lock on a file in the directory, whose name gives its address and a key that lasts as long as it
runs. A name can be written on a full disk too. Another program may hold that address, in another container or once the
service has gone, so a command first sends a challenge, which only a holder of the key can answer.
"""

import hmac
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, Self
from urllib.parse import quote, unquote

from filelock import FileLock

from tiletune.app.data_dir import DataDir
from tiletune.engine import durable

CHALLENGE, PROOF = "tiletune-challenge", "tiletune-proof"  # the headers

_SUFFIX = ".v1.service"
_LOCKING_SECONDS = 10.0  # in which a service that has made its file takes the lock on it


class Announcement(NamedTuple):
    url: str
    key: str
    has_worker: bool  # of its own, which may not have started yet

    @classmethod
    def new(cls, url: str, *, has_worker: bool) -> Self:
        return cls(url, secrets.token_hex(16), has_worker)

    def proof(self, challenge: str, url: str) -> str:
        """Answers a challenge that came to a URL. An answer that is fetched from another URL is of no use."""
        return hmac.new(self.key.encode(), f"{url} {challenge}".encode(), "sha256").hexdigest()


def url_of(host: str, port: int | None) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


@contextmanager
def announced(data: DataDir, announcement: Announcement) -> Iterator[None]:
    """Makes a service known to the commands, and removes the files of services that have died."""
    for path in data.workers.glob(f"*{_SUFFIX}"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _LOCKING_SECONDS and not durable.is_locked(path):
                path.unlink()
    url, key, has_worker = announcement
    path = data.workers / f"{key}-{has_worker:d}-{quote(url, safe='')}{_SUFFIX}"
    try:
        with FileLock(path):
            yield
    finally:
        with suppress(PermissionError):  # on Windows, while a command looks at it
            path.unlink(missing_ok=True)


def running_services(data: DataDir) -> Iterator[Announcement]:
    """Yields the announcement of each service that holds its lock."""
    for path in sorted(data.workers.glob(f"*-?-*{_SUFFIX}")):
        if durable.is_locked(path):
            key, has_worker, url = path.name.removesuffix(_SUFFIX).split("-", 2)
            yield Announcement(unquote(url), key, has_worker == "1")
