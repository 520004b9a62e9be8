"""Keeps what a labeling's processes make of its upload: its rows, their order, their vectors and the rows on offer.

Each file's name holds the version of its format. One that is lost or damaged counts as not yet made.
"""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from pydantic import ValidationError

from tiletune.app.store.records import LabelingRecord
from tiletune.engine import durable
from tiletune.engine.errors import StorageError
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.labelling.learner import Standing
from tiletune.engine.labelling.suspects import Answer, Confused
from tiletune.engine.record import Record

_ROWS, _ORDER, _OFFER = "rows.v1.jsonl", "order.v1.json", "offer.v1.json"

_Stored = TypeVar("_Stored", bound=Record)


class StoredRow(Record):
    number: int
    first: int  # the first row with the same text, under which an answer is stored
    text: str
    labels: Answer | None  # which the file gives it
    cells: dict[str, str]
    location: str
    is_hidden: bool


class Order(Record):
    """Lists the rows with which each different text first occurs, in a seeded random order."""

    labelled: list[int]
    kept_apart: list[int]  # drawn before any row is answered, so that the choice of useful rows cannot bias them
    unlabelled: list[int]
    offsets: list[int]  # of every row in its file, and of that file's end


class Offered(NamedTuple):
    row: int
    first: int
    suggestions: tuple[tuple[Answer, float | None], ...] = ()  # each with its probability, the likeliest first
    suspicion: float | None = None
    twin: int | None = None  # a row that says nearly the same, and has another answer


class Offer(Record):
    """Lists the rows that are most worth a person's time."""

    rows: list[Offered] | None = None  # None until there is a first fit
    revision: int = 0  # of the labeling whose answers it knows
    embedded: int = 0
    to_embed: int = 0
    is_complete: bool = False  # whether only new answers could change it
    standing: Standing | None = None
    confused: tuple[Confused, ...] = ()
    near_duplicates: int = 0

    def is_final_for(self, labeling: LabelingRecord) -> bool:
        """Tells whether nothing is left to do until the labeling changes. A check or a review never learns."""
        return self.is_complete and (labeling.settings.kind != "label" or self.revision == labeling.revision)


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def order(self) -> Order | None:
        """Returns None unless the rows are whole too."""
        with suppress(FileNotFoundError):
            if (order := self._read(_ORDER, Order)) and (self.path / _ROWS).stat().st_size == order.offsets[-1]:
                return order
        return None

    def offer(self) -> Offer:
        return self._read(_OFFER, Offer) or Offer()

    def rows(self, order: Order, numbers: Iterable[int] | None = None) -> Iterator[StoredRow]:
        """Yields some rows, or all."""
        with durable.storage_errors(self.path), (self.path / _ROWS).open("rb") as file:
            for number in range(1, len(order.offsets)) if numbers is None else numbers:
                file.seek(order.offsets[number - 1])
                try:
                    yield StoredRow.model_validate_json(file.readline())
                except ValidationError:  # its message would put the user's text in the log
                    (self.path / _ORDER).unlink(missing_ok=True)
                    raise StorageError("The labeling's rows were damaged, and are read again. Try again.") from None

    def write_rows(self, rows: Iterable[StoredRow], **lists: list[int]) -> None:
        with self._new(_ROWS) as path, path.open("wb") as file:
            sizes = [file.write(row.model_dump_json().encode() + b"\n") for row in rows]
        with self._new(_ORDER) as path:
            path.write_text(Order(offsets=[0, *accumulate(sizes)], **lists).model_dump_json(), encoding="utf-8")

    def write_offer(self, offer: Offer) -> None:
        with self._new(_OFFER) as path:
            path.write_text(offer.model_dump_json(), encoding="utf-8")

    def vectors(self, model: str, numbers: Sequence[int]) -> Floats | None:
        """Returns the vectors that `write_vectors` stored for just these rows and these exact weights."""
        with suppress(FileNotFoundError, ValueError, EOFError):
            vectors: Floats = np.load(self.path / _vectors_name(model, numbers))
            if np.allclose(np.linalg.norm(vectors, axis=1), np.ones(len(numbers)), atol=0.01):
                return vectors
        return None

    def write_vectors(self, model: str, numbers: Sequence[int], vectors: Floats) -> None:
        with self._new(_vectors_name(model, numbers)) as path, path.open("wb") as file:
            np.save(file, vectors)

    def size_bytes(self) -> int:
        with suppress(OSError):
            return sum(path.stat().st_size for path in self.path.iterdir())
        return 0

    @contextmanager
    def _new(self, name: str) -> Iterator[Path]:
        """Yields a path to write. It fails if the folder is gone, and so never brings a deleted one back."""
        with durable.workspace_in(self.path.parent) as workspace, workspace.new_file(self.path / name) as path:
            yield path

    def _read(self, name: str, kind: type[_Stored]) -> _Stored | None:
        with durable.storage_errors(self.path), suppress(FileNotFoundError, ValidationError):
            status = (self.path / name).stat()
            found: _Stored = _parsed(self.path / name, kind, (status.st_ino, status.st_size, status.st_mtime_ns))
            return found
        return None


@lru_cache(maxsize=16)
def _parsed(path: Path, kind: type[Record], _stamp: tuple[int, ...]) -> Any:
    """Reads a file once for as long as it stays the same. Such files hold only numbers, and no text."""
    return kind.model_validate_json(path.read_bytes())


def _vectors_name(model: str, numbers: Sequence[int]) -> str:
    return f"vectors.v1.{numbers[0]}.{zlib.crc32(repr((model, list(numbers))).encode()):08x}.npy"
