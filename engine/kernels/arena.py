"""Memory for arrays that come and go at every step.

malloc hands large blocks back to the system, and a fresh page costs more than the arithmetic done on it. The
arena keeps its pages, asks for huge ones, and reuses the lowest free address, so that it stays as small as the
step's peak. An array's bytes are free again once it and all its views are gone.
"""

import math
import mmap
import sys
import weakref
from bisect import bisect
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tiletune.engine.kernels.arrays import Array
from tiletune.engine.operating_system import map_pages

_REGION_BYTES = 1 << 30  # of address space; a page takes memory only once it is written
_ALIGNMENT = 64
_SMALL_VALUES = 4096  # malloc keeps the pages of so small an array, and is quicker


class _Region:
    def __init__(self, size: int) -> None:
        self.memory = map_pages(size)
        if sys.platform == "linux":
            with suppress(AttributeError, OSError):  # a Python or a kernel without huge pages
                self.memory.madvise(mmap.MADV_HUGEPAGE)
        self._gaps = [(0, size)]  # (start, end), in order

    def take(self, size: int) -> int | None:
        for place, (start, end) in enumerate(self._gaps):
            if end - start >= size:
                self._gaps[place : place + 1] = [(start + size, end)] if end - start > size else []
                return start
        return None

    def give_back(self, start: int, end: int) -> None:
        first = last = bisect(self._gaps, (start, end))
        if last < len(self._gaps) and self._gaps[last][0] == end:
            end, last = self._gaps[last][1], last + 1
        if first and self._gaps[first - 1][1] == start:
            start, first = self._gaps[first - 1][0], first - 1
        self._gaps[first:last] = [(start, end)]


class Arena:
    """Allocates arrays for one thread."""

    def __init__(self) -> None:
        self._regions: list[_Region] = []
        self._lent: dict[int, tuple[weakref.ref[Any], _Region, int, int]] = {}
        self._dropped: list[weakref.ref[Any]] = []

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        return np.empty(shape, dtype) if math.prod(shape) <= _SMALL_VALUES else self.aligned(shape, dtype)

    def aligned(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        """Returns an array that starts on a cache line."""
        while self._dropped:
            _, region, start, end = self._lent.pop(id(self._dropped.pop()))
            region.give_back(start, end)
        size = (math.prod(shape) * np.dtype(dtype).itemsize // _ALIGNMENT + 1) * _ALIGNMENT
        region, start = self._find(size)
        array: Array = np.ndarray(shape, dtype, region.memory, start)
        watcher = weakref.ref(array, self._dropped.append)
        self._lent[id(watcher)] = watcher, region, start, start + size
        return array

    def _find(self, size: int) -> tuple[_Region, int]:
        for region in self._regions:
            if (start := region.take(size)) is not None:
                return region, start
        try:
            self._regions.append(_Region(max(size, _REGION_BYTES)))
        except OSError as error:
            raise MemoryError(str(error)) from error
        return self._find(size)
