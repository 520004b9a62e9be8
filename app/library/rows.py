"""Takes rows as a Python program has them: files, a list of dicts, or a frame of pandas or polars.

Neither library is imported. A frame is known by its methods.
"""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tiletune.app.planning.packing import needs_packing, pack, packed_name
from tiletune.engine.data.reading import Source
from tiletune.engine.errors import DataError

# A path, several paths, dicts, or a frame.
Rows = str | os.PathLike[str] | Iterable[Any]


def values_of(given: object) -> list[Any]:
    """Returns a frame's rows as dicts, or the items of anything else. One text or row is one item."""
    if isinstance(given, Mapping) and (by_row := _rows_of_columns(given)) is not None:
        return by_row
    if isinstance(given, str | os.PathLike | Mapping) or not isinstance(given, Iterable):
        return [_plain(given)]
    rows: Any = given
    if hasattr(rows, "notna"):  # pandas
        if not hasattr(rows, "columns"):
            return _cells(rows)
        if rows.columns.has_duplicates:
            name = rows.columns[rows.columns.duplicated()][0]
            raise DataError(f"The frame has several columns that are called {name!r}. Rename or drop one.")
        rows = _by_row({name: _cells(column) for name, column in rows.items()})
    elif hasattr(rows, "iter_rows"):  # polars
        rows = rows.iter_rows(named=True)
    return list(map(_plain, rows))


def source_of(given: Rows, scratch: Path) -> tuple[Source, list[str]]:
    """Returns the rows as one file, which is made in `scratch` unless they are one. Also says what was left out."""
    values = values_of(given)
    if not values:
        raise DataError("There are no rows. Give a file, a list of dicts or a frame that has some.", code="empty_data")
    if all(isinstance(value, dict) for value in values):
        with (path := scratch / "rows.jsonl").open("w", encoding="ascii") as lines:
            lines.writelines(json.dumps(value) + "\n" for value in values)
        return Source(path, path.name), []
    paths = list(map(_path_of, values))
    if not needs_packing(paths):
        return Source(paths[0], paths[0].name), []
    with (path := scratch / "files.zip").open("wb") as packed:
        return Source(path, packed_name(paths)), pack(paths, packed)


def _rows_of_columns(given: Mapping[Any, Any]) -> list[Any] | None:
    """Returns the rows of a dict of columns, or None if it is one row. A list of dicts is a cell, as messages are."""
    if not given or any(isinstance(each, str | Mapping) or not isinstance(each, Iterable) for each in given.values()):
        return None
    columns = {name: values_of(column) for name, column in given.items()}
    if any(isinstance(cell, dict) for column in columns.values() for cell in column):
        return None
    if len(sizes := {len(column): name for name, column in columns.items()}) > 1:
        (size, name), (other_size, other), *_ = sizes.items()
        raise DataError(f"The column {name!r} has {size:,} values, and {other!r} has {other_size:,}. Make them match.")
    return list(map(_plain, _by_row(columns)))


def _by_row(columns: dict[Any, list[Any]]) -> list[dict[Any, Any]]:
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def _cells(column: Any) -> list[Any]:
    """Returns the values of a column of pandas, which holds whole numbers as floats if one of them is missing."""
    cells = list(map(_plain, column.astype(object).where(column.notna(), None)))
    if column.dtype == "float64" and column.hasnans and all(cell is None or cell.is_integer() for cell in cells):
        return [None if cell is None else int(cell) for cell in cells]
    return cells


def _path_of(value: object) -> Path:
    cure = 'Give paths, or rows with named columns, as in [{"text": "…", "label": "…"}].'
    if not isinstance(value, str | os.PathLike):
        raise DataError(f"A row is a {type(value).__name__}, which has no columns' names. {cure}")
    if not os.fspath(value) or not os.path.exists(path := Path(value).expanduser()):  # noqa: PTH110 (any text)
        raise DataError(f"There is no file {os.fspath(value)[:200]!r}. {cure}", code="file_not_found")
    return path


def _plain(value: Any, *, is_cell: bool = False) -> Any:
    """Returns a value as JSON would hold it. What numpy or pandas marks as missing becomes None."""
    if hasattr(value, "tolist"):  # numpy's arrays and numbers
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(name): _plain(cell, is_cell=True) for name, cell in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        items = [_plain(item, is_cell=True) for item in value]
        return items if isinstance(value, list | tuple) else sorted(items, key=str)
    if (isinstance(value, float) and value != value) or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, bytes):
        raise DataError("A value is bytes. Decode it to text first, or leave its column out.")
    return str(value) if is_cell and not isinstance(value, str | int | float | None) else value
