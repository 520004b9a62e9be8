"""Defines what the readers yield, and how they report places, skipped records and what they detected."""

import collections
import errno
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tiletune.engine.data.options import Format
from tiletune.engine.data.summary import Place, Tally
from tiletune.engine.errors import DataError
from tiletune.engine.text.chat import Message

Unit = Literal["line", "row", "record"]

PLACES_SHOWN = 20
MAX_RECORD_CHARS = 16 << 20
_MORE = "There are more than these. Mend them to see the rest."


class Where(NamedTuple):
    """Names a place in the user's data: a file and, if known, a line, row or record in it."""

    file: str
    unit: Unit | None = None
    number: int = 0

    def at(self, unit: Unit, number: int) -> "Where":
        return Where(self.file, unit, number)

    def __str__(self) -> str:
        return f"{self.file}, {self.unit} {self.number}" if self.unit else self.file

    def error(self, cause: str, param: str | None = None) -> DataError:
        return DataError(f"{self}: {cause}", param=param)

    def too_long(self) -> DataError:
        return self.error(
            f"a record is over {MAX_RECORD_CHARS:,} characters. Split it, or upload long documents as text files."
        )


def raise_if_the_machine_failed(error: Exception) -> None:
    """Raises an error again if it is the machine's fault and not the file's.

    A damaged zip causes an OSError too: one with no number from bzip2, or EINVAL from a seek to a wrong offset.
    """
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)):
        raise error


@contextmanager
def blaming_the_file(where: Where, cause: str, errors: tuple[type[Exception], ...] = (Exception,)) -> Iterator[None]:
    """Turns a library's errors on a damaged file into one that names a cure. Their text fills the {} in `cause`."""
    try:
        yield
    except DataError:
        raise
    except errors as error:
        raise_if_the_machine_failed(error)
        raise where.error(cause.format(error)) from error


class Document(NamedTuple):
    """Holds a text of which every token is trained. It comes in chunks, so it may be of any length."""

    where: Where
    chunks: Iterable[str]  # to be read before the next item is asked for

    def whole_text(self) -> str | None:
        """Reads the chunks and joins them. Returns None if they hold more than a record may."""
        chunks, chars = [], 0
        for chunk in self.chunks:
            chunks.append(chunk)
            if (chars := chars + len(chunk)) > MAX_RECORD_CHARS:
                return None
        return "".join(chunks)


class Conversation(NamedTuple):
    """Holds messages, of which only the assistant's replies are trained."""

    where: Where
    messages: list[Message]


Item = Document | Conversation


class Entry(NamedTuple):
    """Holds a table's row or a record as it is in the file, before its columns are given their roles."""

    where: Where
    columns: tuple[str, ...]  # in the file's order, each with a name of its own
    cells: Mapping[str, object]  # a table's empty cells are left out
    build: Callable[[], Item | None]  # gives what is trained, or counts the entry as skipped
    fault: str | None = None  # why it is skipped whatever the roles are
    in_table: bool = False
    headings: Mapping[str, str] = {}  # by column, the header's cell as it was typed
    as_typed: Mapping[str, str] = {}  # the cells whose line ends were not LF in the file
    header_row: int | None = None  # the number of the table's header, if it has one
    hidden: bool = False  # in its worksheet


class Header(NamedTuple):
    """Comes before a table's entries, so that columns which cannot be trained are refused before any row is."""

    check: Callable[[], object]


Found = Document | Entry | Header


@dataclass
class Counter:
    """Counts skipped or trimmed examples, and remembers the places of the first few."""

    count: int = 0
    places: list[Place] = field(default_factory=list)
    reasons: collections.Counter[str] = field(default_factory=collections.Counter)  # the first few, with their counts

    def add(self, where: Where, reason: str) -> None:
        self.count += 1
        if reason in self.reasons or len(self.reasons) < PLACES_SHOWN:
            self.reasons[reason] += 1
        if len(self.places) < PLACES_SHOWN:
            location = f"{where.unit} {where.number}" if where.unit else None
            self.places.append(Place(file=where.file, location=location, reason=reason))

    def tally(self) -> Tally:
        return Tally(count=self.count, places=tuple(self.places))


@dataclass
class Findings:
    """Collects what the readers detected, skipped and noted. In a zip, each field is set by the first member to have
    it.
    """

    format: Format | None = None
    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = None
    sheets: tuple[str, ...] | None = None
    columns: tuple[str, ...] | None = None
    text_column: str | None = None
    prompt_column: str | None = None
    completion_column: str | None = None
    label_column: str | None = None
    label_separator: str | None = None
    answer_columns: tuple[str, ...] | None = None
    header: bool | None = None
    prompt_template: str | None = None
    context_columns: tuple[str, ...] | None = None
    skipped: Counter = field(default_factory=Counter)
    unreadable: dict[str, DataError] = field(default_factory=dict)  # the members of a zip that are skipped whole
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def detect(self, **found: object) -> None:
        """Sets each of the given fields, unless it is already set."""
        for name, value in found.items():
            if getattr(self, name) is None:
                setattr(self, name, value)

    def note(self, where: Where, text: str) -> None:
        """Tells the user of a guess or an oddity that loses nothing."""
        _add_once(self.notes, where, text)

    def warn(self, where: Where, text: str) -> None:
        """Tells the user that something which would change what is learnt is lost, and how to keep it."""
        _add_once(self.warnings, where, text)


def _add_once(messages: list[str], where: Where, text: str) -> None:
    """Adds a message at the first place in each file that it applies to. A full list ends by saying so.

    A full list still takes a message that is unlike all others, so that one about many files does not hide the rest.
    """
    alike = [old for old in messages if old.endswith(text)]
    if any(old.startswith((f"{where.file}:", f"{where.file},")) for old in alike):
        return
    listed = len(messages) - (messages[-1:] == [_MORE])
    if listed < (PLACES_SHOWN if alike else 2 * PLACES_SHOWN):
        messages.insert(listed, f"{where}: {text}")
    elif listed == len(messages):
        messages.append(_MORE)


Read = Callable[[Findings], Iterator[Item]]  # yields a file's examples, each time anew
