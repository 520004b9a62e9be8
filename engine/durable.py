"""Changes to files that a crash leaves whole or undone: each is prepared aside, synced, and then renamed."""

import errno
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from tiletune.engine.errors import NoDiskError, StorageError
from tiletune.engine.operating_system import is_in_use, sync

_PARTIAL = ".partial"
_IN_USE_SECONDS = 2.0
_SCAN_SECONDS = 60.0  # for a virus scanner to read a new checkpoint, which would be lost


class Workspace:
    """A folder of one process's own, through which it changes other folders of the same disk.

    Every change is a rename into or out of the workspace. So once the workspace is taken away, the process can
    change nothing, even if it was frozen in the middle of a change and wakes much later.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def new_folder(self, target: Path) -> Iterator[Path]:
        """Yields a folder to fill, which then becomes the target. A target that was made meanwhile stays."""
        folder = self._new_path()
        with storage_errors(target.parent):
            folder.mkdir()
            try:
                yield folder
                for path in (*folder.rglob("*"), folder):
                    sync(path)
                try:
                    rename(folder, target, patience_seconds=_SCAN_SECONDS)
                except OSError as error:
                    if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                        raise
                sync(target.parent)
            finally:
                shutil.rmtree(folder, ignore_errors=True)

    @contextmanager
    def new_file(self, target: Path) -> Iterator[Path]:
        """Yields a path to write, which then replaces the target."""
        path = self._new_path()
        with storage_errors(target.parent):
            try:
                yield path
                sync(path)
                rename(path, target, replace=True)
                sync(target.parent)
            finally:
                _delete(path)

    def move(self, source: Path, target: Path) -> None:
        rename(rename(source, self._new_path()), target)

    def remove(self, path: Path) -> None:
        _delete(rename(path, self._new_path()))

    def _new_path(self) -> Path:
        return self.path / secrets.token_hex(8)


@contextmanager
def workspace_in(folder: Path) -> Iterator[Workspace]:
    """Yields a new workspace, and removes it afterwards. A file lock tells `remove_partials` that it is in use."""
    path = _new_partial(folder)
    lock = FileLock(_lock_of(path), thread_local=False)
    try:
        with storage_errors(folder):
            folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
            path.mkdir()
        yield Workspace(path)
    finally:
        _delete(path)
        lock.release()
        _delete(_lock_of(path))


@contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """Does what `Workspace.new_folder` does, in a workspace that lasts for this one change."""
    with workspace_in(target.parent) as workspace, workspace.new_folder(target) as folder:
        yield folder


@contextmanager
def new_file(target: Path) -> Iterator[Path]:
    """Does what `Workspace.new_file` does, in a workspace that lasts for this one change."""
    with workspace_in(target.parent) as workspace, workspace.new_file(target) as path:
        yield path


def discard(path: Path, into: Path, *, patience_seconds: float | None = None) -> None:
    """Renames a path into a folder, for `remove_partials` to delete. This is quick, and is never half done."""
    with suppress(FileNotFoundError):
        rename(path, _new_partial(into), patience_seconds=patience_seconds)


def remove_partials(folder: Path) -> None:
    """Deletes what was discarded into a folder, and the workspaces there whose processes have died."""
    for path in folder.glob(f"*{_PARTIAL}"):
        if not is_locked(_lock_of(path)):
            _delete(path)
            _delete(_lock_of(path))


def is_locked(path: Path) -> bool:
    """Tells whether a process holds the lock on a file. The system frees a lock however its holder ends."""
    if not path.is_file():
        return False
    try:
        with FileLock(path, blocking=False):
            return False
    except Timeout:
        return True


def rename(source: Path, target: Path, *, replace: bool = False, patience_seconds: float | None = None) -> Path:
    """Renames a file or a folder, and returns the target.

    Windows refuses while either is open, or any file in the folder. This outwaits a short reader, or a virus scanner.
    """
    deadline = time.monotonic() + (patience_seconds or _IN_USE_SECONDS)
    while True:
        try:
            return source.replace(target) if replace else source.rename(target)
        except OSError as error:
            if not is_in_use(error) or time.monotonic() > deadline:
                raise
        time.sleep(0.02)


@contextmanager
def storage_errors(folder: Path) -> Iterator[None]:
    """Raises an OSError as a fault that can pass. `folder` is named if the error names no file."""
    try:
        yield
    except OSError as error:
        raise storage_fault(error, f"{folder.name}/") from error


def storage_fault(error: OSError, place: str) -> NoDiskError | StorageError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        cause = f"writing in {place} failed ({error.strerror})"
        return NoDiskError(f"The disk is full: {cause}. Free some space, then try again.")
    # Of a rename's two paths, the one in a workspace would tell the user nothing.
    path = error.filename2 if error.filename2 and _PARTIAL in str(error.filename) else error.filename
    name = "/".join(Path(str(path)).parts[-2:]) if path else f"A file in {place}"
    if is_in_use(error):
        cause = "it is open in a download or in another program, or is protected"
        return StorageError(f"{name} cannot be used or changed: {cause}. Close it, then try again.")
    cause = error.strerror or str(error)
    return StorageError(f"{name} cannot be read or written ({cause}). Check it and its disk, then try again.")


def _new_partial(folder: Path) -> Path:
    return folder / f"{secrets.token_hex(8)}{_PARTIAL}"


def _lock_of(partial: Path) -> Path:
    return partial.with_name(f"{partial.name}.lock")


def _delete(path: Path) -> None:
    """Deletes what has been set aside. What Windows keeps for being open is left for `remove_partials`."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(PermissionError):
            path.unlink(missing_ok=True)
