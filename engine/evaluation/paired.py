"""Tells whether two models differ by more than chance, from their outcomes on the same examples.

`PairedSums` gives an interval for their difference. The two tests are exact and one-sided. If the models were equally
good, each difference between them could as well have had the other sign. The p-value is the share of all choices of
signs that put the first model at least as far ahead.
"""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist

import numpy as np

from tiletune.engine.kernels.arrays import Floats

PARTS = 20  # of the held-out data; their signs have about a million choices


def p_value_of_answers(first: Sequence[bool], second: Sequence[bool]) -> float:
    """Returns the p-value of the first model's lead in right answers. This is McNemar's exact test."""
    first_is_right = [ours for ours, theirs in zip(first, second, strict=True) if ours != theirs]
    rows = len(first_is_right)
    choices = ways = 1
    for wrong in range(rows - sum(first_is_right)):
        ways = ways * (rows - wrong) // (wrong + 1)
        choices += ways
    return choices / (1 << rows)


def p_value_of_losses(first: Sequence[float], second: Sequence[float]) -> float:
    """Returns the p-value of the first model's lead in the losses of some parts. This is Fisher's randomisation test.

    A choice of signs does as well as the real one if the differences that it flips sum to zero or less.
    """
    flipped = np.zeros(1)
    for ours, theirs in zip(first, second, strict=True):
        flipped = np.concatenate([flipped, flipped + (theirs - ours)])
    return int(np.count_nonzero(flipped <= 0)) / len(flipped)


def part_losses(examples: Sequence[Floats]) -> tuple[float, ...]:
    """Sums the losses of some examples' tokens into at most `PARTS` parts.

    The tokens of one example rise and fall together, so a part has whole examples. Too few examples for that are cut
    into equal stretches of tokens.
    """
    sums = [losses.sum(dtype=np.float64) for losses in examples]
    units = np.array(sums) if len(examples) >= PARTS else np.concatenate(examples)
    return tuple(float(part.sum(dtype=np.float64)) for part in np.array_split(units, min(PARTS, len(units))))


class PairedSums:
    """Sums two models' terms on the same rows, for any `score` that is a function of those sums.

    The interval is the delta method's, with Student's t. Two typical rows are added, one won by each model, which keeps
    it sound when the models differ on few rows. For a share, that is the adjustment of Bonett and Price (2012).
    """

    def __init__(self, score: Callable[[Sequence[float]], float]) -> None:
        self._score = score
        self._rows = self._unlike_rows = 0
        self._sums, self._products = np.zeros(0), np.zeros(0)  # of the old model's terms, followed by the new one's

    def add(self, old: Sequence[float], new: Sequence[float]) -> None:
        terms = np.array([*old, *new], np.float64)
        if not self._rows:
            self._sums, self._products = np.zeros(len(terms)), np.zeros((len(terms), len(terms)))
        self._rows += 1
        self._unlike_rows += tuple(old) != tuple(new)
        self._sums += terms
        self._products += np.outer(terms, terms)

    def interval(self) -> tuple[float, float]:
        """Returns the 95% interval of the new score less the old one. There must be a row."""
        rows, difference = self._rows, self._difference(self._sums.tolist())
        # A row's effect is the difference plus `rows` times the slopes' product with its terms. They average to the
        # difference. For a share, an effect is 1 for a row that is fixed, -1 for one that is broken, and otherwise 0.
        slopes = self._slopes()
        squared_effects = rows**2 * max(0.0, float(slopes @ self._products @ slopes)) + rows * difference**2
        typical_square = squared_effects / self._unlike_rows if self._unlike_rows else 1.0
        centre = rows * difference / (rows + 2)
        variance = (squared_effects + 2 * typical_square) / (rows + 2) - centre**2
        radius = _student_t(max(1, rows - 1)) * math.sqrt(variance / (rows + 2))
        return centre - radius, centre + radius

    def _difference(self, sums: Sequence[float]) -> float:
        half = len(sums) // 2
        return self._score(sums[half:]) - self._score(sums[:half])

    def _slopes(self) -> Floats:
        """Returns the difference's derivative by each sum."""
        sizes = np.sqrt(self._rows * self._products.diagonal())
        steps = 1e-6 * np.where(sizes, sizes, 1)
        rises = [
            self._difference((self._sums + step).tolist()) - self._difference((self._sums - step).tolist())
            for step in np.diag(steps)
        ]
        return np.asarray(rises / (2 * steps))


def _student_t(degrees: int) -> float:
    """Returns the 97.5% point of Student's t, by Fisher's series (Abramowitz and Stegun, 26.7.5)."""
    z = NormalDist().inv_cdf(0.975)
    series = (z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96, (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384
    return z + sum(term / degrees**power for power, term in enumerate(series, 1))
