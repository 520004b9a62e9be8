"""Finds the task and the options that a job's model was trained with, whichever release stored the job."""

from tiletune.app.data_dir import DataDir
from tiletune.app.planning.evaluation_plan import with_columns
from tiletune.app.store.records import JobRecord
from tiletune.engine.data.options import DataOptions
from tiletune.engine.text.task import Columns, Task, read_task
from tiletune.engine.training.config_folder import CONFIG_FOLDER


def task_of(data: DataDir, job: JobRecord) -> Task:
    """Returns the task of a job that has been validated. What an earlier task file lacks is in the job's record."""
    assert job.data_summary
    summary, options = job.data_summary, job.settings.data
    stored = read_task(data.jobs / job.id / CONFIG_FOLDER) or Task(name=summary.task)
    columns = stored.columns
    if columns == Columns():
        template = summary.prompt_template or options.prompt_template
        columns = summary.used_columns.model_copy(update={"prompt_template": template})
    system = options.system if stored.system is None else stored.system
    return Task(**stored.model_dump(exclude={"format_version", "columns", "system"}), columns=columns, system=system)


def trained_options(job: JobRecord) -> DataOptions:
    """Returns the options by which a job read its training file, with the columns that it found there."""
    return with_columns(job.settings.data, job.data_summary.used_columns) if job.data_summary else job.settings.data
