"""Finds the rows in a JSON object that holds a whole table, in one of pandas' layouts."""

from collections.abc import Iterator, Mapping
from typing import Any

from tiletune.engine.data.items import Where
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.rows.fields import reading_of
from tiletune.engine.data.rows.messages import holds_messages, is_exchange


def frame_rows(frame: Mapping[str, Any], options: DataOptions, where: Where) -> Iterator[object] | None:
    """Returns the rows of a table in the layout `split`, `columns`, `index` or `list`, or None if it is in none."""
    values = list(frame.values())
    if not values:
        return None
    if {"columns", "data"} <= frame.keys() <= {"columns", "index", "data"}:
        is_split = all(isinstance(value, list) for value in values)
        if is_split and all(isinstance(row, list) for row in frame["data"]):
            return _split_rows([str(name) for name in frame["columns"]], frame["data"], where)
    numbered = {name: column for name, column in frame.items() if _is_numbered(column)}
    if len(numbered) >= min(2, len(frame)):  # any other key holds for every row
        labels = dict.fromkeys(label for column in numbered.values() for label in column)
        return ({**frame, **{name: column.get(label) for name, column in numbered.items()}} for label in labels)
    if all(isinstance(value, dict) for value in values):
        index = values[0].keys()
        is_aligned = bool(index) and all(value.keys() == index for value in values)
        if is_aligned and reading_of(frame, options) and not holds_messages(values[0]):
            return ({name: column[label] for name, column in frame.items()} for label in index)
        if not reading_of(frame, options) and (reading_of(index, options) or (is_aligned and len(values) > 1)):
            return iter(values)
    if all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        cells = [value[0] for value in values if value]
        has_plain_column = any(not isinstance(cell, dict) and not is_exchange(cell) for cell in cells)
        if has_plain_column and len(values) * len(values[0]) > 1:
            return (dict(zip(frame, row, strict=True)) for row in zip(*values, strict=True))
    return None


def _is_numbered(value: object) -> bool:
    """Tells whether a value is a column under pandas' default index."""
    return isinstance(value, dict) and bool(value) and all(label.isdecimal() for label in value)


def _split_rows(columns: list[str], rows: list[list[object]], where: Where) -> Iterator[object]:
    if len(set(columns)) < len(columns):
        raise where.error("two of the 'columns' have the same name. Rename one.")
    for number, row in enumerate(rows, 1):
        if len(row) != len(columns):
            cause = f"this has {len(row)} values, but there are {len(columns)} columns. Give it one for each."
            raise where.at("record", number).error(cause)
        yield dict(zip(columns, row, strict=True))
