"""What the service and the generation process say to each other, as the requests and events of `app/child/`.

Each request is a `Round`. The process takes one step for all its orders, and its one event is `Stepped`.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from tiletune.app.child.messages import Crash, Failure
from tiletune.app.schemas.generation import ResponseFormat, Template
from tiletune.engine.generation.decode import Piece
from tiletune.engine.text.chat import Message


@dataclass(frozen=True)
class Order:
    """Holds a request for a completion or for a chat's reply."""

    model: str
    conversations: list[list[Message]]  # a completion's prompt is one message of a user's
    param: Literal["prompt", "messages"]  # the request's field that they are from
    template: Template | None
    choices: int
    options: dict[str, Any]  # the fields of `Sampling` that the request sets; the model's task decides the others
    response_format: ResponseFormat | None
    thinking: bool | None
    template_variables: list[str]  # the names of those that the request would set, besides the one for thinking


@dataclass(frozen=True)
class PredictionOrder:
    """Holds a request for predictions."""

    model: str
    inputs: list[object]
    min_precision: float | None


AnyOrder = Order | PredictionOrder


@dataclass(frozen=True)
class Round:
    """Names the orders that have come since the last step, and those whose clients have left, by their numbers."""

    new: dict[int, AnyOrder] = field(default_factory=dict)
    left: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Progress:
    """Holds what one step wrote for one order."""

    pieces: list[Piece]
    prompt_tokens: int
    is_last: bool
    reply: str | None = None  # the whole body, for predictions, which report no earlier step


Reports = dict[int, Progress | Failure | Crash]  # by the orders' numbers


@dataclass(frozen=True)
class Stepped:
    """Holds what a round has brought."""

    reports: Reports
    is_fetching: bool  # a download goes on when its client gives up, so that a later request finds the model
