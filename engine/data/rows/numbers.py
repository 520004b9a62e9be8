"""Reads a number as people and spreadsheets write one: with either decimal mark, grouped digits, and a unit."""

import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tiletune.engine.data.formats.values import Number, UntrainableError, as_text, is_blank
from tiletune.engine.data.rows.cell_readers import TextReader
from tiletune.engine.text.answers import number_answer

_UNIT = r"[A-Z]{0,2}[$€£¥₹₩₽₺₪฿¢%]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|SEK|NOK|DKK|PLN|kr\.?|zł"
_WRITTEN = re.compile(
    rf"(?P<sign>[-+]?) ?(?P<before>{_UNIT})? ?(?P<inner>-?)(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?)\.?"
    rf"(?P<power>[eE][-+]?\d{{1,3}})? ?(?P<after>{_UNIT})?"
)
_GROUPED = r"[1-9]\d{{0,2}}(?:([' {0}])\d{{2,3}}(?=\1))*[' {0}]\d{{3}}"  # India groups by two, but for the last three
_BY_MARK = {mark: re.compile(rf"(?:\d*|{_GROUPED.format(other)})(?:[{mark}]\d+)?") for mark, other in (".,", ",.")}
_LONGEST_CHARS, _LARGEST = 60, 1e100


class Written(NamedTuple):
    """Holds what a cell may mean."""

    values: dict[str, float]  # by each decimal mark with which it is a number
    unit: str

    @property
    def is_ambiguous(self) -> bool:
        return len(set(self.values.values())) > 1

    def value(self, mark: str = ".") -> float:
        return self.values.get(mark, next(iter(self.values.values())))


def written(cell: object) -> Written | None:
    """Returns the number in a cell, or None if it holds no finite one. A list or an object of one number is that."""
    while isinstance(cell, list | dict) and len(cell) == 1:
        (cell,) = cell.values() if isinstance(cell, dict) else cell
    text = unicodedata.normalize("NFKC", as_text(cell)[: _LONGEST_CHARS + 1]).strip()
    text = text.replace("\u2212", "-").replace("\u2019", "'")
    if text.startswith("(") and text.endswith(")"):  # as accounts write a loss
        text = f"-{text[1:-1]}"
    if len(text) > _LONGEST_CHARS or not (found := _WRITTEN.fullmatch(text)):
        return None
    sign, values = "-" if "-" in (found["sign"], found["inner"]) else "", {}
    for mark in "." if isinstance(cell, Number | float | int) else ".,":
        if _BY_MARK[mark].fullmatch(found["digits"]):
            plain = re.sub(rf"[^\d{mark}]", "", found["digits"]).replace(",", ".")
            values[mark] = float(f"{sign}{plain}{found['power'] or ''}") + 0.0
    is_finite = values and all(math.fabs(value) < _LARGEST for value in values.values())
    return Written(values, found["before"] or found["after"] or "") if is_finite else None


@dataclass(frozen=True)
class NumberReader(TextReader):
    """Reads a number. `decimal_mark` settles only the cells that could be read in two ways, such as 1,250."""

    decimal_mark: str = "."

    def answer(self, cells: Mapping[str, object], text_cell: object) -> str:
        (cell,) = cells.values()
        if is_blank(cell):
            return ""
        if not (number := written(cell)):
            raise UntrainableError("its answer is not a finite number")
        return number_answer(number.value(self.decimal_mark))
