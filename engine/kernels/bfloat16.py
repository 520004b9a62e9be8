"""Rounding to bfloat16, which is the upper half of a float32."""

import numpy as np
from ml_dtypes import bfloat16
from numpy.typing import NDArray

from tiletune.engine.kernels.arrays import Array, Factor, Floats

BFLOAT16 = np.dtype(bfloat16)

_PIECE = 1 << 16  # elements converted at a time, so that the temporaries stay in the cache


def to_float32(x: Array) -> Floats:
    return x.astype(np.float32, copy=False)


def to_bfloat16(x: Array, *, centre: Floats | None = None, dither: bool = False) -> Array:
    """Rounds a matrix to the nearest with ties to even, or with `dither` by a fixed offset for each element.

    Weights that were stored in bfloat16 all start in the middle of a rounding interval, so rounding to the nearest
    would hide their first updates. Adding a hash of the position and then truncating is right on average.
    """
    if x.dtype == BFLOAT16:
        return x
    out = np.empty(x.shape, BFLOAT16)
    rows = max(1, _PIECE // x.shape[1])
    for first in range(0, len(x), rows):
        piece = x[first : first + rows]
        if centre is not None:
            piece = piece - centre
        if dither:
            bits = piece.view(np.uint32) + _dither(first, *piece.shape)
            out.view(np.uint16)[first : first + rows] = bits >> 16
        else:
            out[first : first + rows] = piece
    return out


def rounded(x: Array | Factor) -> Floats:
    """Returns, in float32, the values that the `npu` backend multiplies."""
    if not isinstance(x, Factor):
        return to_float32(to_bfloat16(x))
    values = to_float32(to_bfloat16(x.values[:], centre=x.centre, dither=x.dither))
    return values.T if x.transposed else values


def largest_magnitude(x: Array) -> float:
    """Returns the largest absolute value, or NaN. It compares the bits, since numpy is slow to compare bfloat16."""
    signed, unsigned = (x.view(f"{kind}{x.itemsize}") for kind in "iu")
    bits = max(int(signed.max()), int(unsigned.max()) + int(np.iinfo(signed.dtype).min))
    return float(np.array([bits], signed.dtype).view(x.dtype)[0])


def round_moment(x: Floats, step: int) -> Array:
    """Rounds up or down so as to be right on average. To the nearest, a moment's decay by 0.999 would be lost.

    The offsets are a Weyl sequence along the elements and along the steps, as in c/adamw.h, so a run can repeat them.
    """
    places = np.arange(x.size, dtype=np.uint32).reshape(x.shape)
    offsets = (places * np.uint32(0xC13FA9A9) + np.uint32(step * 0x9E3779B1 % 2**32)) >> 16
    out = np.empty(x.shape, BFLOAT16)
    out.view(np.uint16)[...] = (x.view(np.uint32) + offsets) >> 16
    return out


def _dither(first_row: int, rows: int, columns: int) -> NDArray[np.uint32]:
    """Returns the offsets of some rows. They are a Weyl sequence along each axis, as in c/operand.h."""
    down = np.arange(first_row, first_row + rows, dtype=np.uint32) * np.uint32(0xC13FA9A9)
    across = np.arange(columns, dtype=np.uint32) * np.uint32(0x9E3779B1)
    return ((down[:, None] + across) >> 16).astype(np.uint32, copy=False)
