"""Defines the formats of an export, and the record by which its folder names the checkpoint in it."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from tiletune.engine.errors import EngineError, SettingError
from tiletune.engine.operating_system import can_be_named
from tiletune.engine.record import Record

ExportFormat = Literal["transformers", "adapter", "gguf", "onnx"]
ExportDtype = Literal["float32", "bfloat16", "q8_0", "q4_0"]

RECORD_FILE = "tiletune_export.json"
ONNX_FILE = "model.onnx"


class ExportRecord(Record):
    """Says which checkpoint an export holds, and in what form."""

    format_version: Literal[1] = 1
    job_id: str
    step: int
    format: ExportFormat
    dtype: ExportDtype
    checksums: dict[str, int] = Field(default_factory=dict)  # the CRC-32 of each file but README.md and this one
    card: dict[str, Any] | None = None  # what README.md was written from, so that the model can be written again


def check_format(kind: ExportFormat, *, is_encoder: bool) -> None:
    """Refuses a format that cannot hold the model."""
    if kind == "gguf" and is_encoder:
        raise SettingError(
            "An encoder has no GGUF download. Choose the format transformers or onnx, or for llama.cpp and Ollama "
            "train a causal model, such as HuggingFaceTB/SmolLM2-135M-Instruct.",
            param="format",
        )
    if kind == "onnx" and not is_encoder:
        raise SettingError(
            "Only an encoder has an ONNX download, and this model is causal. Choose the format transformers or gguf, "
            "or train an encoder on labels, such as sentence-transformers/all-MiniLM-L6-v2.",
            param="format",
        )


def check_dtype(kind: ExportFormat, dtype: ExportDtype) -> None:
    """Refuses a dtype that the format cannot hold."""
    if kind == "onnx" and dtype != "float32":
        message = f"ONNX is not written in {dtype}. Choose the dtype float32. ONNX Runtime's own tools can quantise it."
        raise SettingError(message, param="dtype")
    if dtype in ("q8_0", "q4_0") and kind != "gguf":
        message = f"Only GGUF holds {dtype}. Choose the format gguf, or the dtype float32 or bfloat16."
        raise SettingError(message, param="dtype")


def check_empty(folder: Path) -> None:
    """Raises an error unless the folder is empty or can be made."""
    if not can_be_named(folder):
        raise EngineError(
            f"Windows allows no folder to be named {folder}. Choose another output.", code="invalid_output"
        )
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise EngineError(
            f"{folder} is not an empty folder. Choose another output, or delete it.", code="output_exists"
        )
