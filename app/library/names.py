"""Finds a model by any form of name. A folder needs no data directory, and nothing is imported for one."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tiletune.app.answering.opened import Opened, open_folder
from tiletune.app.library.turns import turn
from tiletune.engine.errors import ModelError
from tiletune.engine.export.saved import saved_name

if TYPE_CHECKING:
    from tiletune.app.store.database import Database

StrPath = str | os.PathLike[str]


class Found(NamedTuple):
    """Holds a model's files, and the name that its answers carry."""

    opened: Opened
    name: str
    folder: Path | None = None  # if it was named by that


def folder_named(model: StrPath) -> Path | None:
    """Returns the folder that a name stands for, if it is one. Raises ModelError if it can only be a missing one."""
    path = Path(model).expanduser()
    if os.fspath(model) and os.path.isdir(path):  # noqa: PTH112 (it takes a name that no path can have)
        return path
    if not isinstance(model, str) or model.startswith((".", "~")) or path.anchor or os.path.isfile(path):  # noqa: PTH113
        raise ModelError(f"There is no folder {path}. Give one that tiletune saved.", code="model_not_found")
    return None


def open_model(model: StrPath, data_dir: StrPath | None) -> Found:
    if folder := folder_named(model):
        return Found(open_folder(folder.absolute()), saved_name(folder) or folder.resolve().name, folder.absolute())
    from tiletune.app.models import catalog

    name = str(model)
    if database := database_holding(name, data_dir):
        name = catalog.unaliased(database, name)
        return Found(catalog.open_model(database, name), name)
    return Found(open_folder(hub_folder(name)), name)


def hub_folder(name: str, *, with_weights: bool = True) -> Path:
    """Returns the folder of a hub's model, which is downloaded if need be."""
    from tiletune.engine import hub

    origin, _, revision = name.partition("@")
    if with_weights:
        return hub.fetch(hub.repository_of(origin), revision or None)
    return hub.describe(hub.repository_of(origin), revision or None, with_tokenizer=True)


def database_holding(name: str, data_dir: StrPath | None) -> "Database | None":
    """Returns the database that a name is from, or None for a hub's. A mistyped bare name is sent to no hub."""
    from tiletune.app.data_dir import DataDir
    from tiletune.app.models import catalog
    from tiletune.app.settings import Settings
    from tiletune.app.store.opening import open_database
    from tiletune.engine import hub

    is_the_services = name.startswith(("ft:", "ftjob-", "local:"))
    if not is_the_services and ("/" in name or name.partition("@")[0] in hub.CATALOGUE):
        return None
    root = Settings(**({"data_dir": Path(data_dir)} if data_dir else {})).data_dir  # type: ignore[arg-type]
    with turn():  # opening it sets the umask, which is the whole program's
        mask = os.umask(0o077)
        try:
            database = open_database(root) if DataDir(root).database.exists() else None
        finally:
            os.umask(mask)
    if not database or not (is_the_services or catalog.unaliased(database, name) != name):
        raise ModelError(
            f"{name[:200]!r} is no folder here, and no model or alias in the data directory {root}. Give a "
            "saved folder's path, or a hub's model as OWNER/NAME.",
            param="model",
            code="model_not_found",
        )
    return database
