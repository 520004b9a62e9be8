"""Keeps a checkpoint's weights for an evaluation, since a job that goes on prunes its checkpoints.

They lie in the job's folder, laid out as a run's are. So they count as the job's bytes, and are deleted with it.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, select

from tiletune.app.data_dir import DataDir
from tiletune.app.errors import ApiError
from tiletune.app.store import remains, tables
from tiletune.app.store.database import Database
from tiletune.app.store.records import EvaluationSettings
from tiletune.engine import durable
from tiletune.engine.models.weights import ADAPTER_FILE, MODEL_FILE, OWN_FILES
from tiletune.engine.operating_system import sync
from tiletune.engine.training.checkpoints import STATE_FILE, Checkpoints

_STEP = re.compile(r":ckpt-step-([0-9]+)$")  # a name without one is that of a job which has succeeded


@contextmanager
def holding(database: Database, evaluation_id: str, settings: EvaluationSettings) -> Iterator[Connection]:
    """Yields the transaction that stores a new evaluation, with which its checkpoint is held if it may be pruned."""
    data, job_id, found = database.data, settings.job_id, _STEP.search(settings.model)
    if not job_id or not found or _is_kept_for_good(database, job_id, int(found[1])):
        with database.write() as db:
            yield db
        return
    with durable.workspace_in(data.jobs) as workspace:
        held = workspace.path / "held"
        with durable.storage_errors(data.jobs):
            _duplicate(data.jobs / job_id, held, int(found[1]))
        with remains.moving_in(database, held, _folder(data, job_id, evaluation_id)) as db:
            yield db


def find(data: DataDir, job_id: str, evaluation_id: str) -> Path | None:
    """Returns the folder of the checkpoint that is held for an evaluation, if one is, once its weights are checked."""
    checkpoints = Checkpoints(_folder(data, job_id, evaluation_id))
    return next(map(checkpoints.whole_folder, checkpoints.steps()), None)


def let_go(db: Connection, data: DataDir, job_id: str | None, evaluation_id: str) -> None:
    """Leaves an evaluation's checkpoint to be removed, in the transaction after which it can never run again."""
    if job_id and (folder := _folder(data, job_id, evaluation_id)).exists():
        remains.leave_paths(db, data, [folder])


def _folder(data: DataDir, job_id: str, evaluation_id: str) -> Path:
    return data.jobs / job_id / f"held-for-{evaluation_id}"


def _is_kept_for_good(database: Database, job_id: str, step: int) -> bool:
    with database.read() as db:
        status = db.scalar(select(tables.jobs.c.status).filter_by(id=job_id))
    return status in ("succeeded", "cancelled") and Checkpoints(database.data.jobs / job_id).folder(step).exists()


def _duplicate(directory: Path, held: Path, step: int) -> None:
    """Gives a checkpoint's weights second names, or else copies them. A run replaces files, and never changes one."""
    source, target = Checkpoints(directory).folder(step), Checkpoints(held).folder(step)
    target.mkdir(parents=True)
    try:
        own = [name for name in OWN_FILES if (source / name).exists()]
        for name in (STATE_FILE, MODEL_FILE if (source / MODEL_FILE).exists() else ADAPTER_FILE, *own):
            try:
                os.link(source / name, target / name)
            except OSError:  # exFAT, for one, has no hard links
                sync(shutil.copyfile(source / name, target / name))
    except FileNotFoundError as error:
        message = f"The job has just pruned its checkpoint of step {step}. Choose one that it keeps."
        raise ApiError(404, "checkpoint_not_found", message, "model") from error
    for folder in (target, target.parent, held):
        sync(folder)
