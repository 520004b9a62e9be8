"""Lays out an evaluation's rows with their predictions, and with the values that its file has for their cells."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count, islice

from tiletune.app.data_dir import DataDir
from tiletune.app.prediction_files.request import FileRequest
from tiletune.app.store import evaluation_rows
from tiletune.app.store.evaluation_rows import AnsweredRow
from tiletune.engine.data.formats.grid import Unreadable
from tiletune.engine.data.formats.values import TypedText, UntrainableError, as_text, encodable, unix_lines
from tiletune.engine.data.items import Document, Entry, Findings
from tiletune.engine.data.reading import Source, read_entries
from tiletune.engine.errors import DataError

_CONFIDENCE_DIGITS = 6
_WITH_TYPES = ("json", "jsonl", "parquet", "xlsx", "zip")
_NEW_NAMES = ("prediction", "confidence", "needs_review")

# The cells that a row gains: its prediction and confidence, which are None if it was skipped, and with a
# `min_precision` whether it needs review.
Answer = tuple[str | float | bool | None, ...]


class Table:
    """Reads the rows that a request asks for, as often as a writer needs them."""

    def __init__(self, data: DataDir, request: FileRequest) -> None:
        self._data, self._request = data, request
        evaluation, survey = request.evaluation, request.evaluation.survey
        self.source = Source(data.files / evaluation.file_id, request.filename)
        self.columns = survey.columns if survey else ()
        self._review = evaluation.review
        self.new_names = _new_names(self.columns, _NEW_NAMES if self._review else _NEW_NAMES[:2])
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
        return (*answer, self._review.promised.needs_review(confidence)) if self._review else answer

    def _rows(self) -> Iterator[AnsweredRow]:
        stored = evaluation_rows.read(self._data, self._request.evaluation, self._request.after)
        return (row for row in stored if self._request.right in (None, row.prediction.right))

    def _entries(self) -> Iterator[Entry | Document]:
        """Reads the file again if its values have types, since the stored rows hold only text."""
        evaluation, survey = self._request.evaluation, self._request.evaluation.survey
        if survey and survey.format in _WITH_TYPES and (options := survey.read_as or evaluation.data):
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
