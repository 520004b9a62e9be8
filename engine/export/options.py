"""Defines the formats of an export, and the record by which its folder names the checkpoint in it."""

from typing import Literal

from pydantic import Field

from tiletune.engine.errors import SettingError
from tiletune.engine.record import Record

ExportFormat = Literal["transformers", "adapter", "gguf"]
ExportDtype = Literal["float32", "bfloat16", "q8_0", "q4_0"]

RECORD_FILE = "tiletune_export.json"


class ExportRecord(Record):
    """Says which checkpoint an export holds, and in what form."""

    format_version: Literal[1] = 1
    job_id: str
    step: int
    format: ExportFormat
    dtype: ExportDtype
    checksums: dict[str, int] = Field(default_factory=dict)  # the CRC-32 of each file but README.md and this one


def check_dtype(kind: ExportFormat, dtype: ExportDtype) -> None:
    """Refuses a dtype that the format cannot hold."""
    if dtype in ("q8_0", "q4_0") and kind != "gguf":
        message = f"Only GGUF holds {dtype}. Choose the format gguf, or the dtype float32 or bfloat16."
        raise SettingError(message, param="dtype")
