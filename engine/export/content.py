"""Makes a file's content only as it is read, a few rows of a tensor at a time."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from tiletune.engine import tensor_file
from tiletune.engine.export.options import ExportDtype
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.kernels.bfloat16 import to_bfloat16
from tiletune.engine.kernels.quantized import quantize, row_pieces
from tiletune.engine.models.weights import Weights
from tiletune.engine.tensor_file import Shape, TensorFile


@dataclass(frozen=True)
class Content:
    """Yields a file's bytes in pieces, once."""

    pieces: Iterable[bytes]
    size_bytes: int  # without a header or checksums, if the file has them

    @classmethod
    def of(cls, content: bytes) -> "Content":
        return cls([content], len(content))

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.pieces)


def rows_of(
    weights: Weights, name: str, rearrange: Callable[[str, Floats], Floats] = lambda _, tensor: tensor
) -> Iterator[Floats]:
    """Yields a tensor a few rows at a time, with any adapter fused.

    An embedding or a head can take a gigabyte. It has no adapter and needs no `rearrange`, so it is never read whole.
    """
    shape = weights.shapes[name]
    if len(shape) == 2 and name not in weights.linear_layers:
        yield from (weights.read_rows(name, rows) for rows in row_pieces(shape))
    else:
        matrix = np.atleast_2d(rearrange(name, weights.read(name)))
        yield from (np.ascontiguousarray(matrix[rows]) for rows in row_pieces(matrix.shape))


def to_bytes(rows: Floats, dtype: ExportDtype, *, dither: bool) -> bytes:
    """Rounds some rows to a dtype. `dither` keeps, on average, the small updates of weights that came in bfloat16."""
    if dtype == "float32":
        return rows.tobytes()
    if dtype == "bfloat16":
        return to_bfloat16(rows, dither=dither).tobytes()
    return quantize(rows, dtype).blocks.tobytes()


def safetensors(
    shapes: Mapping[str, Shape],
    rows: Callable[[str], Iterable[Floats]],
    dtype: ExportDtype,
    metadata: Mapping[str, str],
    *,
    dither: bool = False,
) -> Content:
    """Returns a safetensors file in float32 or bfloat16."""
    code, item_bytes = {"float32": ("F32", 4), "bfloat16": ("BF16", 2)}[dtype]

    def pieces() -> Iterator[bytes]:
        yield tensor_file.header(shapes, metadata, code)
        for name in shapes:
            yield from (to_bytes(piece, dtype, dither=dither) for piece in rows(name))

    return Content(pieces(), item_bytes * sum(map(math.prod, shapes.values())))


def copy_of(file: TensorFile) -> Content:
    """Returns an open file's tensors in float32, whatever has become of its path."""
    shapes = {name: entry.shape for name, entry in file.entries.items()}
    return safetensors(shapes, lambda name: [file.read(name)], "float32", file.metadata)
