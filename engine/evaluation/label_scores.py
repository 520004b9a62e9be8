"""Scores labels: each by itself, their confusions, and how far their confidence can be trusted."""

from collections import Counter
from statistics import fmean

from tiletune.engine.evaluation.scores import (
    MOST_NAMES,
    OTHER,
    UNKNOWN_LABEL_LOSS,
    Confusion,
    LabelScore,
    Prediction,
    Reliability,
    Report,
    Scorer,
)
from tiletune.engine.text.task import Task

_CONFUSIONS_LISTED = 20
_BINS = 10  # of confidence, of equal widths


class ConfidenceBins:
    """Counts how often the answers of about one confidence are right."""

    def __init__(self) -> None:
        self._bins: dict[int, tuple[int, int, float]] = {}  # their rows, those that are right, and their confidences

    def add(self, prediction: Prediction) -> None:
        if (confidence := prediction.confidence) is not None:
            rows, right, summed = self._bins.get(at := min(int(confidence * _BINS), _BINS - 1), (0, 0, 0.0))
            self._bins[at] = rows + 1, right + bool(prediction.right), summed + confidence

    def scores(self, all_rows: int) -> dict[str, float]:
        gaps = [abs(right - summed) for _, (_, right, summed) in sorted(self._bins.items())]
        return {"calibration_error": sum(gaps) / all_rows} if gaps else {}

    def reliability(self) -> tuple[Reliability, ...]:
        bins = (each for _, each in sorted(self._bins.items()))
        return tuple(
            Reliability(confidence=summed / rows, accuracy=right / rows, rows=rows) for rows, right, summed in bins
        )


class LabelScorer(Scorer):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._labels = set(task.labels)
        self._pairs: Counter[tuple[str, str]] = Counter()  # the expected label and the predicted one
        self._bins = ConfidenceBins()

    def _add_details(self, expected: str, prediction: Prediction) -> None:
        self._bins.add(prediction)
        if not prediction.loss_tokens:
            self.summed_loss += UNKNOWN_LABEL_LOSS
            self.loss_tokens += 1
        if len(self._labels) < len(self.task.labels) + MOST_NAMES:
            self._labels.add(expected)
        self._pairs[expected if expected in self._labels else OTHER, prediction.predicted] += 1

    def _report(self, share: float, interval: tuple[float, float], loss: float) -> Report:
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
                known=label in self.task.labels,
            )
            for label, right in hits.items()
        ]
        confusions = [
            Confusion(expected=expected, predicted=predicted, rows=count)
            for (expected, predicted), count in self._pairs.most_common()
            if expected != predicted
        ]
        macro_f1 = fmean(2 * right / (have[label] + given[label]) for label, right in hits.items())
        scores = {"accuracy": share, "macro_f1": macro_f1, "loss": loss} | self._bins.scores(self.rows)
        return Report(
            rows=self.rows,
            scores=scores,
            interval=interval,
            majority_score=have[self.task.labels[0]] / self.rows,
            labels=tuple(labels),
            confusions=tuple(confusions[:_CONFUSIONS_LISTED]),
            reliability=self._bins.reliability(),
        )
