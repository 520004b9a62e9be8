"""The one protocol that every weight matmul goes through."""

from typing import Literal, Protocol

from tiletune.engine.backends.weight import Purpose, Use, Weight
from tiletune.engine.kernels.arrays import AdamWStep, Array, Floats, Rows
from tiletune.engine.kernels.reference import Ops

Role = Literal["forward", "input_gradient", "weight_gradient"]
# `sampled` samples the words of a head's backward pass, and holds large moments in bfloat16. `int8` does both, and
# makes the backward pass's large products of 8-bit integers.
Arithmetic = Literal["bfloat16", "sampled", "int8"]


class Backend(Protocol):
    ops: Ops  # for all that is not a weight matmul, and so would never leave the CPU
    threads: int
    can_tape: bool = False  # whether C kernels do all its work, so that a tape (kernels/tape.py) can repeat a pass
    arithmetic: Arithmetic = "bfloat16"  # which takes no shortcut, and so stands for float32 too

    def hold(self, values: Floats, use: Use, purpose: Purpose, *, transposed: bool, from_bfloat16: bool) -> Weight:
        """Takes a weight as it was stored. If it is trained, the handle follows every later change to `values`.

        `from_bfloat16` says that the values were once stored in bfloat16, and so lie on that grid or close to it.
        """

    def is_int8(self, rows: int, b: Weight, role: Role) -> bool:
        """Tells whether the product of so many rows and b is made of 8-bit integers. That of `plus` never is."""
        return False

    def matmul(
        self,
        a: Array,
        b: Weight,
        role: Role,
        *,
        plus: tuple[Array, Array] | None = None,
        bias: Floats | None = None,
        add: Floats | None = None,
        out: Floats | None = None,
        decoding: bool = False,
    ) -> Floats:
        """Returns a · b + plus[0] · plus[1] + bias + add. With a head as b, each row may be shifted by a constant.

        `decoding` says that `a` has one row for each of a few sequences.
        """

    def upper_gram(self, x: Array) -> Floats:
        """Returns x · xᵀ with zeros below the diagonal, for a gradient's norm. It stays on the CPU."""
        return self.ops.upper_gram(x)

    def update(self, step: AdamWStep, a: Array, b: Array, more: Rows | None = None) -> None:
        """Makes an AdamW step with the gradient a · b + more, which need never be in memory whole."""
