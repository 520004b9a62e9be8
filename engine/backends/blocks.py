"""Holds a frozen weight in quantised blocks, which every backend multiplies as they are."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from tiletune.engine.backends.weight import Use, Weight
from tiletune.engine.kernels.arrays import Factor, Floats
from tiletune.engine.kernels.quantized import BLOCK_BYTES, BLOCK_VALUES, Quantization, Quantized, quantize, row_pieces

_READ_AT_ONCE = 1 << 18  # values


def block_kind(asked: Quantization | None, use: Use, width: int) -> Quantization | None:
    """Returns the blocks in which a matrix is held, if any. `width` counts a layer's inputs, or a table's columns.

    Tables suffer most from rounding, and so always get eight bits. A row that is no whole number of blocks is not
    quantised, as in llama.cpp.
    """
    if not asked or width % BLOCK_VALUES:
        return None
    return asked if use == "linear" else "q8_0"


def hold_in_blocks(
    read_rows: Callable[[slice], Floats],
    shape: tuple[int, ...],
    use: Use,
    kind: Quantization,
    *,
    transposed: bool,
    threads: int,
) -> Weight:
    """Quantises a stored matrix as it is read, so that only a piece of it is ever wide.

    A linear layer's blocks run along its inputs, however it is stored.
    """
    rows_are_inputs = use == "linear" and not transposed
    held = Quantized.empty(shape[::-1] if rows_are_inputs else shape, kind)

    def convert(rows: slice) -> None:
        values = read_rows(rows)
        if rows_are_inputs:
            first, end = (row // BLOCK_VALUES * BLOCK_BYTES[kind] for row in (rows.start, rows.stop))
            held.blocks[:, first:end] = quantize(values.T, kind).blocks
        else:
            held.blocks[rows] = quantize(values, kind).blocks

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(convert, row_pieces(shape, _READ_AT_ONCE, BLOCK_VALUES)))
    return Weight(Factor(held, transposed=use == "linear"), is_head=use == "head")
