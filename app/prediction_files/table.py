"""Lays out an evaluation's rows with their predictions, and with the values that its file has for their cells."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import count, islice

from tiletune.app.answering.rows import AnsweredRow
from tiletune.app.planning.survey import Survey
from tiletune.engine.data.formats.grid import Unreadable
from tiletune.engine.data.formats.values import TypedText, UntrainableError, as_text, encodable, unix_lines
from tiletune.engine.data.items import Document, Entry, Findings
from tiletune.engine.data.reading import Source, read_entries
from tiletune.engine.errors import DataError
from tiletune.engine.models.calibration import Threshold
from tiletune.engine.text.task import TaskName

_CONFIDENCE_DIGITS = 6
_WITH_TYPES = ("json", "jsonl", "parquet", "xlsx", "zip")
_NEW_NAMES = ("prediction", "confidence", "needs_review")

# The cells that a row gains: its prediction and confidence, which are None if it was skipped, and with a
# `min_precision` whether it needs review.
Answer = tuple[str | float | bool | None, ...]


class Table:
    """Reads a file's answered `rows`, as often as a writer needs them."""

    def __init__(
        self,
        source: Source,
        survey: Survey | None,
        task: TaskName | None,
        threshold: Threshold | None,
        rows: Callable[[], Iterator[AnsweredRow]],
    ) -> None:
        self.source, self.survey, self.task, self._threshold, self._rows = source, survey, task, threshold, rows
        self.columns = survey.columns if survey else ()
        self.new_names = _new_names(self.columns, _NEW_NAMES if threshold else _NEW_NAMES[:2])
        self.header: list[object] = [*(survey.header if survey and survey.header else self.columns), *self.new_names]

    def records(self, *, only_numbers: bool = False) -> Iterator[tuple[dict[str, object], Answer]]:
        """Yields each row's own values, by their columns, and its answer.

        With `only_numbers`, all other values are their text. Only a number's text may be rounded.
        """
        entries, passed = self._entries(), 0
        for row in self._rows():
            entry, passed = next(islice(entries, row.number - passed - 1, None), None), row.number
            values = _values(entry, row.cells).items()
            kept = {name: value for name, value in values if not only_numbers or type(value) in (int, float)}
            yield {**row.cells, **kept}, self._answer(row)

    def lines(self, *, only_numbers: bool = False) -> Iterator[list[object]]:
        """Yields the values of each row, in the order of the columns and then of the new names."""
        for values, answer in self.records(only_numbers=only_numbers):
            yield [*map(values.get, self.columns), *answer]

    def fits_its_file(self) -> bool:
        """Tells whether each answer belongs to one row of the file, and no row holds several records."""
        previous = 0
        for row in self._rows():
            if row.file_row is None or row.file_row <= previous:
                return False
            previous = row.file_row
        return True

    def answers(self) -> Iterator[tuple[int, Answer]]:
        """Yields each answer with the number of its row in the file. The table must fit its file."""
        return ((row.file_row or 0, self._answer(row)) for row in self._rows())

    def header_row(self) -> int | None:
        """Returns the number of the file's header, if it has one."""
        first = next(self._entries(), None)
        return first.header_row if isinstance(first, Entry) else None

    def _answer(self, row: AnsweredRow) -> Answer:
        predicted, confidence = row.prediction.predicted, row.prediction.confidence
        answer = (None, None) if confidence is None else (predicted, round(confidence, _CONFIDENCE_DIGITS))
        return (*answer, self._threshold.needs_review(confidence)) if self._threshold else answer

    def _entries(self) -> Iterator[Entry | Document]:
        """Reads the file again if its values have types, since the stored rows hold only text."""
        if self.survey and self.survey.format in _WITH_TYPES and (options := self.survey.read_as):
            with suppress(DataError):  # the release that evaluated it read it otherwise
                yield from read_entries(self.source, options, Findings())


def _values(entry: Entry | Document | None, stored: Mapping[str, str]) -> dict[str, object]:
    """Returns a row's values that are more than their text. It has none if it is not the row that was stored."""
    if not isinstance(entry, Entry):
        return {}
    values = {}
    for name, cell in entry.cells.items():
        with suppress(UntrainableError):  # binary data, which is left blank
            name, text = encodable(name), cell.shown if isinstance(cell, Unreadable) else as_text(cell)
            if encodable(text) != unix_lines(stored.get(name, "")):
                return {}
            if type(cell) not in (str, bytes, Unreadable):
                values[name] = cell.value if isinstance(cell, TypedText) else cell
    return values


def _new_names(columns: tuple[str, ...], names: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the names of the added columns. They are numbered if the file has such a column already."""
    taken = {name.strip().casefold() for name in columns}
    suffixes = ("" if number == 1 else f"_{number}" for number in count(1))
    numbered = (tuple(name + suffix for name in names) for suffix in suffixes)
    return next(each for each in numbered if taken.isdisjoint(each))
