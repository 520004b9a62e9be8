"""Finds the parts of an xlsx workbook in its zip, and reads those that all its sheets share."""

import re
import zipfile
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element, fromstring, iterparse

from openpyxl.packaging.relationship import Relationship, get_dependents, get_rels_path
from openpyxl.styles.numbers import builtin_format_code, is_date_format, is_timedelta_format
from openpyxl.xml.constants import ARC_CONTENT_TYPES, ARC_STYLE, ARC_WORKBOOK, REL_NS, SHARED_STRINGS, SHEET_MAIN_NS

MAIN = f"{{{SHEET_MAIN_NS}}}"  # which starts each tag
TRUE = ("1", "true")
# Only tabs, line ends and the escape itself are unescaped, since many programs leave a typed "_x0041_" as it is.
_ESCAPE = re.compile(r"_x00(0[9AD]|5F)_")
# These built-in formats are dates and times in Chinese, Japanese and Korean. openpyxl does not list them.
_EAST_ASIAN_DATES = dict.fromkeys((*range(27, 37), *range(50, 59)), "yyyy-mm-dd")


class Sheet(NamedTuple):
    """Says where a worksheet lies in the zip."""

    part: str
    is_visible: bool


class Layout(NamedTuple):
    """Says how a style shows a number."""

    code: str = ""
    is_date: bool = False
    is_duration: bool = False


def worksheets(parts: zipfile.ZipFile) -> dict[str, Sheet]:
    """Returns the sheets that hold cells, in their order, by their names."""
    links, names = _links(parts, ARC_WORKBOOK), set(parts.namelist())
    targets = {link.Id: link.Target for link in links if link.Target in names and "chartsheet" not in link.Type}
    return {
        sheet.attrib["name"]: Sheet(part, sheet.get("state", "visible") == "visible")
        for sheet in fromstring(parts.read(ARC_WORKBOOK)).iterfind("{*}sheets/{*}sheet")
        if (part := targets.get(sheet.get(f"{{{REL_NS}}}id", "")))
    }


def table_parts(parts: zipfile.ZipFile, sheet: Sheet) -> list[str]:
    """Returns the parts that define the ranges of a sheet which are formatted as tables."""
    return [link.Target for link in _links(parts, sheet.part) if link.Type == f"{REL_NS}/table"]


def _links(parts: zipfile.ZipFile, part: str) -> list[Relationship]:
    """Returns the links from one part to others."""
    path = get_rels_path(part)  # type: ignore[no-untyped-call]
    return list(get_dependents(parts, path)) if path in parts.namelist() else []


def layouts(parts: zipfile.ZipFile) -> dict[int, Layout]:
    """Returns the number format of each style, by the style's number."""
    if ARC_STYLE not in parts.namelist():
        return {}
    styles = fromstring(parts.read(ARC_STYLE))
    own = {int(each.attrib["numFmtId"]): each.get("formatCode") for each in styles.iterfind("{*}numFmts/{*}numFmt")}
    numbers = (int(style.get("numFmtId", 0)) for style in styles.iterfind("{*}cellXfs/{*}xf"))
    codes = (own.get(number) or builtin_format_code(number) or _EAST_ASIAN_DATES.get(number, "") for number in numbers)
    return {style: Layout(code, is_date_format(code), is_timedelta_format(code)) for style, code in enumerate(codes)}


def shared_strings(parts: zipfile.ZipFile) -> Iterator[str]:
    """Yields the texts that cells refer to by their numbers."""
    for part in fromstring(parts.read(ARC_CONTENT_TYPES)):
        if part.get("ContentType") == SHARED_STRINGS:
            with parts.open(part.attrib["PartName"].removeprefix("/")) as source:
                for _, element in iterparse(source):
                    if element.tag == f"{MAIN}si":
                        yield string_of(element)
                        element.clear()


def string_of(element: Element) -> str:
    """Returns a string's text, without its formatting and its phonetic guides."""
    runs = (element, *element.findall(f"{MAIN}r"))
    return unescaped("".join(run.findtext(f"{MAIN}t", "") for run in runs))


def unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text)
