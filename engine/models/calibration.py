"""Turns a label model's own probability into the chance that its answer is right.

The probability is rescaled as its held-out rows bear out (Platt, 1999). It is then lowered for a text that lies far
from every label's centre, about which a softmax knows nothing. A centre is a mean of vectors, and no text is kept.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from tiletune.engine.kernels.arrays import Array, Floats
from tiletune.engine.record import Record
from tiletune.engine.tensor_file import TensorFile
from tiletune.engine.text.settings import damaged

_FORMAT_VERSION = 1
_MARGIN = 1.2816  # standard errors: a threshold keeps its promise nine times in ten
_LARGEST_LOGIT = 16.0
_LEAST_FAMILIARITY = 0.01
_ORIGIN_SHARE = 1.0


class Threshold(Record):
    """Says which answers need no review, if those that are given are to be right `min_precision` of the time."""

    min_precision: float
    threshold: float | None = Field(description="The least confidence that passes. Null if none can be promised.")
    coverage: float = Field(description="This share of the scored rows passes (measured).")
    precision: float | None = Field(description="This share of those is right (measured). Null if none passes.")

    def needs_review(self, confidence: float | None) -> bool:
        return self.threshold is None or confidence is None or confidence < self.threshold


def rows_to_promise(min_precision: float) -> int:
    """Returns the fewest scored rows, all of them right, that can promise a precision."""
    return math.ceil(_MARGIN**2 * min_precision / (1 - min_precision))


@dataclass(frozen=True, eq=False)
class Calibration:
    origin: Floats  # the mean of the centres, from which directions are taken
    centres: Floats  # (labels that have rows, width), of unit length
    line: Floats  # the slope and the shift of the answer's logit
    familiar: Floats  # the similarities at which confidence starts from zero, and is whole
    confidences: Floats  # of the scored rows, the highest first
    right: Floats  # 1 or 0 for each of those

    @classmethod
    def around(cls, vectors: Array, labels: NDArray[np.int64]) -> Self:
        """Takes the centres from some training rows' vectors and labels. It changes no probability yet."""
        wide = vectors.astype(np.float64)
        means = np.stack([wide[labels == label].mean(axis=0) for label in np.unique(labels)])
        origin = wide.mean(axis=0) * _ORIGIN_SHARE
        parts = origin, _unit(means - origin), [1, 0], [-3, -2], [0], [0]
        return cls(*(np.array(part, np.float32) for part in parts))

    @classmethod
    def read(cls, file: TensorFile) -> Self:
        if file.shape_of("format_version") != (1,) or file.read("format_version")[0] != _FORMAT_VERSION:
            raise damaged(file.path.name, "a newer tiletune wrote it")
        return cls(**{each.name: file.read(each.name).reshape(file.shape_of(each.name)) for each in fields(cls)})

    def tensors(self) -> dict[str, Floats]:
        return {"format_version": np.array([_FORMAT_VERSION], np.float32), **vars(self)}

    def similarities(self, vectors: Array) -> list[float]:
        """Returns the cosine of each vector with the nearest centre."""
        cosines = _unit(vectors.astype(np.float64) - self.origin) @ self.centres.T
        nearest: list[float] = cosines.max(axis=1).astype(np.float32).tolist()
        return nearest

    def confidence(self, probability: float, similarity: float) -> float:
        return float(np.float32(self._rescaled(probability) * self._familiarity(similarity)))

    def probabilities(self, own: Mapping[str, float], similarity: float) -> dict[str, float]:
        """Calibrates some labels' probabilities, which come with the best first. Their order stays.

        What they then lack of 1 is the chance of a label that is not listed, or that the text has none of the labels.
        """
        (best, top), *others = own.items()
        confidence = self.confidence(top, similarity)
        rest = max(1 - top, sum(probability for _, probability in others), 1e-300)
        factor = (1 - self._rescaled(top)) * self._familiarity(similarity) / rest
        return {best: confidence} | {label: min(confidence, probability * factor) for label, probability in others}

    def threshold(self, min_precision: float) -> Threshold:
        """Chooses the lowest threshold at which the scored rows show a precision, with a margin for their number."""
        rows, right, z = np.arange(1, len(self.right) + 1), np.cumsum(self.right, dtype=np.float64), _MARGIN
        lower = (right + z * z / 2 - z * np.sqrt(right * (rows - right) / rows + z * z / 4)) / (
            rows + z * z
        )  # Wilson's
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

    def _familiarity(self, similarity: float) -> float:
        strange, familiar = map(float, self.familiar)
        return min(1.0, max(_LEAST_FAMILIARITY, (similarity - strange) / (familiar - strange)))


def logit(probability: float) -> float:
    edge = 1 / (1 + math.exp(_LARGEST_LOGIT))
    probability = min(max(probability, edge), 1 - edge)
    return math.log(probability / (1 - probability))


def _unit(vectors: Array) -> Array:
    lengths: Array = np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)
    return vectors / lengths
