"""What is asked of a model, and what each of its steps gives."""

from dataclasses import dataclass
from typing import Any, Literal

from tiletune.engine.generation.decode import Piece
from tiletune.engine.generation.sampling import Calling
from tiletune.engine.text.chat import Message

CONTINUATION_TOKENS = 256  # by default; a reply has an end of its own, and a document may have none

Template = Literal["chat", "raw"]


@dataclass(frozen=True)
class Order:
    """Holds a request for a completion or for a chat's reply."""

    model: str
    conversations: list[list[Message]]  # a completion's prompt is one message of a user's
    param: Literal["prompt", "messages"]  # the request's field that they are from
    template: Template | None
    choices: int
    options: dict[str, Any]  # the fields of `Sampling` that the request sets; the model's task decides the others
    response_format: Literal["text", "json_object", "json_schema"] | None
    thinking: bool | None
    template_variables: list[str]  # the names of those that the request would set, besides the one for thinking
    schema: dict[str, Any] | None = None  # which the request itself asks for, if it asks for JSON
    calling: Calling | None = None  # if its conversation has tools


@dataclass(frozen=True)
class PredictionOrder:
    """Holds a request for predictions."""

    model: str
    inputs: list[object]
    min_precision: float | None
    redact: bool = False
    passages: list[str] | None = None


@dataclass(frozen=True)
class EmbeddingOrder:
    """Holds a request for vectors."""

    model: str
    inputs: list[str]
    dimensions: int | None = None
    as_base64: bool = False


AnyOrder = Order | PredictionOrder | EmbeddingOrder


@dataclass(frozen=True)
class Progress:
    """Holds what one step wrote for one order."""

    pieces: list[Piece]
    prompt_tokens: int
    is_last: bool
    reply: str | None = None  # the whole body, for an order that reports no earlier step
