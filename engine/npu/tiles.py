"""Emulates the array's three kinds of tile, with their memories and DMAs. A DMA moves 32-bit words."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiletune.engine.kernels.bfloat16 import BFLOAT16
from tiletune.engine.npu.arithmetic import DEPTH, MULTIPLY_ADD
from tiletune.engine.npu.devices import (
    L1_BYTES,
    L2_BYTES,
    MAX_STRIDE_WORDS,
    ROWS,
    SHIM_DESCRIPTORS,
    STACK_BYTES,
)
from tiletune.engine.npu.plan import Design

Words = NDArray[np.uint32]


class HardwareLimitError(Exception):
    """Signals that the array was asked for what the device cannot do, which the planner should have prevented."""


class Pattern(NamedTuple):
    """Describes a DMA's order of access, as a count and a stride in words for each dimension, outermost first."""

    dimensions: tuple[tuple[int, int], ...]
    offset: int = 0

    def addresses(self) -> NDArray[np.intp]:
        addresses = np.array(self.offset)
        for count, stride in self.dimensions:
            addresses = addresses[..., None] + stride * np.arange(count)
        return addresses


def retiling(rows: int, row_words: int, block_rows: int, block_words: int) -> NDArray[np.intp]:
    """Returns the addresses that read a row-major tile as the small blocks which one instruction multiplies."""
    down, across = (rows // block_rows, block_rows * row_words), (row_words // block_words, block_words)
    return Pattern((down, across, (block_rows, row_words), (block_words, 1))).addresses().ravel()


class Ring:
    """Holds one or two buffers, which a producer fills and a consumer empties in turn."""

    def __init__(self, buffers: Words) -> None:
        self._buffers = buffers
        self._filled = self._emptied = 0

    def fill(self) -> Words:
        if self._filled - self._emptied == len(self._buffers):
            raise HardwareLimitError("a buffer was written before it was read")
        self._filled += 1
        buffer: Words = self._buffers[self._filled % len(self._buffers)]
        return buffer

    def empty(self) -> Words:
        if self._filled == self._emptied:
            raise HardwareLimitError("a buffer was read before it was written")
        self._emptied += 1
        buffer: Words = self._buffers[self._emptied % len(self._buffers)]
        return buffer


class Memory:
    """Hands out buffers from one tile's memory, and raises an error if they do not fit."""

    def __init__(self, capacity_bytes: int, reserved_bytes: int = 0) -> None:
        self._words = np.zeros(capacity_bytes // 4, np.uint32)
        self.used_bytes = reserved_bytes

    def ring(self, buffers: int, words: int) -> Ring:
        start, self.used_bytes = self.used_bytes // 4, self.used_bytes + 4 * buffers * words
        if self.used_bytes > self._words.nbytes:
            raise HardwareLimitError(f"{self.used_bytes} bytes in a memory of {self._words.nbytes}")
        return Ring(self._words[start : start + buffers * words].reshape(buffers, words))


class Shim:
    """Connects a column to main memory. It has few DMA descriptors, and reuses each once its transfer is done."""

    def __init__(self) -> None:
        self._descriptors_in_use = 0

    def transfer(self, pattern: Pattern) -> Iterator[NDArray[np.intp]]:
        """Yields the addresses of one tile at a time. A tile is the pattern's two innermost dimensions."""
        if any(stride > MAX_STRIDE_WORDS for _, stride in pattern.dimensions):
            raise HardwareLimitError(f"a stride in {pattern} needs more than 20 bits")
        if self._descriptors_in_use == SHIM_DESCRIPTORS:
            raise HardwareLimitError("a shim has no descriptor left")
        self._descriptors_in_use += 1
        within = Pattern(pattern.dimensions[-2:]).addresses().ravel()
        *starts, last = Pattern(pattern.dimensions[:-2], pattern.offset).addresses().ravel()
        yield from (start + within for start in starts)
        self._descriptors_in_use -= 1
        yield last + within


class MemoryTile:
    """Passes A to a row of cores and B to its own column, and joins that column's C tiles.

    Its DMAs reorder each tile between the layout of main memory and the blocks that a core multiplies.
    """

    def __init__(self, design: Design) -> None:
        (m, k, n), (r, s, t), words = design.tile, design.instruction, design.words
        self.memory = Memory(L2_BYTES)
        self.a, self.b = self.memory.ring(2, words(m * k)), self.memory.ring(2, words(k * n))
        self.c = self.memory.ring(2, ROWS * m * n)
        self.a_order = retiling(m, words(k), r, words(s))
        self.b_order = retiling(n, words(k), t, words(s))  # B is stored column by column
        self.c_order = retiling(m, n, r, t)


class Core:
    """Multiplies tiles of one type, always with the same loop. Of a shape it knows only what `configure` sets."""

    def __init__(self, design: Design) -> None:
        m, k, n = design.tile
        self._design = design
        self.memory = Memory(L1_BYTES, STACK_BYTES)
        self.a, self.b = self.memory.ring(2, design.words(m * k)), self.memory.ring(2, design.words(k * n))
        self.c = self.memory.ring(design.c_buffers, m * n)
        self._k_tiles = self._output_tiles = 0

    def configure(self, k_tiles: int, output_tiles: int) -> None:
        self._k_tiles, self._output_tiles = k_tiles, output_tiles

    def run(self) -> Iterator[bool]:
        """Runs the core's program. Each turn consumes an A tile and a B tile, and yields whether a C tile is done."""
        (m, k, n), (r, s, t) = self._design.tile, self._design.instruction
        is_int8 = self._design.factor_type == "int8"
        multiply_add = MULTIPLY_ADD["int8" if is_int8 else self._design.device.arithmetic]
        stored, summed = (np.dtype(np.int8), np.dtype(np.int32)) if is_int8 else (BFLOAT16, np.dtype(np.float32))
        for _ in range(self._output_tiles):
            c = self.c.fill().view(summed).reshape(m // r, n // t, r, t)
            c[...] = 0
            for remaining in reversed(range(self._k_tiles)):
                a = self.a.empty().view(stored).astype(summed).reshape(m // r, k // s, r, s)
                b = self.b.empty().view(stored).astype(summed).reshape(n // t, k // s, t, s)
                sums = c.swapaxes(1, 2).reshape(m, n)
                for step in range(k // s):  # all of the tile's r × s by s × t products at this k, at once
                    sums = multiply_add(sums, a[:, step].reshape(m, DEPTH), b[:, step].reshape(n, DEPTH).T)
                c[...] = sums.reshape(m // r, r, n // t, t).swapaxes(1, 2)
                yield remaining == 0
