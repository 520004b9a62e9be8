"""Ways to make a service's machine fail: a disk that fills, reads that fail, and processes that freeze."""

import os
import sqlite3
import subprocess
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock

from tests.live import TILETUNE, Service, wait_for
from tiletune.app.data_dir import DataDir

TRAINER, WORKER = "worker.job_process", "worker.loop"


class SmallDisk:
    """A real file system of a few megabytes, mounted in a namespace of its own, which takes no privileges."""

    def __init__(self, folder, megabytes):
        folder.mkdir()
        script = 'mount -t tmpfs -o "size=$1m" none "$2" && echo mounted && exec cat'
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", str(megabytes), str(folder)]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout.readline() == b"mounted\n", "this test needs user namespaces"
        self._inside, self._outside = folder, Path(f"/proc/{self._holder.pid}/root{folder}")
        self._enter = ["nsenter", "--target", str(self._holder.pid), "--user", "--mount", "--preserve-credentials"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._holder.communicate()

    def service(self, *flags, **variables):
        variables["TILETUNE_DATA_DIR"] = str(self._inside / "data")
        return Service(self._outside / "data", *flags, command=[*self._enter, *TILETUNE], **variables)

    def run(self, *command):
        subprocess.run([*self._enter, *command], check=True)

    def fill(self):
        with suppress(OSError), (self._outside / "filler").open("ab", buffering=0) as filler:
            while True:
                filler.write(bytes(1 << 20))

    def empty(self):
        (self._outside / "filler").unlink()


class FailingReads:
    """A service that is started with `variables` gets an I/O error for each file that it is told to."""

    def __init__(self, folder):
        self._switch = folder / "failing-reads"
        paths = [str(Path(__file__).parent / "injected"), *filter(None, [os.environ.get("PYTHONPATH")])]
        self.variables = {"FAILING_READS": str(self._switch), "PYTHONPATH": os.pathsep.join(paths)}

    @contextmanager
    def of(self, pattern):
        self._switch.symlink_to(pattern)
        try:
            yield
        finally:
            self._switch.unlink()


def freeze(processes):
    for process in processes:
        process.suspend()
    wait_for(lambda: all(process.status() == psutil.STATUS_STOPPED for process in processes))


def wake(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.resume()


def freeze_outside_a_write(processes, database):
    with FileLock(DataDir(database.parent).database_lock, poll_interval=0.002):
        freeze(processes)


def freeze_inside_a_write(processes, database):
    def caught():
        freeze(processes)
        with closing(sqlite3.connect(database, timeout=0.1, isolation_level=None)) as connection:
            try:
                connection.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError:
                return True
        wake(processes)
        return False

    wait_for(caught)
