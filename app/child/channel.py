"""The child's end of the pipes."""

import os
import pickle
import signal
import threading
import traceback
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any, NoReturn

from tiletune.app.child.lifeline import take_standard_input
from tiletune.app.child.messages import Crash, Done, Failure, Next, Request, SetStop
from tiletune.app.data_dir import DataDir
from tiletune.app.errors import unexpected
from tiletune.app.settings import Settings
from tiletune.app.store.database import Database
from tiletune.engine import durable
from tiletune.engine.errors import EngineError
from tiletune.engine.operating_system import STOP_SIGNALS
from tiletune.engine.training.events import Stop


class _Superseded(BaseException):
    """Unwinds work that the parent has left for a new request."""

    def __init__(self, request: Request) -> None:
        self.request = request


class Channel:
    """Gives a child its settings, the database to read, and the way to its parent."""

    def __init__(self) -> None:
        self._output = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # whatever a library prints must not get among the events
        self._commands: SimpleQueue[Request | Next] = SimpleQueue()
        self._sending = threading.Lock()  # a download reports its progress from the library's threads
        self._stop: Stop | None = None
        self._signalled = False
        for number in STOP_SIGNALS:  # a terminal or systemd signals all processes at once
            signal.signal(number, self._note_signal)
        threading.Thread(target=self._listen, args=(take_standard_input(),), daemon=True).start()
        self.settings = Settings()
        self.database = Database(DataDir(self.settings.data_dir), read_only=True)

    def serve(self, work: Callable[[Any], None]) -> NoReturn:
        """Calls `work` with each request's content, until the parent ends this process or ends itself."""
        command = self._commands.get()
        while True:
            try:
                if isinstance(command, Request):
                    self._write(self.attempt(partial(work, command.content)))
                command = self._commands.get()
            except _Superseded as superseded:
                command = superseded.request

    def send(self, event: object) -> None:
        """Sends an event, and returns once the parent asks for the next."""
        with self._sending:
            self._write(event)
            if isinstance(command := self._commands.get(), Request):
                raise _Superseded(command)

    def should_stop(self) -> Stop | None:
        return self._stop or ("for_now" if self._signalled else None)

    def attempt(self, work: Callable[[], None]) -> Done | Failure | Crash:
        """Calls `work`, and returns the message that tells the parent how it ended."""
        try:
            with durable.storage_errors(self.settings.data_dir):
                work()
        except EngineError as error:
            return Failure.of(error)
        except Exception as error:
            traceback.print_exc()
            return Crash(unexpected(error))
        return Done()

    def _write(self, message: object) -> None:
        try:
            pickle.dump(message, self._output)
            self._output.flush()
        except OSError:  # the parent has ended
            os._exit(1)

    def _listen(self, descriptor: int) -> None:
        """Reads the parent's messages. The pipe ends when the parent does, by any means, and then this process does."""
        pipe = os.fdopen(descriptor, "rb")
        try:
            while True:
                if isinstance(message := pickle.load(pipe), SetStop):
                    self._stop = message.stop
                else:
                    self._commands.put(message)
        except Exception as error:
            if not isinstance(error, EOFError):
                traceback.print_exc()
            os._exit(1)

    def _note_signal(self, *_: object) -> None:
        self._signalled = True
