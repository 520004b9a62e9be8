"""Base models in the data directory's models/. A user can change their files at any time, so each has a revision."""

import hashlib
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

from sqlalchemy import select

from tiletune.app.answering.opened import open_folder
from tiletune.app.data_dir import DataDir
from tiletune.app.store import jobs, tables, work
from tiletune.app.store.database import Database
from tiletune.engine import durable
from tiletune.engine.errors import EngineError, ModelError, StorageError, TemporaryError
from tiletune.engine.export.options import RECORD_FILE
from tiletune.engine.models.weights import INDEX_FILE, OWN_FILES, weight_files
from tiletune.engine.record import Record
from tiletune.engine.text.settings import ENCODER_TYPES, SENTENCE_FILES, TOKENIZER_FILES, read_object
from tiletune.engine.text.task import TASK_FILE

_NAME = re.compile(r"\w[\w .+-]{0,99}")
_SETTLED_NANOSECONDS = 2_000_000_000  # a file that is changed again sooner than this may keep its timestamps


class _Remembered(Record):
    """A revision, and the state of the files that it was computed from."""

    stamps: dict[str, tuple[int, int, int, int]]
    revision: str


def names(data: DataDir) -> list[str]:
    return sorted(filter(_NAME.fullmatch, (path.parent.name for path in data.models.glob("*/config.json"))))


def folder_of(data: DataDir, name: str, revision: str | None = None) -> Path:
    """Returns a model's folder. If a revision is given, the files must be those that it stands for."""
    folders = [path for path in data.models.iterdir() if path.name == name and path.is_dir()]
    if not folders or not _NAME.fullmatch(name):
        known = ", ".join(f"local:{each}" for each in names(data)) or "none"
        raise ModelError(
            f"There is no model {f'local:{name}'!r}. Put its folder in the data directory's models/. "
            f"Local models so far: {known}.",
            param="model",
            code="model_not_found",
        )
    if revision is not None and (found := revision_of(data, folders[0])) != revision:
        raise TemporaryError(
            f"The files of local:{name} have changed: its revision is {found}, not {revision}. "
            f"Put the earlier files back in models/{name}, and give the new ones another name.",
            param="model",
            code="base_model_changed",
        )
    return folders[0]


def add(data: DataDir, folder: Path) -> str:
    """Copies a model's own files into models/, unless they are there, and returns its name, which ends in a digest."""
    open_folder(folder)
    name = name_for(folder)
    if not (data.models / name).exists():
        with durable.workspace_in(data.root) as workspace, workspace.new_folder(data.models / name) as copy:
            for path in _own_files(folder):
                (target := copy / path.relative_to(folder)).parent.mkdir(exist_ok=True)
                shutil.copyfile(path, target)
    return name


def name_for(folder: Path) -> str:
    """Returns the name that `add` gives the copy of a folder."""
    stem = re.sub(r"[^\w.+-]+", "-", folder.resolve().name).strip("-.+")[:60] or "model"
    return f"{stem}-{_digest(_own_files(folder))[:8]}"


def _own_files(folder: Path) -> list[Path]:
    small = ("config.json", "generation_config.json", "README.md", RECORD_FILE, INDEX_FILE, TASK_FILE, *OWN_FILES)
    paths = [folder / name for name in (*small, *TOKENIZER_FILES, *SENTENCE_FILES) if (folder / name).is_file()]
    return [*paths, *weight_files(folder)]


def is_encoder(folder: Path) -> bool:
    """Tells whether a model's config names an encoder. One that cannot be read names none."""
    with suppress(EngineError):
        return read_object(folder / "config.json").get("model_type") in ENCODER_TYPES
    return False


def revision_of(data: DataDir, folder: Path) -> str:
    """Returns a digest of a model's config, tokenizer and weights. They are read again only if they were touched."""
    of_encoder = (*SENTENCE_FILES, TASK_FILE, *OWN_FILES) if is_encoder(folder) else ()
    settings = [folder / name for name in ("config.json", *TOKENIZER_FILES, *of_encoder) if (folder / name).is_file()]
    paths, now = [*settings, *weight_files(folder)], time.time_ns()
    stamps, memory = _stamps(folder, paths), data.revisions / folder.name
    with suppress(OSError, ValueError):
        if (remembered := _Remembered.model_validate_json(memory.read_bytes())).stamps == stamps:
            return remembered.revision
    revision = _digest(paths)[:40]
    if _stamps(folder, paths) != stamps:
        raise StorageError(f"The files of local:{folder.name} were changed while they were being read. Try again.")
    if all(abs(now - changed) > _SETTLED_NANOSECONDS for stamp in stamps.values() for changed in stamp[-2:]):
        with suppress(TemporaryError), durable.new_file(memory) as path:
            path.write_text(_Remembered(stamps=stamps, revision=revision).model_dump_json(), encoding="utf-8")
    return revision


def pin_earlier_jobs(database: Database) -> bool:
    """Gives each job that release 0.1.0 trained on a local base the revision that the base has now.

    Returns whether all such jobs have one. A base that is away or cannot be read is left for a later call.
    """
    table, data = tables.jobs, database.data
    local, revision = table.c.base["local"].as_string(), table.c.base["revision"].as_string()
    with database.read() as db:
        query = select(table.c.id, local).where(local.is_not(None), revision.is_(None), table.c.starts > 0)
        unpinned: dict[str, str] = dict(db.execute(query).all())
    for job_id, name in list(unpinned.items()):
        with suppress(EngineError, OSError):
            found = revision_of(data, folder_of(data, name))
            with database.write() as db:
                if (job := jobs.find(db, job_id)) and not job.base.revision:
                    job.base = job.base.model_copy(update={"revision": found})
                    work.save(db, job)
            del unpinned[job_id]
    return not unpinned


def _digest(paths: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _stamps(folder: Path, paths: list[Path]) -> dict[str, tuple[int, int, int, int]]:
    """Returns what changes whenever a file does.

    `cp -p` and `touch` can keep the mtime, but not the ctime. On Windows, the ctime is when the file was created.
    """
    statuses = {path.relative_to(folder).as_posix(): path.stat() for path in paths}
    return {name: (s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in statuses.items()}
