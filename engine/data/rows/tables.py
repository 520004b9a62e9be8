"""Reads rows under a header, whether they come from CSV, TSV or a worksheet."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache, partial
from itertools import chain, compress, islice, takewhile
from statistics import median_high
from typing import IO, Final, NamedTuple

from tiletune.engine.data.items import MAX_RECORD_CHARS, Entry, Findings, Header, Item, Where
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.rows.fields import choose_fields, header_strength, is_surely_header
from tiletune.engine.data.rows.header import is_header
from tiletune.engine.data.rows.names import is_numbered, label_names, numbered
from tiletune.engine.errors import DataError

# A worksheet has this many columns and rows.
MAX_COLUMNS = 1 << 14
MAX_BLANK_ROWS = 1 << 20  # one after another
MAX_BLANK_CELLS = 64 * MAX_BLANK_ROWS  # in those rows

HEADER_ROWS = 30  # which show how wide a table is
_PREAMBLE_ROWS = 8  # which may be as wide as the table, and yet stand above its header
_COMPARED_ROWS, _COMPARED_CHARS = 300, 1 << 18  # at most, which show whether the row above them is a header
_TITLE_ROWS = 2  # at most, above a table that has no header
_DELIMITERS = ",\t;|"
_SEP_LINE = re.compile(r'"?sep=(.)"?\n')  # Excel's way to name the delimiter


class Unreadable(str):
    """Stands in for a cell that has no value to train on. Its text is the reason."""

    shown = ""  # in a spreadsheet


class Row(NamedTuple):
    """Holds a row's cells by their columns, counted from 0. Empty cells are left out, so that they cost nothing."""

    number: int
    cells: Mapping[int, str]
    width: int  # with the empty cells
    merged_until: Mapping[int, int] = {}  # by column, the last row that a cell of this row is merged with
    as_typed: Mapping[int, str] = {}  # the cells whose line ends were not LF in the file
    hidden: bool = False  # in its worksheet, by hand or by a filter

    @classmethod
    def of(cls, number: int, cells: Sequence[str]) -> "Row":
        """Builds a row from a list of all its cells."""
        return cls(number, dict(compress(enumerate(cells), cells)), len(cells))

    @property
    def filled(self) -> int:
        """Returns the number of cells that are not blank."""
        return sum(1 for cell in self.cells.values() if cell.strip())

    @property
    def is_lone_cell(self) -> bool:
        """Tells whether only the first cell is filled, as in a title."""
        return self.filled == 1 and bool(self.cells.get(0, "").strip())

    @property
    def names(self) -> list[str]:
        """Returns the row as a header: a name for every column, which is empty where the cell is blank."""
        return [self.cells.get(column, "").strip() for column in range(self.width)]


def too_wide(where: Where) -> DataError:
    """Builds the error for a row that has more than `MAX_COLUMNS` cells."""
    return where.error(f"this has over {MAX_COLUMNS:,} cells. Remove the columns that are not to be trained.")


def find_header(rows: Sequence[Row], options: DataOptions) -> tuple[int, int]:
    """Returns the header's index among rows that are not blank, and how many of its names are known.

    The header is the first row to rank highest, where names that leave no doubt outrank one known name at the top of
    a block of rows, then comes a name for labels there, and last merely being as full as most rows. A lone cell above
    fuller rows is a title.
    """
    usual = median_high(row.filled for row in rows)
    first_full = next(at for at, row in enumerate(rows) if row.filled >= usual)
    if first_full and _heads_an_index(rows[first_full - 1], rows[first_full]):
        first_full -= 1

    def rank(at: int) -> tuple[bool, ...]:
        row, names = rows[at], list(rows[at].cells.values())
        if at < first_full and row.is_lone_cell:
            return False, False, False, False
        tops_a_block = at <= first_full or row.number > rows[at - 1].number + 1
        sure = is_surely_header(names, options)
        is_known = sure or (tops_a_block and header_strength(names, options) > 0)
        return sure, is_known, tops_a_block and not is_known and bool(label_names(names)), at == first_full

    place = max(range(min(first_full + _PREAMBLE_ROWS, len(rows))), key=rank)
    return place, header_strength(rows[place].cells.values(), options)


def _heads_an_index(row: Row, below: Row) -> bool:
    """Tells whether a row lacks only the first cell of the one below it, as the header does over pandas' index."""
    return row.number + 1 == below.number and 0 not in row.cells and {0, *row.cells} >= below.cells.keys() >= {0, 1}


def read_table(
    all_rows: Iterable[Row], options: DataOptions, where: Where, findings: Findings, *, delimited: bool
) -> Iterator[Header | Entry]:
    """Finds the header, and yields it and then each row below it.

    In a `delimited` file, a row with more cells than the header is refused, since a cell's text may have been split.
    """
    rows = (row for row in all_rows if row.filled)
    first = _head(rows)
    if not first:
        findings.skipped.add(where, "it is empty")
        return
    place, known = find_header(first[:HEADER_ROWS], options)
    header_place = _header_place(first, place, known, options)
    has_header, place = header_place is not None, place if header_place is None else header_place
    names, top = first[place].names, where.at("row", first[place].number)
    findings.detect(header=has_header)
    if not has_header:
        names, place = [numbered(column) for column in range(max(row.width for row in first))], _title_rows(first) - 1
        if place >= 0:
            title = f"what is above row {first[place + 1].number} is taken for a title, and left out."
            findings.note(where, f"{title} If it is data, give the table a header.")
        cure = " If the first row is one, set data.header to true." if options.header is None else ""
        findings.note(where, f"there is no header, so the columns are named by their numbers.{cure}")
    elif place:
        findings.note(where, f"the header is row {top.number}, and what is above it is not trained on.")
    elif options.header is None and not known and not label_names(names):
        findings.note(where, "the first row is taken for the header. If it is data, set data.header to false.")
    distinct = tuple(own if name else "" for name, own in zip(names, _distinct(names), strict=True))
    fields = cache(partial(choose_fields, distinct, options, top, findings))
    yield Header(fields)

    def build(cells: Mapping[str, str], at: Where) -> Item | None:
        if reason := next((cell for cell in map(cells.get, fields()) if isinstance(cell, Unreadable)), None):
            findings.skipped.add(at, str(reason))
            findings.warn(at, f"rows are skipped where {reason}.")
            return None
        return fields().item(cells, at, findings)

    width, below = len(names), first[place + 1 :]
    # Where every row has the header's blank cells too, what stands in them is no part of a cell that was split.
    is_even = len(below) > 1 and all(row.width >= width for row in below[:HEADER_ROWS])
    while delimited and not names[-1] and not (is_even and any(len(names) - 1 in row.cells for row in below)):
        names.pop()  # a comma at the header's end names no column
    header, columns = {column: name for column, name in enumerate(names) if name}, _distinct(names)
    named = max(header) + 1 if delimited else width
    headings, header_row = {}, top.number if has_header else None
    if has_header:
        typed = {**first[place].cells, **first[place].as_typed}
        headings = {name: typed.get(column, "") for column, name in enumerate(columns)}
    for row in _unmerged(chain(below, rows)):
        at = where.at("row", row.number)
        overflows = delimited and any(column >= named and cell.strip() for column, cell in row.cells.items())
        if overflows and not (is_even and row.width == width):
            raise at.error(
                f"this has {row.width} cells, but the header has {width if is_even else named}. "
                "Put quotes around a cell that holds the delimiter, or set data.delimiter."
            )
        if (overflows or not delimited) and row.width > len(columns):
            columns = _distinct([*columns, *map(numbered, range(len(columns), row.width))])
        cells = {columns[column]: cell for column, cell in row.cells.items() if column < len(columns)}
        fault = "it repeats the header" if len(names) > 1 and _repeats(row, header) else None
        as_typed = {columns[column]: cell for column, cell in row.as_typed.items() if column < len(columns)}
        builder = partial(build, cells, at)
        yield Entry(at, columns, cells, builder, fault, True, headings, as_typed, header_row, row.hidden)


def _head(rows: Iterator[Row]) -> list[Row]:
    """Takes the first rows: enough to find the header, and more while they are small."""
    head, chars = [], 0
    for row in rows:
        head.append(row)
        chars += sum(map(len, row.cells.values()))
        if len(head) >= (HEADER_ROWS if chars > _COMPARED_CHARS else _COMPARED_ROWS):
            break
    return head


def _header_place(rows: Sequence[Row], place: int, known: int, options: DataOptions) -> int | None:
    """Returns the header's index, or None if there is none. `place` is that of the row which ranks highest.

    `data.header` decides it, or else the columns that the options name, or else the look of the rows. If that row is
    data, the header may be a row just above it that leaves a column unnamed. It may also lie below a few rows of
    remarks and a blank one.
    """
    if options.header is False or (options.header is None and not known and any(map(is_numbered, options.columns))):
        return None
    if known and options.columns:
        return place

    def heads(at: int, *, needs_proof: bool = False) -> bool:
        header = {column: name for column, name in enumerate(rows[at].names) if name}
        below = [row.cells for row in rows[at + 1 :] if not _repeats(row, header)]
        return is_header(rows[at].names, below, needs_proof=needs_proof)

    gaps = [at for at in range(place + 1, len(rows)) if rows[at].number > rows[at - 1].number + 1]
    tops = [at for at in gaps if at < place + _PREAMBLE_ROWS and rows[at].filled >= rows[place].filled]
    if not known and tops and rows[tops[-1]].names != rows[place].names and heads(tops[-1], needs_proof=True):
        return tops[-1]
    has_row_above = place and rows[place - 1].number + 1 == rows[place].number and not rows[place - 1].is_lone_cell
    places = [place, place - 1] if has_row_above else [place]
    for at in filter(heads, places):
        return at
    return places[-1] if options.header else None


def _title_rows(rows: Sequence[Row]) -> int:
    """Counts the rows of a title above a table that has no header.

    A title is a lone cell. So is a text whose label is blank, and it is taken for that if others like it follow.
    """
    count = sum(1 for _ in takewhile(lambda row: row.is_lone_cell, rows))
    if count > _TITLE_ROWS or count == len(rows):
        return 0
    return 0 if any(row.is_lone_cell for row in rows[count:]) else count


def _distinct(names: Sequence[str]) -> tuple[str, ...]:
    """Returns the names with each repeat told apart by its column's number, as in `note (column 3)`."""
    taken, seen, distinct = set(names), set(), []
    for column, name in enumerate(names):
        if name in seen:
            name = f"{name} ({numbered(column)})" if name else numbered(column)
            while name in taken:
                name += "'"
        seen.add(name)
        distinct.append(name)
    return tuple(distinct)


def _unmerged(rows: Iterable[Row]) -> Iterator[Row]:
    """Gives a merged cell's text to every row that it spans."""
    tops: dict[int, Row] = {}  # by column, the row in which a merged cell starts
    for row in rows:
        tops = {column: top for column, top in tops.items() if row.number <= top.merged_until[column]}
        tops |= dict.fromkeys(row.merged_until, row)
        spanning = {column: top.cells.get(column, "") for column, top in tops.items()}
        yield row._replace(cells={**row.cells, **spanning}) if spanning else row


def _repeats(row: Row, header: Mapping[int, str]) -> bool:
    """Tells whether a row is the header again, as in files that were joined end to end."""
    same = all(row.cells.get(column, "").strip(' \ufeff"') == name for column, name in header.items())
    return same and sum(1 for cell in row.cells.values() if cell.strip(' \ufeff"')) == len(header)


class _Trial(NamedTuple):
    """Says how the start of a file reads with one delimiter."""

    names: list[str]  # of the header
    place: int  # of the header, among rows that are not blank
    known: int  # of the names
    fitting: float  # the share of the rows below that are as wide as the header
    is_punctuation: bool = False  # whether a space mostly follows it, as in prose


@lru_cache(maxsize=len(_DELIMITERS))  # a member of a zip is read twice in a row
def _try_delimiter(head: str, delimiter: str, options: DataOptions) -> _Trial:
    """Reads the start of a file with a delimiter that may be the wrong one."""
    parsed = (Row.of(*row) for row in enumerate(csv.reader(io.StringIO(head), delimiter=delimiter)))
    rows = list(islice((row for row in parsed if row.filled), HEADER_ROWS))
    if not rows:
        return _Trial([], place=0, known=0, fitting=0)
    place, known = find_header(rows, options)
    header, below = rows[place], rows[place + 1 :]
    fitting = sum(row.width == header.width for row in below) / max(1, len(below))
    later_cells = [cell for row in rows for column, cell in row.cells.items() if column]
    is_punctuation = 2 * sum(cell.startswith(" ") for cell in later_cells) > len(later_cells)
    return _Trial(header.names, place, known, fitting, is_punctuation)


def find_delimiter(head: str, options: DataOptions, fallback: str = ",") -> str:
    """Returns the delimiter that the options or the file name, or else the one that scores best on `head`.

    A delimiter scores a point for each known name in the header, and up to one more if it splits most rows as it
    splits the header. One that is mostly followed by a space may be punctuation, so it must split every row alike or
    show a known name. Of equals, the one that gives the more even rows wins, then one that is no punctuation, and then
    the one that gives the wider rows.
    """
    if options.delimiter:
        return options.delimiter
    if declared := _SEP_LINE.match(head):
        return declared[1]

    # A sniffer cannot replace this rule. csv.Sniffer gives up on one column and on a ragged row, and takes over 10 s
    # on 30 KB of open quotes. CleverCSV splits a single column at a "|" in its text, and misses quoted cells.
    def score(delimiter: str) -> tuple[float, float, bool, int]:
        trial = _try_delimiter(head, delimiter, options)
        is_prose = trial.is_punctuation and not trial.known and (trial.place > 0 or trial.fitting < 1)
        fitting = 0 if is_prose else trial.fitting
        split_alike = fitting if len(trial.names) > 1 and fitting > 0.5 else 0
        return trial.known + split_alike, fitting, not trial.is_punctuation, len(trial.names)

    return max(dict.fromkeys(fallback + _DELIMITERS), key=score)


def is_plainly_a_table(head: str, delimiter: str, options: DataOptions) -> bool:
    """Tells whether a text opens with known names over rows that fit them, as prose and Markdown do not."""
    if _SEP_LINE.match(head):
        return True
    names, place, known, fitting, _ = _try_delimiter(head, delimiter, options)
    if len(names) < 2 or fitting <= 0.8 or not is_surely_header(names, options):
        return False
    is_markdown = delimiter == "|" and not names[0]
    is_sentence = names[-1].endswith((".", "!", "?"))
    return (place == 0 or (place <= 2 and known > 1)) and not is_markdown and not is_sentence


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
            yield _with_line_ends(Row.of(lines.row, cells), lines.ends[:-1])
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
        if _SEP_LINE.match(line):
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
