"""Tells a listener how far the reading of a job's files has come, while that takes long."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import IO, TypeVar

from tiletune.engine.data.items import Document, Entry, Item

Listener = Callable[[int, int], None]  # takes the bytes that all passes have read, and an estimate of their total
_Each = TypeVar("_Each")

_EVERY_SECONDS = 0.5


class _Meter:
    """Adds up the passes over the files. Until the last ones are known, it expects one more of the current size."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self.due = time.monotonic() + _EVERY_SECONDS
        self.read_bytes = 0  # by the passes that have ended
        self.total_bytes: int | None = None

    def report(self, position: int, size: int) -> None:
        end = self.read_bytes + size
        self._listener(self.read_bytes + position, max(end, self.total_bytes or end + size))
        self.due = time.monotonic() + _EVERY_SECONDS


_meter: ContextVar[_Meter | None] = ContextVar("meter", default=None)


@contextmanager
def reported_to(listener: Listener) -> Iterator[None]:
    """Calls a listener twice a second while files are read. Reading that ends sooner reports nothing."""
    token = _meter.set(_Meter(listener))
    try:
        yield
    finally:
        _meter.reset(token)


def expect_last_passes(paths: Iterable[Path]) -> None:
    """Records that all that is left is to read each of these files once."""
    if meter := _meter.get():
        meter.total_bytes = meter.read_bytes + sum(path.stat().st_size for path in paths)


class Pass:
    """Follows one reading of a file, by the place that its reader has come to."""

    def __init__(self, path: Path) -> None:
        self._path, self._meter = path, _meter.get()
        self._files: list[IO[bytes]] = []
        self._position = 0

    def open(self) -> IO[bytes]:
        """Opens the file, which a reader may do several times."""
        self._files = [*(file for file in self._files if not file.closed), self._path.open("rb")]
        return self._files[-1]

    def following(self, found: Iterator[Item | Entry]) -> Iterator[Item | Entry]:
        """Passes on what the reader yields, and reports in between."""
        return self._following(found, self._meter) if self._meter else found

    def _following(self, found: Iterator[Item | Entry], meter: _Meter) -> Iterator[Item | Entry]:
        size = self._path.stat().st_size
        try:
            for each in self._reporting(found, meter, size):
                if isinstance(each, Document) and isinstance(each.chunks, Iterator):  # which may be all of the file
                    yield Document(each.where, self._reporting(each.chunks, meter, size))
                else:
                    yield each
            self._position = size
        finally:
            meter.read_bytes += min(self._position, size)

    def _reporting(self, pieces: Iterator[_Each], meter: _Meter, size: int) -> Iterator[_Each]:
        for each in pieces:
            if time.monotonic() >= meter.due:
                self._position = max([self._position, *(file.tell() for file in self._files if not file.closed)])
                meter.report(min(self._position, size), size)
            yield each
