"""Rotary position embedding (RoPE), and the ways in which a config stretches it over a longer context."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, model_validator

from tiletune.engine.kernels.arrays import Array, Floats
from tiletune.engine.models.batch import Batch
from tiletune.engine.models.config import Size, unsupported

_NEEDS = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"),
}


class RopeParameters(BaseModel):
    """A config's `rope_parameters`. Before version 5, transformers wrote them as `rope_theta` and `rope_scaling`."""

    model_config = ConfigDict(frozen=True, extra="ignore", allow_inf_nan=False)

    rope_theta: float = Field(gt=0)
    rope_type: Literal["default", "linear", "llama3"] = Field(
        default="default", validation_alias=AliasChoices("rope_type", "type")
    )
    factor: float = Field(default=1, gt=0)
    low_freq_factor: float = Field(default=1, gt=0)
    high_freq_factor: float = Field(default=4, gt=0)
    original_max_position_embeddings: Size = 8192

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if missing := [name for name in _NEEDS[self.rope_type] if name not in self.model_fields_set]:
            raise ValueError(f"RoPE scaling of the type {self.rope_type} needs {missing[0]}")
        if self.high_freq_factor <= self.low_freq_factor:
            raise ValueError("high_freq_factor must be more than low_freq_factor")
        return self

    def frequencies(self, head_size: int) -> NDArray[np.float64]:
        """Returns the angle by which each of a head's D/2 pairs turns from one position to the next."""
        return self._unscaled(head_size) / self.slowdowns(head_size)

    def slowdowns(self, head_size: int) -> NDArray[np.float64]:
        """Returns how many times slower than in plain RoPE each pair turns.

        Llama 3 goes by how often a pair turns round within the original context. It slows by `factor` those that turn
        at most `low_freq_factor` times, keeps those that turn at least `high_freq_factor` times, and blends between.
        """
        if self.rope_type != "llama3":
            return np.full(head_size // 2, self.factor if self.rope_type == "linear" else 1.0)
        turns = self._unscaled(head_size) * self.original_max_position_embeddings / (2 * math.pi)
        kept = np.clip((turns - self.low_freq_factor) / (self.high_freq_factor - self.low_freq_factor), 0, 1)
        return 1 / (kept + (1 - kept) / self.factor)

    def _unscaled(self, head_size: int) -> NDArray[np.float64]:
        return self.rope_theta ** (-np.arange(0, head_size, 2) / head_size)


def implemented_rope(option: str, given: object, kinds: tuple[str, ...]) -> Mapping[str, Any]:
    """Returns the RoPE parameters that a config has under some option, and refuses all but some kinds."""
    given = given or {}
    if not isinstance(given, dict):
        raise unsupported(option, given)
    kind = given.get("rope_type", given.get("type", "default"))
    if kind not in kinds or given.get("partial_rotary_factor", 1) != 1:
        raise unsupported(option, given)
    if given.keys() - {"rope_theta", "rope_type", "type", "partial_rotary_factor", *_NEEDS[kind]}:
        raise unsupported(option, given)
    return given


@dataclass(frozen=True)
class Rope:
    """Rotates pairs of each head's values by angles that grow with the position."""

    head_size: int
    parameters: RopeParameters

    def forward(self, x: Array, batch: Batch) -> Floats:
        cosine, sine = self._angles(batch)
        return batch.ops.rope(x, cosine, sine)

    def backward(self, dy: Array, batch: Batch) -> Floats:
        cosine, sine = self._angles(batch)
        return batch.ops.rope(dy, cosine, -sine)

    def _angles(self, batch: Batch) -> tuple[Floats, Floats]:
        if self not in batch.shared:
            batch.shared[self] = tuple(batch.ops.taped(self._cosine_and_sine, batch))
        cosine, sine = batch.shared[self]
        return cosine, sine

    def _cosine_and_sine(self, batch: Batch) -> Floats:
        frequencies = self.parameters.frequencies(self.head_size).astype(np.float32)
        angles = np.outer(batch.positions.astype(np.float32), frequencies)  # (M, D/2)
        return np.stack([np.cos(angles), np.sin(angles)])
