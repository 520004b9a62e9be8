"""Freeing what nothing needs any longer. Each function can be cut off at any point, and run again."""

import re
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection, Text, select, type_coerce

from tiletune.app.data_dir import BORROWED_ROWS, DataDir
from tiletune.app.store import files, jobs, tables, work
from tiletune.app.store.database import Database
from tiletune.app.store.records import UNFINISHED, JobRecord
from tiletune.engine import durable
from tiletune.engine.training.checkpoints import OPTIMIZER_FILE, Checkpoints

_DATASET_NAME = re.compile(r"[0-9a-f]{32}")
_FILE_IDS = re.compile(r"file-[0-9a-f]{24}(\+file-[0-9a-f]{24})?")


def drop_moments(database: Database, job_id: str) -> None:
    """Deletes the optimiser's moments of a job that is cancelled or about to be. Only resuming could use them."""
    with database.read() as db:
        job = jobs.find(db, job_id)
    if not job or "cancelled" not in (job.status, job.stop_request):
        return
    checkpoints = Checkpoints(database.data.jobs / job_id)
    for step in checkpoints.steps():
        (checkpoints.folder(step) / OPTIMIZER_FILE).unlink(missing_ok=True)

    def record() -> None:
        with database.write() as db:
            if (job := jobs.find(db, job_id)) and job.checkpoints:
                job.checkpoints = tuple(
                    saved.model_copy(update={"resumable": False, "size_bytes": checkpoints.size_bytes(saved.step)})
                    for saved in job.checkpoints
                )
                work.save(db, job)

    database.insist(record)


def drop_all_moments(database: Database) -> None:
    """Does `drop_moments` for each cancelled job that a sweep, a crash or an earlier release left with them."""
    table = tables.jobs
    has_moments = type_coerce(table.c.checkpoints, Text).contains('"resumable": true')
    with database.read() as db:
        job_ids = db.scalars(select(table.c.id).where(table.c.status == "cancelled", has_moments)).all()
    for job_id in job_ids:
        drop_moments(database, job_id)


def prune_datasets(database: Database) -> None:
    """Deletes the datasets that no unfinished job needs. Call this only while no preview is being made.

    The latest one stays, since a job or another preview often follows with the same data.
    """
    data = database.data
    with database.read() as db:
        if not _unneeded_datasets(db, data):
            return
    with database.write() as db:  # so that no job begins to need one meanwhile
        for folder in _unneeded_datasets(db, data):
            durable.discard(folder, into=data.datasets)
    durable.remove_partials(data.datasets)


def _unneeded_datasets(db: Connection, data: DataDir) -> list[Path]:
    orphans: list[Path] = []
    datasets: dict[Path, int] = {}  # with the time of their last use
    for folder in data.datasets.iterdir():
        if _FILE_IDS.fullmatch(folder.name):
            if not all(files.find(db, file_id) for file_id in folder.name.split("+")):
                orphans.append(folder)  # a preview or a job wrote it after its upload was deleted
                continue
            with suppress(FileNotFoundError):
                datasets |= {p: p.stat().st_mtime_ns for p in folder.iterdir() if _DATASET_NAME.fullmatch(p.name)}
    latest = max(
        (path for path in datasets if not (path / BORROWED_ROWS).exists()), key=datasets.__getitem__, default=None
    )
    older = [path for path in datasets if path != latest]
    rows = db.execute(select(tables.jobs).where(tables.jobs.c.status.in_(UNFINISHED))) if older else ()
    for job in map(JobRecord.of, rows):
        own = data.datasets_of(job.settings.training_file, job.settings.validation_file)
        undecided = not job.dataset or (job.claim and job.status != "running")
        older = [path for path in older if path.parent != own or not (undecided or path.name == job.dataset)]
    return orphans + older
