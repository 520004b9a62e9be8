"""Adds a model's predictions up into scores, in memory that does not grow with the rows."""

import math
from collections import Counter
from statistics import NormalDist, fmean
from typing import Literal

from pydantic import Field

from tiletune.engine.evaluation import json_fields
from tiletune.engine.record import Record
from tiletune.engine.text.chat import without_reasoning
from tiletune.engine.text.task import Task, TaskName

ScoreName = Literal["accuracy", "exact_match"]

# The score that chooses a run's best checkpoint. Other tasks go by their loss.
TRAINING_SCORES: dict[TaskName, ScoreName] = {"label": "accuracy", "json": "exact_match"}

# A model cannot give a label that it lacks, so that row's loss is infinite. It counts as a probability of a millionth.
UNKNOWN_LABEL_LOSS = math.log(1e6)

_CONFUSIONS_LISTED = 20
_MOST_NAMES = 2000  # of labels or fields that are counted apart; a column of free text would have no end of them
_OTHER = "(other)"
_LARGEST_EXPONENT = 700  # whose power of e is still finite


class Prediction(Record):
    """Holds a model's answer to one row."""

    predicted: str = ""
    right: bool | None = None  # None if the row has no answer to compare with
    confidence: float | None = None  # the probability that the model gives its whole answer
    stopped: bool = True  # whether the model ended its answer itself
    summed_loss: float = 0.0  # of the right answer
    loss_tokens: int = 0  # the terms of that sum; a whole label is one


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


class Report(Record):
    """Holds the measured scores of some rows."""

    rows: int = Field(description="This counts the rows that have an answer.")
    scores: dict[str, float]
    interval: tuple[float, float] | None = Field(description="This is the 95% interval of the first score, if a share.")
    majority_score: float | None = Field(
        default=None, description="This is the accuracy of always giving the training file's commonest label."
    )
    labels: tuple[LabelScore, ...] | None = None
    confusions: tuple[Confusion, ...] | None = Field(default=None, description="The commonest ones come first.")
    fields: tuple[FieldScore, ...] | None = None


def unknown_labels_warning(report: Report) -> str | None:
    """Says how the rows whose label the model lacks were counted, if there are any."""
    rows = sum(label.rows for label in report.labels or () if label.known is False)
    if not rows:
        return None
    return (
        f"The model lacks the label of {rows:,} of the {report.rows:,} scored rows. Each such row counts as wrong, and "
        f"in the loss as {UNKNOWN_LABEL_LOSS:.1f}, which stands for a probability of one in a million. Train on rows "
        "with those labels, or spell them as the training file does."
    )


def is_right(task: Task, expected: str, predicted: str) -> bool:
    """Tells whether an answer is the expected one. Objects go by value, and replies by what follows any reasoning."""
    if task.name == "json":
        return json_fields.is_same_object(expected, predicted)
    if task.name == "label":
        return expected == predicted
    return without_reasoning(expected).strip() == without_reasoning(predicted).strip()


def wilson_interval(right: int, rows: int) -> tuple[float, float]:
    """Returns the 95% interval of a share. Wilson's form holds for few rows, and for shares near 0 or 1."""
    z = NormalDist().inv_cdf(0.975)
    centre = (right + z * z / 2) / (rows + z * z)
    radius = z * math.sqrt(right * (rows - right) / rows + z * z / 4) / (rows + z * z)
    return (centre - radius if right else 0.0), (centre + radius if right < rows else 1.0)


class Scorer:
    """Counts predictions one at a time. The same rows in the same order give the same report."""

    def __init__(self, task: Task) -> None:
        self._task, self._labels = task, set(task.labels)
        self._rows = self._right = self._stopped = self._valid = self._loss_tokens = 0
        self._summed_loss = 0.0
        self._pairs: Counter[tuple[str, str]] = Counter()  # the expected label and the predicted one
        self._field_rows: Counter[str] = Counter()
        self._field_right: Counter[str] = Counter()

    def add(self, expected: str | None, prediction: Prediction) -> None:
        """Counts a row, unless it has nothing to score."""
        if prediction.right is None and not prediction.loss_tokens:
            return
        self._rows += 1
        self._right += bool(prediction.right)
        self._stopped += prediction.stopped
        self._summed_loss += prediction.summed_loss
        self._loss_tokens += prediction.loss_tokens
        if self._task.name == "label":
            self._add_label(expected or "", prediction)
        elif self._task.name == "json":
            self._add_object(expected or "", prediction.predicted)

    def report(self) -> Report | None:
        """Returns the scores so far, or None if no row had an answer."""
        rows = self._rows
        if not rows:
            return None
        share, interval = self._right / rows, wilson_interval(self._right, rows)
        loss = self._summed_loss / max(1, self._loss_tokens)
        match self._task.name:
            case "label":
                return self._label_report(share, interval, loss)
            case "json":
                return self._json_report(share, interval, loss)
            case "reply":
                scores = {"exact_match": share, "stopped": self._stopped / rows, "loss": loss}
                return Report(rows=rows, scores=scores, interval=interval)
            case "text":
                scores = {"loss": loss, "perplexity": math.exp(min(loss, _LARGEST_EXPONENT))}
                return Report(rows=rows, scores=scores, interval=None)

    def _add_label(self, expected: str, prediction: Prediction) -> None:
        if not prediction.loss_tokens:
            self._summed_loss += UNKNOWN_LABEL_LOSS
            self._loss_tokens += 1
        if len(self._labels) < len(self._task.labels) + _MOST_NAMES:
            self._labels.add(expected)
        self._pairs[expected if expected in self._labels else _OTHER, prediction.predicted] += 1

    def _add_object(self, expected: str, predicted: str) -> None:
        self._valid += json_fields.fields_of(predicted) is not None
        for path, agrees in json_fields.compare(expected, predicted).items():
            name = path if path in self._field_rows or len(self._field_rows) < _MOST_NAMES else _OTHER
            self._field_rows[name] += 1
            self._field_right[name] += agrees

    def _label_report(self, accuracy: float, interval: tuple[float, float], loss: float) -> Report:
        have: Counter[str] = Counter()
        given: Counter[str] = Counter()
        for (expected, predicted), count in self._pairs.items():
            have[expected] += count
            given[predicted] += count
        hits = {label: self._pairs[label, label] for label in sorted(have | given)}
        labels = [
            LabelScore(
                label=label,
                rows=have[label],
                given=given[label],
                precision=right / max(1, given[label]),
                recall=right / max(1, have[label]),
                known=label in self._task.labels,
            )
            for label, right in hits.items()
        ]
        confusions = [
            Confusion(expected=expected, predicted=predicted, rows=count)
            for (expected, predicted), count in self._pairs.most_common()
            if expected != predicted
        ]
        macro_f1 = fmean(2 * right / (have[label] + given[label]) for label, right in hits.items())
        return Report(
            rows=self._rows,
            scores={"accuracy": accuracy, "macro_f1": macro_f1, "loss": loss},
            interval=interval,
            majority_score=have[self._task.labels[0]] / self._rows,
            labels=tuple(labels),
            confusions=tuple(confusions[:_CONFUSIONS_LISTED]),
        )

    def _json_report(self, exact_match: float, interval: tuple[float, float], loss: float) -> Report:
        compared = self._field_rows.total()
        scores = {
            "exact_match": exact_match,
            "field_accuracy": self._field_right.total() / compared if compared else exact_match,
            "valid_json": self._valid / self._rows,
            "loss": loss,
        }
        fields = [
            FieldScore(field=path, rows=count, accuracy=self._field_right[path] / count)
            for path, count in self._field_rows.items()
        ]
        return Report(rows=self._rows, scores=scores, interval=interval, fields=tuple(fields))
