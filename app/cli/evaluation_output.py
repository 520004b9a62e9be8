"""Writes a table of predictions as the kind of file that its name asks for."""

import json
import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from tiletune.app.cli.client import Json
from tiletune.app.prediction_table import Cell, delimited
from tiletune.engine import durable
from tiletune.engine.errors import EngineError
from tiletune.engine.operating_system import can_be_named

_SUFFIXES = (".csv", ".tsv", ".jsonl", ".xlsx")

_WORKSHEET_ROWS, _WORKSHEET_COLUMNS, _CELL_CHARS = 1 << 20, 1 << 14, 32_767
# A number that a spreadsheet shows as it was typed: no zero at either end, and no more digits than it keeps.
_PLAIN_NUMBER = re.compile(r"(?!-0$)-?(0|[1-9][0-9]{0,10})(\.[0-9]{0,3}[1-9])?")
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def check_output(output: Path, source: Path) -> None:
    """Raises an error unless predictions can be written to `output`, so that no work is done in vain."""
    if output.suffix.casefold() not in _SUFFIXES:
        raise _refusal(f"It is not clear what kind of file {output} is to be. End its name in {', '.join(_SUFFIXES)}.")
    if not can_be_named(output):
        raise _refusal(f"Windows allows no file to be named {output}. Choose another --output.")
    if output.is_dir():
        raise _refusal(f"{output} is a folder. Give --output a file's name.")
    if output.exists() and output.samefile(source):
        raise _refusal(f"{output} is the file that is read, and is never written over. Choose another --output.")
    folder = output.absolute().parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        probe = folder / secrets.token_hex(8)  # on Windows, tempfile would try other names for ever
        probe.touch(exist_ok=False)
    except OSError as error:
        raise _refusal(f"Nothing can be written in {folder} ({error.strerror}). Choose another --output.") from error
    probe.unlink()


def write_table(output: Path, lines: Iterator[list[Cell]], source: Path, evaluation: Json) -> None:
    """Writes a header and the rows of an evaluation of `source`. The file appears whole or not at all."""
    suffix = output.suffix.casefold()
    with durable.new_file(output.absolute()) as scratch:
        if suffix == ".xlsx":
            _write_workbook(scratch, lines)
            return
        with scratch.open("wb") as file:
            if suffix == ".jsonl":
                file.writelines(_json_lines(evaluation["columns"], lines, _typed_records(source, evaluation)))
            else:
                own_delimiter = evaluation["delimiter"] if evaluation["format"] == "csv" else ","
                delimiter = "\t" if suffix == ".tsv" else own_delimiter
                file.writelines(delimited(lines, delimiter, byte_order_mark=evaluation["byte_order_mark"]))


def _typed_records(source: Path, evaluation: Json) -> Iterator[Mapping[str, object]]:
    """Yields the records of a file whose values have types. The service holds each value only as text."""
    from tiletune.engine.data.items import Entry, Findings
    from tiletune.engine.data.options import DataOptions
    from tiletune.engine.data.reading import Source, read_entries

    if evaluation["format"] in ("json", "jsonl", "parquet"):
        options = DataOptions.model_validate(evaluation["data"], extra="ignore")
        for entry in read_entries(Source(source, source.name), options, Findings()):
            yield entry.cells if isinstance(entry, Entry) else {}


def _json_lines(
    columns: list[str], lines: Iterator[list[Cell]], typed_records: Iterator[Mapping[str, object]]
) -> Iterator[bytes]:
    """Yields a record for each row. A number, a list or an object of the file's own is one again."""
    from tiletune.engine.data.values import UntrainableError, as_text, encodable

    *_, prediction, confidence = map(str, next(lines))
    for *cells, predicted, probability in lines:
        record: dict[str, object] = {name: cell for name, cell in zip(columns, cells, strict=True) if cell is not None}
        for name, value in next(typed_records, {}).items():
            with suppress(UntrainableError):
                if as_text(value) == record.get(name):
                    record[name] = value
        yield encodable(as_text(record | {prediction: predicted, confidence: probability})).encode() + b"\n"


def _write_workbook(path: Path, lines: Iterator[list[Cell]]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet("Predictions")

    def typed(value: Cell) -> object:
        if not isinstance(value, str) or not value:
            return None if value == "" else value
        if _PLAIN_NUMBER.fullmatch(value):
            return json.loads(value)
        text = _NOT_IN_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", value)
        if len(text) > _CELL_CHARS:
            raise _too_large(f"{_CELL_CHARS:,} characters in a cell")
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # openpyxl would store text that starts with = as a formula
        return cell

    try:
        for number, cells in enumerate(lines, 1):
            if number > _WORKSHEET_ROWS or len(cells) > _WORKSHEET_COLUMNS:
                raise _too_large(f"{_WORKSHEET_ROWS:,} rows and {_WORKSHEET_COLUMNS:,} columns")
            sheet.append(list(map(typed, cells)))
    finally:  # saving also removes openpyxl's temporary copy of the rows
        book.save(path)


def _too_large(limit: str) -> EngineError:
    return _refusal(f"A worksheet holds at most {limit}. Give --output a .csv or a .jsonl file.")


def _refusal(message: str) -> EngineError:
    return EngineError(message, code="invalid_output")
