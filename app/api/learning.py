"""Steps the process that learns from labelings, on a thread of its own, so that no request waits for a fit."""

import threading
import time
from collections import Counter

from sqlalchemy import func, select

from tiletune.app.child.process import ChildCrashedError, ChildProcess
from tiletune.app.errors import Fault
from tiletune.app.settings import Settings
from tiletune.app.store import labelings, tables
from tiletune.app.store.database import Database
from tiletune.engine import durable
from tiletune.engine.errors import EngineError

_CRASHES = 3  # in a row, after which a labeling shows the cause
_PAUSE_SECONDS = 15  # before a labeling that has failed is tried again


class Learning:
    """The labelings that have work take turns. The process is ended when idle, which frees all its memory."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._database = settings, database
        self._changed = threading.Condition()
        self._wanted: dict[str, None] = {}  # in the order of their turns
        self._held: set[str] = set()  # those that the process has seen
        self._crashes: Counter[str] = Counter()
        self._failures: dict[str, tuple[float, Fault]] = {}
        self._process: ChildProcess | None = None
        self._thread: threading.Thread | None = None
        self._is_closed = False

    def wake(self, labeling_id: str) -> None:
        """Has a labeling brought up to date, and returns at once."""
        with self._changed:
            if (failure := self._failures.get(labeling_id)) and time.monotonic() < failure[0]:
                return
            self._wanted[labeling_id] = None
            self._changed.notify()
            if not self._thread or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._step_until_idle, daemon=True)
                self._thread.start()

    def failure_of(self, labeling_id: str) -> Fault | None:
        return failure[1] if (failure := self._failures.get(labeling_id)) else None

    def forget_deleted(self) -> None:
        """Ends the process if it holds the text of a labeling that is deleted, and removes what it was writing."""
        with self._changed, self._database.read() as db:
            if db.scalar(select(func.count()).where(tables.labelings.c.id.in_(self._held))) != len(self._held):
                self._end()
                self._database.data.remove_partials()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._end()

    def _step_until_idle(self) -> None:
        while True:
            with self._changed:
                if not self._changed.wait_for(lambda: self._wanted, self._settings.idle_seconds) or self._is_closed:
                    self._thread = None
                    self._end()
                    return
                del self._wanted[labeling_id := next(iter(self._wanted))]
            if self._step(labeling_id):
                self.wake(labeling_id)

    def _step(self, labeling_id: str) -> bool:
        """Tells whether the labeling needs another turn."""
        try:
            with durable.storage_errors(self._database.data.labelings):
                labelings.keep_folder(self._database, labeling_id)
            with self._changed:
                if not self._process or not self._process.alive:
                    self._end()
                process = self._process or ChildProcess("tiletune.app.child.labeling", "labelling", self._settings)
                self._process = process
                self._held.add(labeling_id)
            has_more: bool = process.ask(labeling_id)
        except EngineError as error:
            self._crashes[labeling_id] += 1
            if isinstance(error, ChildCrashedError) and self._crashes[labeling_id] < _CRASHES:
                return True
            with self._changed:
                self._failures[labeling_id] = time.monotonic() + _PAUSE_SECONDS, Fault.of(error)
                self._wanted.pop(labeling_id, None)
            return False
        self._crashes.pop(labeling_id, None)
        self._failures.pop(labeling_id, None)
        return has_more

    def _end(self) -> None:
        if self._process:
            self._process.end()
        self._process = None
        self._held.clear()
