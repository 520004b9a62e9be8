"""Which workers are alive, and which are frozen.

Each worker holds a lock on a file of its own, which the system frees however the worker ends. It also touches the
file twice a second. A frozen worker still holds its lock, but its beat stands still.
"""

import os
import re
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from filelock import FileLock

from tiletune.app.data_dir import DataDir
from tiletune.app.stopwatch import Stopwatch, is_suspended
from tiletune.engine import durable

_BEAT_SECONDS = 0.5
_SUSPENDED_SECONDS = 1.0
_LOCKING_SECONDS = 10.0  # in which a worker that has made its file takes the lock on it
# All that is said of a worker is in its file's name, which a full disk allows too.
_FILE_NAME = re.compile(r"([0-9a-f]+-([0-9]+)-(\w+)-([0-9]+))\.lock")


class LiveWorker(NamedTuple):
    id: str
    pid: int
    kernel: str
    threads: int
    beat: int


@contextmanager
def present(data: DataDir, kernel: str, threads: int) -> Iterator[str]:
    """Makes this process known as a worker, and yields its id."""
    worker = f"{secrets.token_hex(6)}-{os.getpid()}-{kernel}-{threads}"
    path, leaving = data.workers / f"{worker}.lock", threading.Event()

    def beat() -> None:
        while not leaving.wait(_BEAT_SECONDS):
            with suppress(OSError):
                os.utime(path)

    try:
        with FileLock(path):
            threading.Thread(target=beat, daemon=True).start()
            yield worker
    finally:
        leaving.set()
        with suppress(PermissionError):  # on Windows, while another process looks at it
            report_file(data, worker).unlink(missing_ok=True)
            path.unlink(missing_ok=True)


def report_file(data: DataDir, worker: str) -> Path:
    """Returns the file in which a worker describes its cluster. It is removed with the worker's lock."""
    return data.workers / f"{worker}.json"


def live_workers(data: DataDir) -> list[LiveWorker]:
    """Lists the workers that hold their locks, and removes the files of those that have died."""
    workers = []
    for path in sorted(data.workers.iterdir()):
        if found := _FILE_NAME.fullmatch(path.name):
            with suppress(FileNotFoundError, PermissionError):  # the latter on Windows, as it is being deleted
                status = path.stat()
                if durable.is_locked(path):
                    workers.append(LiveWorker(found[1], int(found[2]), found[3], int(found[4]), status.st_mtime_ns))
                elif time.time() - status.st_mtime > _LOCKING_SECONDS:
                    report_file(data, found[1]).unlink(missing_ok=True)
                    path.unlink()
    return workers


class Silences:
    """Times how long each worker's beat has stood still."""

    def __init__(self, data: DataDir) -> None:
        self._data = data
        self._stopwatches: defaultdict[str, Stopwatch] = defaultdict(Stopwatch)

    def seconds(self) -> dict[LiveWorker, float]:
        return {worker: self._stopwatches[worker.id].seconds_in(worker.beat) for worker in live_workers(self._data)}

    def kill_frozen(self, lease_seconds: float) -> None:
        """Kills the workers that may be frozen inside a write to the database, which nothing else would end.

        A busy disk can hold a beat up too, so a worker gets the whole lease unless a signal has suspended it.
        """
        for worker, seconds in self.seconds().items():
            if seconds >= (_SUSPENDED_SECONDS if is_suspended(worker.pid) else lease_seconds):
                with suppress(psutil.Error):
                    process = psutil.Process(worker.pid)
                    # In another container, the same process id is another process's.
                    holds_the_lock = any(file.path.endswith(f"{worker.id}.lock") for file in process.open_files())
                    if holds_the_lock and worker.pid != os.getpid():
                        kill_with_children(process)


def kill_with_children(process: psutil.Process) -> None:
    """Kills a frozen process. Its children may be frozen too, and so would not notice that it has ended."""
    with suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                member.kill()
