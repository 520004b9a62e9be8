"""Gathers the files of a download, and writes them as a zip or into a folder, a tensor at a time."""

import time
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from tiletune.engine.export.adapter import AdapterStack, adapter_files
from tiletune.engine.export.card import ModelCard
from tiletune.engine.export.classifier import encoder_tensors
from tiletune.engine.export.content import Content, copy_of
from tiletune.engine.export.folder import merged_tensors, onnx_settings_files, sentence_files, settings_files
from tiletune.engine.export.gguf_families import gguf_family
from tiletune.engine.export.options import (
    RECORD_FILE,
    ExportDtype,
    ExportFormat,
    ExportRecord,
    check_dtype,
    check_format,
)
from tiletune.engine.export.outputs import OUTPUTS
from tiletune.engine.export.tuned import TunedModel
from tiletune.engine.models.calibration import Calibration
from tiletune.engine.models.registry import read_config
from tiletune.engine.models.weights import CALIBRATION_FILE, MODEL_FILE, Weights
from tiletune.engine.text.task import TASK_FILE, Task
from tiletune.engine.training.config_folder import json_bytes


def contents(
    source: Weights | AdapterStack,
    config_folder: Path,
    task: Task,
    kind: ExportFormat,
    card: ModelCard,
    dtype: ExportDtype = "float32",
) -> dict[str, Content]:
    """Returns the files of a download by name. The weights are read only as their pieces are asked for.

    The format `adapter` is made from an `AdapterStack`, and the others from `Weights`. The files must be read in
    their order, since the last is the record, which holds the others' checksums.
    """
    check_format(kind, is_encoder=task.encoder is not None)
    check_dtype(kind, dtype)
    model = TunedModel(config_folder, task)
    record = ExportRecord(
        job_id=card.job_id, step=card.checkpoint.step, format=kind, dtype=dtype, card=card.model_dump(mode="json")
    )
    small = onnx_settings_files(model) if kind == "onnx" else settings_files(model, dtype)
    if isinstance(source, AdapterStack):
        del small["config.json"]  # with it, transformers would take the folder for a whole model
        tensors = adapter_files(source, read_config(config_folder), dtype)
    elif kind == "gguf":
        small = {TASK_FILE: small[TASK_FILE]}
        tensors = _gguf_files(source, model, card.name, dtype)
    elif kind == "onnx":
        from tiletune.engine.export.onnx_heads import model_files  # the onnx package is slow to import

        tensors = model_files(source, task)
    elif task.encoder:
        small |= {} if OUTPUTS[task.name].has_head else sentence_files(model)
        tensors = {MODEL_FILE: encoder_tensors(source, task, dtype)}
    else:
        tensors = {MODEL_FILE: merged_tensors(source, dtype)}
    if kind != "onnx":  # whose graph holds the head and the calibration
        tensors |= {name: copy_of(file) for name, file in source.own_files.items()}
    calibration = Calibration.read(file) if (file := source.own_files.get(CALIBRATION_FILE)) else None
    markdown = card.markdown(model, record, calibration)
    files = {name: Content.of(content) for name, content in small.items()} | tensors
    return {"README.md": Content.of(markdown.encode())} | _with_record(files, record)


def _with_record(files: Mapping[str, Content], record: ExportRecord) -> dict[str, Content]:
    """Returns the files and then the record, which gets their checksums as their pieces go by."""
    checksums: dict[str, int] = {}

    def summed(name: str) -> Iterator[bytes]:
        checksum = 0
        for piece in files[name]:
            checksum = zlib.crc32(piece, checksum)
            yield piece
        checksums[name] = checksum

    def recorded() -> Iterator[bytes]:
        yield json_bytes(record.model_dump() | {"checksums": {name: checksums[name] for name in files}})

    watched = {name: Content(summed(name), content.size_bytes) for name, content in files.items()}
    return watched | {RECORD_FILE: Content(recorded(), len(json_bytes(record.model_dump())))}


def _gguf_files(weights: Weights, model: TunedModel, name: str, dtype: ExportDtype) -> dict[str, Content]:
    """Returns the files for llama.cpp and Ollama. The two share one GGUF file, unless they read a key differently."""
    from tiletune.engine.export import llama_cpp, ollama  # the gguf package is slow to import

    family, for_ollama = gguf_family(weights.config), llama_cpp.GGUF_FILE
    families = {llama_cpp.GGUF_FILE: family}
    if family.ollama_settings:
        for_ollama = ollama.OLLAMA_FILE
        families[for_ollama] = family._replace(settings={**family.settings, **family.ollama_settings})
    files = {"Modelfile": Content.of(ollama.modelfile(model, family, for_ollama).encode())}
    return files | {file: llama_cpp.encode(weights, model, name, dtype, each) for file, each in families.items()}


def write_folder(files: Mapping[str, Content], folder: Path) -> None:
    """Writes plain files into a folder that exists."""
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        with (folder / name).open("wb") as file:
            file.writelines(content)


def write_zip(files: Mapping[str, Content], stream: IO[bytes]) -> None:
    """Writes a zip that a reader can unpack as it arrives.

    A member's size comes only after its content, so such a reader finds the end by the deflate format's own mark,
    and refuses a member that is merely stored. Weights do not compress, so they are deflated at level 0. Zip64 is
    used only where a member needs it, since some of those readers fail on it in a small one.
    """
    archive = zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED)
    for name, content in files.items():
        member = zipfile.ZipInfo(name, time.localtime()[:6])
        member.external_attr = 0o100644 << 16
        member.compress_type = zipfile.ZIP_DEFLATED
        member._compresslevel = 0  # type: ignore[attr-defined]  # public from Python 3.13
        member.file_size = content.size_bytes  # zipfile chooses zip64 by this, with 5% to spare
        with archive.open(member, "w") as file:
            for piece in content:
                file.write(piece)
    archive.close()
