"""Writes predictions as Parquet: the user's own file with more columns, or a new one."""

import datetime
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import IO

import arro3.io
from arro3.core import Array, DataType, Field, RecordBatch, RecordBatchReader, Schema

from tiletune.app.prediction_files.table import Answer, Table
from tiletune.app.prediction_files.values import exact_number, text_of

_BATCH_ROWS = 256
_GROUP_ROWS = 1 << 16  # which the writer holds in memory
_TEXT, _FLOAT = DataType.string(), DataType.float64()
_ANSWER_TYPES = (_TEXT, _FLOAT, DataType.bool())
_LARGE_INTEGER = "large integer"  # which a float would round
# A column takes the first of these types that holds every kind of value in it. Any other column is text.
_TYPES: list[tuple[set[object], DataType]] = [
    (set(), _TEXT),
    ({bool}, DataType.bool()),
    ({int, _LARGE_INTEGER}, DataType.int64()),
    ({int, float}, _FLOAT),
    ({datetime.date}, DataType.date32()),
    ({datetime.date, datetime.datetime}, DataType.timestamp("us")),
    ({datetime.time}, DataType.time64("us")),
]


def extend_parquet(table: Table, file: IO[bytes]) -> None:
    """Writes the table's own file with its schema, its metadata and its values, and with the answers."""
    with table.source.path.open("rb") as source:
        own = arro3.io.read_parquet(source, batch_size=_BATCH_ROWS)
        schema = own.schema
        types = _ANSWER_TYPES[: len(table.new_names)]
        for name, kind in zip(table.new_names, types, strict=True):
            schema = schema.append(Field(name, kind))
        answers = _for_every_row(table.answers(), blank=(None,) * len(types))

        def extended(batch: RecordBatch) -> RecordBatch:
            added = map(Array, zip(*islice(answers, batch.num_rows), strict=True), types)
            return RecordBatch([*batch.columns, *added], schema=schema)

        _write(schema, map(extended, own), file)


def write_parquet(table: Table, file: IO[bytes]) -> None:
    """Writes a new file, in which each column has the type that all its values have."""
    kinds: list[set[object]] = [set() for _ in table.columns]
    for line in table.lines():
        for seen, value in zip(kinds, line, strict=False):
            if value not in (None, ""):
                seen.add(_kind_of(value))
    types = [next((kind for held, kind in _TYPES if seen <= held), _TEXT) for seen in kinds]
    types += _ANSWER_TYPES[: len(table.new_names)]
    schema = Schema(list(map(Field, (*table.columns, *table.new_names), types)))

    def batches(lines: Iterator[list[object]]) -> Iterator[RecordBatch]:
        while group := list(islice(lines, _BATCH_ROWS)):
            yield RecordBatch(list(map(_array, zip(*group, strict=True), types)), schema=schema)

    _write(schema, batches(table.lines()), file)


def _for_every_row(answers: Iterable[tuple[int, Answer]], blank: Answer) -> Iterator[Answer]:
    """Yields an answer for each row from the first, without end. It is blank for a row that has none."""
    previous = 0
    for number, answer in answers:
        yield from (blank for _ in range(previous + 1, number))
        yield answer
        previous = number
    while True:
        yield blank


def _kind_of(value: object) -> object:
    if (number := exact_number(value)) is not None:
        return _LARGE_INTEGER if float(number) != number else type(number)
    return str if getattr(value, "tzinfo", None) or type(value) in (int, float) else type(value)


def _array(values: Sequence[object], kind: DataType) -> Array:
    blanks = (None,) if kind == _TEXT else (None, "")
    return Array([None if value in blanks else text_of(value) for value in values], _TEXT).cast(kind)


def _write(schema: Schema, batches: Iterable[RecordBatch], file: IO[bytes]) -> None:
    rows = RecordBatchReader.from_batches(schema, batches)
    metadata = schema.metadata_str or None
    arro3.io.write_parquet(
        rows, file, compression="snappy", key_value_metadata=metadata, max_row_group_size=_GROUP_ROWS
    )
