"""Matrices in GGUF's block formats, in which 32 neighbours along a row share one float16 scale.

    q8_0, 34 bytes: the scale d, then 32 int8 q.                                              A value is d · q.
    q4_0, 18 bytes: the scale d, then 16 bytes, with q[i] low and q[i + 16] high in byte i.   A value is d · (q − 8).

The `gguf` package converts both ways, so the bits are llama.cpp's.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

Quantization = Literal["q8_0", "q4_0"]

BLOCK_VALUES = 32
BLOCK_BYTES: dict[Quantization, int] = {"q8_0": 34, "q4_0": 18}

_PIECE = 1 << 17  # values converted at a time, so that the temporaries stay in the cache


@dataclass(frozen=True, eq=False)
class Quantized:
    """A matrix whose rows are whole blocks. Indexing it gives rows in float32."""

    kind: Quantization
    blocks: NDArray[np.uint8]  # one row of bytes for each of the matrix's rows

    @classmethod
    def empty(cls, shape: tuple[int, ...], kind: Quantization) -> Self:
        rows, columns = shape
        if columns % BLOCK_VALUES:
            raise ValueError(f"A row of {columns} values is no whole number of blocks of {BLOCK_VALUES}.")
        return cls(kind, np.empty((rows, columns // BLOCK_VALUES * BLOCK_BYTES[kind]), np.uint8))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.blocks), self.blocks.shape[1] // BLOCK_BYTES[self.kind] * BLOCK_VALUES

    @property
    def nbytes(self) -> int:
        return self.blocks.nbytes

    def __getitem__(self, rows: slice | NDArray[np.int32]) -> NDArray[np.float32]:
        import gguf  # it takes long to import, and most processes never need it

        blocks = self.blocks[rows]
        values = np.empty((len(blocks), self.shape[1]), np.float32)
        for piece in row_pieces(values.shape):
            widened = gguf.dequantize(blocks[piece].reshape(-1), gguf.GGMLQuantizationType[self.kind.upper()])
            values[piece] = widened.reshape(-1, self.shape[1])
        return values


def quantize(values: NDArray[np.float32], kind: Quantization) -> Quantized:
    """Rounds a matrix into blocks. Its width must be a multiple of 32."""
    import gguf

    out = Quantized.empty(values.shape, kind)
    for piece in row_pieces(values.shape):
        blocks = gguf.quantize(values[piece].reshape(-1), gguf.GGMLQuantizationType[kind.upper()])
        out.blocks[piece] = blocks.reshape(-1, out.blocks.shape[1])
    return out


def row_pieces(shape: tuple[int, ...], values: int = _PIECE, multiple: int = 1) -> Iterator[slice]:
    """Cuts a matrix's rows into pieces of about so many values. All but the last have a `multiple` of rows."""
    rows, columns = shape
    size = max(1, values // columns // multiple) * multiple
    for first in range(0, rows, size):
        yield slice(first, min(first + size, rows))
