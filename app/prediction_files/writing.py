"""Chooses how an evaluation's file is written again, and writes it if it is CSV, TSV or JSON Lines."""

import codecs
import csv
import datetime
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import IO

from tiletune.app.planning.formulas import could_run
from tiletune.app.prediction_files.formats import FileFormat
from tiletune.app.prediction_files.table import Table
from tiletune.app.prediction_files.values import text_of
from tiletune.engine import durable
from tiletune.engine.data.detection.json_shape import read_reply
from tiletune.engine.data.formats.values import Number

# The writers of xlsx and Parquet are imported when a file needs them, as each loads a large library.


def save_table(table: Table, file_format: FileFormat, output: Path) -> int:
    """Writes a table to a path, whole or not at all, and counts the cells that it guards."""
    with durable.new_file(output.absolute()) as scratch, scratch.open("wb") as file:
        return write_table(table, file_format, file)


def write_table(table: Table, file_format: FileFormat, file: IO[bytes], delimiter: str | None = None) -> int:
    """Writes a file with its answers, and counts the cells that it guards against being run as formulas.

    In its own format, a workbook or a Parquet file only gains columns.
    """
    survey = table.survey
    is_own_format = survey is not None and survey.format == file_format
    if file_format == "jsonl":
        _write_json_lines(table, file)
    elif file_format == "parquet":
        from tiletune.app.prediction_files.parquet import extend_parquet, write_parquet

        (extend_parquet if is_own_format and table.fits_its_file() else write_parquet)(table, file)
    elif file_format == "xlsx":
        from tiletune.app.prediction_files.new_workbook import write_workbook
        from tiletune.app.prediction_files.own_workbook import extend_workbook

        if is_own_format and survey and survey.sheet and table.fits_its_file():
            extend_workbook(table, survey.sheet, file)
        else:
            write_workbook(table, file)
    else:
        own = survey.delimiter if survey and is_own_format else None
        delimiter = delimiter or own or ("\t" if file_format == "tsv" else ",")
        return _write_delimited(table, file, delimiter, byte_order_mark=not survey or survey.byte_order_mark)
    return 0


def _write_delimited(table: Table, file: IO[bytes], delimiter: str, *, byte_order_mark: bool) -> int:
    """Writes a CSV or TSV file. Excel misreads UTF-8 without a byte order mark, and scripts trip on one."""
    text = codecs.getwriter("utf-8-sig" if byte_order_mark else "utf-8")(file)
    writer, guarded = csv.writer(text, delimiter=delimiter), 0
    for line in chain([table.header], table.lines(only_numbers=True)):
        cells = [(could_run(cell), cell) for cell in map(text_of, line)]
        guarded += sum(is_risky for is_risky, _ in cells)
        writer.writerow(f"'{cell}" if is_risky else cell for is_risky, cell in cells)
    return guarded


def _write_json_lines(table: Table, file: IO[bytes]) -> None:
    """Writes a record for each row. An object that the model did not finish stays text."""
    for values, answer in table.records():
        record = {name: _as_json_holds(value) for name, value in values.items()}
        for name, kind, value in zip(table.new_names, table.kinds, answer, strict=True):
            reply = read_reply(value) if kind == "object" and value else None
            record[name] = reply.value if reply else value
        file.write(text_of(record).encode() + b"\n")


def _as_json_holds(value: object) -> object:
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return Number(value)
    return str(value) if isinstance(value, datetime.timedelta) else value
