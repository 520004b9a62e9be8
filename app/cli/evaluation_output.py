"""Saves an evaluation's file, with its predictions, as the kind of file that its name asks for."""

from pathlib import Path

from tiletune.app.cli.client import Api, Json
from tiletune.app.cli.evaluation_run import path_of
from tiletune.app.prediction_files.formats import FileFormat
from tiletune.engine import durable


def save_output(api: Api, evaluation: Json, output: Path, file_format: FileFormat) -> None:
    """Downloads an evaluation's file. It appears whole or not at all."""
    with (
        api.http.stream("GET", f"{path_of(evaluation)}/file", params={"format": file_format}) as reply,
        durable.new_file(output.absolute()) as scratch,
        scratch.open("wb") as file,
    ):
        file.writelines(reply.iter_bytes())
