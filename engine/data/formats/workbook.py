"""Reads an xlsx workbook, with each cell as the text that it shows."""

import datetime
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from decimal import ROUND_HALF_UP, Decimal, localcontext
from typing import IO
from xml.etree.ElementTree import Element, fromstring, iterparse
from xml.parsers import expat

from openpyxl.utils import coordinate_to_tuple, range_boundaries
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel, from_ISO8601

from tiletune.engine.data.formats import workbook_parts
from tiletune.engine.data.formats.grid import MAX_COLUMNS, Row, Unreadable, too_wide
from tiletune.engine.data.formats.values import TypedText
from tiletune.engine.data.formats.workbook_parts import MAIN, TRUE, Layout, string_of, unescaped
from tiletune.engine.data.items import MAX_RECORD_CHARS, Findings, Where

_STRICT_NAMESPACE = "{http://purl.oclc.org/ooxml/"
_DATA, _ROW, _CELL, _FORMULA, _VALUE, _STRING = (MAIN + tag for tag in ("sheetData", "row", "c", "f", "v", "is"))
_GENERAL = Layout()
_NEVER_CALCULATED = Unreadable(
    "a formula has no saved value: open the workbook in a spreadsheet program, recalculate it and save it"
)


# python-calamine gives no number formats, and returns errors and uncalculated formulas as blank cells. openpyxl's
# `iter_rows` makes up every missing row and cell, and shows a formula or its result but never both. So the cells are
# read here, and openpyxl says what their formats and their dates mean.
class Workbook:
    """Reads the rows of a workbook's sheets, at a cost that follows the cells that are in the file."""

    def __init__(self, parts: zipfile.ZipFile, where: Where) -> None:
        self._parts, self._where = parts, where
        root = fromstring(parts.read("xl/workbook.xml"))
        if root.tag.startswith(_STRICT_NAMESPACE):
            raise where.error("this is a Strict Open XML workbook. Save it as an Excel Workbook (.xlsx), or as CSV.")
        # A program that cannot calculate saves 0 as each formula's result, and asks for this.
        self._awaits_calculation = any(each.get("fullCalcOnLoad") in TRUE for each in root.iterfind("{*}calcPr"))
        counts_from_1904 = any(each.get("date1904") in TRUE for each in root.iterfind("{*}workbookPr"))
        self._epoch = MAC_EPOCH if counts_from_1904 else WINDOWS_EPOCH
        self._strings, self._layouts = list(workbook_parts.shared_strings(parts)), workbook_parts.layouts(parts)
        self.sheets = workbook_parts.worksheets(parts)
        if not self.sheets:
            raise where.error("the workbook has no worksheet. Put the data on one, or export it as CSV.")

    def survey(self, name: str, findings: Findings) -> dict[int, dict[int, int]]:
        """Notes a sheet's merged cells, which its file lists only after the rows.

        Returns the last row of each, by its first row and then its first column.
        """
        merged_until: dict[int, dict[int, int]] = defaultdict(dict)

        def start(tag: str, attributes: dict[str, str]) -> None:
            if tag.endswith("}mergeCell"):
                left, top, _, bottom = range_boundaries(attributes["ref"])
                if left and top and bottom:
                    merged_until[top][left - 1] = bottom

        parser = expat.ParserCreate(namespace_separator="}")
        parser.StartElementHandler = start
        with self._parts.open(self.sheets[name].part) as source:
            parser.ParseFile(source)
        if merged_until:
            findings.note(self._where, "a merged cell counts in its first column, for every row that it spans.")
        return merged_until

    def rows(self, name: str, merged_until: Mapping[int, Mapping[int, int]]) -> Iterator[Row]:
        """Yields those of a sheet's rows that have a cell with a value, as text."""
        with self._parts.open(self.sheets[name].part) as source:
            for number, hidden, elements in self._row_elements(source):
                cells, column = {}, 0
                for element in elements:
                    column = column_of(element.get("r"), column)
                    if text := _NEVER_CALCULATED if self._never_calculated(element) else self._text(element):
                        cells[column - 1] = text
                if sum(map(len, cells.values())) > MAX_RECORD_CHARS:
                    raise self._where.at("row", number).too_long()
                if cells:
                    yield Row(number, cells, max(cells) + 1, merged_until.get(number, {}), hidden=hidden)

    def _row_elements(self, source: IO[bytes]) -> Iterator[tuple[int, bool, list[Element]]]:
        """Yields each row's number, whether it is hidden and its cells' XML, and then forgets the row."""
        number, hidden, cells, all_rows = 0, False, [], Element(_DATA)
        for _, element in iterparse(source, events=("start",)):
            # An element is whole once the next has started, so each row is yielded when the one after it opens.
            if element.tag == _CELL:
                cells.append(element)
                if len(cells) > MAX_COLUMNS:
                    raise too_wide(self._where.at("row", number))
            elif element.tag == _ROW:
                yield number, hidden, cells
                number, hidden, cells = row_of(element.get("r"), number), element.get("hidden") in TRUE, []
                all_rows.clear()
            elif element.tag == _DATA:
                all_rows = element
        yield number, hidden, cells

    def _never_calculated(self, cell: Element) -> bool:
        """Tells whether a cell is a formula whose saved result is missing, or is only a placeholder."""
        if cell.find(_FORMULA) is None:
            return False
        saved = cell.findtext(_VALUE, "")
        if not saved and cell.get("t") != "str" and cell.find(_STRING) is None:
            return True
        return self._awaits_calculation and saved in ("", "0", "0.0")

    def _text(self, cell: Element) -> str:
        """Returns a cell's saved value as text."""
        saved = cell.findtext(_VALUE)
        match cell.get("t", "n"):
            case "inlineStr":
                return "".join(map(string_of, cell.findall(_STRING)))
            case _ if not saved:
                return ""
            case "s":
                return self._strings[int(saved)]
            case "n":
                return self._number(saved, self._layouts.get(int(cell.get("s") or 0), _GENERAL))
            case "b":
                return TypedText.of(bool(int(saved)), "TRUE" if int(saved) else "FALSE")
            case "d":
                return _date(from_ISO8601(saved))
            case "e":
                return _error(saved)
        return unescaped(saved)

    def _number(self, saved: str, layout: Layout) -> str:
        """Returns the text of a number, which its layout may make a date."""
        value = int(saved) if set(saved).isdisjoint(".eE") else float(saved)
        if not layout.is_date:
            return TypedText.of(value, _shown(value, layout.code))
        try:
            return _date(from_excel(value, self._epoch, timedelta=layout.is_duration))
        except (OverflowError, ValueError):  # no date has this number
            return _error("#VALUE!")


def row_of(reference: str | None, previous: int) -> int:
    """Returns a row's number. One that does not state it follows the previous one."""
    return int(float(reference)) if reference else previous + 1


def column_of(reference: str | None, previous: int) -> int:
    """Returns a cell's column, from 1. One that does not state it follows the previous one."""
    return coordinate_to_tuple(reference)[1] if reference else previous + 1


def _error(code: str) -> Unreadable:
    error = Unreadable(f"a cell holds the error {code}")
    error.shown = code
    return error


def _date(value: object) -> TypedText:
    """Returns the text of a date, a time or a duration. A workbook holds a date as its midnight."""
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    return TypedText.of(value, str(value))


def _shown(value: float, layout: str) -> str:
    """Formats a number with its cell's leading zeros, fixed decimals and per cent. Other formats are not applied."""
    found = re.fullmatch(r"0+(?:\.(0+))?(%?)", layout)
    if not found:
        return str(value) if isinstance(value, int) else f"{value:.15g}"
    decimals, per_cent = found.groups(default="")
    width = len(layout.removesuffix("%"))
    scaled = Decimal(repr(value)) * (100 if per_cent else 1)
    with localcontext(rounding=ROUND_HALF_UP):  # as spreadsheets round
        return f"{scaled:0{width}.{len(decimals)}f}{per_cent}"
