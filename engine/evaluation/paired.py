"""Tests whether one model is worse than another by more than chance, from their outcomes on the same examples.

Both tests are exact and one-sided. If the models were equally good, each difference between them could as well have
had the other sign. The p-value is the share of all choices of signs that put the first model at least as far ahead.
"""

from collections.abc import Sequence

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
