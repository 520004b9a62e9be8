"""Where everything lies in the data directory. Only ids that the service made ever become paths."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tiletune.engine import durable

BORROWED_ROWS = "borrowed-rows"  # marks a dataset with rows of other uploads, whose deletion would not find it
_RESERVE_BYTES = 2 << 20
_RESERVE_PIECE_BYTES = 256 << 10
_FULL_BELOW_BYTES = 1 << 20


@dataclass(frozen=True)
class DataDir:
    root: Path

    @property
    def database(self) -> Path:
        return self.root / "tiletune.db"

    @property
    def database_lock(self) -> Path:
        return self.root / "tiletune.db.lock"

    @property
    def files(self) -> Path:
        return self.root / "files"

    @property
    def jobs(self) -> Path:
        return self.root / "jobs"

    @property
    def evaluations(self) -> Path:
        return self.root / "evaluations"

    @property
    def labelings(self) -> Path:
        return self.root / "labelings"

    @property
    def models(self) -> Path:
        return self.root / "models"

    @property
    def revisions(self) -> Path:
        return self.root / "revisions"

    @property
    def datasets(self) -> Path:
        return self.root / "datasets"

    @property
    def workers(self) -> Path:
        return self.root / "workers"

    @property
    def scratch(self) -> Path:
        """Returns the folder in which a cluster's node keeps the files of the work that it is doing."""
        return self.root / "scratch"

    @property
    def _reserve(self) -> Path:
        return self.root / "reserve"

    def datasets_of(self, training_file: str, validation_file: str | None) -> Path:
        return self.datasets / "+".join(filter(None, (training_file, validation_file)))

    def rows_of(self, evaluation_id: str) -> Path:
        """Returns the file of an evaluation's rows, whose name holds the version of its format."""
        return self.evaluations / f"{evaluation_id}.v1.jsonl"

    def job_bytes(self, job_id: str) -> int:
        """Adds up the sizes of a job's files. A file that has two names counts once."""
        sizes: dict[object, int] = {}
        for folder, _, names in os.walk(self.jobs / job_id):
            for name in names:
                with suppress(OSError):  # a job that runs prunes its checkpoints
                    status = Path(folder, name).stat()
                    sizes[status.st_ino if status.st_nlink > 1 else (folder, name)] = status.st_size
        return sum(sizes.values())

    def create(self) -> None:
        os.umask(0o077)
        with durable.storage_errors(self.root):
            self.root.mkdir(0o700, parents=True, exist_ok=True)
            folders = self.files, self.jobs, self.evaluations, self.labelings, self.models, self.datasets, self.workers
            for folder in folders:
                folder.mkdir(parents=True, exist_ok=True)
        with suppress(PermissionError):  # a volume that another user owns
            self.root.chmod(0o700)

    def remove_partials(self) -> None:
        folders = self.root, self.files, self.jobs, self.evaluations, self.revisions, self.datasets, self.workers
        for folder in (*folders, self.labelings, *self.datasets.glob("file-*")):
            durable.remove_partials(folder)

    def full_disk_warning(self) -> str | None:
        if shutil.disk_usage(self.root).free >= _FULL_BELOW_BYTES:
            return None
        return "The disk is full, so no job can go on. Delete a job or a file, or free some other space."

    def hold_reserve(self) -> None:
        """Sets some room aside, if there is any to spare. With it the service can start and delete on a full disk."""
        with suppress(OSError), self._reserve.open("ab") as reserve:
            lacking = _RESERVE_BYTES - reserve.tell()
            if lacking > 0 and shutil.disk_usage(self.root).free > lacking + _FULL_BELOW_BYTES:
                reserve.write(os.urandom(lacking))  # zeros would take no room on a disk that compresses

    def release_reserve(self) -> bool:
        """Frees a piece of the reserve, and tells whether there was any. What fills the disk may take each piece."""
        with suppress(FileNotFoundError):
            if size := self._reserve.stat().st_size:
                os.truncate(self._reserve, max(0, size - _RESERVE_PIECE_BYTES))
                return True
        return False
