"""Turns a label model's own probability into the chance that its answer is right.

The probability is rescaled as its held-out rows bear out (Platt, 1999). It is then lowered for a text that lies far
from every label's centre, about which a softmax knows nothing. The distance is Mahalanobis's (Lee and others, 2018),
with a shrunk covariance of low rank. It takes means and directions of many vectors, and keeps no text.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from tiletune.engine.kernels.arrays import Array, Floats
from tiletune.engine.record import Record
from tiletune.engine.tensor_file import TensorFile
from tiletune.engine.text.settings import damaged
from tiletune.engine.wilson import wilson_bounds

_FORMAT_VERSION = 1
_MARGIN = 1.645  # standard errors. The lowest of many thresholds is taken, so it holds about 9 times in 10.
_LEAST_DOUBT = 2.0**-23  # in float32, no probability is nearer to 1
LEAST_FAMILIARITY = 0.01
_MOST_AXES, _ROWS_FOR_AN_AXIS, _MOST_ROWS_FOR_AXES = 64, 4, 2000
STRANGE_SHARE = 0.03  # of the rows: those that lie furthest from the centres lose some confidence


class Threshold(Record):
    """Says which answers need no review, if those that are given are to be right `min_precision` of the time."""

    min_precision: float
    threshold: float | None = Field(description="The least confidence that passes. Null if none can be promised.")
    coverage: float = Field(description="This share of the scored rows passes (measured).")
    precision: float | None = Field(description="This share of those is right (measured). Null if none passes.")

    def needs_review(self, confidence: float | None) -> bool:
        return self.threshold is None or confidence is None or confidence < self.threshold

    def in_words(self) -> str:
        """Says how many rows the model would answer."""
        opening = f"To be right {self.min_precision * 100:g}% of the time, the model"
        if self.threshold is None:
            return f"{opening} sends every row to review: its scored rows are too few, or too often wrong."
        return (
            f"{opening} answers {self.coverage:.1%} of rows (measured on its scored rows), and sends to review those "
            f"with a confidence under {self.threshold:.4f}."
        )


def rows_to_promise(min_precision: float) -> int:
    """Returns the fewest scored rows, all of them right, that can promise a precision."""
    return math.ceil(_MARGIN**2 * min_precision / (1 - min_precision))


@dataclass(frozen=True, eq=False)
class Calibration:
    axes: Floats  # (axes, width): the directions in which a label's rows vary most, and which therefore count less
    centres: Floats  # (labels that have rows, width), shrunk along those
    spread: Floats  # the median distance of the training rows, and that which `STRANGE_SHARE` of them exceed
    line: Floats  # the slope and the shift of the answer's logit
    reach: Floats  # the distances at which confidence starts to fall, and is gone
    confidences: Floats  # of the scored rows, the highest first
    right: Floats  # 1 or 0 for each of those
    fitted: Floats | None = None  # what else the task has taken from those rows, which its file explains

    @classmethod
    def plain(cls) -> Self:
        """Returns a calibration that changes no probability yet, for a model that measures no distances."""
        parts = [[0]], [[0]], [0, 0], [1, 0], [1e30, 2e30], [0], [0]
        return cls(*(np.array(part, np.float32) for part in parts))

    @classmethod
    def around(cls, vectors: Array, labels: NDArray[np.int64]) -> Self:
        """Takes the centres from some training rows' vectors and labels. It changes no probability yet."""
        present, places = np.unique(labels, return_inverse=True)
        means = np.stack([vectors[places == at].mean(axis=0, dtype=np.float64) for at in range(len(present))])
        some = slice(None, None, math.ceil(len(vectors) / _MOST_ROWS_FOR_AXES))
        _, sizes, directions = np.linalg.svd(vectors[some] - means[places[some]], full_matrices=False)
        usual = max((sizes**2).sum() / vectors.shape[1], 1e-30)  # the variance along an axis, on average
        count = max(1, min(_MOST_AXES, len(vectors) // _ROWS_FOR_AN_AXIS))
        shrinking = (1 - np.sqrt(usual / (usual + sizes[:count] ** 2))) * (len(vectors) >= _ROWS_FOR_AN_AXIS)
        axes = directions[:count] * np.sqrt(shrinking)[:, None]
        parts = axes, means - means @ axes.T @ axes, [0, 0], [1, 0], [1e30, 2e30], [0], [0]
        own = cls(*(np.array(part, np.float32) for part in parts))
        spread = np.quantile(own.distances(vectors[some]), [0.5, 1 - STRANGE_SHARE])
        return replace(own, spread=spread.astype(np.float32))

    @classmethod
    def read(cls, file: TensorFile) -> Self:
        if file.shape_of("format_version") != (1,) or file.read("format_version")[0] != _FORMAT_VERSION:
            raise damaged(file.path.name, "a newer tiletune wrote it")
        names = [each.name for each in fields(cls) if each.name != "fitted" or each.name in file.entries]
        return cls(**{name: file.read(name).reshape(file.shape_of(name)) for name in names})

    def tensors(self) -> dict[str, Floats]:
        own = {name: tensor for name, tensor in vars(self).items() if tensor is not None}
        return {"format_version": np.array([_FORMAT_VERSION], np.float32), **own}

    def distances(self, vectors: Array) -> list[float]:
        """Returns how far each vector is from the nearest centre."""
        x, axes, centres = (each.astype(np.float64) for each in (vectors, self.axes, self.centres))
        x -= x @ axes.T @ axes
        squares = ((centres * centres).sum(axis=1) - 2 * x @ centres.T).min(axis=1) + (x * x).sum(axis=1)
        nearest: list[float] = np.sqrt(np.maximum(squares, 0)).astype(np.float32).tolist()
        return nearest

    def confidence(self, probability: float, distance: float) -> float:
        return float(np.float32(self._rescaled(probability) * self._familiarity(distance)))

    def probabilities(self, own: Mapping[str, float], distance: float) -> dict[str, float]:
        """Calibrates some labels' probabilities, which come with the best first. Their order stays.

        What they then lack of 1 is the chance of a label that is not listed, or that the text has none of the labels.
        """
        (best, top), *others = own.items()
        confidence = self.confidence(top, distance)
        rest = max(1 - top, sum(probability for _, probability in others), 1e-300)
        factor = (1 - self._rescaled(top)) * self._familiarity(distance) / rest
        return {best: confidence} | {label: min(confidence, probability * factor) for label, probability in others}

    def threshold(self, min_precision: float) -> Threshold:
        """Chooses the lowest threshold at which the scored rows show a precision, with a margin for their number."""
        rows, right = np.arange(1, len(self.right) + 1), np.cumsum(self.right, dtype=np.float64)
        lower, _ = wilson_bounds(right, rows, _MARGIN)
        ends_its_ties = np.diff(self.confidences, append=-1) < 0
        if not len(shown := np.flatnonzero((lower >= min_precision) & ends_its_ties & (self.confidences > 0))):
            return Threshold(min_precision=min_precision, threshold=None, coverage=0, precision=None)
        last = shown[-1]
        return Threshold(
            min_precision=min_precision,
            threshold=float(self.confidences[last]),
            coverage=rows[last] / len(rows),
            precision=right[last] / rows[last],
        )

    def _rescaled(self, probability: float) -> float:
        slope, shift = self.line.tolist()
        return 1 / (1 + math.exp(-slope * logit(probability) - shift))

    def _familiarity(self, distance: float) -> float:
        near, far = map(float, self.reach)
        return min(1.0, max(LEAST_FAMILIARITY, (far - distance) / (far - near)))


def logit(probability: float) -> float:
    probability = min(max(float(np.float32(probability)), _LEAST_DOUBT), 1 - _LEAST_DOUBT)
    return math.log(probability / (1 - probability))
