"""Writes predictions as CSV, TSV and JSON Lines."""

import codecs
import csv
import datetime
from decimal import Decimal
from itertools import chain
from typing import IO

from tiletune.app.planning.formulas import could_run
from tiletune.app.prediction_files.table import Table
from tiletune.app.prediction_files.values import text_of
from tiletune.engine.data.detection.json_shape import read_reply
from tiletune.engine.data.formats.values import Number


def write_delimited(table: Table, file: IO[bytes], delimiter: str, *, byte_order_mark: bool) -> None:
    """Writes a CSV or TSV file. Excel misreads UTF-8 without a byte order mark, and scripts trip on one."""
    text = codecs.getwriter("utf-8-sig" if byte_order_mark else "utf-8")(file)
    lines = chain([table.header], table.lines(only_numbers=True))
    csv.writer(text, delimiter=delimiter).writerows(map(_guarded, map(text_of, line)) for line in lines)


def write_json_lines(table: Table, file: IO[bytes], *, predicts_objects: bool) -> None:
    """Writes a record for each row. An object that the model did not finish stays text."""
    for values, (predicted, confidence) in table.records():
        reply = read_reply(predicted) if predicts_objects and predicted else None
        added = dict(zip(table.new_names, (reply.value if reply else predicted, confidence), strict=True))
        record = {name: _as_json_holds(value) for name, value in values.items()} | added
        file.write(text_of(record).encode() + b"\n")


def _guarded(text: str) -> str:
    return f"'{text}" if could_run(text) else text


def _as_json_holds(value: object) -> object:
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return Number(value)
    return str(value) if isinstance(value, datetime.timedelta) else value
