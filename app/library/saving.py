"""Writes a model's folder, which appears whole or not at all."""

import os
from contextlib import suppress
from pathlib import Path

from tiletune.app.answering.opened import Opened
from tiletune.engine import durable
from tiletune.engine.errors import EngineError, ModelError, SettingError
from tiletune.engine.export import archive
from tiletune.engine.export.card import ModelCard
from tiletune.engine.export.options import ExportDtype, ExportFormat, check_dtype, check_empty
from tiletune.engine.export.saved import read_record
from tiletune.engine.models.weights import Weights
from tiletune.engine.text.task import read_task


def card_in(folder: Path) -> ModelCard | None:
    """Returns what a saved folder's card was written from. Releases before 0.4.0 did not keep that."""
    record = read_record(folder)
    return ModelCard.model_validate(record.card, extra="ignore") if record and record.card else None


def check_replaceable(output: Path) -> None:
    """Raises an error unless a new folder can take the place of `output`."""
    check_empty(output)
    if output.exists() and (output.samefile(".") or os.path.ismount(output.resolve())):
        cause = f"{output.resolve()} is the working directory or a mount point, which cannot be replaced."
        raise EngineError(f"{cause} Give a new folder inside it.", code="invalid_output")


def save(
    weights: Weights,
    config_folder: Path,
    card: ModelCard,
    output: Path,
    kind: ExportFormat = "transformers",
    dtype: ExportDtype = "float32",
) -> Path:
    task = read_task(config_folder)
    assert task
    check_replaceable(output)
    files = archive.contents(weights, config_folder, task, kind, card, dtype)
    with durable.new_folder(output.resolve()) as folder:
        archive.write_folder(files, folder)
        check_empty(output)
        with suppress(FileNotFoundError):
            output.resolve().rmdir()
    return output


def save_again(opened: Opened, output: Path, kind: ExportFormat, dtype: ExportDtype) -> Path:
    """Writes a saved folder in another format."""
    if kind not in ("transformers", "gguf", "onnx"):
        raise SettingError("A saved folder can be written as transformers, gguf or onnx.", param="format")
    if dtype not in ("float32", "bfloat16", "q8_0", "q4_0"):
        raise SettingError("The dtype is one of float32, bfloat16, q8_0 and q4_0.", param="dtype")
    check_dtype(kind, dtype)
    if not opened.task or not (card := card_in(opened.folder)):
        cause = "Only a folder that tiletune 0.4.0 or later saved can be written again."
        raise ModelError(f"{cause} Use `tiletune download JOB`.", param="model", code="unsupported_model")
    return save(opened.weights, opened.folder, card, output.expanduser(), kind, dtype)
