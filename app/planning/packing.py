"""Packs files and folders as one zip.

What a folder's owner does not see in it, such as .env or a link's target, stays behind.
"""

import os
import shutil
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from tiletune.engine.errors import DataError
from tiletune.engine.operating_system import is_hidden

_NAMES_SHOWN = 10

_LeftOut = defaultdict[str, list[str]]  # names, by their kind


def needs_packing(paths: Sequence[Path]) -> bool:
    """Tells whether these paths are anything but one file, which is read as it is."""
    return len(paths) != 1 or paths[0].is_dir()


def packed_name(paths: Sequence[Path]) -> str:
    """Returns the name by which messages call the zip of these paths."""
    return f"{paths[0].resolve().name}.zip" if len(paths) == 1 else "files.zip"


def pack(paths: Sequence[Path], target: IO[bytes]) -> list[str]:
    """Writes files and folders to `target` as a zip, and returns a sentence for each kind of thing that it left out.

    The same names and contents give the same bytes, whatever their times and their order. A file that several of the
    paths lead to goes once.
    """
    left_out: _LeftOut = defaultdict(list)
    members: dict[str, Path] = {}
    earlier: set[Path] = set()
    for name, path in _named(paths):
        prefix = f"{name}/" if len(paths) > 1 else ""
        files = dict(_files_in(path.resolve(), prefix, left_out)) if path.is_dir() else {name: path}
        for member, file in files.items():
            if file.resolve() in earlier:
                left_out["files that are given twice"].append(member)
            else:
                members[member.encode(errors="replace").decode()] = file
        earlier.update(file.resolve() for file in files.values())
    notes = [f"Left out {kind}: {_listed(names)}." for kind, names in sorted(left_out.items())]
    if not members:
        cause = f"{paths[0]} has no file to upload." if len(paths) == 1 else "There is no file to upload."
        raise DataError(" ".join([cause, *notes, "Copy your files into a folder that you give."]))
    with zipfile.ZipFile(target, "w") as archive:
        for name, file in sorted(members.items()):
            entry = zipfile.ZipInfo(name)
            entry.compress_type, entry.create_system, entry.file_size = zipfile.ZIP_DEFLATED, 0, file.stat().st_size
            with file.open("rb") as content, archive.open(entry, "w") as packed:
                shutil.copyfileobj(content, packed)
    return notes


def _named(paths: Sequence[Path]) -> list[tuple[str, Path]]:
    """Gives each path its last part as a name, with as many folders before it as tell it from the others.

    No part starts with a dot, since what is asked for by name must not be skipped as hidden.
    """
    places = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (a link keeps its own name)
    depths = dict.fromkeys(places, 1)
    while True:
        names = {at: "/".join(_visible(part) for part in at.parts[1:][-depth:]) for at, depth in depths.items()}
        counts = Counter(names.values())
        alike = [at for at, name in names.items() if counts[name] > 1]
        if not alike:
            return sorted((names[place], place) for place in places)
        if all(depths[place] >= len(place.parts) for place in alike):
            raise DataError(f"{alike[0]} and {alike[1]} would have one name in the upload. Rename one.")
        for place in alike:
            depths[place] += 1


def _visible(part: str) -> str:
    return f"_{part}" if part.startswith(".") else part


def _files_in(root: Path, prefix: str, left_out: _LeftOut) -> Iterator[tuple[str, Path]]:
    """Yields a folder's files with their names in the zip, and records what stays behind."""
    folders = [root]
    while folders:
        for path in folders.pop().iterdir():
            name = (prefix + path.relative_to(root).as_posix()).encode(errors="replace").decode()
            if kind := _kind_to_leave_out(path, root):
                left_out[kind].append(name)
            elif path.is_dir():
                folders.append(path)
            else:
                yield name, path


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
