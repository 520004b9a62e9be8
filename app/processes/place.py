"""Where a worker's jobs and evaluations run: on this machine, or on a cluster (`app/cluster/`)."""

from dataclasses import dataclass
from typing import Any, Protocol

from tiletune.app.child.process import ChildProcess
from tiletune.app.settings import Settings
from tiletune.app.store import claims
from tiletune.app.store.claims import Claim
from tiletune.app.store.database import Database
from tiletune.app.store.queue import Turns
from tiletune.engine.training.events import Stop


@dataclass(frozen=True)
class Waiting:
    """Says that the work is ready, and waits for a node. A `warning` says why that may take long."""

    warning: str | None = None


@dataclass(frozen=True)
class Placed:
    """Says that the work begins, on a node or else on this machine. Once this is answered, a job's workspace exists."""

    node: str | None = None


class InterruptionError(Exception):
    """The work was cut short through no fault of its own, as by the loss of its node. The message says why."""


class Process(Protocol):
    """Does one attempt's work. `ChildProcess` explains the methods."""

    @property
    def suspended(self) -> bool: ...

    def ask(self, request: object) -> Any: ...

    def next(self) -> Any: ...

    def set_stop(self, stop: Stop | None) -> None: ...

    def end(self) -> None: ...


class Place(Protocol):
    def turns(self) -> Turns:
        """Says how much work may run here at once."""

    def claim_next(self) -> Claim | None:
        """Claims the next job or evaluation, if there is room for it."""

    def start(self, module: str, name: str, claim: Claim) -> Process:
        """Starts the process for some claimed work."""

    def rest(self) -> None:
        """Frees what is kept from one attempt to the next. It is called while there are none."""

    def is_lost(self) -> bool:
        """Tells whether no more work can be done here until the worker is started again."""


class ThisMachine:
    """Runs each piece of work in a child process of its own."""

    def __init__(self, settings: Settings, database: Database, worker_id: str) -> None:
        self._settings, self._database, self._worker_id = settings, database, worker_id

    def turns(self) -> Turns:
        return Turns(self._settings.jobs_at_once)

    def claim_next(self) -> Claim | None:
        only_evaluations = self._settings.only_evaluations
        return claims.claim_next(self._database, self._worker_id, self.turns(), only_evaluations=only_evaluations)

    def start(self, module: str, name: str, claim: Claim) -> Process:
        return ChildProcess(module, name, self._settings)

    def rest(self) -> None:
        """Does nothing, since no process outlasts its attempt."""

    def is_lost(self) -> bool:
        return False
