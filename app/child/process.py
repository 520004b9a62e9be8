"""The parent's end of the pipes."""

import pickle
import signal
import subprocess
import threading
from contextlib import suppress
from typing import Any

from tiletune.app.child.messages import Crash, Done, Failure, Next, Request, SetStop
from tiletune.app.child.starting import Started, start
from tiletune.app.errors import ApiError
from tiletune.app.settings import Settings
from tiletune.app.stopwatch import is_suspended
from tiletune.engine.errors import TemporaryError
from tiletune.engine.training.events import Stop

_started_ahead: dict[str, Started] = {}


def start_ahead(module: str, settings: Settings) -> None:
    """Starts the next child that runs a module, so that its imports are done by the time that it is needed."""
    with suppress(OSError):  # it is then started when it is needed
        _started_ahead[module] = start(module, settings)


class ChildFailedError(ApiError):
    """The child met an error that a user can cure."""

    def __init__(self, failure: Failure) -> None:
        fault = failure.fault
        super().__init__(failure.status, fault.code, fault.message, fault.param)
        self.choices, self.can_pass = fault.choices, failure.can_pass


class ChildCrashedError(ApiError):
    """The child died, or met an error that nothing expected."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(500, "task_failed", f"The {name} process {cause}.")


class ChildProcess:
    """Runs a module that serves a `Channel`. One thread at a time reads from it, and any thread may stop or end it."""

    def __init__(self, module: str, name: str, settings: Settings) -> None:
        self._name = name
        ready = _started_ahead.pop(module, None)
        try:
            self._process = ready if ready and ready.poll() is None else start(module, settings)
        except OSError as error:
            message = f"The {name} process cannot be started ({error.strerror}). Close other programs, then try again."
            raise TemporaryError(message, code="no_process") from error
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        self._writing = threading.Lock()
        self._stop: Stop | None = None

    @property
    def suspended(self) -> bool:
        return is_suspended(self._process.pid)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: object) -> Any:
        """Starts new work, and returns its first event."""
        self._write(Request(request))
        return self._read()

    def next(self) -> Any:
        """Lets the child go on, and returns its next event, or None if the work is done."""
        self._write(Next())
        return self._read()

    def set_stop(self, stop: Stop | None) -> None:
        if stop != self._stop:
            self._stop = stop
            self._write(SetStop(stop))

    def end(self) -> None:
        """Kills the child, and waits until it is gone."""
        self._process.kill()
        self._process.wait()
        for pipe in (self._input, self._output):
            with suppress(OSError):
                pipe.close()

    def error_of(self, message: Failure | Crash) -> ApiError:
        """Returns the error that stands for a message of the child's."""
        if isinstance(message, Failure):
            return ChildFailedError(message)
        return ChildCrashedError(self._name, message.summary)

    def _write(self, message: object) -> None:
        with self._writing, suppress(OSError, ValueError):  # the child has ended, as the next read will say
            pickle.dump(message, self._input)
            self._input.flush()

    def _read(self) -> Any:
        try:
            message = pickle.load(self._output)
        except (EOFError, pickle.UnpicklingError, ValueError):
            raise ChildCrashedError(self._name, self._cause_of_death()) from None
        if isinstance(message, Failure | Crash):
            raise self.error_of(message)
        return None if isinstance(message, Done) else message

    def _cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=5)
        self.end()
        status = self._process.wait()
        if status >= 0:
            return f"ended with status {status}. The service's log has the cause"
        hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
        return f"was killed by signal {-status} ({signal.strsignal(-status)}){hint}"
