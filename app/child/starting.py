"""Starts a module as a child process: by a fork where there is a fork server, and otherwise as a new program."""

import math
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import IO, Any

from tiletune.app.child.fork_server import MOST_MESSAGE_BYTES, Fork, Poll, fork_server
from tiletune.app.child.imports import lasting_objects
from tiletune.app.settings import Settings, python_command

_IMPORTED_AHEAD = "tiletune.app.worker.job_process", "jinja2.sandbox"  # with nearly all that any child imports
_WAKE_SECONDS = 0.5  # after which a silent fork server may have been suspended
_POLL_SECONDS = 0.05


class _ForkServer:
    """Talks to the fork server, for any thread. Once that has been killed, every request raises ConnectionError."""

    def __init__(self) -> None:
        self.environment = dict(os.environ)
        self._pid, self._connection = fork_server()
        self._connection.settimeout(_WAKE_SECONDS)
        self._lock = threading.Lock()

    def ask(self, request: Fork | Poll, *pipes: int) -> Any:
        message = None
        with self._lock:
            socket.send_fds(self._connection, [pickle.dumps(request)], pipes)
            while message is None:
                try:
                    message = self._connection.recv(MOST_MESSAGE_BYTES)
                except TimeoutError:
                    os.kill(self._pid, signal.SIGCONT)
        reply = pickle.loads(message) if message else ConnectionResetError()
        if isinstance(reply, OSError):
            raise reply
        return reply

    def end(self) -> None:
        with self._lock:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
            self._connection.close()


class Forked:
    """A child of the fork server's, with what is used of `subprocess.Popen`."""

    def __init__(self, server: _ForkServer, module: str, environment: dict[str, str], *, with_output: bool) -> None:
        self._server, self._module, self._lock = server, module, threading.Lock()
        self.returncode: int | None = None
        self.stdout: IO[bytes] | None = None
        variables = dict(environment.items() - server.environment.items())
        with ExitStack() as theirs, ExitStack() as on_failure:
            reading, writing = _pipe()
            ends, self.stdin = [theirs.enter_context(reading).fileno()], on_failure.enter_context(writing)
            if with_output:
                reading, writing = _pipe()
                self.stdout = on_failure.enter_context(reading)
                ends.append(theirs.enter_context(writing).fileno())
            self.pid: int = server.ask(Fork(module, variables), *ends)
            on_failure.pop_all()

    def poll(self) -> int | None:
        return self._signal(0)

    def wait(self, timeout: float = math.inf) -> int:
        deadline, seconds = time.monotonic() + timeout, 0.001
        while (status := self.poll()) is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(self._module, timeout)
            time.sleep(seconds := min(2 * seconds, _POLL_SECONDS))
        return status

    def terminate(self) -> None:
        self._signal(signal.SIGTERM)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> int | None:
        with self._lock:
            if self.returncode is None:
                try:
                    self.returncode = self._server.ask(Poll(self.pid, number))
                except OSError:  # the server is gone, so the child is ended as it would be by its parent's end
                    self.returncode = -signal.SIGKILL
                    with suppress(OSError):
                        self.stdin.close()
            return self.returncode


Started = Forked | subprocess.Popen[bytes]

_server: _ForkServer | None = None


@contextmanager
def forking() -> Iterator[None]:
    """Has children forked on Linux, with their imports done. Enter it before any thread is started or file is opened.

    Windows cannot fork, and macOS's own libraries are not safe after a fork.
    """
    global _server
    if sys.platform == "linux":
        with lasting_objects():
            for module in _IMPORTED_AHEAD:
                import_module(module)
        with suppress(OSError):  # the system may have no process to spare just now
            _server = _ForkServer()
    try:
        yield
    finally:
        server, _server = _server, None
        if server:
            server.end()


def start(module: str, settings: Settings, *, with_output: bool = True) -> Started:
    """Starts a module with these settings. Its standard input is a pipe, and `with_output` its output too."""
    environment = settings.environment()
    if _server:
        with suppress(ConnectionError):
            return Forked(_server, module, environment, with_output=with_output)
    output = subprocess.PIPE if with_output else None
    return subprocess.Popen(python_command(module), env=environment, stdin=subprocess.PIPE, stdout=output)


def _pipe() -> tuple[IO[bytes], IO[bytes]]:
    reading, writing = os.pipe()
    return os.fdopen(reading, "rb"), os.fdopen(writing, "wb")
