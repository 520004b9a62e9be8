"""Fits a head to frozen vectors, by L-BFGS (Liu and Nocedal, 1989)."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.errors import StoppedError
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.objectives.pooled import sigmoid, tag_losses

PENALTY = 0.05  # on the squared weights, against the summed loss of vectors that are centred and of unit mean length
_ITERATIONS, _REMEMBERED, _ENOUGH_PROGRESS = 60, 8, 1e-4
_LOGITS_AT_ONCE = 1 << 21
_BIAS_INPUT = 0.25  # near the vectors' largest components, so that the bias converges as they do
_Cost = Callable[[Floats], tuple[float, Floats]]


class Head(NamedTuple):
    weight: Floats  # (outputs, width)
    bias: Floats
    loss: float  # the mean of the rows that it was fitted to


# Takes some rows' outputs and their places. Returns their summed loss, and its gradient.
RowLosses = Callable[[Floats, slice], tuple[float, Floats]]


def fit_head(
    vectors: Floats,
    labels: NDArray[np.int64],
    count: int,
    backend: Backend,
    should_stop: Callable[[], object],
    prior: tuple[Floats, Floats] | None = None,
    penalty: float = PENALTY,
) -> Head:
    """Fits a logistic regression over `count` labels.

    A row of a rare label weighs more, by the root of its rarity: that finds more of such rows, and costs the common
    labels little.
    """
    targets, weights = labels.astype(np.int32), np.bincount(labels)[labels] ** -0.5
    weights = (weights / weights.mean()).astype(np.float32)

    def losses(logits: Floats, rows: slice) -> tuple[float, Floats]:
        dlogits = np.empty_like(logits)
        total = _dot(backend.ops.cross_entropy(logits, targets[rows], dlogits, 1), weights[rows])
        dlogits *= weights[rows, None]
        return total, dlogits

    return fit_outputs(vectors, count, losses, should_stop, prior, penalty)


def fit_tags(
    vectors: Floats, marks: NDArray[np.bool_], should_stop: Callable[[], object], penalty: float = PENALTY
) -> Head:
    """Fits a logistic regression for each column of `marks`. The penalty pulls each towards its share of the rows."""
    shares = (marks.sum(axis=0) + 0.5) / (len(marks) + 1)
    prior = np.zeros((len(shares), vectors.shape[1]), np.float32), np.log(shares / (1 - shares)).astype(np.float32)

    def losses(logits: Floats, rows: slice) -> tuple[float, Floats]:
        return float(tag_losses(logits, marks[rows]).sum(dtype=np.float64)), sigmoid(logits) - marks[rows]

    return fit_outputs(vectors, len(shares), losses, should_stop, prior, penalty)


def fit_outputs(
    vectors: Floats,
    count: int,
    losses: RowLosses,
    should_stop: Callable[[], object],
    prior: tuple[Floats, Floats] | None = None,
    penalty: float = PENALTY,
) -> Head:
    """Fits `count` outputs to any convex loss.

    The vectors are centred and scaled first, so that one penalty suits every encoder. The penalty pulls towards zero,
    or towards the weight and the bias of a `prior`.
    """
    mean = vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
    x = np.ones((len(vectors), len(mean) + 1), np.float32)  # the last column is for the bias
    np.subtract(vectors, mean, out=x[:, :-1])
    scale = max(float(np.sqrt(np.einsum("ij,ij->i", x[:, :-1], x[:, :-1]).mean(dtype=np.float64))), 1e-6)
    x[:, :-1] /= scale
    x[:, -1] = _BIAS_INPUT
    start = np.zeros((count, x.shape[1]), np.float32)
    if prior:
        start[:, :-1], start[:, -1] = prior[0] * scale, (prior[1] + prior[0] @ mean) / _BIAS_INPUT

    def cost(w: Floats) -> tuple[float, Floats]:
        if should_stop():
            raise StoppedError
        total, gradient = penalty / 2 * _dot(w - start, w - start), penalty * (w - start)
        for first in range(0, len(x), size := max(1, _LOGITS_AT_ONCE // count)):
            rows = slice(first, first + size)
            loss, doutputs = losses(x[rows] @ w.T, rows)
            total += loss
            gradient += doutputs.T @ x[rows]
        return total, gradient

    w, total = _minimum(cost, start)
    weight, loss = w[:, :-1] / np.float32(scale), (total - penalty / 2 * _dot(w - start, w - start)) / len(x)
    return Head(weight, w[:, -1] * _BIAS_INPUT - weight @ mean, loss)


def _minimum(cost: _Cost, at: Floats) -> tuple[Floats, float]:
    value, gradient = cost(at)
    history: deque[tuple[Floats, Floats, float]] = deque(maxlen=_REMEMBERED)  # a move, its change of slope, their dot
    for _ in range(_ITERATIONS):
        direction, shares = -gradient, []
        for move, change, curvature in reversed(history):
            shares.append(_dot(move, direction) / curvature)
            direction -= shares[-1] * change
        length = history[-1][2] / _dot(history[-1][1], history[-1][1]) if history else _first_length(gradient)
        direction *= length
        for move, change, curvature in history:
            direction += (shares.pop() - _dot(change, direction) / curvature) * move
        for _ in range(20):
            new_value, new_gradient = cost(at + direction)
            if new_value <= value + 1e-4 * _dot(gradient, direction):
                break
            direction /= 2
        else:
            break
        change, progress = new_gradient - gradient, value - new_value
        if (curvature := _dot(direction, change)) > 0:
            history.append((direction, change, curvature))
        at, value, gradient = at + direction, new_value, new_gradient
        if progress <= _ENOUGH_PROGRESS * value:
            break
    return at, value


def _first_length(gradient: Floats) -> float:
    """Returns the step that gives each label's weights a length of about one."""
    return float((len(gradient) / max(_dot(gradient, gradient), 1e-20)) ** 0.5)


def _dot(a: Floats, b: Floats) -> float:
    return float(np.vdot(a, b))
