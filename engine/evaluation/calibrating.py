"""Fits a label model's calibration to rows that it was not trained on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tiletune.engine.evaluation.scores import Prediction
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.models.calibration import STRANGE_SHARE, Calibration, logit

LEAST_ROWS_EACH = 4
_PRIOR_ROWS = 2.0  # how firmly the line holds to the model's own probabilities, which few rows should not overturn
_LEAST_SLOPE = 0.05
_FALL = 0.5  # confidence falls to nothing within this share of the way from those rows to the median one


def rows_of_each_label(labels: NDArray[np.int64], wanted: int) -> NDArray[np.int64]:
    """Chooses about so many training rows, to give the centres: as many of each label, spread over the file."""
    present = np.unique(labels)
    most = max(LEAST_ROWS_EACH, wanted // len(present))
    of_each = (np.flatnonzero(labels == label) for label in present)
    return np.concatenate([rows[np.arange(count := min(most, len(rows))) * len(rows) // count] for rows in of_each])


def calibrated(centres: Calibration, raw: Sequence[Prediction]) -> tuple[Calibration, list[Prediction]]:
    """Returns the calibration that fits some predictions, and those with its confidences.

    The predictions have the model's own probabilities, and their distances to these or to their folds' centres.
    """
    own = [(prediction.confidence or 0.0, prediction.distance) for prediction in raw]
    right = np.array([bool(prediction.right) for prediction in raw])
    distances = np.array([distance for _, distance in own])
    # A few scored rows may all be alike, so the training rows' own spread is the least.
    usual, near = np.maximum(np.quantile(distances, [0.5, 1 - STRANGE_SHARE]), centres.spread)
    far = near + max(_FALL * (near - usual), 1e-3 * near, 1e-3)
    line = _line(np.array([logit(probability) for probability, _ in own]), right)
    fitted = replace(centres, line=line, reach=np.array([near, far], np.float32))
    confidences = np.array([fitted.confidence(*each) for each in own], np.float32)
    order = np.argsort(-confidences, kind="stable")
    fitted = replace(fitted, confidences=confidences[order], right=right[order].astype(np.float32))
    pairs = zip(raw, confidences.tolist(), strict=True)
    return fitted, [prediction.model_copy(update={"confidence": confidence}) for prediction, confidence in pairs]


def _line(logits: NDArray[np.float64], right: NDArray[np.bool_]) -> Floats:
    """Fits a logistic regression of `right` on the logits, by Newton's method with halved steps."""
    x, prior = np.stack([logits, np.ones_like(logits)], axis=1), np.array([1.0, 0.0])

    def cost(line: NDArray[np.float64]) -> float:
        margins = np.where(right, 1, -1) * (x @ line)
        return float(np.logaddexp(0, -margins).sum() + _PRIOR_ROWS / 2 * ((line - prior) ** 2).sum())

    line = prior
    for _ in range(25):
        chance = np.exp(-np.logaddexp(0, -x @ line))
        curvature = x.T @ (x * (chance * (1 - chance))[:, None]) + _PRIOR_ROWS * np.eye(2)
        step = np.linalg.solve(curvature, x.T @ (chance - right) + _PRIOR_ROWS * (line - prior))
        trials = (np.maximum(line - step / 2**halvings, [_LEAST_SLOPE, -np.inf]) for halvings in range(12))
        line = next((trial for trial in trials if cost(trial) < cost(line)), line)
    return line.astype(np.float32)
