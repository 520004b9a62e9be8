"""What the service and the generation process say to each other, as the requests and events of `app/child/`.

Each request is a `Round`. The process takes one step for all its orders, and its one event is `Stepped`.
"""

from dataclasses import dataclass, field

from tiletune.app.answering.orders import AnyOrder, Progress
from tiletune.app.child.messages import Crash, Failure


@dataclass(frozen=True)
class Round:
    """Names the orders that have come since the last step, and those whose clients have left, by their numbers."""

    new: dict[int, AnyOrder] = field(default_factory=dict)
    left: list[int] = field(default_factory=list)


Reports = dict[int, Progress | Failure | Crash]  # by the orders' numbers


@dataclass(frozen=True)
class Stepped:
    """Holds what a round has brought."""

    reports: Reports
    is_fetching: bool  # a download goes on when its client gives up, so that a later request finds the model
