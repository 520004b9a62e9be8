"""The arrays that the kernels take."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiletune.engine.kernels.quantized import Quantized

Floats = NDArray[np.float32]
Ints = NDArray[np.int32]
Array = NDArray[Any]  # float32 or bfloat16


class Factor(NamedTuple):
    """The right factor of a product, and how to round it. `centre` and `dither` apply to the rows as stored."""

    values: Array | Quantized  # blocks have no `centre` and no `dither`
    centre: Floats | None = None  # subtracted from every stored row first
    dither: bool = False  # see bfloat16.to_bfloat16
    transposed: bool = False

    @property
    def T(self) -> "Factor":
        return Factor(self.values, self.centre, self.dither, not self.transposed)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[::-1] if self.transposed else self.values.shape

    @property
    def view(self) -> Array:
        """Returns the factor as an array. Blocks are widened for that, which takes a copy of the whole matrix."""
        values = self.values[:] if isinstance(self.values, Quantized) else self.values
        return values.T if self.transposed else values


class Sequences(NamedTuple):
    """Says what each query attends to. The queries of sequence s are the rows `bounds[s]` to `bounds[s + 1]`.

    Without `key_rows`, those rows are its keys too. With them, its keys are `key_rows[key_bounds[s]]` and on, which
    it may share with other sequences, and its queries stand at its last positions.
    """

    bounds: Ints
    key_rows: Ints | None = None
    key_bounds: Ints | None = None
    decoding: bool = False  # each sequence has one query, which is summed in another order
    looks_ahead: bool = False  # a query sees the keys after it too, which rules out `key_rows`

    @classmethod
    def of(cls, queries: Sequence[int], keys: Sequence[Ints] | None = None, *, decoding: bool = False) -> "Sequences":
        """Builds the arrays from each sequence's number of queries, and from the rows of its keys."""
        bounds = np.cumsum([0, *queries], dtype=np.int32)
        if keys is None:
            return cls(bounds, decoding=decoding)
        key_bounds = np.cumsum([0, *map(len, keys)], dtype=np.int32)
        return cls(bounds, np.concatenate(keys, dtype=np.int32), key_bounds, decoding)

    def rows(self) -> Iterator[tuple[slice, slice | Ints]]:
        """Yields the rows of each sequence's queries, and those of its keys."""
        for s, (start, end) in enumerate(pairwise(self.bounds)):
            if self.key_rows is None or self.key_bounds is None:
                yield slice(start, end), slice(start, end)
            else:
                yield slice(start, end), self.key_rows[self.key_bounds[s] : self.key_bounds[s + 1]]


class Rows(NamedTuple):
    """A gradient that is zero in all but some rows."""

    indices: Ints  # distinct, and in order
    values: Floats

    def add_to(self, dense: Floats) -> Floats:
        dense[self.indices] += self.values
        return dense


class AdamWStep(NamedTuple):
    """One tensor's update, which is made in place. The bias corrections are folded into `step` and `epsilon`:

    weight = keep · weight − step · mean / (√variance + epsilon)
    """

    weight: Floats
    mean: Array
    variance: Array
    gradient_scale: float
    beta1: float
    beta2: float
    keep: float
    step: float
    epsilon: float
    number: int = 0  # of the step, by which moments in bfloat16 are rounded
