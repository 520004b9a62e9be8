"""Lists the formats in which predictions are written, and names their files."""

from pathlib import PurePosixPath
from typing import Literal

from tiletune.engine.errors import EngineError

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


def suffix_of(source_name: str, file_format: FileFormat) -> str:
    """Returns what the name of a file's predictions ends in."""
    own = PurePosixPath(source_name).suffix.casefold()
    return own if file_format == "xlsx" and own in _OTHER_WORKBOOKS else f".{file_format}"


def download_name(source_name: str, file_format: FileFormat) -> str:
    """Returns the name of a file's predictions, such as `tickets.predictions.xlsx`."""
    stem = PurePosixPath(source_name).stem.encode()[:_STEM_BYTES].decode(errors="ignore")
    return f"{stem}.predictions{suffix_of(source_name, file_format)}"


def unfit(cause: str) -> EngineError:
    """Builds the error for rows that a format cannot hold."""
    return EngineError(f"{cause} Write them as CSV or JSONL.", param="format", code="invalid_output")
