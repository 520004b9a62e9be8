"""Adds predictions to the user's own workbook.

openpyxl's loading and saving loses the saved results of formulas, and drawings, among much else. So one sheet's XML is
passed through here, and the other parts are copied as they are.
"""

import zipfile
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import IO, NamedTuple
from xml.parsers import expat
from xml.sax.saxutils import quoteattr

from lxml import etree
from openpyxl.utils import get_column_letter, range_boundaries
from openpyxl.xml.constants import MAX_COLUMN

from tiletune.app.prediction_files.formats import unfit
from tiletune.app.prediction_files.sheet_xml import Write, cell_xml, copy_workbook, escaped
from tiletune.app.prediction_files.table import Table
from tiletune.engine.data.formats.workbook import column_of, row_of
from tiletune.engine.data.formats.workbook_parts import MAIN, table_parts, worksheets

Attributes = dict[str, str]
Addition = tuple[int, Sequence[str | float | None]]  # a row's number, and its new cells

_COLUMN_CHARS = "16"


class _Place(NamedTuple):
    """Says where the new cells go."""

    top_row: int  # the header, or else the first row of data
    columns: range
    header_style: int | None  # None if there is no header
    dimension: str  # the range of all the sheet's cells, with the new ones

    def widened(self, reference: str) -> str:
        """Returns a filter's or a table's range with the new columns if it ends at them, so that they sort with it."""
        left, top, right, bottom = range_boundaries(reference)
        if not left or top != self.top_row or right != self.columns[0] - 1:
            return reference
        return f"{get_column_letter(left)}{top}:{get_column_letter(self.columns[-1])}{bottom}"


def extend_workbook(table: Table, sheet_name: str, file: IO[bytes]) -> None:
    """Writes the table's own workbook, with the answers to the right of all that is beside the table."""
    header_row = table.header_row()
    top_row = header_row or next(table.answers())[0]
    with zipfile.ZipFile(table.source.path) as parts:
        sheet = worksheets(parts)[sheet_name]
        extent = _Extent(top_row)
        extent.walk(parts, sheet.part)
        columns = range(extent.last_column + 1, extent.last_column + 1 + len(table.new_names))
        if columns[-1] > MAX_COLUMN:
            raise unfit(f"The sheet {sheet_name!r} has no room for the predictions after its last column.")
        dimension = f"A1:{get_column_letter(max(extent.width, columns[-1]))}{extent.row}"
        place = _Place(top_row, columns, extent.top_style if header_row else None, dimension)
        cells = ((row, table.cells_of(answer)) for row, answer in table.answers())
        additions: Iterator[Addition] = chain([(header_row, table.new_names)] if header_row else [], cells)
        rewritten = {
            part: partial(_widen_table, parts.read(part), place, table.new_names) for part in table_parts(parts, sheet)
        }
        copy_workbook(
            parts, file, {**rewritten, sheet.part: lambda write: _Copy(write, place, additions).walk(parts, sheet.part)}
        )


def _widen_table(part: bytes, place: _Place, names: Sequence[str], write: Write) -> None:
    """Writes the definition of a range that is formatted as a table. One that a query fills keeps its columns."""
    table = etree.fromstring(part, etree.XMLParser(resolve_entities=False))
    has_header = place.header_style is not None and table.get("headerRowCount") != "0"
    is_plain = table.get("tableType", "worksheet") == "worksheet"
    if has_header and is_plain and place.widened(table.get("ref")) != table.get("ref"):
        for element in (table, *table.iterfind(f"{MAIN}autoFilter")):
            element.set("ref", place.widened(element.get("ref")))
        columns = table.find(f"{MAIN}tableColumns")
        for number, name in enumerate(names, max(int(column.get("id")) for column in columns) + 1):
            etree.SubElement(columns, f"{MAIN}tableColumn", id=str(number), name=name)
        columns.set("count", str(len(columns)))
    write(etree.tostring(table, encoding="unicode"))


class _Walk:
    """Goes through a sheet's XML, and keeps track of the row and the column. Tags keep their prefixes."""

    def __init__(self) -> None:
        self._open = [""]  # the names of the elements around this place
        self.row = self.column = 0

    def walk(self, parts: zipfile.ZipFile, part: str) -> None:
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self.text
        with parts.open(part) as source:
            parser.ParseFile(source)

    def start(self, path: str, tag: str, attributes: Attributes) -> None:
        """Takes an element's start. `path` is its parent's name and its own, as in `row/c`."""

    def end(self, path: str, tag: str) -> None:
        """Takes an element's end."""

    def text(self, text: str) -> None:
        """Takes the text between two tags."""

    def _start(self, tag: str, attributes: Attributes) -> None:
        self._open.append(tag.rpartition(":")[2])
        path = "/".join(self._open[-2:])
        if path == "row/c":
            self.column = column_of(attributes.get("r"), self.column)
        elif path == "sheetData/row":
            self.row, self.column = row_of(attributes.get("r"), self.row), 0
        self.start(path, tag, attributes)

    def _end(self, tag: str) -> None:
        self.end("/".join(self._open[-2:]), tag)
        self._open.pop()


class _Extent(_Walk):
    """Finds the last column that holds anything from a row down. A cell that has only a style holds nothing."""

    def __init__(self, top_row: int) -> None:
        super().__init__()
        self._top_row, self._style = top_row, 0
        self.last_column = 0
        self.width = 0  # of the whole sheet, with its empty cells
        self.top_style = 0  # of the top row's last cell

    def start(self, path: str, tag: str, attributes: Attributes) -> None:
        if path == "row/c":
            self._style, self.width = int(attributes.get("s") or 0), max(self.width, self.column)
        elif path in ("c/v", "c/f", "c/is") and self.row >= self._top_row:
            self.last_column = max(self.last_column, self.column)
            if self.row == self._top_row:
                self.top_style = self._style
        elif path == "mergeCells/mergeCell":
            _, _, right, bottom = range_boundaries(attributes["ref"])
            if right and bottom and bottom >= self._top_row:
                self.last_column = max(self.last_column, right)


class _Copy(_Walk):
    """Writes a sheet again with more cells, each in place of any empty cell that was there."""

    def __init__(self, write: Write, place: _Place, additions: Iterator[Addition]) -> None:
        super().__init__()
        self._write, self._place, self._additions = write, place, additions
        self._next = next(additions, None)
        self._is_extended = False  # the current row
        self._is_dropped = False  # the current element
        self._column_settings: list[Attributes] = []

    def start(self, path: str, tag: str, attributes: Attributes) -> None:
        columns = self._place.columns
        match path:
            case "row/c" if self.column >= columns[0]:
                self._add_cells(tag)
                self._is_dropped = self._is_extended and self.column in columns
                attributes["r"] = f"{get_column_letter(self.column)}{self.row}"
            case "sheetData/row":
                self._is_extended = False
                attributes.pop("spans", None)  # an optional hint at the row's last column
            case "worksheet/dimension":
                attributes["ref"] = self._place.dimension
            case "worksheet/autoFilter" if "ref" in attributes:
                attributes["ref"] = self._place.widened(attributes["ref"])
            case "worksheet/cols":
                self._is_dropped = True
            case "cols/col":
                self._column_settings.append(attributes)
            case "worksheet/sheetData":
                self._write_column_settings(_prefix(tag))
        if not self._is_dropped:
            self._write(f"<{tag}{_spelled(attributes)}>")

    def end(self, path: str, tag: str) -> None:
        if path == "sheetData/row":
            self._add_cells(tag)
        if not self._is_dropped:
            self._write(f"</{tag}>")
        elif path in ("row/c", "worksheet/cols"):
            self._is_dropped = False

    def text(self, text: str) -> None:
        if not self._is_dropped:
            self._write(escaped(text))

    def _add_cells(self, tag: str) -> None:
        """Writes the current row's new cells, unless it has none or has them already."""
        if self._next and self._next[0] == self.row:
            style = self._place.header_style if self.row == self._place.top_row else 0
            for column, value in zip(self._place.columns, self._next[1], strict=True):
                self._write(cell_xml(self.row, column, value, style or 0, _prefix(tag)))
            self._next, self._is_extended = next(self._additions, None), True

    def _write_column_settings(self, prefix: str) -> None:
        """Writes the widths and styles of the columns. The new ones get their own, so that they are not hidden."""
        first, last = self._place.columns[0], self._place.columns[-1]
        spans = [(first, last, {"width": _COLUMN_CHARS, "customWidth": "1"})]
        for settings in self._column_settings:
            low, high = int(settings["min"]), int(settings["max"])
            spans += [(low, min(high, first - 1), settings), (max(low, last + 1), high, settings)]
        self._write(f"<{prefix}cols>")
        for low, high, settings in sorted(spans, key=lambda span: span[0]):
            if low <= high:
                self._write(f"<{prefix}col{_spelled(settings | {'min': str(low), 'max': str(high)})}/>")
        self._write(f"</{prefix}cols>")


def _prefix(tag: str) -> str:
    return tag[: tag.find(":") + 1]


def _spelled(attributes: Attributes) -> str:
    return "".join(f" {name}={quoteattr(value)}" for name, value in attributes.items())
