"""Writes predictions as a new workbook with one sheet."""

import datetime
import io
import zipfile
from collections.abc import Mapping
from itertools import chain
from typing import IO

from openpyxl import Workbook
from openpyxl.utils.datetime import to_excel
from openpyxl.xml.constants import MAX_COLUMN, MAX_ROW, SHEET_MAIN_NS

from tiletune.app.prediction_files.formats import unfit
from tiletune.app.prediction_files.sheet_xml import Write, cell_xml, copy_workbook
from tiletune.app.prediction_files.table import Table
from tiletune.app.prediction_files.values import LARGEST_SHEET_INTEGER, Moment, exact_number, text_of
from tiletune.engine.data.formats.workbook_parts import worksheets

_TITLE = "Predictions"
_LAYOUTS = {
    datetime.date: "yyyy-mm-dd",
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}
_COLUMN_CHARS = 20  # a date that does not fit is shown as ####
_FIRST_YEAR = 1900


# openpyxl would round each number to 16 digits, and keep the rows in a temporary file that a kill leaves behind. So it
# makes only the empty workbook.
def write_workbook(table: Table, file: IO[bytes]) -> None:
    """Writes each value in its own type. One that a worksheet would alter, such as a long integer, is text."""
    book = Workbook()
    sheet, styles = book.worksheets[0], {}
    sheet.title = _TITLE
    for row, (kind, layout) in enumerate(_LAYOUTS.items(), 1):
        cell = sheet.cell(row, 1)
        cell.number_format = layout
        styles[kind] = cell.style_id
    book.save(empty := io.BytesIO())

    def write_sheet(write: Write) -> None:
        write(f'<worksheet xmlns="{SHEET_MAIN_NS}">')
        write(f'<sheetFormatPr defaultColWidth="{_COLUMN_CHARS}" defaultRowHeight="15"/><sheetData>')
        for row, line in enumerate(chain([table.header], table.lines()), 1):
            if row > MAX_ROW or len(line) > MAX_COLUMN:
                raise unfit(f"A worksheet holds at most {MAX_ROW:,} rows and {MAX_COLUMN:,} columns.")
            cells = (cell_xml(row, column, *_stored(value, styles)) for column, value in enumerate(line, 1))
            write(f'<row r="{row}">{"".join(cells)}</row>')
        write("</sheetData></worksheet>")

    with zipfile.ZipFile(empty) as parts:
        copy_workbook(parts, file, {worksheets(parts)[_TITLE].part: write_sheet})


def _stored(value: object, styles: Mapping[type, int]) -> tuple[str | float, int]:
    """Returns a value as a worksheet stores it, and its style. A worksheet knows no time zones."""
    if isinstance(value, bool):
        return value, 0
    is_too_early = isinstance(value, datetime.date) and value.year < _FIRST_YEAR
    if isinstance(value, Moment) and not is_too_early and not getattr(value, "tzinfo", None):
        return to_excel(value), styles[type(value)]  # type: ignore[no-untyped-call]
    number = exact_number(value)
    if number is None or (isinstance(number, int) and abs(number) > LARGEST_SHEET_INTEGER):
        return text_of(value), 0
    return number, 0
