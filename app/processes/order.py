"""An order is work that needs no database, only files, so that another machine can do it."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol, Self

from tiletune.engine.durable import Workspace
from tiletune.engine.models.weights import INDEX_FILE, OWN_FILES, weight_files
from tiletune.engine.training.config_folder import read_config_folder
from tiletune.engine.training.events import Stop
from tiletune.engine.training.spec import Host

Move = Callable[[Path], Path]
ShouldStop = Callable[[], Stop | None]


class Order(Protocol):
    def files(self) -> list[Path]:
        """Lists every file that the work reads."""

    def memory_bytes(self) -> int:
        """Estimates the most memory that the work takes."""

    def moved(self, move: Move) -> Self:
        """Returns the same order for files that lie elsewhere."""

    def run(self, host: Host, should_stop: ShouldStop, workspace: Workspace) -> Iterator[object]:
        """Does the work, and yields its events. It changes files only through the workspace."""


def config_files(folder: Path) -> list[Path]:
    """Lists the config and tokenizer files in a model's folder, and no stray ones."""
    return [folder / name for name in read_config_folder(folder)]


def model_files(folder: Path) -> list[Path]:
    """Lists the files that a model is loaded from."""
    return [*config_files(folder), *folder.glob(INDEX_FILE), *weight_files(folder), *own_files(folder)]


def own_files(folder: Path) -> list[Path]:
    """Lists the head and the calibration that a model's or a checkpoint's folder has."""
    return [folder / name for name in OWN_FILES if (folder / name).is_file()]
