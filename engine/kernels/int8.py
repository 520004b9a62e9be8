"""Products of 8-bit integers, which the backward pass may use. This is the twin of c/int8.h.

Along the summed axis, each 32 values of both factors are turned by the same Hadamard rotation. That leaves their
product as it was, and spreads an outlier over its neighbours (HALO, Ashkboos and others, arXiv 2501.02625). Each block
of 256 is then scaled so that its largest value is 127, and rounded. A block's sum of products is exact in 32 bits.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiletune.engine.kernels.arrays import Floats

GROUP, BLOCK = 32, 256

_PLACES = np.arange(GROUP)
# Without these, the rotation would gather the common offset of 32 values into one large value.
_SIGNS = (1 - 2 * ((_PLACES & _PLACES >> 1 ^ _PLACES >> 2 & _PLACES >> 3) & 1)).astype(np.float32)
_UNIT = np.float32(1 / 127 / GROUP**0.5)
_SMALLEST_TOP = np.float32(2.0**-100)


class Int8Rows(NamedTuple):
    """Holds rotated rows. Each is padded with zeros to whole blocks."""

    integers: NDArray[np.int8]  # (rows, blocks, BLOCK)
    units: Floats  # (rows, blocks): what an integer of 1 stands for, or NaN where a value was not finite


def to_int8(x: Floats) -> Int8Rows:
    """Rotates and rounds each row of a matrix, whose values have been rounded to bfloat16."""
    values = np.pad(x, ((0, 0), (0, -x.shape[1] % BLOCK))).reshape(-1, GROUP) * _SIGNS
    with np.errstate(all="ignore"):
        for apart in (1, 2, 4, 8, 16):
            first, second = values.reshape(-1, 2, apart).swapaxes(0, 1)
            values = np.stack([first + second, first - second], axis=1)
        values = values.reshape(len(x), -1, BLOCK)
        top = np.maximum(np.abs(values).max(axis=2), _SMALLEST_TOP)
        integers = np.rint(values.astype(np.float64) * (127 / top)[..., None]).astype(np.int8)
    return Int8Rows(integers, np.where(np.isfinite(top), top * _UNIT, np.float32(np.nan)))


def add_block(sums: Floats, block_sums: NDArray[np.int32], row_units: Floats, column_units: Floats) -> Floats:
    """Returns float32 sums with one block's integer sums added. The last product and the sum are rounded together."""
    scaled = block_sums.astype(np.float32) * row_units[:, None]
    return (scaled.astype(np.float64) * column_units + sums).astype(np.float32)


def product(a: Floats, b: Floats) -> Floats:
    """Returns a · b through 8-bit integers, for factors that have been rounded to bfloat16."""
    left, right = to_int8(a), to_int8(b.T)
    sums = np.zeros((len(a), b.shape[1]), np.float32)
    for block in range(left.units.shape[1]):
        whole = left.integers[:, block].astype(np.float32) @ right.integers[:, block].T.astype(np.float32)  # under 2²⁴
        sums = add_block(sums, whole.astype(np.int32), left.units[:, block], right.units[:, block])
    return sums
