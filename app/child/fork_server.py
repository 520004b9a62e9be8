"""The process that children are forked from on Linux, so that none of them spends time on imports.

A parent forks it before it has a thread, a database or a listening socket, and the two share most of their memory. It
does no work and reads no user's file, so every child starts from the same state. `starting.py` is the parent's end.
"""

import os
import pickle
import runpy
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from tiletune.engine.operating_system import STOP_SIGNALS

MOST_MESSAGE_BYTES = 1 << 18


@dataclass(frozen=True)
class Fork:
    """Asks for a child that runs a module. Its standard input, and perhaps its output, come with the message."""

    module: str
    variables: dict[str, str]


@dataclass(frozen=True)
class Poll:
    """Sends a child a signal, unless that is 0, and asks for its exit status. The status is given only once."""

    pid: int
    signal: int


def fork_server() -> tuple[int, socket.socket]:
    """Starts the server, and returns its process id and the connection to it. It ends when that does."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)

    def run() -> None:
        ours.close()
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # a terminal or systemd signals all processes at once
        with suppress(ConnectionError):
            _serve(theirs)

    _flush()
    with theirs:
        return os.fork() or _run_and_exit(__name__, run), ours


def _serve(connection: socket.socket) -> None:
    while True:
        message, pipes, _, _ = socket.recv_fds(connection, MOST_MESSAGE_BYTES, 2)
        if not message:
            return
        request = pickle.loads(message)
        reply: int | OSError | None
        try:
            reply = _fork(request, pipes, connection) if isinstance(request, Fork) else _poll(request)
        except OSError as error:
            reply = error
        for pipe in pipes:
            os.close(pipe)
        connection.send(pickle.dumps(reply))


def _fork(request: Fork, pipes: list[int], connection: socket.socket) -> int:
    def run() -> None:
        connection.close()
        for number, pipe in enumerate(pipes):
            os.dup2(pipe, number)
            os.close(pipe)
        os.environ.update(request.variables)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        sys.modules.pop(request.module, None)  # or runpy would warn
        runpy.run_module(request.module, run_name="__main__", alter_sys=True)

    return os.fork() or _run_and_exit(request.module, run)


def _poll(request: Poll) -> int | None:
    ended, status = os.waitpid(request.pid, os.WNOHANG)  # which raises unless the id is still that of a child
    if ended:
        return os.waitstatus_to_exitcode(status)
    os.kill(request.pid, request.signal)
    return None


def _run_and_exit(title: str, run: Callable[[], None]) -> NoReturn:
    """Runs a forked process's work as Python would run a program. It never returns to its parent's code."""
    status = 1
    try:
        _show_as(title)
        run()
        status = 0
    except SystemExit as error:
        if isinstance(error.code, str):
            print(error.code, file=sys.stderr)
        else:
            status = error.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        _flush()
        os._exit(status)


def _show_as(title: str) -> None:
    """Replaces the command line that `ps` shows, which is the parent's. See arg_start in proc_pid_stat(5)."""
    with suppress(OSError, ValueError), Path("/proc/self/mem").open("r+b", buffering=0) as memory:
        start, end = map(int, Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[45:47])
        memory.seek(start)
        memory.write(title.encode().ljust(end - start, b"\0")[: max(0, end - start - 1)])


def _flush() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError, ValueError):
            stream.flush()
