"""Makes the reader of a file's answers for a task, from all that the answers' columns hold."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from tiletune.engine.data.detection.separator import find_separator, separator_for
from tiletune.engine.data.formats.values import TypedText, UntrainableError, as_text, is_blank, parsed
from tiletune.engine.data.items import Conversation, Findings, Where
from tiletune.engine.data.options import CellReader, DataOptions
from tiletune.engine.data.reading import Source, read_items
from tiletune.engine.data.rows import spans
from tiletune.engine.data.rows.cell_readers import ObjectReader, PassageReader, TextReader
from tiletune.engine.data.rows.marked import Marked, marked_in
from tiletune.engine.data.rows.names import listed
from tiletune.engine.data.rows.numbers import NumberReader, written
from tiletune.engine.data.rows.spans import SpanReader, ValueReader, VerbatimReader
from tiletune.engine.data.rows.tags import TagReader, flag_of, listed_in
from tiletune.engine.data.rows.token_tags import tokens_in
from tiletune.engine.errors import DataError
from tiletune.engine.text.task import TaskName

_MOST_CELLS = 50_000  # different ones that are counted
_PLAIN_SPANS_TRIED = 500  # in texts where all units agree, which show only how an end is counted
_ROWS_TO_JUDGE, _LEAST_FOUND = 2000, 0.9
_WITHIN_A_WORD = re.compile(spans.LETTER * 2)

_Row = tuple[Mapping[str, object], object]  # the answer's cells, and the text's


class CellKeeper(VerbatimReader):
    """Hands a row's cells on as they are."""

    def answer(self, cells: Mapping[str, object], text_cell: object) -> str:
        return TypedText.of((cells, text_cell), "cells")


@dataclass(frozen=True)
class Answers:
    """Looks at the answers in one file. `labels` are the model's, if it has been trained."""

    source: Source
    options: DataOptions
    findings: Findings
    held_out: bool
    labels: Sequence[str] = ()

    def options_for(self, task: TaskName) -> DataOptions:
        """Returns the options with the task's reader. Raises DataError if the answers can be read in two ways."""
        if task == "spans" and self.options.prompt_template:
            cause = "spans point into one column's own text, so they take no data.prompt_template."
            raise self._file.error(f"{cause} Set data.text_column.", "data.prompt_template")
        reader: CellReader
        if task == "search":
            reader = PassageReader()
        elif not any(not is_blank(parsed(cell)) for cells, _ in self._rows() for cell in cells.values()):
            reader = VerbatimReader() if task == "spans" else TextReader()
        elif task == "spans":
            reader = ValueReader() if self.options.answer_columns else self._of_spans()
        elif task == "number":
            reader = self._of_numbers()
        else:
            reader = ObjectReader() if task == "json" else self._of_tags(is_one_label=task == "label")
        return self.options.knowing(cells=reader)

    def occur_in_the_text(self) -> bool:
        """Tells whether nearly all values of each answer column are words of their row's text."""
        values: Counter[str] = Counter()
        found: Counter[str] = Counter()
        for cells, cell in islice(self._rows(), _ROWS_TO_JUDGE):
            text = VerbatimReader().text(cell)
            for name, value in spans.values_in(cells, text):
                values[name] += 1
                found[name] += bool(spans.occurrences(value, text))
        return bool(values) and all(found[name] >= _LEAST_FOUND * count for name, count in values.items())

    @property
    def _file(self) -> Where:
        return Where(self.source.name)

    def _rows(self) -> Iterator[_Row]:
        with suppress(DataError):  # which the reading proper reports, unless the file only lacks the answers
            options = self.options.knowing(cells=CellKeeper())
            for item in read_items(self.source, options, Findings(), held_out=self.held_out):
                if isinstance(item, Conversation) and isinstance(kept := item.messages[-1].content, TypedText):
                    assert isinstance(kept.value, tuple)
                    yield kept.value

    def _cells(self) -> Iterator[object]:
        return (cell for cells, _ in self._rows() for cell in cells.values() if not is_blank(cell))

    def _of_tags(self, *, is_one_label: bool) -> TagReader:
        plain: Counter[str] = Counter()
        lengths, are_binary = set(), True
        for cell in self._cells():
            if (value := listed_in(cell)) is not None:
                lengths.add(len(value))
                are_binary = are_binary and isinstance(value, list) and None not in map(flag_of, value)
            elif len(plain) < _MOST_CELLS:
                plain[as_text(cell).strip()] += 1
        flags = sum(count for cell, count in plain.items() if flag_of(cell) is not None or cell == "-1")
        if self.options.answer_columns and not lengths and flags >= _LEAST_FOUND * plain.total():
            return TagReader(are_flags=True, is_one_label=is_one_label)
        if are_binary and not plain and len(lengths) == 1 and max(lengths) > 2:
            self.findings.note(self._file, "each list has a 0 or a 1 for every tag, so the tags are numbered from 0.")
            return TagReader(are_vectors=True, is_one_label=is_one_label)
        separator = None if is_one_label else self.options.label_separator
        if not separator and not is_one_label:
            separator = separator_for(plain, self.labels) if self.labels else find_separator(plain, is_expected=True)
            if separator and not self.labels:
                cure = "If something else parts them, set data.label_separator."
                self.findings.note(self._file, f"the tags in a cell are parted at each {separator!r}. {cure}")
        self.findings.detect(label_separator=separator)
        return TagReader(separator, is_one_label=is_one_label)

    def _of_numbers(self) -> NumberReader:
        """The cells that can be read in only one way show the decimal mark of the others."""
        marks: Counter[str] = Counter()
        units, doubtful, has_bare = set(), "", False
        for cell in self._cells():
            if number := written(cell):
                units.add(number.unit)
                doubtful = doubtful or (as_text(cell) if number.is_ambiguous else "")
                has_bare |= len(number.values) > 1 and not number.is_ambiguous
                marks.update(list(number.values) if len(number.values) == 1 else ())
        if len(named := sorted(units - {""})) > 1:
            self.findings.warn(self._file, f"the numbers are in {listed(named)}, and are not converted. Use one unit.")
        if self.options.decimal_mark or not doubtful:
            return NumberReader(self.options.decimal_mark or ".")
        if len(marks) == 1:
            return NumberReader(next(iter(marks)))
        # Beside 950 or with a dollar sign, 1,250 is a whole number. Where all have three decimals, 1.250 is not.
        is_usual = (has_bare or "$" in units) if "," in doubtful else not has_bare and "€" not in units
        if marks or not is_usual:
            cause = f"{doubtful!r} may have a decimal mark or a separator of thousands."
            error = self._file.error(f"{cause} Set data.decimal_mark to '.' or ','.", "data.decimal_mark")
            error.code, error.choices = "unclear_numbers", [".", ","]
            raise error
        value = NumberReader().answer({"": doubtful}, "")
        self.findings.note(self._file, f"{doubtful!r} is read as {value}. If it is not, set data.decimal_mark to ','.")
        return NumberReader()

    def _of_spans(self) -> SpanReader:
        """Chooses the way of counting under which the most spans are their own texts, or else are whole words."""
        readers = [SpanReader(unit, ends) for ends in (False, True) for unit in (spans.CODE_POINTS, *spans.WIDTHS)]
        by_tokens = [SpanReader(spans.TOKENS, ends) for ends in (False, True)]
        fits: Counter[SpanReader] = Counter()
        tried, has_tokens = 0, False
        for cells, cell in self._rows():
            text, is_tokens = readers[0].text(cell), tokens_in(cell) is not None
            if tried >= _PLAIN_SPANS_TRIED and text.isascii() and "\r" not in text:
                continue
            with suppress(UntrainableError):
                for span in (span for each in cells.values() for span in marked_in(each) if span.bounds):
                    tried, has_tokens = tried + 1, has_tokens or is_tokens
                    fits.update(each for each in readers + by_tokens * is_tokens if _fits(each, span, text, cell))
        best = max(by_tokens * has_tokens + readers, key=fits.__getitem__)
        if best.includes_end and fits[best] < _LEAST_FOUND * tried:
            best = max(by_tokens[:has_tokens] + readers[: len(readers) // 2], key=fits.__getitem__)
        if best.unit != spans.CODE_POINTS:
            self.findings.note(self._file, f"the offsets count {best.unit}, and are turned into code points.")
        if best.includes_end:
            self.findings.note(self._file, "each span's end is its last place, and not the one after it.")
        return best


def _fits(reader: SpanReader, span: Marked, text: str, text_cell: object) -> bool:
    if not (bounds := reader.bounds(span, text, text_cell)):
        return False
    stretch = text[slice(*bounds)]
    if span.text:
        return stretch == span.text or (stretch == stretch.strip() and spans.agrees(span, stretch))
    is_whole = not any(at and _WITHIN_A_WORD.match(text, at - 1) for at in bounds)
    return is_whole and bool(stretch) and stretch == stretch.strip()
