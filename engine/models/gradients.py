"""A trained tensor and its gradient.

A linear layer's gradient is aᵀ · b for two activations that are far smaller than it is. It is kept as those
factors for as long as possible, so that the product can go straight into the update without being stored.
It is multiplied out when a step has several passes, or when that is the cheaper way to its norm. Recomputation
does so at once in those cases, since the factors are activations that it means to let go of.
"""

import math
from collections.abc import Iterable

import numpy as np

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.backends.weight import Weight
from tiletune.engine.kernels.arrays import AdamWStep, Array, Factor, Floats, Ints, Rows
from tiletune.engine.kernels.quantized import row_pieces
from tiletune.engine.kernels.reference import Ops

# Storing an element of a gradient, and reading it twice, takes the time of about this many FLOPs. That lies between
# what was measured on a Zen 3 (110) and an estimate for CPUs with bfloat16 (330).
_STORING_FLOPS = 256
_LARGE_GRADIENT = 4_000_000  # elements


class _LastGram:
    """Keeps the latest Gram matrix, since layers that follow each other often have the same input."""

    def __init__(self) -> None:
        self._last: tuple[Array, Floats] | None = None

    def of(self, factor: Array, backend: Backend) -> Floats:
        if self._last is None or self._last[0] is not factor:
            self._last = factor, backend.upper_gram(factor)
        return self._last[1]


class Parameter:
    """A trained tensor. Its gradient is the sum of a dense part, a product of factors and some rows, if it has them."""

    def __init__(self, values: Floats, backend: Backend) -> None:
        self.values = values
        self.is_fixed = False  # whether it is only saved with the trained tensors, and never changes
        self._backend = backend
        self._dense: Floats | None = None
        self._factors: tuple[Array, Array] | None = None
        self._rows: Rows | None = None

    def add_dense(self, gradient: Floats) -> None:
        self._dense = gradient if self._dense is None else self._dense + gradient

    def add_product(self, a: Array, b: Array) -> None:
        """Adds aᵀ · b to the gradient. The factors are kept, so neither may change afterwards."""
        self.multiply_out()
        self._factors = a, b

    def add_rows(self, rows: Ints, gradients: Floats) -> None:
        """Adds gradients to some rows, such as those that an embedding looked up. A row may come more than once."""
        distinct, places = np.unique(rows, return_inverse=True)
        sums = np.zeros((len(distinct), gradients.shape[1]), np.float32)
        for place, gradient in zip(places.tolist(), gradients, strict=True):
            sums[place] += gradient
        self.add_distinct_rows(Rows(distinct, sums))

    def add_distinct_rows(self, rows: Rows) -> None:
        """Adds to the gradient of some rows. Their values are kept, and may be changed."""
        self._rows = _joined(self._rows, rows, self._backend.ops) if self._rows else rows

    def multiply_out(self) -> None:
        """Frees the factors, if there are any."""
        if self._factors is not None:
            self.dense_gradient()

    def dense_gradient(self) -> Floats:
        """Returns the gradient as one array. This multiplies the factors out, and so frees them."""
        if self._factors is not None:
            a, b = self._factors
            dense = self._dense
            self._dense = self._backend.matmul(a.T, Weight.plain(b), "weight_gradient", add=dense, out=dense)
        if self._dense is None:
            self._dense = self._backend.ops.empty(self.values.shape)
            self._dense.fill(0)
        if self._rows is not None:
            self._rows.add_to(self._dense)
        self._factors = self._rows = None
        return self._dense

    def release_factors(self) -> None:
        """Multiplies the factors out now, unless the norm would be taken from them. No later bit changes by that."""
        if self._factors is not None and not self._norm_is_from_factors():
            self.dense_gradient()

    def squared_norm(self, last_gram: _LastGram | None = None) -> float:
        """Returns the gradient's squared Euclidean norm, from its factors where that is cheaper."""
        factors, rows, ops = self._factors, self._rows, self._backend.ops
        if rows and factors is None and self._dense is None:
            return ops.inner_product(rows.values, rows.values)
        if factors is None or not self._norm_is_from_factors():
            return ops.inner_product(self.dense_gradient(), self.dense_gradient())
        # |aᵀb|² is the dot product of the two Gram matrices, which are symmetric and only tokens × tokens.
        left, right = self._backend.upper_gram(factors[0]), (last_gram or _LastGram()).of(factors[1], self._backend)
        total = 2 * ops.inner_product(left, right) - float(left.diagonal() @ right.diagonal())
        if rows:  # their dot product with aᵀb is that of a · rows with b
            a, b = factors
            ops.matmul(a.take(rows.indices, axis=1), Factor(rows.values), along := ops.empty(b.shape))
            total += ops.inner_product(rows.values, rows.values) + 2 * ops.inner_product(along, b)
        return max(total, 0.0)

    def apply(self, step: AdamWStep) -> None:
        """Updates the tensor by its gradient, and clears the gradient."""
        if self._dense is None and self._factors is not None:
            a, b = self._factors
            self._backend.update(step, a.T, b, self._rows)
        elif self._dense is None and self._rows:
            self._backend.ops.adamw(step, self._rows)
        else:
            self._backend.ops.adamw(step, self.dense_gradient())
        self.clear_gradient()

    def clear_gradient(self) -> None:
        self._dense = self._factors = self._rows = None

    def _norm_is_from_factors(self) -> bool:
        assert self._factors is not None
        return self._dense is None and gram_is_cheaper(len(self._factors[0]), *self.values.shape)


def _joined(first: Rows, second: Rows, ops: Ops) -> Rows:
    """Returns the sum of two gradients, in the first one's room if that has all the rows."""
    indices, values = np.union1d(first.indices, second.indices), first.values
    if len(indices) > len(first.indices):
        values = ops.empty((len(indices), values.shape[1]))
        values.fill(0)
        values[np.searchsorted(indices, first.indices)] = first.values
    places = np.searchsorted(indices, second.indices)
    for piece in row_pieces(second.values.shape):  # so that the temporaries stay in the cache
        values[places[piece]] += second.values[piece]
    return Rows(indices, values)


def gradient_norm(parameters: Iterable[Parameter]) -> float:
    """Returns the Euclidean norm of all the parameters' gradients together."""
    last_gram = _LastGram()
    return math.sqrt(sum(parameter.squared_norm(last_gram) for parameter in parameters))


def gram_is_cheaper(tokens: int, rows: int, columns: int) -> bool:
    """Tells whether the factors' Gram matrices give the norm in less time or memory than the whole gradient does.

    A gradient takes about the room of the activations that it replaces once its factors have 1.5 times its elements.
    A small one is stored well before that, since a little memory then buys much time.
    """
    elements, factor_elements = rows * columns, tokens * (rows + columns)
    is_quicker = tokens * factor_elements <= _STORING_FLOPS * elements
    return is_quicker or factor_elements <= (1.3 if elements > _LARGE_GRADIENT else 0.8) * elements
