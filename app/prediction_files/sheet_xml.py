"""Spells cells in a worksheet's XML, and copies the rest of a workbook around the parts that are written anew."""

import re
import shutil
import zipfile
from collections.abc import Callable, Mapping
from io import TextIOWrapper
from typing import IO
from xml.sax.saxutils import escape

from openpyxl.utils import get_column_letter

from tiletune.app.prediction_files.formats import unfit

Write = Callable[[str], object]

_CELL_CHARS = 32_767
# A workbook spells a character that XML cannot hold as _x0007_, so text of that very form needs an escape too.
_TO_ESCAPE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def escaped(text: str) -> str:
    """Returns text as XML holds it. A parser would read a bare CR as LF."""
    return escape(text).replace("\r", "&#13;")


def cell_xml(row: int, column: int, value: str | float | None, style: int = 0, prefix: str = "") -> str:
    """Returns a cell, or nothing if it is blank. Text is stored as text, so it is never a formula.

    `prefix` is the one that the sheet gives its tags, such as `x:`.
    """
    if value is None or value == "":
        return ""
    place = f"{get_column_letter(column)}{row}"
    if not isinstance(value, str):
        kind, saved = ("b", int(value)) if isinstance(value, bool) else ("n", value)
        content = f"<{prefix}v>{saved!r}</{prefix}v>"
    elif len(value.encode("utf-16-le")) // 2 > _CELL_CHARS:
        raise unfit(f"A worksheet holds at most {_CELL_CHARS:,} characters in a cell, and {place} would have more.")
    else:
        text = escaped(_TO_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", value))
        kind, content = "inlineStr", f'<{prefix}is><{prefix}t xml:space="preserve">{text}</{prefix}t></{prefix}is>'
    return f'<{prefix}c r="{place}" s="{style}" t="{kind}">{content}</{prefix}c>'


def copy_workbook(parts: zipfile.ZipFile, file: IO[bytes], rewritten: Mapping[str, Callable[[Write], object]]) -> None:
    """Copies each part of a workbook byte for byte, except those that a function in `rewritten` writes."""
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as copy:
        for name in dict.fromkeys(parts.namelist()):
            if name in rewritten:
                with TextIOWrapper(copy.open(name, "w"), "utf-8", newline="") as text:
                    text.write('<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n')
                    rewritten[name](text.write)
            else:
                with parts.open(name) as source, copy.open(name, "w") as target:
                    shutil.copyfileobj(source, target)
