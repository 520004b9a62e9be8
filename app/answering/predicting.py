"""Gathers a model's answers to the inputs of one request for predictions."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from tiletune.app.answering.orders import PredictionOrder
from tiletune.app.errors import Fault
from tiletune.engine.data.tokens.question import Question
from tiletune.engine.errors import DataError
from tiletune.engine.evaluation.review import Promise
from tiletune.engine.evaluation.scores import Found, Prediction
from tiletune.engine.generation.decode import Piece
from tiletune.engine.record import Record
from tiletune.engine.tasks.base import TaskType
from tiletune.engine.text.answers import redacted
from tiletune.engine.text.counts import counted
from tiletune.engine.text.repeats import with_repeats

CONFIDENCE = (
    "For a label, tags or spans, this estimates the chance that the whole answer is right. For a written answer, it is "
    "the probability that the model gives all of it. A number and a passage have none."
)


def _only(description: str) -> Any:
    return Field(description=description, exclude_if=lambda value: value is None)


@dataclass(frozen=True, kw_only=True)
class Predicted:  # a dataclass, since pandas and polars make a table of a list of those
    """This is the model's answer to one input, or the reason why it has none."""

    index: int
    prediction: Annotated[
        Any,
        Field(
            description="This is a label, a reply, a passage, a number, a list of tags, of spans or of calls, or a "
            "`json` model's object, which is text if it was cut."
        ),
    ] = None
    confidence: Annotated[float | None, Field(description=CONFIDENCE)] = None
    needs_review: Annotated[bool | None, Field(description="This is null without a `min_precision`.")]
    probabilities: Annotated[
        dict[str, float] | None,
        Field(description="This has the likeliest labels or tags, the best first."),
    ] = None
    error: Fault | None = None
    interval: Annotated[tuple[float, float] | None, _only("A number's 95% interval, from its held-out errors.")] = None
    redacted: Annotated[str | None, _only("With `redact`, this is the text with kinds in place of its spans.")] = None
    passages: Annotated[tuple[Found, ...] | None, _only("These are a query's best passages, the nearest first.")] = None


class Predictions(Record):
    """This list has a prediction for each input, in their order."""

    object: Literal["list"] = "list"
    model: str = Field(description="This names the model that answered.")
    data: list[Predicted]
    min_precision: float | None = Field(description="This is the request's, or else the model's own.")
    threshold: float | None = Field(description="A lower confidence needs review. Null if no precision is promised.")
    warnings: list[str]


class Predicting:
    """Makes the `questions` of the inputs that can be read, and takes the answers to them, whole or in pieces."""

    def __init__(
        self,
        order: PredictionOrder,
        question_of: Callable[[object], Question],
        promise: Promise | None,
        kind: TaskType,
    ) -> None:
        self._order, self._promise, self._kind = order, promise, kind
        self.warnings = [promise.warning] if promise and promise.warning else []
        self.questions: list[Question] = []
        self._indices: list[int] = []  # of each prompt's input
        self._unfinished: dict[int, list[Piece]] = {}
        self._answers: list[Predicted] = []
        self._cut = 0
        for index, given in enumerate(order.inputs):
            try:
                self.questions.append(question_of(given))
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

    def take_whole(self, number: int, prediction: Prediction) -> None:
        """Takes the answer to one of the questions. With `redact`, it holds none of the text that is hidden."""
        value, text = self._kind.value_of(prediction.predicted), None
        if self._order.redact:
            hidden = with_repeats(self.questions[number].text, prediction.hidden or ())
            value, text = [span._asdict() for span in hidden], redacted(self.questions[number].text, hidden)
        self._answers.append(
            Predicted(
                index=self._indices[number],
                prediction=value,
                confidence=prediction.confidence,
                needs_review=self._review(prediction.confidence),
                probabilities=prediction.probabilities,
                interval=prediction.interval,
                redacted=text,
                passages=prediction.passages,
            )
        )

    def finished(self) -> Predictions:
        threshold, warnings = self._promise.threshold if self._promise else None, list(self.warnings)
        if self._cut:
            cure = "For longer ones, use /v1/chat/completions."
            warnings.append(f"{counted(self._cut, 'answer')} reached the limit of tokens unfinished. {cure}")
        return Predictions(
            model=self._order.model,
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
            prediction=self._kind.value_of(text),
            confidence=confidence,
            needs_review=self._review(confidence),
            probabilities=labels,
        )

    def _review(self, confidence: float | None) -> bool | None:
        return self._promise.threshold.needs_review(confidence) if self._promise else None
