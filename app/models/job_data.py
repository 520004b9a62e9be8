"""Finds the uploads that a job reads, and turns them into its dataset."""

from pathlib import Path

from tiletune.app.answering.opened import saved_task
from tiletune.app.data_dir import BORROWED_ROWS
from tiletune.app.models import catalog
from tiletune.app.models.trained_task import task_of, trained_options
from tiletune.app.planning import model_choice
from tiletune.app.planning.job_plan import inputs_of
from tiletune.app.planning.job_settings import Choice, JobSettings
from tiletune.app.store import files, jobs
from tiletune.app.store.database import Database
from tiletune.app.store.records import Base, FileRecord, JobRecord
from tiletune.engine.data import earlier_rules, prepare
from tiletune.engine.data.detection.survey import Survey
from tiletune.engine.data.plan import Inputs
from tiletune.engine.data.reading import Source
from tiletune.engine.data.tokens.dataset import Dataset
from tiletune.engine.data.tokens.parent import Parent
from tiletune.engine.tasks.registry import TASKS
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.training.config_folder import trained_rules
from tiletune.engine.training.spec import Host


def choose_model(database: Database, settings: JobSettings, base: Base, host: Host) -> tuple[Choice, Survey | None]:
    """Chooses the model of a job that leaves it to `auto`. Returns the survey too, so that none is made twice."""
    inputs = model_choice.surveyed(_inputs(database, settings, base, None))
    return model_choice.choose(inputs, settings, host), inputs.survey


def dataset_for(
    database: Database, settings: JobSettings, base: Base, model_folder: Path, survey: Survey | None = None
) -> Dataset:
    """Returns the dataset for a job's files, from the cache if it is there."""
    inputs = _inputs(database, settings, base, model_folder)._replace(survey=survey)
    return _used(prepare.dataset_of(inputs, model_folder, _cache(database, settings)), inputs)


def dataset_again(database: Database, job: JobRecord) -> Dataset:
    """Makes the dataset of a job that has begun again, with the template and the rules that its run recorded."""
    folder = catalog.config_folder_of(database, job.id)
    inputs = _inputs(database, job.settings, job.base, folder)
    tokenizer = load_tokenizer(folder, rules=trained_rules(folder))
    task, cache = task_of(database.data, job), _cache(database, job.settings)
    return _used(earlier_rules.prepare_again(inputs, tokenizer, task, cache), inputs)


def check_files(database: Database, settings: JobSettings, base: Base, survey: Survey | None = None) -> None:
    """Raises DataError if a job's files cannot be read as its settings say. It makes no tokens."""
    prepare.check_readable(_inputs(database, settings, base, None)._replace(survey=survey))


def is_yet_to_be_merged(database: Database, base: Base) -> bool:
    """Tells whether a base is an earlier job's adapter, which has first to be written out as a whole model."""
    if not base.job_id or base.adapter_apart or (database.data.jobs / base.job_id / f"model-{base.step}").exists():
        return False
    return jobs.read(database, base.job_id).settings.lora is not None


def source_of(database: Database, file: FileRecord) -> Source:
    return Source(database.data.files / file.id, file.filename)


def _inputs(database: Database, settings: JobSettings, base: Base, model_folder: Path | None) -> Inputs:
    with database.read() as db:
        sources = {field: source_of(database, files.get(db, name, field)) for field, name in settings.file_ids.items()}
    return inputs_of(settings, sources, model_folder, _parent(database, base))


def _parent(database: Database, base: Base) -> Parent | None:
    """Describes a base that is a tuned model. A label model comes with the uploads of the label jobs that made it."""
    if not base.job_id:
        task = saved_task(database.data.models / base.local) if base.local else None
        return Parent(task) if task else None
    with database.read() as db:
        job: JobRecord | None = jobs.get(db, base.job_id)
        assert job
        task, uploads = task_of(database.data, job), {}
        while job and job.data_summary and TASKS[job.data_summary.task].has_labels:
            if (file := files.find(db, job.settings.training_file)) and file.id not in uploads:
                uploads[file.id] = source_of(database, file), trained_options(job)
            job = jobs.find(db, job.parent_id) if job.parent_id else None
    return Parent(task, tuple(uploads.values()))


def _cache(database: Database, settings: JobSettings) -> Path:
    return database.data.datasets_of(settings.training_file, settings.validation_file)


def _used(dataset: Dataset, inputs: Inputs) -> Dataset:
    if inputs.parent and inputs.parent.files:
        (dataset.folder / BORROWED_ROWS).touch()
    dataset.folder.touch()  # housekeeping keeps the one that was used last
    return dataset
