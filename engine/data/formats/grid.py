"""Defines a table's rows and cells, whether they come from CSV, TSV or a worksheet."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import NamedTuple

from tiletune.engine.data.items import Where
from tiletune.engine.errors import DataError

MAX_COLUMNS = 1 << 14  # as a worksheet has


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
    def first_filled(self) -> str:
        """Returns the first cell that is not blank, or nothing if all are."""
        for cell in self.cells.values():
            if cell.strip():
                return cell
        return ""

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
