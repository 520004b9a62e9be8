"""Lists the formats in which predictions are written, and names their files."""

import secrets
from pathlib import Path, PurePosixPath
from typing import Literal

from tiletune.engine.errors import EngineError
from tiletune.engine.operating_system import can_be_named

FileFormat = Literal["csv", "tsv", "jsonl", "xlsx", "parquet"]

MEDIA_TYPES: dict[FileFormat, str] = {
    "csv": "text/csv",
    "tsv": "text/tab-separated-values",
    "jsonl": "application/jsonl",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "parquet": "application/vnd.apache.parquet",
}
_OTHER_WORKBOOKS = (".xlsm", ".xltx", ".xltm")  # with macros, or templates. Excel opens none that is named .xlsx.
_STEM_BYTES = 200  # most systems take names of 255


def suffix_of(source_name: str, file_format: FileFormat, *, redact: bool = False) -> str:
    """Returns what the name of a file's predictions ends in. A redacted workbook is a new one, without macros."""
    own = PurePosixPath(source_name).suffix.casefold()
    return own if file_format == "xlsx" and own in _OTHER_WORKBOOKS and not redact else f".{file_format}"


def download_name(source_name: str, file_format: FileFormat, *, redact: bool = False) -> str:
    """Returns the name of a file's predictions, such as `tickets.predictions.xlsx`."""
    stem = PurePosixPath(source_name).stem.encode()[:_STEM_BYTES].decode(errors="ignore")
    return f"{stem}.{'redacted' if redact else 'predictions'}{suffix_of(source_name, file_format, redact=redact)}"


def unfit(cause: str) -> EngineError:
    """Builds the error for rows that a format cannot hold."""
    return EngineError(f"{cause} Write them as CSV or JSONL.", param="format", code="invalid_output")


def check_output(output: Path, source: Path, *others: Path, redact: bool = False) -> FileFormat:
    """Returns the format of `output`, or raises an error if it cannot be written, so that no work is done in vain."""
    formats = {suffix_of(source.name, name, redact=redact): name for name in MEDIA_TYPES}
    if output.suffix.casefold() not in formats:
        raise _refusal(f"{source.name} cannot be written as {output}. End that name in {', '.join(formats)}.")
    if not can_be_named(output):
        raise _refusal(f"Windows allows no file to be named {output}. Choose another output.")
    if output.is_dir():
        raise _refusal(f"{output} is a folder. Give a file's name.")
    if output.exists() and any(read.exists() and output.samefile(read) for read in (source, *others)):
        raise _refusal(f"{output} is the file that is read, and is never written over. Choose another output.")
    folder = output.absolute().parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        probe = folder / secrets.token_hex(8)  # on Windows, tempfile would try other names for ever
        probe.touch(exist_ok=False)
    except OSError as error:
        raise _refusal(f"Nothing can be written in {folder} ({error.strerror}). Choose another output.") from error
    probe.unlink()
    return formats[output.suffix.casefold()]


def nothing_to_predict() -> EngineError:
    return EngineError(
        "There is nothing to predict: this model and file have only documents. Use a model that was trained on "
        "labels or replies, or score the documents with `tiletune eval`.",
        code="nothing_to_predict",
    )


def _refusal(message: str) -> EngineError:
    return EngineError(message, code="invalid_output")
