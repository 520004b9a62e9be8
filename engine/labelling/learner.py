"""Learns labels from their names, from unlabelled rows, and from whatever answers a person has given so far.

Each label has a centre, which starts at its name and moves towards the rows that are nearest to it. With no answers,
the centres are the model. With some, they are the prior of the usual head.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.evaluation.linear_head import fit_head
from tiletune.engine.evaluation.paired import p_value_of_answers
from tiletune.engine.evaluation.scores import wilson_interval
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.objectives.contrastive import unit

_SHARPNESS, _PRIOR_SHARPNESS = 18.0, 10.0  # by which a cosine to a centre becomes a logit
_ROUNDS = 6
_NAME_WEIGHT = 0.2  # beside the mean of a label's rows
_ANSWER_WEIGHT = 3.0  # of an answered row, beside one that a centre is sure of
ROWS_FOR_CENTRES = 10_000
_ROWS_OF_A_MEAN = 10  # fewer rows' own mean is too much like each of them to be taken off
_LEAST_FOR_A_TREND = 20


def name_text(label: str, description: str = "") -> str:
    """Returns the text that stands for a label."""
    words = label.replace("_", " ")
    return f"{words}: {description}" if description else words


class Guesser(NamedTuple):
    """Gives any text's unit vector a probability for each label. Those are not calibrated."""

    mean: Floats
    weight: Floats
    bias: Floats

    def probabilities(self, vectors: Floats) -> Floats:
        return softmax(unit(vectors - self.mean) @ self.weight.T + self.bias)


def learn(
    vectors: Floats,
    names: Floats,
    answers: Mapping[int, int],
    backend: Backend,
    should_stop: Callable[[], object] = lambda: False,
) -> Guesser:
    """Learns from the unit vectors of some rows and of the labels' names. `answers` has labels' numbers by row."""
    mean = vectors.sum(axis=0, dtype=np.float32) / np.float32(len(vectors) + _ROWS_OF_A_MEAN)
    # Names are more like each other than like any row, so they lose mostly their own mean.
    named = unit(names - (names.sum(axis=0) * (1 - 1 / len(names)) + mean) / len(names))
    rows, labels = np.array(list(answers), np.int64), np.array(list(answers.values()), np.int64)
    others = np.setdiff1d(np.arange(0, len(vectors), math.ceil(len(vectors) / ROWS_FOR_CENTRES) or 1), rows)
    known, unknown = unit(vectors[rows] - mean), unit(vectors[others] - mean)
    sums, counts = np.zeros_like(named), _ANSWER_WEIGHT * np.bincount(labels, minlength=len(names)).astype(np.float32)
    np.add.at(sums, labels, _ANSWER_WEIGHT * known)
    centres = unit(named + sums) if answers else named
    for _ in range(_ROUNDS):
        shares = softmax(_SHARPNESS * unknown @ centres.T) ** 2
        centres = unit(_NAME_WEIGHT * named + (sums + shares.T @ unknown) / (counts + shares.sum(axis=0) + 1)[:, None])
    no_bias = np.zeros(len(names), np.float32)
    if not answers:
        return Guesser(mean, _SHARPNESS * centres, no_bias)
    taught = np.concatenate([known, named]), np.concatenate([labels, np.arange(len(names))])
    head = fit_head(*taught, len(names), backend, should_stop, (_PRIOR_SHARPNESS * centres, no_bias))
    return Guesser(mean, head.weight, head.bias)


def most_useful(probabilities: Floats, count: int) -> list[int]:
    """Returns the places of the rows whose two best labels are nearest (Scheffer and others, 2001).

    The first row that is torn between two labels goes before the second that is torn between any.
    """
    if probabilities.shape[1] < 2:
        return list(range(min(count, len(probabilities))))
    pairs = np.argpartition(probabilities, -2, axis=1)[:, -2:]
    second, best = np.take_along_axis(probabilities, pairs, axis=1).T
    near = np.argsort(best - second, kind="stable")[: 10 * count]
    _, firsts = np.unique(np.sort(pairs[near], axis=1), axis=0, return_index=True)
    return list(dict.fromkeys([*near[np.sort(firsts)].tolist(), *near.tolist()]))[:count]


def is_random_due(answered: int, kept_apart: int) -> bool:
    """Tells whether the next row is to be drawn at random: one in five of the first 100, and then one in twelve."""
    return kept_apart < min(answered + 1, 100) // 5 + max(0, answered + 1 - 100) // 12


class Standing(NamedTuple):
    """Holds what is measured on the rows that were drawn at random, and that no guesser has learnt from."""

    rows: int
    accuracy: float
    interval: tuple[float, float]
    accuracy_at_half: float  # with the first half of the other answers
    still_helps: bool | None  # whether the second half gained more than chance would. None if too few rows can tell.


def standing(now: Guesser, at_half: Guesser, vectors: Floats, labels: Sequence[int]) -> Standing:
    """Scores two guessers on at least one row."""
    right, earlier = ((each.probabilities(vectors).argmax(axis=1) == labels).tolist() for each in (now, at_half))
    helps: bool | None = p_value_of_answers(right, earlier) < 0.2
    if not helps and (len(right) < _LEAST_FOR_A_TREND or sum(right) > sum(earlier)):
        helps = None
    shares = sum(right) / len(right), sum(earlier) / len(right)
    return Standing(len(right), shares[0], wilson_interval(sum(right), len(right)), shares[1], helps)


def softmax(logits: NDArray[np.floating]) -> Floats:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float32)
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))
