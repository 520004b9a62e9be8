"""What goes through a child's pipes, besides the events of its own work.

The parent sends a `Request`, and the child answers with one event at a time. After each event the child waits for
`Next`, so the parent can store the event before the child goes on. `Done` or a `Failure` ends the answer. `SetStop`
may come at any time. Both ends are the same program, so the messages are pickled and keep their types.
"""

from dataclasses import dataclass
from typing import Self

from tiletune.app.errors import Fault, status_of
from tiletune.engine.errors import EngineError
from tiletune.engine.training.events import Stop


@dataclass(frozen=True)
class Request:
    """Starts new work. The child drops any work that it had not finished."""

    content: object


@dataclass(frozen=True)
class Next:
    """Lets the child go on to its next event."""


@dataclass(frozen=True)
class SetStop:
    """Asks the child to save and stop. None withdraws that."""

    stop: Stop | None


@dataclass(frozen=True)
class Done:
    """Says that the work has no more events."""


@dataclass(frozen=True)
class Failure:
    """Carries an error that a user can cure."""

    fault: Fault
    status: int
    can_pass: bool

    @classmethod
    def of(cls, error: EngineError) -> Self:
        return cls(Fault.of(error), status_of(error), error.can_pass)


@dataclass(frozen=True)
class Crash:
    """Tells in words of an error that nothing expected. Its traceback is in the service's log."""

    summary: str
