"""Scores answers that are sets, of tags or of spans, by how many of their members are found."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence

import numpy as np

from tiletune.engine.evaluation.label_scores import ConfidenceBins
from tiletune.engine.evaluation.scores import MOST_NAMES, OTHER, LabelScore, Prediction, Report, Scorer, wilson_interval
from tiletune.engine.text.task import Task

Members = set[tuple[str, int, int]]  # each is a name, and a place if it has one


class SetScorer(Scorer):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._have, self._given, self._hits = Counter[str](), Counter[str](), Counter[str]()
        self._products, self._bins = np.zeros((2, 2)), ConfidenceBins()  # of the rows' terms

    @abstractmethod
    def members(self, answer: str) -> Members: ...

    @abstractmethod
    def _scores(self, f1: float, labels: Sequence[LabelScore]) -> dict[str, float]: ...

    def terms(self, expected: str, prediction: Prediction) -> Sequence[float]:
        have, given = self.members(expected), self.members(prediction.predicted)
        return 2 * len(have & given), len(have) + len(given)

    def main_score(self, sums: Sequence[float]) -> float:
        """Returns the F1 score. If there is nothing to find and nothing is given, that is 1."""
        return sums[0] / sums[1] if sums[1] else 1.0

    def _add_details(self, expected: str, prediction: Prediction) -> None:
        have, given = self.members(expected), self.members(prediction.predicted)
        for counts, members in ((self._have, have), (self._given, given), (self._hits, have & given)):
            for name, *_ in members:
                is_counted = name in counts or name in self.task.labels or len(counts) < MOST_NAMES
                counts[name if is_counted else OTHER] += 1
        terms = 2 * len(have & given), len(have) + len(given)
        self._products += np.outer(terms, terms)
        self._bins.add(prediction)

    def _report(self, share: float, interval: tuple[float, float], loss: float) -> Report:
        have, given, hits = self._have, self._given, self._hits
        labels = [
            LabelScore(
                label=name,
                rows=have[name],
                given=given[name],
                precision=hits[name] / max(1, given[name]),
                recall=hits[name] / max(1, have[name]),
                known=name in self.task.labels,
            )
            for name in sorted(have | given)
        ]
        f1 = self.main_score([2 * hits.total(), members := have.total() + given.total()])
        scores = self._scores(f1, labels) | {"exact_match": share, "loss": loss} | self._bins.scores(self.rows)
        interval = self._interval(f1, members) if members else interval
        return Report(
            rows=self.rows, scores=scores, interval=interval, labels=tuple(labels), reliability=self._bins.reliability()
        )

    def _interval(self, f1: float, members: int) -> tuple[float, float]:
        """Returns Wilson's interval, for as many trials as would give the variance that the rows give (Kish, 1965)."""
        slopes = np.array([1, -f1]) / members
        variance = float(slopes @ self._products @ slopes)
        trials = min(f1 * (1 - f1) / variance if variance > 1e-15 else self.rows, members / 2)
        return wilson_interval(f1 * trials, trials)
