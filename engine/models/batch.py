"""One pass through a model: its tokens, its backend, and what the layers keep for the way back."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.kernels.arrays import Array, Floats, Ints, Sequences


class Wanted(NamedTuple):
    """Names the rows of which a block's output is needed. Past its attention, the block leaves the others out."""

    rows: Ints | None = None  # None stands for all

    def take(self, x: Array) -> Array:
        return x if self.rows is None else x[self.rows]

    def spread(self, dx: Floats, batch: "Batch") -> Floats:
        """Returns the gradient of what `take` was given, which is zero in the rows that it left out."""
        if self.rows is None:
            return dx
        spread = batch.ops.empty((len(batch.tokens), dx.shape[1]))
        spread.fill(0)
        spread[self.rows] = dx
        return spread


class _AllSavedError(Exception):
    """Ends a forward pass that is being repeated, once it has saved all that it saved the first time."""


class Batch:
    """M tokens: sequences of any lengths, end to end, with no padding.

    A sequence may go on from tokens that are computed elsewhere. `keys` then lists, for each sequence, the rows of all
    its tokens, of which those in `sequences` are the last. `wanted` lists the rows whose final states are needed.
    """

    def __init__(
        self,
        backend: Backend,
        sequences: Sequence[Ints],
        *,
        keys: Sequence[Ints] | None = None,
        wanted: Ints | None = None,
        training: bool = False,
        decoding: bool = False,
        looks_ahead: bool = False,
    ) -> None:
        self.backend, self.ops = backend, backend.ops
        self.tokens: Ints = np.concatenate(sequences, dtype=np.int32)
        lengths = [len(tokens) for tokens in sequences]
        ends = lengths if keys is None else [len(rows) for rows in keys]
        positions = [np.arange(end - length, end) for length, end in zip(lengths, ends, strict=True)]
        self.positions: Ints = np.concatenate(positions, dtype=np.int32)
        self.sequences = Sequences.of(lengths, keys, decoding=decoding)._replace(looks_ahead=looks_ahead)
        self.wanted = Wanted(None if wanted is None or len(wanted) == len(self.tokens) else wanted)
        self.training, self.decoding = training, decoding
        self.shared: dict[object, Any] = {}  # what every block would otherwise compute again
        self._saved: dict[object, tuple[Any, ...]] = {}
        self._set_aside: dict[object, tuple[Callable[[], object], object]] = {}  # a pass, and its last layer to save
        self._last_to_save: object = None

    def save(self, layer: object, *values: Any) -> None:
        """Keeps what a layer's backward pass will need, if there is to be one."""
        if self.training:
            self._saved[layer] = values
            if layer is self._last_to_save:
                raise _AllSavedError

    def take(self, layer: object) -> tuple[Any, ...]:
        """Returns what a layer saved, and lets go of it."""
        return self._saved.pop(layer)

    def forget(self) -> None:
        """Lets go of all that the layers have saved."""
        self._saved.clear()

    def set_aside(self, block: object, forward: Callable[[], object]) -> None:
        """Lets go of all that the layers have saved, and keeps the block's pass that saved it, for `restore`."""
        if self._saved:
            self._set_aside[block] = forward, next(reversed(self._saved))
            self.forget()

    def restore(self, block: object) -> None:
        """Repeats a block's pass, if it was set aside, as far as its last layer's `save`.

        A linear layer saves its input before it multiplies, so a product that ends a block is not made again.
        """
        if block in self._set_aside:
            forward, self._last_to_save = self._set_aside.pop(block)
            with suppress(_AllSavedError):
                forward()
            self._last_to_save = None

    def attend(self, layer: object, q: Floats, k: Floats, v: Floats, head_size: int, window: int | None) -> Array:
        """Lets each token attend within its sequence. In generation, their keys lie in a cache."""
        return self.ops.attention(q, k, v, self.sequences, head_size, window)
