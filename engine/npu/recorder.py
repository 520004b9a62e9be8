"""Observes the products that a backend runs, so that the ledger can plan and price them for the device."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tiletune.engine.backends.protocol import Backend, Role
from tiletune.engine.backends.weight import Purpose, Use, Weight
from tiletune.engine.kernels.arrays import AdamWStep, Array, Floats, Rows


class Call(NamedTuple):
    """One product of (m, k) and (k, n), and what it took on this machine."""

    m: int
    k: int
    n: int
    role: Role
    b_transposed: bool  # whether the right factor lies column by column
    host_seconds: float
    fused: bool = False  # whether those seconds include the weight's update
    int8: bool = False  # whether its factors are 8-bit integers, and not bfloat16

    @property
    def flops(self) -> int:
        return 2 * self.m * self.k * self.n


class Recorder(Backend):
    """Passes every call on to another backend, and notes the products that are made within `recording`."""

    def __init__(self, backend: Backend) -> None:
        self.ops, self.threads, self.can_tape = backend.ops, backend.threads, backend.can_tape
        self.arithmetic, self._backend = backend.arithmetic, backend
        self._calls: list[Call] | None = None

    @contextmanager
    def recording(self) -> Iterator[list[Call]]:
        self._calls = []
        try:
            yield self._calls
        finally:
            self._calls = None

    def hold(self, values: Floats, use: Use, purpose: Purpose, *, transposed: bool, from_bfloat16: bool) -> Weight:
        return self._backend.hold(values, use, purpose, transposed=transposed, from_bfloat16=from_bfloat16)

    def is_int8(self, rows: int, b: Weight, role: Role) -> bool:
        return self._backend.is_int8(rows, b, role)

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
        start = time.perf_counter()
        out = self._backend.matmul(a, b, role, plus=plus, bias=bias, add=add, out=out, decoding=decoding)
        if self._calls is not None:
            seconds, (m, k), n = time.perf_counter() - start, a.shape, out.shape[1]
            rank, transposed = plus[0].shape[1] if plus else 0, b.factor.transposed
            int8 = self._backend.is_int8(m, b, role)
            self._calls.append(Call(m, k, n, role, transposed, seconds * k / (k + rank), False, int8))
            if rank:
                self._calls.append(Call(m, rank, n, role, transposed, seconds * rank / (k + rank)))
        return out

    def upper_gram(self, x: Array) -> Floats:
        return self._backend.upper_gram(x)

    def update(self, step: AdamWStep, a: Array, b: Array, more: Rows | None = None) -> None:
        start = time.perf_counter()
        self._backend.update(step, a, b, more)
        if self._calls is not None:
            seconds, int8 = time.perf_counter() - start, self.is_int8(len(a), Weight.plain(b), "weight_gradient")
            self._calls.append(Call(len(a), len(b), b.shape[1], "weight_gradient", False, seconds, True, int8))
