"""The two backends that run on this CPU's own kernels."""

import numpy as np

from tiletune.engine.backends.protocol import Arithmetic, Backend, Role
from tiletune.engine.backends.weight import Packed, Purpose, Use, Weight
from tiletune.engine.kernels.arrays import AdamWStep, Array, Factor, Floats, Rows
from tiletune.engine.kernels.bfloat16 import to_bfloat16
from tiletune.engine.kernels.native import NativeOps
from tiletune.engine.kernels.reference import Ops

_LEAST_INT8_SIDE = 48  # in a product with a shorter side, rotating and rounding the factors costs more than it saves


class Float32Backend(Backend):
    """The `cpu` backend, which is the reference. It holds every weight as it came."""

    def __init__(self, ops: Ops, threads: int) -> None:
        self.ops, self.threads = ops, threads

    def hold(self, values: Floats, use: Use, purpose: Purpose, *, transposed: bool, from_bfloat16: bool) -> Weight:
        return Weight(Factor(values, transposed=transposed))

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
        if out is None:
            out = self.ops.empty((len(a), b.shape[1]))
        self.ops.matmul(a, b.factor, out, plus=plus, bias=bias, add=add, decoding=decoding)
        return out

    def update(self, step: AdamWStep, a: Array, b: Array, more: Rows | None = None) -> None:
        self.ops.matmul_adamw(step, a, b, more)


class NpuBackend(Float32Backend):
    """The `npu` backend. Its kernels multiply bfloat16 factors and sum in float32, as the device does."""

    can_tape = True
    ops: NativeOps

    def __init__(
        self, ops: NativeOps, threads: int, arithmetic: Arithmetic = "bfloat16", *, packs_once: bool = False
    ) -> None:
        """With `packs_once`, a frozen layer's weight is also kept in 8 bits, as its backward product reads it."""
        super().__init__(ops, threads)
        self.arithmetic, self._packs_once = arithmetic, packs_once

    def is_int8(self, rows: int, b: Weight, role: Role) -> bool:
        """Leaves a head out. Beside the target's gradient, those of the other outputs would all be rounded to zero."""
        may_be = self.arithmetic == "int8" and role != "forward" and not b.is_head
        return may_be and min(rows, *b.shape) >= _LEAST_INT8_SIDE

    def hold(self, values: Floats, use: Use, purpose: Purpose, *, transposed: bool, from_bfloat16: bool) -> Weight:
        """Keeps a trained weight in float32, for the kernel to round as it packs it, and rounds the others now.

        Logits can share a large offset, which would cost bfloat16 its few digits. Softmax ignores a common shift, so
        a head's mean row is subtracted before it is rounded. Weights that came in bfloat16 are exact without that,
        and are dithered instead.
        """
        centre = None
        if use == "head" and not from_bfloat16:
            centre = values.mean(axis=0, dtype=np.float64).astype(np.float32)
        if purpose == "trained" or (use == "table" and not from_bfloat16):  # a lookup rounds nothing
            return Weight(Factor(values, centre, from_bfloat16, transposed), is_head=use == "head")
        rounded = to_bfloat16(values, centre=centre, dither=from_bfloat16)
        if use == "linear" and not transposed:  # in decoding, one token reads each output's row at once
            rounded, transposed = rounded.T, True
        held = self.ops.empty(rounded.shape, for_matmul=True)  # in huge pages, since every pass reads all weights
        held[...] = rounded
        packed = Packed() if self._packs_once else None
        return Weight(Factor(held, transposed=transposed), centre, packed, is_head=use == "head")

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
        if out is None:
            out = self.ops.empty((len(a), b.shape[1]))
        int8, packed = self.is_int8(len(a), b, role), None
        if int8 and b.packed:
            packed = b.packed.values = self.ops.pack_once(b.factor) if b.packed.values is None else b.packed.values
        self.ops.matmul(a, b.factor, out, plus=plus, bias=bias, add=add, decoding=decoding, int8=int8, packed=packed)
        return out

    def upper_gram(self, x: Array) -> Floats:
        return self.ops.upper_gram(x, int8=self.arithmetic == "int8" and min(x.shape) >= _LEAST_INT8_SIDE)

    def update(self, step: AdamWStep, a: Array, b: Array, more: Rows | None = None) -> None:
        self.ops.matmul_adamw(step, a, b, more, int8=self.is_int8(len(a), Weight.plain(b), "weight_gradient"))
