"""Gathers a model's answers to the inputs of one request for predictions."""

import json
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from tiletune.app.answering.orders import PredictionOrder
from tiletune.app.errors import Fault
from tiletune.engine.data.detection.json_shape import read_reply
from tiletune.engine.errors import DataError
from tiletune.engine.evaluation.review import Promise
from tiletune.engine.generation.decode import Piece
from tiletune.engine.record import Record
from tiletune.engine.text.counts import counted

CONFIDENCE = (
    "For a label, this estimates the chance that it is right. For any other answer, it is the probability that the "
    "model gives all of it."
)


@dataclass(frozen=True, kw_only=True)
class Predicted:  # a dataclass, since pandas and polars make a table of a list of those
    """This is the model's answer to one input, or the reason why it has none."""

    index: int
    prediction: Annotated[
        str | dict[str, Any] | None,
        Field(description="This is a label, a reply or a `json` model's object, which is text if it was cut."),
    ] = None
    confidence: Annotated[float | None, Field(description=CONFIDENCE)] = None
    needs_review: Annotated[bool | None, Field(description="This is null without a `min_precision`.")]
    probabilities: Annotated[
        dict[str, float] | None,
        Field(description="Only a `label` model gives this. It has the likeliest labels, the best first."),
    ] = None
    error: Fault | None = None


class Predictions(Record):
    """This list has a prediction for each input, in their order."""

    object: Literal["list"] = "list"
    model: str = Field(description="This names the model that answered.")
    data: list[Predicted]
    min_precision: float | None = Field(description="This is the request's, or else the model's own.")
    threshold: float | None = Field(description="A lower confidence needs review. Null if no precision is promised.")
    warnings: list[str]


class Predicting:
    """Makes the `prompts` of the inputs that can be read, and takes the pieces that the model writes for them."""

    def __init__(
        self,
        order: PredictionOrder,
        prompt_of: Callable[[object], list[int]],
        promise: Promise | None,
        *,
        has_objects: bool,
    ) -> None:
        self._model, self._promise, self._has_objects = order.model, promise, has_objects
        self.prompts: list[list[int]] = []
        self._indices: list[int] = []  # of each prompt's input
        self._unfinished: dict[int, list[Piece]] = {}
        self._answers: list[Predicted] = []
        self._cut = 0
        for index, given in enumerate(order.inputs):
            try:
                self.prompts.append(prompt_of(given))
                self._indices.append(index)
            except DataError as error:
                error.param = f"input.{index}"
                self._answers.append(Predicted(index=index, needs_review=self._review(None), error=Fault.of(error)))

    def take(self, pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            self._unfinished.setdefault(piece.prompt, []).append(piece)
            if piece.finish_reason:
                self._answers.append(self._answer(self._unfinished.pop(piece.prompt)))
                self._cut += piece.finish_reason == "length"

    def finished(self) -> Predictions:
        threshold, warning = self._promise or (None, None)
        warnings = [warning] if warning else []
        if self._cut:
            cure = "For longer ones, use /v1/chat/completions."
            warnings.append(f"{counted(self._cut, 'answer')} reached the limit of tokens unfinished. {cure}")
        return Predictions(
            model=self._model,
            data=sorted(self._answers, key=lambda answer: answer.index),
            min_precision=threshold.min_precision if threshold else None,
            threshold=threshold.threshold if threshold else None,
            warnings=warnings,
        )

    def _answer(self, pieces: list[Piece]) -> Predicted:
        text, labels = "".join(piece.text for piece in pieces), pieces[0].label_probabilities
        confidence = labels[text] if labels else math.exp(sum(piece.logprob for piece in pieces))
        return Predicted(
            index=self._indices[pieces[0].prompt],
            prediction=_object_in(text) if self._has_objects else text,
            confidence=confidence,
            needs_review=self._review(confidence),
            probabilities=labels,
        )

    def _review(self, confidence: float | None) -> bool | None:
        return self._promise.threshold.needs_review(confidence) if self._promise else None


def _object_in(text: str) -> Any:
    """Returns the object that a text spells, or else the text."""
    return json.loads(text) if (reply := read_reply(text)) and reply.is_json else text
