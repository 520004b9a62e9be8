"""The backend of `npu.exact`."""

from tiletune.engine.backends.cpu import NpuBackend
from tiletune.engine.backends.protocol import Arithmetic, Role
from tiletune.engine.backends.weight import Weight
from tiletune.engine.kernels.arrays import AdamWStep, Array, Factor, Floats, Rows
from tiletune.engine.kernels.bfloat16 import rounded
from tiletune.engine.kernels.native import NativeOps
from tiletune.engine.npu.array import TileArray
from tiletune.engine.npu.ledger import fixed_design
from tiletune.engine.npu.options import NpuOptions


class ExactNpuBackend(NpuBackend):
    """Moves every product through the tile-accurate array, with the device's own rounding."""

    can_tape = False

    def __init__(self, ops: NativeOps, threads: int, options: NpuOptions, arithmetic: Arithmetic = "bfloat16") -> None:
        super().__init__(ops, threads, arithmetic)
        self.array = TileArray(fixed_design(options))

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
        total = self._product(a, b.factor, self.is_int8(len(a), b, role))
        for term in (self._product(*plus, is_int8=False) if plus else None, bias, add):
            if term is not None:
                total = total + term
        if out is None:
            out = self.ops.empty(total.shape)
        out[...] = total
        return out

    def update(self, step: AdamWStep, a: Array, b: Array, more: Rows | None = None) -> None:
        product = self._product(a, b, self.is_int8(len(a), Weight.plain(b), "weight_gradient"))
        self.ops.adamw(step, more.add_to(product) if more else product)

    def _product(self, a: Array, b: Array | Factor, is_int8: bool) -> Floats:
        return self.array.matmul(rounded(a), rounded(b), "int8" if is_int8 else "bfloat16")
