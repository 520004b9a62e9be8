"""Saves an evaluation's file, with its predictions, as the kind of file that its name asks for."""

import secrets
from pathlib import Path

from tiletune.app.cli.client import Api, Json
from tiletune.app.cli.evaluation_run import path_of
from tiletune.app.prediction_files.formats import MEDIA_TYPES, FileFormat, suffix_of
from tiletune.engine import durable
from tiletune.engine.errors import EngineError
from tiletune.engine.operating_system import can_be_named


def check_output(output: Path, source: Path) -> FileFormat:
    """Returns the format of `output`, or raises an error if it cannot be written, so that no work is done in vain."""
    formats = {suffix_of(source.name, name): name for name in MEDIA_TYPES}
    if output.suffix.casefold() not in formats:
        raise _refusal(f"{source.name} cannot be written as {output}. End that name in {', '.join(formats)}.")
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
    return formats[output.suffix.casefold()]


def save_output(api: Api, evaluation: Json, output: Path, file_format: FileFormat) -> None:
    """Downloads an evaluation's file. It appears whole or not at all."""
    with (
        api.http.stream("GET", f"{path_of(evaluation)}/file", params={"format": file_format}) as reply,
        durable.new_file(output.absolute()) as scratch,
        scratch.open("wb") as file,
    ):
        file.writelines(reply.iter_bytes())


def _refusal(message: str) -> EngineError:
    return EngineError(message, code="invalid_output")
