"""Emulates one multiply-add instruction of a core, which adds eight products to each of its sums.

Subnormal values are kept. That is a guess about the device.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiletune.engine.kernels.arrays import Floats

DEPTH = 8


def xdna1_multiply_add(sums: Floats, a: Floats, b: Floats) -> Floats:
    """Returns `sums + a @ b`, rounded as XDNA1 rounds it.

    Each sum and its eight exact products are aligned to the largest exponent among them, and rounded to 24 bits with
    ties to even. They are then added, and normalised once.
    """
    terms = np.empty((DEPTH + 1, *sums.shape))
    terms[0] = sums
    np.multiply(a.T[:, :, None], b[:, None, :], out=terms[1:], dtype=np.float64)
    _, exponent = np.frexp(np.abs(terms).max(axis=0))
    unit = np.ldexp(1.0, exponent - 24)
    total: NDArray[np.float64] = np.rint(terms / unit).sum(axis=0) * unit
    return total.astype(np.float32)


def xdna2_multiply_add(sums: Floats, a: Floats, b: Floats) -> Floats:
    """Returns `sums + a @ b`, with both factors first converted to bfp16, as on XDNA2.

    The products are then whole numbers times one scale, so they add exactly.
    """
    return (sums + to_bfp16(a, axis=1) @ to_bfp16(b, axis=0)).astype(np.float32)


def to_bfp16(x: Floats, axis: int) -> NDArray[np.float64]:
    """Rounds values to bfp16, a block floating-point format.

    The values along `axis` share their largest exponent e, and each becomes an 8-bit integer times 2^e / 64.
    """
    _, exponent = np.frexp(np.abs(x).max(axis=axis, keepdims=True))
    unit = np.ldexp(1.0, exponent - 7)
    blocked: NDArray[np.float64] = np.clip(np.rint(x / unit), -128, 127) * unit
    return blocked


def int8_multiply_add(sums: NDArray[np.int32], a: NDArray[np.int32], b: NDArray[np.int32]) -> NDArray[np.int32]:
    """Returns `sums + a @ b`, which is exact on both devices."""
    return sums + a @ b


MULTIPLY_ADD: dict[str, Callable[[NDArray[Any], NDArray[Any], NDArray[Any]], NDArray[Any]]] = {
    "bfloat16": xdna1_multiply_add,
    "bfp16": xdna2_multiply_add,
    "int8": int8_multiply_add,
}
