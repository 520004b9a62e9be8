"""Puts a job's record together with what is stored beside it: its uploads' names, and its size on disk."""

from sqlalchemy import Connection

from tiletune.app.data_dir import DataDir
from tiletune.app.schemas.jobs import Job
from tiletune.app.store import files
from tiletune.app.store.records import JobRecord


def job_reply(db: Connection, data: DataDir, job: JobRecord) -> Job:
    """Returns a job as the API shows it."""
    names = files.names_of(db, job.settings.file_ids.values())
    stored = {
        "training_filename": names.get(job.settings.training_file),
        "validation_filename": names.get(job.settings.validation_file or ""),
        "disk_bytes": data.job_bytes(job.id),
    }
    return Job.of(job).model_copy(update=stored)
