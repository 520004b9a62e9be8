"""Reads the rows of a CSV or TSV file."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import IO, Final

from tiletune.engine.data.formats.decoding import Opener, open_text
from tiletune.engine.data.formats.grid import MAX_COLUMNS, Row, too_wide
from tiletune.engine.data.items import MAX_RECORD_CHARS, Where
from tiletune.engine.errors import DataError

MAX_BLANK_ROWS = 1 << 20  # one after another, as many as a worksheet has
MAX_BLANK_CELLS = 64 * MAX_BLANK_ROWS  # in those rows
SEP_LINE = re.compile(r'"?sep=(.)"?\n')  # Excel's way to name the delimiter


def follows_quoting(opener: Opener, encoding: str, where: Where) -> bool:
    """Tells whether the quotes in a TSV file enclose cells, as they do in CSV.

    Spreadsheets quote cells in that way. Other programs do not, and their quotes are plain text.
    """

    def rows(*, quoted: bool) -> Iterator[Row]:
        with open_text(opener, encoding) as text:
            yield from delimited_rows(text, "\t", where, quoted=quoted)

    try:
        multiline_cells = sum("\n" in cell for row in rows(quoted=True) for cell in row.cells.values())
        if not multiline_cells:
            return True
        widths = {row.width for row in rows(quoted=False)}
    except DataError:
        return False
    # Quotes that join lines which are each a whole row are stray ones.
    return not (len(widths) == 1 and min(widths) > 1)


def is_spaced(head: str, delimiter: str) -> bool:
    """Tells whether a space comes before every unquoted cell, the header's too, and so is no part of the cell."""
    bare = re.sub(r'"[^"]*("|$)', " x", head)
    return delimiter in bare and not re.search(rf"{re.escape(delimiter)}[^ \n]", bare)


def delimited_rows(text: IO[str], delimiter: str, where: Where, *, quoted: bool, spaced: bool = False) -> Iterator[Row]:
    """Yields the rows of a CSV or TSV file, apart from lines of nothing but delimiters.

    They are numbered as a spreadsheet shows them, so a row with a cell of several lines still counts once.
    """
    lines = _Lines(text, delimiter, where, quoted=quoted, spaced=spaced)
    csv.field_size_limit(MAX_RECORD_CHARS)
    quoting: Final = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    try:
        for cells in csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=spaced, strict=True):
            if len(cells) > MAX_COLUMNS:
                raise too_wide(lines.where)
            row = Row.of(lines.row, cells)
            yield _with_line_ends(row, lines.ends[:-1]) if len(lines.ends) > 1 else row
            lines.end_row()
    except csv.Error as error:
        cause = f'a quote is not closed properly ({error}). Inside a quoted cell, write a quote as "".'
        raise lines.where.error(cause) from None


def _with_line_ends(row: Row, ends: Sequence[str]) -> Row:
    """Adds a row's cells as they were typed, given the ends that the lines within them have in the file."""
    if not any("\r" in end for end in ends):
        return row
    left = iter(ends)
    as_typed = {column: re.sub("\n", lambda _: next(left), cell) for column, cell in row.cells.items() if "\n" in cell}
    return row._replace(as_typed=as_typed)


class _Lines:
    """Feeds lines that end in LF to `csv`, and refuses a row that passes a limit before `csv` has built it."""

    def __init__(self, text: IO[str], delimiter: str, where: Where, *, quoted: bool, spaced: bool) -> None:
        self._text, self._delimiter, self._file, self._quoted = text, delimiter, where, quoted
        self._quoted_cell = re.compile(rf'(?<![^{re.escape(delimiter)}]){" *+" if spaced else ""}"(?:[^"]++|"")*+"?')
        self.row = 1
        self.ends: list[str] = []  # of the row's lines, as they are in the file
        self._chars = self._delimiters = 0  # in the row so far

    @property
    def where(self) -> Where:
        return self._file.at("row", self.row)

    def end_row(self) -> None:
        """Records that `csv` has made a row of the lines so far."""
        self.row += 1
        self.ends.clear()
        self._chars = self._delimiters = 0

    def __iter__(self) -> Iterator[str]:
        delimiter = self._delimiter
        blank_rows = blank_cells = 0
        line, end = self._read_line()
        if SEP_LINE.match(line):
            line, end = self._read_line()
        while line:
            ended = line[-1] == "\n"
            if self._chars + len(line) - ended > MAX_RECORD_CHARS:
                raise self.where.too_long()
            if self._chars or line.count(delimiter) + ended < len(line):
                if self._chars or len(line) > MAX_COLUMNS:
                    self._count_cells(line)
                self._chars += len(line)
                blank_rows = blank_cells = 0
                self.ends.append(end)
                yield line
            elif (blank_rows := blank_rows + 1) > MAX_BLANK_ROWS:
                raise self.where.error(f"over {MAX_BLANK_ROWS:,} consecutive rows are blank. Delete them.")
            elif (blank_cells := blank_cells + len(line)) > MAX_BLANK_CELLS:
                raise self.where.error(f"over {MAX_BLANK_CELLS:,} consecutive cells are blank. Delete their rows.")
            else:
                self.row += 1
            line, end = self._read_line()

    def _read_line(self) -> tuple[str, str]:
        """Returns the next line with LF as its end, and the end that it has in the file."""
        line = self._text.readline(MAX_RECORD_CHARS + 2)
        if line.endswith("\r\n"):
            return f"{line[:-2]}\n", "\r\n"
        return (f"{line[:-1]}\n", "\r") if line.endswith("\r") else (line, "\n")

    def _count_cells(self, line: str) -> None:
        """Counts a line's delimiters outside quotes. A row goes on to another line only inside a quoted cell."""
        if self._quoted:
            line = self._quoted_cell.sub("", '"' + line if self._chars else line, count=MAX_COLUMNS + 1)
        self._delimiters += line.count(self._delimiter)
        if self._delimiters >= MAX_COLUMNS:
            raise too_wide(self.where)
