"""The two backends that run on this CPU's own kernels."""

import numpy as np

from tiletune.engine.backends.protocol import Backend, Role
from tiletune.engine.backends.weight import Purpose, Use, Weight
from tiletune.engine.kernels.arrays import AdamWStep, Array, Factor, Floats
from tiletune.engine.kernels.bfloat16 import to_bfloat16
from tiletune.engine.kernels.reference import Ops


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

    def update(self, step: AdamWStep, a: Array, b: Array) -> None:
        self.ops.matmul_adamw(step, a, b)


class NpuBackend(Float32Backend):
    """The `npu` backend. Its kernels multiply bfloat16 factors and sum in float32, as the device does."""

    can_tape = True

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
            return Weight(Factor(values, centre, from_bfloat16, transposed))
        rounded = to_bfloat16(values, centre=centre, dither=from_bfloat16)
        if use == "linear" and not transposed:  # in decoding, one token reads each output's row at once
            rounded, transposed = rounded.T, True
        held = self.ops.empty(rounded.shape, for_matmul=True)  # in huge pages, since every pass reads all weights
        held[...] = rounded
        return Weight(Factor(held, transposed=transposed), offset=centre)
