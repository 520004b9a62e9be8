"""Writes predictions as Parquet: the user's own file with more columns, or a new one."""

import datetime
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice
from typing import IO, Any

import arro3.io
from arro3.core import Array, DataType, Field, RecordBatch, RecordBatchReader, Schema, list_array, struct_array

from tiletune.app.prediction_files.gained import Kind
from tiletune.app.prediction_files.table import Answer, Table
from tiletune.app.prediction_files.values import exact_number, text_of

_BATCH_ROWS = 256
_GROUP_ROWS = 1 << 16  # which the writer holds in memory
_TEXT, _FLOAT = DataType.string(), DataType.float64()
_SPAN = [Field("start", DataType.int64()), Field("end", DataType.int64()), Field("label", _TEXT), Field("text", _TEXT)]
_ANSWER_TYPES: dict[Kind, DataType] = {  # any other kind is text
    "number": _FLOAT,
    "integer": DataType.int64(),
    "truth": DataType.bool(),
    "tags": DataType.list(Field("item", _TEXT)),
    "spans": DataType.list(Field("item", DataType.struct(_SPAN))),
}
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
        for field in _new_fields(table):
            schema = schema.append(field)
        answers = _for_every_row(table.answers(), blank=(None,) * len(table.kinds))

        def extended(batch: RecordBatch) -> RecordBatch:
            added = map(_new_array, zip(*islice(answers, batch.num_rows), strict=True), table.kinds)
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
    schema = Schema([*map(Field, table.columns, types), *_new_fields(table)])

    def batches(records: Iterator[tuple[dict[str, object], Answer]]) -> Iterator[RecordBatch]:
        while group := list(islice(records, _BATCH_ROWS)):
            own = map(_array, ([values.get(name) for values, _ in group] for name in table.columns), types)
            added = map(_new_array, zip(*(answer for _, answer in group), strict=True), table.kinds)
            yield RecordBatch([*own, *added], schema=schema)

    _write(schema, batches(table.records()), file)


def _new_fields(table: Table) -> list[Field]:
    return [
        Field(name, _ANSWER_TYPES.get(kind, _TEXT)) for name, kind in zip(table.new_names, table.kinds, strict=True)
    ]


def _new_array(values: Sequence[Any], kind: Kind) -> Array:
    if kind not in ("tags", "spans"):
        return Array(values, _ANSWER_TYPES[kind]) if kind in _ANSWER_TYPES else _array(values, _TEXT)
    items = [item for value in values for item in value or ()]
    if kind == "tags":
        members = Array(items, _TEXT)
    else:
        members = struct_array([Array([item[key.name] for item in items], key.type) for key in _SPAN], fields=_SPAN)
    offsets = Array([0, *accumulate(len(value or ()) for value in values)], DataType.int32())
    is_null = Array([value is None for value in values], DataType.bool())
    return list_array(offsets, members, type=_ANSWER_TYPES[kind], mask=is_null)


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
