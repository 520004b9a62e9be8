"""Finds the rows whose labels are likeliest to be wrong, by scoring each with a head that was fitted without it.

A row's suspicion is 1 less the probability of its own label (Northcutt, Jiang and Chuang, 2021). For tags, it is that
of the tag which is most in doubt, whether the row has it or lacks it. Wrong labels blunt the heads, so a second round
fits them without the first round's surest suspects.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.evaluation.linear_head import PENALTY, Head, fit_head, fit_tags
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.labelling.learner import softmax
from tiletune.engine.objectives.pooled import sigmoid

FOLDS = 5
_MOST_FITTED = 20_000  # rows for each head
_PENALTIES = 0.4, PENALTY  # of each round's heads; the first must not learn the wrong labels by heart
_SURELY_WRONG = 0.97
_ROWS_AT_ONCE = 4096
_NEAR, _MOST_COMPARED = 0.96, 2000  # the cosine of near-duplicates; and the suspects that are searched for them
_CONFUSED_SHARE, _LEAST_CONFUSED = 0.15, 5

Answer = tuple[int, ...]  # the numbers of a row's tags in rising order, or that of its one label


class Twins(NamedTuple):
    """Names a doubtful row, and a less doubtful one that says nearly the same and has another answer."""

    row: int
    other: int
    similarity: float


class Confused(NamedTuple):
    """Names two labels that are often taken for each other."""

    label: int
    other: int
    rows: int  # that have one and were given the other
    share: float  # of the rows that have either


class Checked(NamedTuple):
    suspicion: Floats
    suggested: list[Answer]
    disputed: list[int]  # the rows whose suggestion is not their own answer, the likeliest wrong first
    twins: list[Twins]  # at most one pair for each doubtful row, the nearest first
    confused: list[Confused]  # the most confused first


def check(
    vectors: Floats,
    answers: Sequence[Answer],
    names: Floats,
    texts: Sequence[int],
    backend: Backend,
    *,
    are_tags: bool,
    should_stop: Callable[[], object] = lambda: False,
) -> Checked:
    """Checks some rows, by the unit vectors of their texts and of the labels' names.

    `texts` has a number for each row that equal texts share. Those stay in one fold, so that none vouches for itself.
    """
    marks = np.zeros((len(answers), len(names)), bool)
    for row, answer in enumerate(answers):
        marks[row, list(answer)] = True
    folds, suspicion = _folds(answers, texts), np.zeros(len(answers), np.float32)
    suggested: list[Answer] = [()] * len(answers)

    def fitted(rows: NDArray[np.intp], penalty: float) -> Head:
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _MOST_FITTED), dtype=np.int64)]
        own, given = (
            np.concatenate([vectors[rows], names]),
            np.concatenate([marks[rows], np.eye(len(names), dtype=bool)]),
        )
        if are_tags:
            return fit_tags(own, given, should_stop, penalty)
        return fit_head(own, given.argmax(axis=1), len(names), backend, should_stop, None, penalty)

    for penalty in _PENALTIES:
        is_trusted = suspicion < _SURELY_WRONG
        for fold in np.unique(folds):
            head, outside = fitted(np.flatnonzero(is_trusted & (folds != fold)), penalty), np.flatnonzero(folds == fold)
            for rows in np.split(outside, range(_ROWS_AT_ONCE, len(outside), _ROWS_AT_ONCE)):
                logits = vectors[rows] @ head.weight.T + head.bias
                if are_tags:
                    suspicion[rows], chosen = sigmoid(np.where(marks[rows], -logits, logits).max(axis=1)), logits > 0
                else:
                    suspicion[rows] = 1 - softmax(logits)[marks[rows]]
                    chosen = np.arange(len(names)) == logits.argmax(axis=1)[:, None]
                for row, own in zip(rows.tolist(), chosen, strict=True):
                    suggested[row] = tuple(np.flatnonzero(own).tolist())
    order = np.argsort(-suspicion, kind="stable")
    disputed = [row for row in order.tolist() if suggested[row] != answers[row]]
    return Checked(suspicion, suggested, disputed, _twins(vectors, answers, order), _confused(answers, suggested))


def _folds(answers: Sequence[Answer], texts: Sequence[int]) -> NDArray[np.int64]:
    """Deals each answer's texts to the folds in turn."""
    turns: dict[int, int] = {}
    for _, text in sorted(zip(answers, texts, strict=True)):
        turns.setdefault(text, len(turns))
    return np.array([turns[text] % FOLDS for text in texts])


def _twins(vectors: Floats, answers: Sequence[Answer], order: NDArray[np.intp]) -> list[Twins]:
    """Compares each of the first rows in the `order` of suspicion with all that follow it there."""
    numbers: dict[Answer, int] = {}
    kinds, found = np.array([numbers.setdefault(answer, len(numbers)) for answer in answers]), []
    suspects, ranks = order[:_MOST_COMPARED], np.argsort(order)
    for rows in np.split(suspects, range(128, len(suspects), 128)):
        may_pair = (kinds[rows, None] != kinds) & (ranks[rows, None] < ranks)
        cosines = np.where(may_pair, vectors[rows] @ vectors.T, np.float32(-1))
        for row, other, cosine in zip(rows.tolist(), cosines.argmax(1).tolist(), cosines.max(1).tolist(), strict=True):
            if cosine >= _NEAR:
                found.append(Twins(row, other, min(cosine, 1.0)))
    return sorted(found, key=lambda each: (-each.similarity, each.row))


def _confused(answers: Sequence[Answer], suggested: Sequence[Answer]) -> list[Confused]:
    have, swaps = Counter(label for answer in answers for label in answer), Counter[tuple[int, int]]()
    for own, given in zip(map(set, answers), map(set, suggested), strict=True):
        swaps.update((min(lost, gained), max(lost, gained)) for lost in own - given for gained in given - own)
    pairs = (Confused(*pair, rows, rows / (have[pair[0]] + have[pair[1]])) for pair, rows in sorted(swaps.items()))
    often = (pair for pair in pairs if pair.rows >= _LEAST_CONFUSED and pair.share >= _CONFUSED_SHARE)
    return sorted(often, key=lambda pair: -pair.share)
