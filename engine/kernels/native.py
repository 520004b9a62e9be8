"""The operations of reference.py, run by the threaded C kernels. Matmuls round their factors to bfloat16."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from tiletune.engine.errors import NoKernelsError, SettingError
from tiletune.engine.kernels import bfloat16
from tiletune.engine.kernels.arena import Arena
from tiletune.engine.kernels.arrays import AdamWStep, Array, Factor, Floats, Ints, Rows, Sequences
from tiletune.engine.kernels.quantized import BLOCK_BYTES, Quantized
from tiletune.engine.kernels.reference import Activation, Ops
from tiletune.engine.machine import platform_name

try:
    from tiletune.engine.kernels import _native
except ImportError as error:
    raise NoKernelsError(
        f"tiletune's compiled kernels cannot be loaded ({error}). Install it again, from its wheel for "
        f"{platform_name()} or from source with a C compiler."
    ) from error


_KINDS: dict[Activation, int] = {"gelu": 0, "silu": 1, "erf_gelu": 2}  # as kernels.h numbers them


def kernel_names() -> list[str]:
    """Lists the kernels that this CPU can run, fastest first."""
    return _native.names()


def choose_kernel(name: str | None) -> str:
    names = kernel_names()
    if name is not None and name not in names:
        raise SettingError(
            f"There is no kernel {name!r} for this CPU. Set TILETUNE_KERNEL to one of {', '.join(names)}, "
            "or leave it unset."
        )
    return name or names[0]


def _right_factor(b: Factor) -> "Array | _native.Blocks":
    return (b.values.blocks, BLOCK_BYTES[b.values.kind], b.transposed) if isinstance(b.values, Quantized) else b.view


def _placed(rows: Rows, step: AdamWStep) -> tuple[Floats, Ints]:
    """Returns a gradient's rows, and for each row of the weight its place among them, or −1."""
    places = np.full(len(step.weight), -1, np.int32)
    places[rows.indices] = np.arange(len(rows.indices))
    return rows.values, places


class NativeOps(Ops):
    def __init__(self, kernel: str | None, threads: int) -> None:
        self.kernel = choose_kernel(kernel)
        self._on = kernel_names().index(self.kernel), threads
        self._arena = Arena()

    def _call(self, kernel: Callable[..., None], *arguments: Any) -> None:
        kernel(self._on, *arguments)
        if self._tape:
            self._tape.add_kernel(kernel, self._on, *arguments)

    def measure_peak(self, rounds: int = 2_000_000) -> float:
        """Measures the FLOP/s of the kernel's multiply-add instruction on all threads, with no loads."""
        start = time.perf_counter()
        return _native.spin(self._on, rounds) / (time.perf_counter() - start)

    def empty(self, shape: tuple[int, ...], *, for_matmul: bool = False) -> Array:
        return self._arena.empty(shape, bfloat16.BFLOAT16 if for_matmul else np.float32)

    def matmul(
        self,
        a: Array,
        b: Factor,
        out: Array,
        *,
        plus: tuple[Array, Array] | None = None,
        bias: Floats | None = None,
        add: Floats | None = None,
        decoding: bool = False,
        int8: bool = False,
        packed: Array | None = None,
    ) -> None:
        """With `int8`, a · b is the product of int8.py. `packed` is then what `pack_once` has made of b, if at hand."""
        if (b.centre is not None or b.dither) and 1 in b.values.shape:  # strides cannot tell its rows apart
            b = Factor(bfloat16.rounded(b))
        second_a, second_b = plus or (None, None)
        terms = a, _right_factor(b), b.centre, b.dither, second_a, second_b
        self._call(_native.matmul, out, *terms, bias, add, False, decoding, int8, packed)

    def pack_once(self, b: Factor) -> Array:
        """Returns a frozen factor as this kernel packs it for a product of 8-bit integers."""
        size = _native.pack_once(self._on, None, _right_factor(b))
        packed = self._arena.aligned((size,))
        _native.pack_once(self._on, packed, _right_factor(b))
        return packed

    def upper_gram(self, x: Array, *, int8: bool = False) -> Floats:
        out = self.empty((len(x), len(x)))
        self._call(_native.matmul, out, x, x.T, None, False, None, None, None, None, True, False, int8)
        return out

    def adamw(self, step: AdamWStep, gradient: Floats | Rows) -> None:
        self._call(_native.adamw, step, *(_placed(gradient, step) if isinstance(gradient, Rows) else (gradient,)))

    def matmul_adamw(
        self, step: AdamWStep, a: Array, b: Array, more: Rows | None = None, *, int8: bool = False
    ) -> None:
        self._call(_native.matmul_adamw, step, a, b, int8, *(_placed(more, step) if more else ()))

    def column_sums(self, x: Array, *, squared: bool = False) -> Floats:
        sums = np.empty(x.shape[1], np.float32)
        self._call(_native.column_sums, sums, x, squared)
        return sums

    def take_columns(self, x: Array, columns: Ints, scales: Floats) -> Array:
        out = self.empty((len(x), len(columns)), for_matmul=True)
        self._call(_native.take_columns, out, x, columns, scales)
        return out

    def inner_product(self, a: Floats, b: Floats) -> float:
        return _native.inner_product(self._on, a, b)

    def norm(
        self, x: Floats, weight: Floats, bias: Floats | None, epsilon: float, centred: bool, *, for_matmul: bool = True
    ) -> Array:
        out = self.empty(x.shape, for_matmul=for_matmul)
        self._call(_native.norm, out, x, weight, bias, epsilon, centred)
        return out

    def norm_backward(
        self, dy: Floats, x: Floats, weight: Floats, epsilon: float, centred: bool, add: Floats | None
    ) -> tuple[Floats, Floats, Floats]:
        dx, width = self.empty(x.shape), x.shape[1]
        partial = self.empty((math.ceil(len(x) / _native.NORM_CHUNK_ROWS), 2 * width))
        self._call(_native.norm, dx, x, weight, None, epsilon, centred, dy, add, partial)
        sums = self.column_sums(partial)
        return dx, sums[:width], sums[width:]

    def gelu(self, x: Floats, activation: Activation = "gelu") -> Array:
        out = self.empty(x.shape, for_matmul=True)
        self._call(_native.activation, out, x, None, _KINDS[activation])
        return out

    def gelu_backward(self, dy: Floats, x: Floats, activation: Activation = "gelu") -> Array:
        dx = self.empty(x.shape, for_matmul=True)
        self._call(_native.activation, dx, x, None, _KINDS[activation], dy)
        return dx

    def glu(self, x: Floats, up: Floats, activation: Activation) -> Array:
        out = self.empty(x.shape, for_matmul=True)
        self._call(_native.activation, out, x, up, _KINDS[activation])
        return out

    def glu_backward(self, dy: Floats, x: Floats, up: Floats, activation: Activation) -> tuple[Array, Array]:
        dx, dup = self.empty(x.shape, for_matmul=True), self.empty(x.shape, for_matmul=True)
        self._call(_native.activation, dx, x, up, _KINDS[activation], dy, dup)
        return dx, dup

    def rope(self, x: Array, cosine: Floats, sine: Floats) -> Floats:
        out = self.empty(x.shape)
        self._call(_native.rope, out, x, cosine, sine)
        return out

    def attention(
        self, q: Floats, k: Floats, v: Floats, sequences: Sequences, head_size: int, window: int | None = None
    ) -> Array:
        out = self.empty(q.shape, for_matmul=True)
        self._call(_native.attention, out, q, k, v, sequences, head_size, window or 0)
        return out

    def attention_backward(
        self,
        dy: Floats,
        q: Floats,
        k: Floats,
        v: Floats,
        sequences: Sequences,
        head_size: int,
        window: int | None = None,
    ) -> Array:
        width, key_width = q.shape[1], k.shape[1]
        out = self.empty((len(q), width + 2 * key_width), for_matmul=width == key_width and sequences.key_rows is None)
        dq, dk, dv = out[:, :width], out[:, width:-key_width], out[:, -key_width:]
        self._call(_native.attention, dq, q, k, v, sequences, head_size, window or 0, dy, dk, dv)
        return out

    def cross_entropy(self, logits: Floats, targets: Ints, gradient: Array | None, scale: float) -> Floats:
        losses = np.empty(len(logits), np.float32)
        self._call(_native.cross_entropy, losses, logits, targets, gradient, scale)
        return losses
