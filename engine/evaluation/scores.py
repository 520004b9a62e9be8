"""Adds a model's predictions up into scores, in memory that does not grow with the rows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any, Literal

from pydantic import Field

from tiletune.engine.models.calibration import Calibration, Threshold
from tiletune.engine.record import Record
from tiletune.engine.text.answers import Span
from tiletune.engine.text.task import Task
from tiletune.engine.wilson import wilson_bounds

ScoreName = Literal["accuracy", "exact_match", "micro_f1", "pearson", "span_f1", "recall_at_1", "preference_accuracy"]

# A model cannot give a label that it lacks, so that row's loss is infinite. It counts as a probability of a millionth.
UNKNOWN_LABEL_LOSS = math.log(1e6)

MOST_NAMES = 2000  # of labels or fields that are counted apart; a column of free text would have no end of them
OTHER = "(other)"


def unless_null(description: str | None = None) -> Any:
    """Declares a field that only some tasks have, and that the others' records leave out."""
    return Field(default=None, description=description, exclude_if=lambda value: value is None)


class Found(Record):
    """This is one of the passages that are nearest to a query."""

    index: int = Field(description="This is its place among the passages, from 0.")
    text: str
    similarity: float = Field(description="This is the cosine between its vector and the query's.")


class Prediction(Record):
    """Holds a model's answer to one row."""

    predicted: str = ""
    right: bool | None = None  # None if the row has no answer to compare with
    confidence: float | None = None  # for a label, the chance that it is right; else the answer's probability
    distance: float = Field(default=0.0, exclude=True)  # of a labelled text from the training rows
    stopped: bool = True  # whether the model ended its answer itself
    summed_loss: float = 0.0  # of the right answer
    loss_tokens: int = 0  # the terms of that sum; a whole label is one
    probabilities: dict[str, float] | None = unless_null()  # of the likeliest tags
    interval: tuple[float, float] | None = unless_null()  # of a number
    hidden: tuple[Span, ...] | None = unless_null()  # what a redaction replaces, which is the spans and more
    passages: tuple[Found, ...] | None = unless_null()  # the nearest first
    rank: int | None = unless_null()  # of the right passage, from 1, if it is among the passages
    had_tools: bool | None = unless_null()  # true if the row offered any, so that its calls are what is scored
    margin: float | None = unless_null()  # of a pair's chosen reply over its rejected one

    @property
    def is_answered(self) -> bool:
        return self.confidence is not None or bool(self.predicted)


def is_scored(prediction: Prediction) -> bool:
    """Tells whether a row had an answer to compare with, or a loss."""
    return prediction.right is not None or bool(prediction.loss_tokens)


class LabelScore(Record):
    """Says how well one label is predicted."""

    label: str
    rows: int = Field(description="This counts the rows that have the label in the file.")
    given: int | None = Field(
        default=None, description="This counts the rows that were given it. Null in older scores."
    )
    precision: float = Field(description="Of the rows that were given the label, this share has it. 0 if none was.")
    recall: float = Field(description="Of the rows that have the label, this share was given it. 0 if none has.")
    known: bool | None = Field(
        default=None,
        description="This is false if the model lacks the label. Each of its rows then counts as wrong, and in the "
        f"loss as {UNKNOWN_LABEL_LOSS:.1f}. It is null in older scores, whose loss leaves such rows out.",
    )


class FieldScore(Record):
    """Says how often one field of the JSON objects is right."""

    field: str = Field(description="A nested field's name has dots. A list counts as one value.")
    rows: int = Field(description="This counts the rows where the file's object or the model's has the field.")
    accuracy: float


class Confusion(Record):
    """Counts the rows of one label that were given another."""

    expected: str
    predicted: str
    rows: int


class Reliability(Record):
    """Says how often the answers of about one confidence were right."""

    confidence: float = Field(description="This is their mean confidence.")
    accuracy: float
    rows: int


class TaskFigures(Record):
    """Holds the measured figures that only some tasks have."""

    majority_score: float | None = Field(
        default=None, description="This is the accuracy of always giving the training file's commonest label."
    )
    labels: tuple[LabelScore, ...] | None = None
    confusions: tuple[Confusion, ...] | None = Field(default=None, description="The commonest ones come first.")
    fields: tuple[FieldScore, ...] | None = None
    reliability: tuple[Reliability, ...] | None = Field(default=None, description="For labels, by rising confidence.")
    mean_mae: float | None = unless_null("For a number, this is the `mae` of always giving the training rows' mean.")
    within_interval: float | None = unless_null("This share of the right numbers lies in its prediction's interval.")
    points: tuple[tuple[float, float], ...] | None = unless_null("Some rows' right numbers, each with its prediction.")
    redaction_missed: float | None = unless_null("A redaction leaves a part of this share of the right spans.")
    base_margin: float | None = unless_null("For a job's pairs, this is the base model's `margin`.")
    reward_accuracy: float | None = unless_null("In this share of a job's pairs, training favoured the chosen reply.")


class Report(TaskFigures):
    """Holds the measured scores of some rows."""

    rows: int = Field(description="This counts the rows that have an answer.")
    scores: dict[str, float]
    interval: tuple[float, float] | None = Field(
        description="This is the first score's 95% interval, unless it is a loss."
    )
    thresholds: tuple[Threshold, ...] | None = Field(
        default=None, description="For a job's labels, what each usual `min_precision` would let pass."
    )


def label_prediction(
    log_probabilities: Mapping[str, float], expected: str | None, calibration: Calibration | None, distance: float
) -> Prediction:
    """Takes the first of some labels. The loss of a label that the model lacks is left to the `Scorer`."""
    label = next(iter(log_probabilities))
    probability = math.exp(log_probabilities[label])
    return Prediction(
        predicted=label,
        right=None if expected is None else expected == label,
        confidence=calibration.confidence(probability, distance) if calibration else probability,
        distance=distance,
        summed_loss=0.0 if expected is None else -log_probabilities.get(expected, -0.0),
        loss_tokens=int(expected in log_probabilities),
    )


def unknown_labels_warning(report: Report) -> str | None:
    """Says how the rows whose label the model lacks were counted, if there are any."""
    rows = sum(label.rows for label in report.labels or () if label.known is False)
    if not rows or "accuracy" not in report.scores:
        return None
    return (
        f"The model lacks the label of {rows:,} of the {report.rows:,} scored rows. Each such row counts as wrong, and "
        f"in the loss as {UNKNOWN_LABEL_LOSS:.1f}, which stands for a probability of one in a million. Train on rows "
        "with those labels, or spell them as the training file does."
    )


def wilson_interval(right: float, rows: float) -> tuple[float, float]:
    """Returns the 95% interval of a share."""
    low, high = map(float, wilson_bounds(right, rows, NormalDist().inv_cdf(0.975)))
    return (low if right else 0.0), (high if right < rows else 1.0)


class Scorer(ABC):
    """Counts predictions one at a time. The same rows in the same order give the same report. Each task has its own."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.rows = self.right = self.stopped = self.loss_tokens = 0
        self.summed_loss = 0.0

    def add(self, expected: str | None, prediction: Prediction) -> None:
        """Counts a row, unless it has nothing to score."""
        if not is_scored(prediction):
            return
        self.rows += 1
        self.right += bool(prediction.right)
        self.stopped += prediction.stopped
        self.summed_loss += prediction.summed_loss
        self.loss_tokens += prediction.loss_tokens
        self._add_details(expected or "", prediction)

    def report(self) -> Report | None:
        """Returns the scores so far, or None if no row had an answer."""
        if not self.rows:
            return None
        interval, loss = wilson_interval(self.right, self.rows), self.summed_loss / max(1, self.loss_tokens)
        return self._report(self.right / self.rows, interval, loss)

    def terms(self, expected: str, prediction: Prediction) -> Sequence[float]:
        """Returns what a scored row adds to the sums of `main_score`. A document has only a loss."""
        if prediction.right is None:
            return prediction.summed_loss, prediction.loss_tokens
        return prediction.right, 1

    def main_score(self, sums: Sequence[float]) -> float:
        """Returns the report's first score. It must be smooth in the sums, and the same if all of them are doubled."""
        return sums[0] / sums[1]

    def _add_details(self, expected: str, prediction: Prediction) -> None:  # noqa: B027
        """Counts what only this task's report needs."""

    @abstractmethod
    def _report(self, share: float, interval: tuple[float, float], loss: float) -> Report:
        """Makes the report from the share of the rows that are right, its interval, and the mean loss."""
