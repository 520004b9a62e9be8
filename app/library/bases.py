"""Finds the model that `tiletune.train` starts from."""

from pathlib import Path
from typing import Any

from tiletune.app.answering.opened import open_folder
from tiletune.app.library.names import StrPath, database_holding, folder_named, hub_folder
from tiletune.app.library.saving import card_in
from tiletune.app.models import catalog
from tiletune.engine import hub
from tiletune.engine.export.saved import saved_name
from tiletune.engine.record import Record


class Start(Record):
    """Names a base's folder, and holds what a card says of it."""

    folder: Path
    name: str
    origin: str  # the model that all of its line was tuned from
    is_on_the_hub: bool = False  # whether that one is
    hub_name: str | None = None  # by which the folder's weights are downloaded, with their commit
    revision: str | None = None
    licence: str | None = None

    def on_the_card(self) -> dict[str, Any]:
        return {
            "base_model": self.name,
            "origin": None if self.origin == self.name else self.origin,
            "base_is_on_the_hub": self.is_on_the_hub,
            "base_revision": self.revision,
            "licence": self.licence,
        }

    def fetch(self) -> None:
        if self.hub_name:
            hub_folder(self.hub_name)


def find_start(model: StrPath, data_dir: StrPath | None) -> Start:
    """Finds a base's config and tokenizer. A hub's weights are left for `fetch`."""
    if folder := folder_named(model):
        return _in_folder(folder.resolve())
    if database := database_holding(name := str(model), data_dir):
        base = catalog.pinned(database, catalog.inspect(database, name := catalog.unaliased(database, name))[0])
        is_on_the_hub = not base.origin.startswith("local:")
        return Start(
            folder=catalog.whole_folder(database, base),
            name=name,
            origin=hub.repository_of(base.origin) if is_on_the_hub else base.origin,
            is_on_the_hub=is_on_the_hub,
            revision=base.revision,
            licence=base.licence,
        )
    folder, repository = hub_folder(name, with_weights=False), hub.repository_of(name.partition("@")[0])
    return Start(
        folder=folder,
        name=repository,
        origin=repository,
        is_on_the_hub=True,
        hub_name=f"{repository}@{folder.name}",
        revision=folder.name,
        licence=hub.licence_of(folder),
    )


def _in_folder(folder: Path) -> Start:
    """Describes a folder by no more of its path than its own name, since the card may be shared."""
    open_folder(folder)
    if card := card_in(folder):
        return Start(
            folder=folder,
            name=card.name,
            origin=card.origin or card.base_model,
            is_on_the_hub=card.base_is_on_the_hub,
            revision=card.base_revision,
            licence=card.licence,
        )
    name = f"local:{folder.name}"
    return Start(folder=folder, name=saved_name(folder) or name, origin=name, licence=hub.licence_of(folder))
