"""The handle by which a model refers to a weight that a backend holds."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from tiletune.engine.kernels.arrays import Array, Factor, Floats, Ints
from tiletune.engine.kernels.bfloat16 import to_float32
from tiletune.engine.kernels.quantized import Quantized

Purpose = Literal["trained", "frozen"]  # a trained weight changes in place
# A `head` is a table whose product goes into a softmax, and a `table` is only looked up.
Use = Literal["linear", "head", "table"]


@dataclass
class Packed:
    """Holds a frozen weight as its input's gradient reads it, from the first time that it does."""

    values: Array | None = None


class Weight(NamedTuple):
    """A matrix in the form that its backend chose. Models use the methods, and only backends look at the fields."""

    factor: Factor
    offset: Floats | None = None  # what was subtracted from every stored row as it was rounded
    packed: Packed | None = None
    is_head: bool = False  # whether its products go into a softmax

    @classmethod
    def plain(cls, values: Floats, *, is_head: bool = False) -> "Weight":
        """Wraps an array as it is, such as an activation or a LoRA matrix, which has nothing to gain from a form."""
        return cls(Factor(values), is_head=is_head)

    @property
    def T(self) -> "Weight":
        return Weight(self.factor.T, *self[1:])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.factor.shape

    def part(self, rows: Ints) -> "Weight":
        """Returns some rows of a table, in the form in which it is held."""
        values = self.factor.values
        values = replace(values, blocks=values.blocks[rows]) if isinstance(values, Quantized) else values[rows]
        return self._replace(factor=self.factor._replace(values=values), packed=None)

    def rows(self, indices: Ints) -> Floats:
        """Looks up rows of a table."""
        values = to_float32(self.factor.values[indices])
        return values if self.offset is None else values + self.offset
