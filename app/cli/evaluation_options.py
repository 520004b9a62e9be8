"""The options by which the commands that read a file for a model say how to read it."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from tiletune.app.cli.client import Json

File = Annotated[Path, Argument(metavar="FILE", exists=True, dir_okay=False)]
Column = Annotated[str | None, Option(help="By default, the one that the model was trained on.")]
DataSettings = Annotated[
    list[str] | None,
    Option("--set", metavar="data.FIELD=VALUE", help="Any option for reading the file, such as data.sheet=March."),
]


def fields_of(settings: list[str] | None, min_precision: float | None, **columns: str | None) -> Json:
    """Returns the request's options. The service reads a number or `true` from its text."""
    data: Json = {name: column for name, column in columns.items() if column is not None}
    for setting in settings or []:
        name, equals, value = setting.partition("=")
        if not equals or not name.startswith("data."):
            raise BadParameter(f"--set takes data.FIELD=VALUE, not {setting!r}.")
        data[name.removeprefix("data.")] = None if value == "null" else value
    return {"data": data} | ({} if min_precision is None else {"min_precision": min_precision})
