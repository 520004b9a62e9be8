"""Reads an xlsx workbook, with each cell as the text that was typed."""

import datetime
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from decimal import ROUND_HALF_UP, Decimal, localcontext
from itertools import islice
from typing import IO, Any
from xml.etree.ElementTree import Element, fromstring, iterparse
from xml.parsers import expat

from openpyxl import load_workbook
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.utils import range_boundaries
from openpyxl.worksheet._reader import CELL_TAG, DATA_TAG, FORMULA_TAG, ROW_TAG, WorkSheetParser

from tiletune.engine.data.items import MAX_RECORD_CHARS, Findings, Found, Where, raise_if_the_machine_failed
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.tables import HEADER_ROWS, MAX_COLUMNS, Row, Unreadable, find_header, read_table, too_wide
from tiletune.engine.errors import DataError

_STRICT_NAMESPACE = "{http://purl.oclc.org/ooxml/"
_TRUE = ("1", "true")
_NEVER_CALCULATED = Unreadable(
    "a formula has no saved value: open the workbook in a spreadsheet program, recalculate it and save it"
)


def read_workbook(file: IO[bytes], options: DataOptions, where: Where, findings: Findings) -> Iterator[Found]:
    """Chooses a worksheet, and yields its header and its rows."""
    with warnings.catch_warnings(action="ignore"):
        try:
            book = _Workbook(file, where)
            name = _choose_sheet(book, options, where)
            findings.detect(format="xlsx", sheet=name, sheets=tuple(book.sheets))
            if others := [other for other in book.sheets if other != name]:
                findings.note(where, f"the sheet {name!r} is read, and not {', '.join(map(repr, others))}.")
            rows = book.rows(name, book.survey(name, findings))
            yield from read_table(rows, options, where, findings, delimited=False)
        except DataError:
            raise
        except Exception as error:  # openpyxl has no one error for a damaged file
            raise_if_the_machine_failed(error)
            raise where.error(f"the workbook is damaged ({error}). Save it again, or export it as CSV.") from error


# python-calamine gives no number formats, and returns errors and uncalculated formulas as blank cells. openpyxl's
# `iter_rows` makes up every missing row and cell, and shows a formula or its result but never both. So the rows are
# walked here, and openpyxl reads the cells, the strings and the styles.
class _Workbook:
    """Reads the rows of a workbook's sheets, at a cost that follows the cells that are in the file."""

    def __init__(self, file: IO[bytes], where: Where) -> None:
        self._where = where
        with zipfile.ZipFile(file) as parts:
            root = fromstring(parts.read("xl/workbook.xml"))
        if root.tag.startswith(_STRICT_NAMESPACE):
            raise where.error("this is a Strict Open XML workbook. Save it as an Excel Workbook (.xlsx), or as CSV.")
        # A program that cannot calculate saves 0 as each formula's result, and asks for this.
        self._awaits_calculation = any(each.get("fullCalcOnLoad") in _TRUE for each in root.iterfind("{*}calcPr"))
        self._book: Any = load_workbook(file, read_only=True, keep_links=False)
        self.sheets: dict[str, Any] = {sheet.title: sheet for sheet in self._book.worksheets}
        if not self.sheets:
            raise where.error("the workbook has no worksheet. Put the data on one, or export it as CSV.")

    def survey(self, name: str, findings: Findings) -> dict[int, dict[int, int]]:
        """Notes a sheet's hidden rows and merged cells, which its file lists only after the rows.

        Returns the last row of each merged cell, by its first row and then its first column.
        """
        merged_until: dict[int, dict[int, int]] = defaultdict(dict)
        hidden_rows = 0

        def start(tag: str, attributes: dict[str, str]) -> None:
            nonlocal hidden_rows
            if tag.endswith("}row"):
                hidden_rows += attributes.get("hidden") in _TRUE
            elif tag.endswith("}mergeCell"):
                left, top, _, bottom = range_boundaries(attributes["ref"])
                if left and top and bottom:
                    merged_until[top][left - 1] = bottom

        parser = expat.ParserCreate(namespace_separator="}")
        parser.StartElementHandler = start
        with self.sheets[name]._get_source() as source:
            parser.ParseFile(source)
        if hidden_rows:
            cure = "To leave them out, delete them."
            findings.note(self._where, f"hidden or filtered rows ({hidden_rows:,}) are read like the others. {cure}")
        if merged_until:
            findings.note(self._where, "a merged cell counts in its first column, for every row that it spans.")
        return merged_until

    def rows(self, name: str, merged_until: Mapping[int, Mapping[int, int]]) -> Iterator[Row]:
        """Yields those of a sheet's rows that have a cell with a value, as text."""
        sheet, book = self.sheets[name], self._book
        with sheet._get_source() as source:
            parser = WorkSheetParser(source, sheet._shared_strings, data_only=True, epoch=book.epoch)
            parser.date_formats, parser.timedelta_formats = book._date_formats, book._timedelta_formats
            for number, elements in self._row_elements(source):
                parser.row_counter, parser.col_counter = number, 0
                cells = {}
                for element in elements:
                    cell = ReadOnlyCell(sheet, **parser.parse_cell(element))
                    if text := _NEVER_CALCULATED if self._never_calculated(element, cell) else _text(cell):
                        cells[cell.column - 1] = text
                if sum(map(len, cells.values())) > MAX_RECORD_CHARS:
                    raise self._where.at("row", number).too_long()
                if cells:
                    yield Row(number, cells, max(cells) + 1, merged_until.get(number, {}))

    def _row_elements(self, source: IO[bytes]) -> Iterator[tuple[int, list[Element]]]:
        """Yields each row's number and its cells' XML, and then forgets the row."""
        number, cells, all_rows = 0, [], Element(DATA_TAG)
        for _, element in iterparse(source, events=("start",)):
            # An element is whole once the next has started, so each row is yielded when the one after it opens.
            if element.tag == CELL_TAG:
                cells.append(element)
                if len(cells) > MAX_COLUMNS:
                    raise too_wide(self._where.at("row", number))
            elif element.tag == ROW_TAG:
                yield number, cells
                number, cells = int(float(element.get("r", number + 1))), []
                all_rows.clear()
            elif element.tag == DATA_TAG:
                all_rows = element
        yield number, cells

    def _never_calculated(self, element: Element, cell: Any) -> bool:
        """Tells whether a cell is a formula whose saved result is missing, or is only a placeholder."""
        if element.find(FORMULA_TAG) is None:
            return False
        if cell.value is None and cell.data_type != "str":
            return True
        return self._awaits_calculation and element.findtext("{*}v") in (None, "", "0", "0.0")


def _choose_sheet(book: _Workbook, options: DataOptions, where: Where) -> str:
    """Returns the name of the sheet that was asked for, or else of the visible one with the most known column names."""
    names = list(book.sheets)
    if options.sheet:
        found = [name for name in names if name.strip().casefold() == options.sheet.strip().casefold()]
        cause = f"there is no sheet {options.sheet!r}"
    else:
        strengths = {}
        for name, sheet in book.sheets.items():
            rows = (row for row in book.rows(name, merged_until={}) if row.filled)
            if sheet.sheet_state == "visible" and (head := list(islice(rows, HEADER_ROWS))):
                _, strengths[name] = find_header(head, options)
        found = [name for name in strengths if strengths[name] == max(strengths.values())] or names[:1]
        cause = "several sheets hold a table"
    if len(found) != 1:
        error = where.error(f"{cause}. Set data.sheet to one of {', '.join(map(repr, names))}.", "data.sheet")
        error.code, error.choices = "unclear_sheet", names
        raise error
    return found[0]


def _text(cell: Any) -> str:
    """Returns a cell's saved value as text."""
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "e":
        error = Unreadable(f"a cell holds the error {value}")
        error.shown = value
        return error
    if isinstance(value, str):
        # Only tabs and line ends are unescaped. openpyxl's `unescape` would also turn a typed "_x0041_" into "A".
        return re.sub(r"_x00(0[9AD])_", lambda escape: chr(int(escape[1], 16)), value)
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, int | float):
        return _number(value, cell.number_format or "")
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return str(value)


def _number(value: float, layout: str) -> str:
    """Formats a number with its cell's leading zeros, fixed decimals and per cent. Other formats are not applied."""
    found = re.fullmatch(r"0+(?:\.(0+))?(%?)", layout)
    if not found:
        return str(value) if isinstance(value, int) else f"{value:.15g}"
    decimals, per_cent = found.groups(default="")
    width = len(layout.removesuffix("%"))
    scaled = Decimal(repr(value)) * (100 if per_cent else 1)
    with localcontext(rounding=ROUND_HALF_UP):  # as spreadsheets round
        return f"{scaled:0{width}.{len(decimals)}f}{per_cent}"
