"""Reads a Parquet file a few rows at a time, and hands each row on as a record."""

import datetime
import json
import math
from collections.abc import Callable, Iterator
from typing import IO, Any

import arro3.io
import numpy as np
from arro3.core import Array, DataType

from tiletune.engine.data.formats.archive import Allowance
from tiletune.engine.data.formats.values import TypedText
from tiletune.engine.data.items import MAX_RECORD_CHARS, Where, raise_if_the_machine_failed

MAX_BLANK_ROWS = 100_000  # one after another. A few bytes can stand for any number of them.
_BATCH_ROWS = 4  # few, since a small file can repeat one value of the largest size in every row
_IsChat = Callable[[object], bool]  # tells whether a list is one of messages


def read_parquet(
    file: IO[bytes], allowance: Allowance, where: Where, is_chat: _IsChat, *, names_classes: bool = True
) -> Iterator[tuple[Where, object]]:
    """Yields each row with its place, and holds the rows to the limits."""
    blank_rows = 0
    for number, row in enumerate(_rows(file, where, is_chat, names_classes), 1):
        at = where.at("row", number)
        chars, stored_bytes = _size(row)
        if chars > MAX_RECORD_CHARS:
            raise at.too_long()
        allowance.spend(chars + stored_bytes + len(row), where)
        blank_rows = 0 if chars else blank_rows + 1
        if blank_rows > MAX_BLANK_ROWS:
            raise at.error(f"over {MAX_BLANK_ROWS:,} consecutive rows are blank. Delete them.")
        yield at, row


def _rows(file: IO[bytes], where: Where, is_chat: _IsChat, names_classes: bool) -> Iterator[dict[str, object]]:
    """Yields the rows as plain values, without the column in which pandas keeps an unnamed index."""
    try:
        batches = arro3.io.read_parquet(file, batch_size=_BATCH_ROWS)
        columns = {name: at for at, name in enumerate(batches.schema.names) if not name.startswith("__index_level_")}
        classes = _features_with_classes(batches.schema.metadata) if names_classes else {}
        for batch in batches:
            for values in zip(*(_values(batch.column(at), is_chat) for at in columns.values()), strict=True):
                row = dict(zip(columns, values, strict=True))
                yield row | {name: _named(row[name], feature) for name, feature in classes.items() if name in row}
    except BaseException as error:
        # arro3 reports a damaged footer as a Rust panic, which is no Exception and whose class cannot be imported.
        if isinstance(error, Exception):
            raise_if_the_machine_failed(error)
        elif type(error).__name__ != "PanicException":
            raise
        raise where.error(
            "the Parquet file is damaged or cut short. Export it again, or export it as JSONL."
        ) from error


def _features_with_classes(metadata: dict[bytes, bytes]) -> dict[str, Any]:
    """Returns what the datasets library recorded of each column that has a ClassLabel in it."""
    try:
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        return {name: feature for name, feature in features.items() if "ClassLabel" in str(feature)}
    except (ValueError, KeyError, TypeError, AttributeError):
        return {}


def _named(value: object, feature: Any) -> object:
    """Returns a value with each class's name in place of its number. A negative number stands for no class."""
    if isinstance(feature, list) and feature:
        feature = feature[0]
    if not isinstance(feature, dict):
        return value
    if "_type" in feature and "feature" in feature:
        return _named(value, feature["feature"])
    if isinstance(value, list):
        return [_named(each, feature) for each in value]
    if isinstance(value, dict):
        return {key: _named(each, feature.get(key)) for key, each in value.items()}
    if isinstance(names := feature.get("names"), list) and isinstance(value, int) and value < len(names):
        return names[value] if value >= 0 else None
    return value


def _values(column: Array, is_chat: _IsChat) -> list[object]:
    """Returns a column's values. A float32 gets its shortest spelling, so that 0.1 is not 0.10000000149011612."""
    values: list[Any] = list(column.to_pylist())
    if DataType.is_float32(column.type):
        values = [value and float(str(np.float32(value))) for value in values]
    return [_plain(value, is_chat) for value in values]


def _plain(value: Any, is_chat: _IsChat, *, in_messages: bool = False) -> object:
    """Returns a value as JSON would hold it, with dates and decimals as text. Bytes stay bytes.

    A struct has a null for each key that only other rows have, so its nulls are left out. A message keeps them, since
    one with a null text is blank, and one without a text is malformed.
    """
    if value is None or isinstance(value, str | int | bytes):
        return value
    if isinstance(value, float):
        return None if math.isnan(value) else value
    if isinstance(value, dict):
        members = ((key, each) for key, each in value.items() if in_messages or each is not None)
        return {key: _plain(each, is_chat, in_messages=in_messages) for key, each in members}
    if isinstance(value, list):
        if value and isinstance(value[0], tuple):  # the entries of a map
            return {str(key): _plain(each, is_chat) for key, each in value}
        in_messages = in_messages or is_chat(value)
        return [_plain(each, is_chat, in_messages=in_messages) for each in value]
    if isinstance(value, datetime.datetime) and value.time() == datetime.time() and not value.tzinfo:
        return TypedText.of(value, value.date().isoformat())  # as a workbook's date is written
    return TypedText.of(value, str(value))


def _size(value: object) -> tuple[int, int]:
    """Returns the characters that a value holds, and the bytes of binary data such as images."""
    if isinstance(value, dict | list):
        sizes = [_size(each) for each in (value.values() if isinstance(value, dict) else value)]
        return sum(size[0] for size in sizes), sum(size[1] for size in sizes)
    if isinstance(value, bytes):
        return 0, len(value)
    return (0 if value is None else len(str(value))), 0
