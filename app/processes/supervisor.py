"""Runs a worker in a process of its own, and starts it again if it dies, freezes or loses its cluster."""

import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from tiletune.app.child.process import ChildFailedError, ChildProcess
from tiletune.app.child.starting import Started, start
from tiletune.app.settings import Settings
from tiletune.app.stopwatch import Stopwatch, is_suspended
from tiletune.app.store.opening import open_database
from tiletune.app.store.presence import kill_with_children
from tiletune.engine.kernels.native import choose_kernel
from tiletune.engine.operating_system import ask_to_stop

_RESTART_SECONDS = 0.5


@contextmanager
def supervised_worker(settings: Settings) -> Iterator[None]:
    """Keeps a worker running, and at the end waits until it has saved its jobs."""
    if settings.ray:
        _check_cluster(settings)
    stopping, lock = threading.Event(), threading.Lock()
    worker: Started | None = None

    def supervise() -> None:
        nonlocal worker
        while True:
            with lock, suppress(OSError):  # the system may have no process to spare just now
                if stopping.is_set():
                    return
                worker = start("tiletune.app.worker.loop", settings, with_output=False)
            if worker:
                _wait_for_end(worker, settings.lease_seconds)
            stopping.wait(_RESTART_SECONDS)

    supervisor = threading.Thread(target=supervise)
    supervisor.start()
    try:
        yield
    finally:
        with lock:
            stopping.set()
            if worker:
                ask_to_stop(worker)
        supervisor.join()


def supervise_until_stopped(settings: Settings) -> None:
    """Keeps a worker running until this process is asked to end."""
    choose_kernel(settings.kernel)
    open_database(settings.data_dir, settings.lease_seconds)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), supervised_worker(settings):
        while True:
            time.sleep(60)


def _wait_for_end(worker: Started, lease_seconds: float) -> None:
    """Waits until the worker has ended, and ends it if it stays suspended for longer than its lease."""
    suspension = Stopwatch()
    while worker.poll() is None:
        if suspension.seconds_while(is_suspended(worker.pid)) > lease_seconds:
            kill_with_children(psutil.Process(worker.pid))
        with suppress(subprocess.TimeoutExpired):
            worker.wait(_RESTART_SECONDS)


def _check_cluster(settings: Settings) -> None:
    """Raises the cause if the cluster cannot be used as it is. The worker waits for one that is only away."""
    process = ChildProcess("tiletune.app.cluster.connection", "cluster check's", settings)
    try:
        process.ask(None)
    except ChildFailedError as error:
        if not error.can_pass:
            raise
    finally:
        process.end()
