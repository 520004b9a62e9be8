"""Runs a matmul tile by tile, moving real data through the emulated shims, memory tiles and cores.

It is slow. Tests use it as the oracle for the fast kernels' numbers and for the ledger's counts, so it counts only
what it sees move and takes no count from the plan.
"""

from collections import Counter

import numpy as np

from tiletune.engine.kernels import int8
from tiletune.engine.kernels.arrays import Array, Floats
from tiletune.engine.kernels.bfloat16 import rounded, to_bfloat16
from tiletune.engine.npu.devices import ROWS
from tiletune.engine.npu.options import FactorType
from tiletune.engine.npu.plan import Design, Plan, plan_for
from tiletune.engine.npu.report import Sides
from tiletune.engine.npu.tiles import Core, MemoryTile, Pattern, Shim, Words


class TileArray:
    """Emulates the whole array for one design, and counts the traffic through it."""

    def __init__(self, design: Design) -> None:
        self._design = design
        self._columns = range(design.device.columns)
        self._shims = [Shim() for _ in self._columns]
        self.counted: Counter[str] = Counter()  # the fields of Traffic, and "reconfigurations"
        self._lay_out(design)

    def matmul(self, a: Floats, b: Floats, factor_type: FactorType = "bfloat16") -> Floats:
        """Returns `a @ b` as the device would compute it.

        This is the host's part of a call. It rounds the factors, with A stored by rows and B by columns. In int8 it
        keeps their units, and applies them to the sums that the array returns for each block.
        """
        plan = plan_for(self._design.for_type(factor_type), (len(a), len(b), b.shape[1]))
        if factor_type == "bfloat16":
            return self._run(plan, to_bfloat16(a)[None], to_bfloat16(b).T[None]).view(np.float32).squeeze(0)
        left, right = int8.to_int8(rounded(a)), int8.to_int8(rounded(b).T)
        blocks = self._run(plan, left.integers.swapaxes(0, 1), right.integers.swapaxes(0, 1)).view(np.int32)
        sums = np.zeros(blocks.shape[1:], np.float32)
        for block, row_units, column_units in zip(blocks, left.units.T, right.units.T, strict=True):
            sums = int8.add_block(sums, block, row_units, column_units)
        return sums

    def _lay_out(self, design: Design) -> None:
        """Sets the memory tiles and the cores up for one type of factors."""
        self._laid_out = design
        self._shape: Sides | None = None
        self.memory_tiles = [MemoryTile(design) for _ in self._columns]
        self.cores = {(row, column): Core(design) for row in range(ROWS) for column in self._columns}

    def _run(self, plan: Plan, a: Array, b: Array) -> Words:
        """Pads the factors' blocks into shared buffers, runs the plan's dispatches, and returns a C for each block."""
        if plan.design != self._laid_out:
            self._lay_out(plan.design)
        M, _, N = plan.padded
        shared_a, shared_b = _shared_buffer(a, M, plan.depth), _shared_buffer(b, N, plan.depth)
        parts, first = [], 0
        for shape in plan.dispatches:
            parts.append(self._dispatch(shape, shared_a.ravel(), shared_b[:, first : first + shape[2]].ravel()))
            first += shape[2]
        return np.concatenate(parts, axis=2)[:, : a.shape[1], : b.shape[1]]

    def _dispatch(self, shape: Sides, a: Words, b: Words) -> Words:
        """Streams one padded product through the array, a block of C at a time, and returns C.

        The blocks along K lie one under another, in A and in C, so they are only more blocks of rows.
        """
        design, columns = self._laid_out, len(self._columns)
        (M, K, N), (m, k, n) = shape, design.tile
        depth = design.k_block or K
        row_blocks, column_blocks = K // depth * M // (ROWS * m), N // (columns * n)
        row_words, tile_words = design.words(depth), design.words(k)
        if shape != self._shape:
            self._shape = shape
            self.counted["reconfigurations"] += 1
            for core in self.cores.values():
                core.configure(depth // k, row_blocks * column_blocks)
        self.counted["dispatches"] += 1

        c = np.zeros(K // depth * M * N, np.uint32)
        programs = [core.run() for core in self.cores.values()]
        c_pattern = (row_blocks, ROWS * m * N), (column_blocks, columns * n), (ROWS * m, N), (n, 1)
        c_streams = [shim.transfer(Pattern(c_pattern, column * n)) for column, shim in enumerate(self._shims)]
        a_pattern = (column_blocks, 0), (depth // k, tile_words), (m, row_words), (tile_words, 1)
        b_pattern = (depth // k, tile_words), (n, row_words), (tile_words, 1)
        for row_block in range(row_blocks):
            k_block = row_block * ROWS * m // M
            a_streams = [
                self._shims[row].transfer(Pattern(a_pattern, (row_block * ROWS + row) * m * row_words))
                for row in range(ROWS)
            ]
            for column_block in range(column_blocks):
                first_column = k_block * N + column_block * columns * n
                b_streams = [
                    shim.transfer(Pattern(b_pattern, (first_column + column * n) * row_words))
                    for column, shim in enumerate(self._shims)
                ]
                complete = False
                while not complete:
                    for row, stream in enumerate(a_streams):
                        self._feed_row(row, a[next(stream)])
                    for column, stream in enumerate(b_streams):
                        self._feed_column(column, b[next(stream)])
                    done = [next(program) for program in programs]
                    self.counted["tile_products"] += len(done)
                    complete = all(done)
                for column, stream in enumerate(c_streams):
                    c[next(stream)] = self._drain_column(column)
        return c.reshape(-1, M, N)

    def _feed_row(self, row: int, words: Words) -> None:
        memory = self.memory_tiles[row]
        memory.a.fill()[:] = words
        self.counted["a_bytes"] += words.nbytes
        retiled = memory.a.empty()[memory.a_order]
        for column in self._columns:
            self.cores[row, column].a.fill()[:] = retiled

    def _feed_column(self, column: int, words: Words) -> None:
        memory = self.memory_tiles[column]
        memory.b.fill()[:] = words
        self.counted["b_bytes"] += words.nbytes
        retiled = memory.b.empty()[memory.b_order]
        for row in range(ROWS):
            self.cores[row, column].b.fill()[:] = retiled

    def _drain_column(self, column: int) -> Words:
        memory = self.memory_tiles[column]
        for row, part in enumerate(memory.c.fill().reshape(ROWS, -1)):
            part[memory.c_order] = self.cores[row, column].c.empty()
            self.counted["output_tiles"] += 1
        joined = memory.c.empty()
        self.counted["c_bytes"] += joined.nbytes
        return joined


def _shared_buffer(blocks: Array, rows: int, columns: int) -> Words:
    """Pads each of a factor's blocks with zeros, and returns them as the 32-bit words that a DMA moves."""
    padded = np.zeros((len(blocks), rows, columns), blocks.dtype)
    padded[:, : blocks.shape[1], : blocks.shape[2]] = blocks
    return padded.view(np.uint32)
