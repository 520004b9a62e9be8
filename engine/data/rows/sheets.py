"""Chooses a workbook's sheet, and reads it as a table."""

import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import IO

from tiletune.engine.data.formats.workbook import Workbook
from tiletune.engine.data.items import Findings, Found, Where, blaming_the_file
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.rows.header import HEADER_ROWS, find_header
from tiletune.engine.data.rows.tables import read_table


def read_workbook(file: IO[bytes], options: DataOptions, where: Where, findings: Findings) -> Iterator[Found]:
    """Chooses a worksheet, and yields its header and its rows."""
    damaged = "the workbook is damaged ({}). Save it again, or export it as CSV."
    with warnings.catch_warnings(action="ignore"), blaming_the_file(where, damaged):
        book = Workbook(zipfile.ZipFile(file), where)
        name = _choose_sheet(book, options, where)
        findings.detect(format="xlsx", sheet=name, sheets=tuple(book.sheets))
        if others := [other for other in book.sheets if other != name]:
            findings.note(where, f"the sheet {name!r} is read, and not {', '.join(map(repr, others))}.")
        rows = book.rows(name, book.survey(name, findings))
        yield from read_table(rows, options, where, findings, delimited=False)


def _choose_sheet(book: Workbook, options: DataOptions, where: Where) -> str:
    """Returns the name of the sheet that was asked for, or else of the visible one with the most known column names."""
    names = list(book.sheets)
    if options.sheet:
        found = [name for name in names if name.strip().casefold() == options.sheet.strip().casefold()]
        cause = f"there is no sheet {options.sheet!r}"
    else:
        strengths = {}
        for name, sheet in book.sheets.items():
            rows = (row for row in book.rows(name, merged_until={}) if row.filled)
            if sheet.is_visible and (head := list(islice(rows, HEADER_ROWS))):
                _, strengths[name] = find_header(head, options)
        found = [name for name in strengths if strengths[name] == max(strengths.values())] or names[:1]
        cause = "several sheets hold a table"
    if len(found) != 1:
        error = where.error(f"{cause}. Set data.sheet to one of {', '.join(map(repr, names))}.", "data.sheet")
        error.code, error.choices = "unclear_sheet", names
        raise error
    return found[0]
