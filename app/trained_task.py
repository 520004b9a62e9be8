"""Finds the task that a job's model was trained for, whichever release stored the job."""

from tiletune.app.data_dir import DataDir
from tiletune.app.store.records import JobRecord
from tiletune.engine.text.task import Task, read_task
from tiletune.engine.training.config_folder import CONFIG_FOLDER


def task_of(data: DataDir, job: JobRecord) -> Task:
    """Returns the task of a job that has been validated. What an earlier task file lacks is in the job's record."""
    assert job.data_summary
    stored = read_task(data.jobs / job.id / CONFIG_FOLDER)
    if stored and stored.format_version > 1:
        return stored
    options = job.settings.data
    columns = job.data_summary.used_columns
    if options.prompt_template:
        columns = columns.model_copy(update={"prompt_template": options.prompt_template})
    fields = stored.model_dump(include={"labels", "json_schema"}) if stored else {}
    return Task(name=job.data_summary.task, columns=columns, system=options.system, **fields)
