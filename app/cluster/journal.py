"""Carries a run's changes to its directory from the node to this machine, in the order in which they were made.

The engine changes files only through a workspace. On a node that workspace notes each change, and here each is made
again through the claim's workspace. So the copy here is as safe from a crash, and from a lost claim, as a local run's.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tiletune.engine.durable import Workspace, storage_errors


@dataclass(frozen=True)
class NewFolder:
    path: Path
    names: tuple[str, ...]


@dataclass(frozen=True)
class NewFile:
    path: Path


@dataclass(frozen=True)
class Moved:
    path: Path
    target: Path


@dataclass(frozen=True)
class Removed:
    path: Path


Change = NewFolder | NewFile | Moved | Removed


class JournalWorkspace(Workspace):
    """Notes the changes that are made through it."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._changes: list[Change] = []

    @contextmanager
    def new_folder(self, target: Path) -> Iterator[Path]:
        with super().new_folder(target) as folder:
            yield folder
        self._changes.append(NewFolder(target, tuple(path.name for path in target.iterdir())))

    @contextmanager
    def new_file(self, target: Path) -> Iterator[Path]:
        with super().new_file(target) as path:
            yield path
        self._changes.append(NewFile(target))

    def move(self, source: Path, target: Path) -> None:
        super().move(source, target)
        self._changes.append(Moved(source, target))

    def remove(self, path: Path) -> None:
        super().remove(path)
        self._changes.append(Removed(path))

    def take_changes(self) -> list[Change]:
        """Returns the changes since it was last called."""
        changes, self._changes = self._changes, []
        return changes


def replay(
    change: Change, workspace: Workspace, here: Callable[[Path], Path], fetch: Callable[[Path, Path], None]
) -> None:
    """Makes a node's change on this machine. `here` gives the own path for a node's, and `fetch` copies a file."""
    path = here(change.path)
    with storage_errors(path.parent):
        match change:
            case NewFolder():
                with workspace.new_folder(path) as folder:
                    for name in change.names:
                        fetch(change.path / name, folder / name)
                    path.parent.mkdir(exist_ok=True)
                    if path.exists():  # a stray, which held nothing that the node was sent
                        workspace.move(path, path.with_name(f"damaged-{path.name}-{time.time_ns()}"))
            case NewFile():
                with workspace.new_file(path) as file:
                    fetch(change.path, file)
            case Moved():
                workspace.move(path, here(change.target))
            case Removed():
                if path.exists():
                    workspace.remove(path)
