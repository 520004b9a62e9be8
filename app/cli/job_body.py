"""Builds a job's body from a command's flags and files."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from tiletune.app.cli.client import Api, Json
from tiletune.app.cli.display import printable
from tiletune.app.planning.packing import needs_packing, pack, packed_name
from tiletune.engine.dotted import with_fields
from tiletune.engine.errors import SettingError

Data = Annotated[
    list[Path],
    Argument(metavar="FILE_OR_FOLDER...", exists=True, help="The columns of several files are matched by name."),
]
Model = Annotated[str, Option(help="A hub id, a folder, or any other model's name. auto chooses one for the file.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="FIELD=VALUE", help="Any field of a job, such as budget.seconds=600.")
]
MinPrecision = Annotated[
    float | None,
    Option(metavar="P", help="Mark the rows that need review, so that the others are right this often, as in 0.98."),
]


def setting(text: str) -> tuple[str, Any]:
    """Splits FIELD=VALUE, and reads the value."""
    name, equals, value = text.partition("=")
    if not equals:
        raise BadParameter(f"--set takes FIELD=VALUE, not {text!r}.")
    return name, value_of(value)


def value_of(text: str) -> Any:
    """Reads a value as JSON if it is JSON, and as text otherwise."""
    try:
        return json.loads(text, parse_constant=str)
    except ValueError:
        return text


def nested(fields: Json) -> Json:
    """Turns dotted names, such as `lora.rank`, into nested objects."""
    try:
        return with_fields({}, fields, strict=True)
    except SettingError as error:
        raise BadParameter(error.message) from None


def upload(api: Api, *paths: Path) -> str:
    """Uploads a file, or else files and folders as one zip, and returns its id. It says what it leaves out."""
    if not needs_packing(paths):
        with paths[0].open("rb") as file:
            return str(api.post("/files", files={"file": (paths[0].name, file)})["id"])
    with tempfile.TemporaryFile() as packed:
        for note in pack(paths, packed):
            print(printable(note), file=sys.stderr)
        packed.seek(0)
        return str(api.post("/files", files={"file": (packed_name(paths), packed)})["id"])
