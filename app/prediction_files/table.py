"""Lays out an evaluation's rows with their predictions, and with the values that its file has for their cells."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, count, islice
from typing import Any

from tiletune.app.answering.rows import AnsweredRow
from tiletune.app.planning.survey import Survey
from tiletune.app.prediction_files.gained import Gained, Kind, own_columns, part_columns
from tiletune.app.prediction_files.redaction import Redaction
from tiletune.app.prediction_files.values import LARGEST_SHEET_INTEGER, exact_number, text_of
from tiletune.engine.data.formats.grid import Unreadable
from tiletune.engine.data.formats.values import TypedText, UntrainableError, as_text, encodable, unix_lines
from tiletune.engine.data.items import Document, Entry, Findings
from tiletune.engine.data.reading import Source, read_entries
from tiletune.engine.errors import DataError
from tiletune.engine.models.calibration import Threshold
from tiletune.engine.text.answers import tags_in
from tiletune.engine.text.task import TaskName

_WITH_TYPES = ("json", "jsonl", "parquet", "xlsx", "zip")
_PLAIN_TAG = re.compile(r"\w[\w .-]*")  # which holds nothing that could be read as a separator

# The values that a row gains, one of each of the table's `kinds`. A skipped row has None, but for `needs_review`.
Answer = tuple[Any, ...]
Cell = str | float | bool | None


class Table:
    """Reads a file's answered `rows`, as often as a writer needs them.

    With `redact`, no value holds what the model hid in its row, and a row that the model did not read is blank. `own`
    takes the place of the task's columns.
    """

    def __init__(
        self,
        source: Source,
        survey: Survey | None,
        task: TaskName | None,
        threshold: Threshold | None,
        rows: Callable[[], Iterator[AnsweredRow]],
        *,
        answer_columns: Sequence[str] = (),
        redact: bool = False,
        own: tuple[Gained, ...] = (),
    ) -> None:
        self.source, self.survey, self._threshold, self._rows, self._redact = source, survey, threshold, rows, redact
        self.columns, self._answer_columns = survey.columns if survey else (), answer_columns
        self._own = own or own_columns(None if redact else task)
        self._parts = part_columns(task, () if redact else answer_columns)
        review: dict[str, Kind] = {"needs_review": "truth"} if threshold else {}
        kinds = {column.name: column.kind for column in self._own} | review
        names = _free_names(self.columns, list(kinds), "")
        self.new_names = names + _free_names(self.columns + names, [part.name for part in self._parts], "predicted_")
        self.kinds = (*kinds.values(), *(part.kind for part in self._parts))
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
            yield self._redacted(row, kept) if self._redact else ({**row.cells, **kept}, self._answer(row))

    def lines(self, *, only_numbers: bool = False) -> Iterator[list[object]]:
        """Yields the cells of each row, in the order of the columns and then of the new names."""
        for values, answer in self.records(only_numbers=only_numbers):
            yield [*map(values.get, self.columns), *self.cells_of(answer)]

    def cells_of(self, answer: Answer) -> list[Cell]:
        """Returns an answer for a format that has no lists."""
        return [self._cell(*each) for each in zip(self.kinds, answer, strict=True)]

    def fits_its_file(self) -> bool:
        """Tells whether each answer belongs to one row of the file, which can then be copied with more columns."""
        if self._redact:  # a copy of the file would keep what is hidden
            return False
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
        prediction = row.prediction
        own, parts = (
            [column.value(prediction) if prediction.is_answered else None for column in group]
            for group in (self._own, self._parts)
        )
        return *own, *([self._threshold.needs_review(prediction.confidence)] if self._threshold else ()), *parts

    def _redacted(self, row: AnsweredRow, typed: Mapping[str, object]) -> tuple[dict[str, object], Answer]:
        """Empties the file's own answers too, since they point at what is hidden, and at what was missed."""
        if row.prediction.hidden is None:
            return dict.fromkeys(row.cells), self._answer(row)
        redaction, values = Redaction(row.prompt, row.prediction.hidden), dict[str, object]()
        for name, shown in row.cells.items():
            value = typed.get(name, shown)
            is_only_shown = not isinstance(value, str | list | dict) and redaction.of(shown) != shown
            values[name] = redaction.of(shown if is_only_shown else value)
        answers = {self.survey and self.survey.answer_column, *self._answer_columns}
        values |= dict.fromkeys(name for name in values if name in answers)
        return values, (redaction.text, *self._answer(row)[1:])

    def _cell(self, kind: Kind, value: Any) -> Cell:
        if value is None or isinstance(value, bool) or kind in ("number", "integer"):
            return value  # type: ignore[no-any-return]
        if kind == "tags" and self._has_plain_tags:
            return "; ".join(value)
        number = exact_number(value)
        return text_of(value) if number is None or abs(number) > LARGEST_SHEET_INTEGER else number

    @cached_property
    def _has_plain_tags(self) -> bool:
        """Tells whether the tags can be joined. Otherwise each cell spells a JSON list."""
        tags = {tag for row in self._rows() for tag in tags_in(row.prediction.predicted or "[]")}
        return all(map(_PLAIN_TAG.fullmatch, tags))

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


def _free_names(columns: Iterable[str], names: Sequence[str], prefix: str) -> tuple[str, ...]:
    """Returns the names of some added columns. If the file has one of them, all get the prefix, and then a number."""
    taken = {name.strip().casefold() for name in columns}
    forms = chain([("", ""), (prefix, "")], ((prefix, f"_{number}") for number in count(2)))
    candidates = (tuple(before + name + after for name in names) for before, after in forms)
    return next(each for each in candidates if taken.isdisjoint(name.strip().casefold() for name in each))
