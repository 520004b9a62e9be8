"""Packs a folder for an upload. What its owner does not see in it, such as .env or a link's target, stays behind."""

import os
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import IO

from tiletune.engine.errors import DataError
from tiletune.engine.operating_system import is_hidden

_NAMES_SHOWN = 10


def pack(folder: Path, target: IO[bytes]) -> list[str]:
    """Writes a folder's files to `target` as a zip, and returns a sentence for each kind of thing that it left out."""
    root = folder.resolve()
    left_out: defaultdict[str, list[str]] = defaultdict(list)
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        folders = [root]
        while folders:
            for path in folders.pop().iterdir():
                name = path.relative_to(root).as_posix().encode(errors="replace").decode()
                if kind := _kind_to_leave_out(path, root):
                    left_out[kind].append(name)
                elif path.is_dir():
                    folders.append(path)
                else:
                    archive.write(path, name)
    notes = [f"Left out {kind}: {_listed(names)}." for kind, names in sorted(left_out.items())]
    if not archive.namelist():
        raise DataError(" ".join([f"{folder} has no file to upload.", *notes, "Copy your files into it."]))
    return notes


def _kind_to_leave_out(path: Path, root: Path) -> str | None:
    """Names the kind of an entry that stays behind, or returns None for one that goes."""
    if is_hidden(path):
        return "hidden files and folders"
    real = Path(os.path.realpath(path))  # unlike `resolve`, this takes a loop of links
    if not real.is_relative_to(root):
        return "links that lead out of the folder"
    if not (real.is_file() or real.is_dir()):
        return "broken links, pipes and devices"
    if real != path and any(is_hidden(part) for part in (real, *real.parents) if root in part.parents):
        return "links to hidden files and folders"
    return "links to folders that go under their own names" if real != path and real.is_dir() else None


def _listed(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(sorted(names)[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
