"""Records the kernels' calls in a pass through a model, so that the pass can be repeated without the model's Python.

This is the idea of a CUDA graph. A tape keeps each call's arrays, and a replay computes into the same ones. So
whatever else a pass computes, and whatever reads its new inputs, must go through `Ops.taped`. What it derives from the
weights alone need not, since they stay as they are while a tape is in use.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from tiletune.engine.kernels.arrays import Array


class Tape:
    def __init__(self) -> None:
        self._calls: list[Callable[[], object]] = []

    def add_kernel(self, kernel: Callable[..., object], *arguments: Any) -> None:
        """Adds a call that writes its result into one of its arguments."""
        self._calls.append(partial(kernel, *arguments))

    def add_function(self, result: Array, function: Callable[..., Array], *arguments: Any) -> None:
        """Adds a call that has returned `result`. A replay overwrites that with what the call returns then."""

        def call() -> None:
            result[...] = function(*arguments)

        self._calls.append(call)

    def replay(self) -> None:
        for call in self._calls:
            call()
