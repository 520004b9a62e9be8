"""One attempt at a job or an evaluation: its process, and the thread that stores what the process reports."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, TypeVar

from tiletune.app.child.process import ChildCrashedError
from tiletune.app.errors import Fault, unexpected
from tiletune.app.processes.place import InterruptionError, Place
from tiletune.app.settings import Settings
from tiletune.app.stopwatch import Stopwatch
from tiletune.app.store.claims import Claim, ClaimLostError, Outcome
from tiletune.app.store.database import BusyError, Database
from tiletune.engine.errors import EngineError, TemporaryError
from tiletune.engine.operating_system import awake
from tiletune.engine.training.events import Stop

Result = TypeVar("Result")

log = logging.getLogger("tiletune")


class Attempt(ABC):
    """Starts at once. `outcome` is set, and `wake` too, once the process is gone."""

    module: ClassVar[str]  # that the process runs
    noun: ClassVar[str]  # for the work, in messages

    def __init__(
        self, settings: Settings, database: Database, place: Place, claim: Claim, wake: threading.Event
    ) -> None:
        self.claim = claim
        self.outcome: Outcome | None = None
        self._database, self._lease_seconds = database, settings.lease_seconds
        self._has_unsaved_work = False
        self._cause_of_stop = f"The {self.noun}'s process was asked to stop."
        self._killed = False
        self._suspension = Stopwatch()
        try:
            self._process = place.start(self.module, f"{self.noun}'s", claim)
        except TemporaryError as error:
            self.outcome = Outcome("blocked", Fault.of(error))
            return
        threading.Thread(target=self._follow, args=(wake,), daemon=True).start()

    def stop(self, stop: Stop, cause: str) -> None:
        """Asks the process to save and stop. One that has nothing to save is killed."""
        if self._has_unsaved_work:
            self._cause_of_stop = cause
            self._process.set_stop(stop)
        else:
            self.kill(cause)

    def go_on(self) -> None:
        """Withdraws a request to stop, if the process has not yet acted on it."""
        self._process.set_stop(None)

    def kill_if_frozen(self) -> None:
        if self._suspension.seconds_while(self._process.suspended) > self._lease_seconds:
            self.kill(f"The {self.noun}'s process was frozen.")

    def kill(self, cause: str) -> None:
        self._cause_of_stop, self._killed = cause, True
        self._process.end()

    def _follow(self, wake: threading.Event) -> None:
        try:
            with awake():
                outcome = self._converse()
        except ChildCrashedError as error:
            outcome = self._interrupted() if self._killed else Outcome("crashed", Fault.of(error))
        except EngineError as error:
            outcome = Outcome("blocked" if error.can_pass else "failed", Fault.of(error))
        except ClaimLostError:
            outcome = self._interrupted()
        except InterruptionError as error:
            outcome = Outcome("interrupted", cause=str(error))
        except Exception as error:
            log.exception("The worker failed on %s", self.claim.work_id)
            outcome = Outcome("crashed", Fault.of(EngineError(f"The worker {unexpected(error)}.")))
        self._process.end()
        self.outcome = outcome
        wake.set()

    @abstractmethod
    def _converse(self) -> Outcome:
        """Gives the process its work, and stores each thing that it reports before letting it go on."""

    def _interrupted(self) -> Outcome:
        return Outcome("interrupted", cause=self._cause_of_stop)


def patiently(write: Callable[..., Result], *arguments: object) -> Result:
    """Writes to the database, however long another process keeps it locked. Giving up would lose unsaved steps."""
    while True:
        try:
            return write(*arguments)
        except BusyError as error:
            log.warning(error.message)
