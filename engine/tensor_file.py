"""Reading and writing safetensors files, one tensor at a time.

The `safetensors` package checks a file's header. It reads a tensor, or any slice of one, only whole and into memory of
its own, which would add the largest tensor to a run's peak. It writes only from memory and only to a path. So the
bytes themselves are read and written here.
"""

import json
import math
import os
import weakref
from collections.abc import Callable, Container, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open

from tiletune.engine.errors import ModelError, StorageError
from tiletune.engine.kernels.arrays import Array, Floats
from tiletune.engine.kernels.bfloat16 import BFLOAT16, largest_magnitude
from tiletune.engine.operating_system import read_at

Shape = tuple[int, ...]

_DTYPES: dict[str, np.dtype[Any]] = {"F32": np.dtype("<f4"), "F16": np.dtype("<f2"), "BF16": BFLOAT16}
_PIECE = 1 << 18  # elements


class Entry(NamedTuple):
    dtype: str
    shape: Shape
    start: int


class TensorFile:
    """An open file, which stays readable whatever becomes of its path. Its header is checked as it is opened."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("rb", buffering=0)
        weakref.finalize(self, self._file.close)
        self._version = self._current_version()
        try:
            safe_open(path, "numpy", backend="pread")
        except SafetensorError as error:
            raise self._damaged(str(error)) from error
        length = int.from_bytes(self._file.read(8), "little")
        header = json.loads(self._file.read(length))
        self.metadata: dict[str, str] = header.pop("__metadata__", None) or {}
        self.entries = {
            name: Entry(fields["dtype"], tuple(fields["shape"]), 8 + length + fields["data_offsets"][0])
            for name, fields in header.items()
        }

    def shape_of(self, name: str) -> Shape:
        if name not in self.entries:
            raise self._damaged(f"it lacks {name}")
        return self.entries[name].shape

    def read(self, name: str, out: Array | None = None) -> Floats:
        """Returns a tensor in float32, or in `out` if that is given."""
        out = np.empty(self.entries[name].shape, np.float32) if out is None else out
        flat = out.reshape(-1)
        if flat.size <= _PIECE:
            self._read_part(name, flat, 0)
            return out
        half = flat.size // 2
        with ThreadPoolExecutor(1) as beside:  # most of the time goes to fresh pages, which two threads get sooner
            second = beside.submit(self._read_part, name, flat[half:], half)
            self._read_part(name, flat[:half], 0)
        second.result()
        return out

    def read_rows(self, name: str, rows: slice) -> Floats:
        """Returns consecutive rows of a matrix in float32."""
        width = self.entries[name].shape[1]
        out = np.empty((rows.stop - rows.start, width), np.float32)
        self._read_part(name, out.reshape(-1), rows.start * width)
        return out

    def _read_part(self, name: str, part: Array, offset: int) -> None:
        """Reads a tensor's elements from `offset` on, a piece at a time."""
        dtype, _, start = self.entries[name]
        if dtype not in _DTYPES:
            message = f"The tensor {name} in {self.path.name} is {dtype}. Use weights in F32, F16 or BF16"
            raise ModelError(f"{message}, not quantised ones.", param="model", code="unsupported_model")
        for first in range(0, part.size, _PIECE):
            piece = part[first : first + _PIECE]
            stored = piece if piece.dtype == _DTYPES[dtype] else np.empty(piece.size, _DTYPES[dtype])
            position = start + (offset + first) * stored.itemsize
            count = read_at(self._file, stored.view(np.uint8).data, position)
            if count != stored.nbytes or self._current_version() != self._version:
                raise StorageError(f"{self.path.name} was changed while it was being read. Try again.")
            if stored is not piece:
                piece[:] = stored
            if not math.isfinite(largest_magnitude(piece)):
                raise self._damaged(f"{name} holds numbers that are not finite")

    def _current_version(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns

    def _damaged(self, cause: str) -> ModelError:
        return ModelError(f"{self.path.name} is damaged: {cause}. Download or copy the model again.", param="model")


def encode(
    shapes: Mapping[str, Shape],
    read: Callable[[str], Array],
    metadata: Mapping[str, str] | None = None,
    narrow: Container[str] = (),
) -> Iterator[memoryview]:
    """Yields a file in pieces: its header, and each tensor as `read` gives it. All but the `narrow` are float32."""
    yield memoryview(header(shapes, metadata, narrow=narrow))
    for name in shapes:
        yield from _pieces(read(name), _DTYPES["BF16" if name in narrow else "F32"])


def header(
    shapes: Mapping[str, Shape], metadata: Mapping[str, str] | None, dtype: str = "F32", narrow: Container[str] = ()
) -> bytes:
    """Returns what precedes a file's tensors: 8 bytes of length, and a JSON object that says where each tensor lies."""
    fields: dict[str, Any] = {"__metadata__": {"format": "pt", **(metadata or {})}}
    end = 0
    for name, shape in shapes.items():
        own = "BF16" if name in narrow else dtype
        start, end = end, end + _DTYPES[own].itemsize * math.prod(shape)
        fields[name] = {"dtype": own, "shape": shape, "data_offsets": (start, end)}
    text = json.dumps(fields, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def _pieces(tensor: Array, dtype: np.dtype[Any]) -> Iterator[memoryview]:
    """Yields a tensor's bytes, a megabyte at a time."""
    flat = np.ascontiguousarray(tensor, dtype).reshape(-1)
    for first in range(0, flat.size, _PIECE):
        yield flat[first : first + _PIECE].view(np.uint8).data
