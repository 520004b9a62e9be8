"""From a model's name to its files: on the hub, in the data directory's models/, or made by an earlier job."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from tiletune.app.answering.opened import Opened, open_folder
from tiletune.app.errors import ApiError, conflict
from tiletune.app.models import local_models
from tiletune.app.models.trained_task import task_of
from tiletune.app.planning import job_plan
from tiletune.app.planning.job_settings import Choice, StoredSettings
from tiletune.app.store import aliases, jobs
from tiletune.app.store.database import Database
from tiletune.app.store.records import ENDED, Base, JobRecord
from tiletune.engine import hub
from tiletune.engine.errors import EngineError, ModelError
from tiletune.engine.export.folder import write_model
from tiletune.engine.models.lora import Lora
from tiletune.engine.models.registry import read_config
from tiletune.engine.models.weights import ADAPTER_FILE, Weights
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.training.checkpoints import Checkpoints
from tiletune.engine.training.config_folder import CONFIG_FOLDER, trained_rules
from tiletune.engine.training.events import Checkpoint

_TUNED = re.compile(r"(ft:.*:([0-9a-f]{24}))(?::ckpt-step-([0-9]{1,9}))?")
_JOB_ID = re.compile(r"ftjob-\w*")

ALIAS_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")

_Result = TypeVar("_Result")


class Tuned(NamedTuple):
    job: JobRecord
    checkpoint: Checkpoint


def unaliased(database: Database, name: str) -> str:
    """Returns the model that an alias names now, or any other name as it is.

    A route calls this once for each request. No other function here takes an alias, so that all of a request's work,
    and all that is stored of it, has one model.
    """
    if not ALIAS_NAME.fullmatch(name):
        return name
    with database.read() as db:
        return aliases.model_of(db, name) or name


def find_tuned(database: Database, name: str) -> Tuned | None:
    """Finds the job and checkpoint that a name stands for. Returns None if the name is that of a base model."""
    if _JOB_ID.fullmatch(name):
        return _chosen_of(database, name)
    if not name.startswith("ft:"):
        return None
    with database.read() as db:
        job = jobs.find(db, f"ftjob-{found[2]}") if (found := _TUNED.fullmatch(name)) else None
    if not found or not job or job.model_name != found[1] or not (found[3] or job.status == "succeeded"):
        message = f"There is no fine-tuned model {name!r}. GET /v1/models lists those that there are."
        raise ModelError(message, param="model", code="model_not_found")
    return Tuned(job, choose_checkpoint(job, found[3] or "chosen"))


def _chosen_of(database: Database, job_id: str) -> Tuned:
    with database.read() as db:
        job = jobs.find(db, job_id)
    if not job or job.status != "succeeded":
        cause = f"The job is {job.status}, and has no final model." if job else f"There is no job {job_id!r}."
        raise ModelError(f"{cause} GET /v1/models lists the models.", param="model", code="model_not_found")
    return Tuned(job, choose_checkpoint(job, "chosen"))


def choose_checkpoint(job: JobRecord, which: str) -> Checkpoint:
    """Returns the job's checkpoint that is `chosen`, `final`, `best` or of a step.

    A job that has not succeeded has chosen none, and gives its last.
    """
    if which == "chosen":
        which = str(job.shown_results.chosen_step or "final")
    by_step = {saved.step: saved for saved in job.checkpoints or ()}
    if not by_step or (which == "final" and job.status not in (*ENDED, "paused")):
        advice = "" if job.status in ENDED else " Wait for it, or pause it."
        raise conflict("no_weights", f"The job is {job.status}, and has no {'final ' * bool(by_step)}weights.{advice}")
    if which == "final":
        return by_step[max(by_step)]
    if which == "best":
        if best := job.best_checkpoint:
            return best
        evaluated = job.results and job.results.initial_valid_loss is not None
        cause = (
            "No saved step beat the base model on the validation data"
            if evaluated
            else "The job has no validation loss"
        )
        raise conflict(
            "no_best_checkpoint", f"{cause}, so it has no best checkpoint. Use checkpoint=chosen.", "checkpoint"
        )
    if int(which) not in by_step:
        message = f"There is no checkpoint of step {int(which)}. The job has those of {', '.join(map(str, by_step))}."
        raise ApiError(404, "checkpoint_not_found", message, "checkpoint")
    return by_step[int(which)]


def inspect(database: Database, name: str, *, with_tokenizer: bool = False) -> tuple[Base, Path]:
    """Finds a model and checks what can be checked without downloading its weights. The folder has its config."""
    if tuned := find_tuned(database, name):
        job = tuned.job
        jobs.check_ended(job)
        inherited = job.base.model_dump(include={"origin", "revision", "licence"})
        return Base(job_id=job.id, step=tuned.checkpoint.step, **inherited), config_folder_of(database, job.id)
    origin, at, asked = name.partition("@")
    revision = asked if at else None
    if origin.startswith("local:"):
        folder = local_models.folder_of(database.data, origin.removeprefix("local:"), revision)
        Weights(folder)
        base = Base(local=folder.name, revision=revision, origin=origin)
    else:
        repository = hub.repository_of(origin)
        folder = hub.describe(repository, revision, with_tokenizer=with_tokenizer)
        base = Base(repository=repository, revision=folder.name, origin=origin)
    return base.model_copy(update={"licence": hub.licence_of(folder)}), folder


def with_choice(database: Database, settings: StoredSettings, choice: Choice) -> tuple[StoredSettings, Base]:
    """Finds the model that was chosen for a job, and returns the job's settings and base with it."""
    base, folder = inspect(database, choice.model)
    return job_plan.with_model(settings, choice, read_config(folder)), base


def adapter_of(database: Database, name: str) -> Lora | None:
    """Returns the settings of a model's adapter, or None unless a LoRA job made the model."""
    return tuned.job.settings.lora if (tuned := find_tuned(database, name)) else None


def pinned(database: Database, base: Base) -> Base:
    """Gives a local base the revision that its files have now, unless it has one. This reads all its weights once."""
    if not base.local or base.revision:
        return base
    folder = local_models.folder_of(database.data, base.local)
    revision = local_models.revision_of(database.data, folder)
    Weights(folder)  # a file that is half copied must not be pinned
    return base.model_copy(update={"revision": revision})


def small_folder(database: Database, base: Base) -> Path:
    """Returns a folder with a base's config and tokenizer, without downloading or merging its weights."""
    if base.repository:
        return hub.describe(base.repository, base.revision, with_tokenizer=True)
    if base.job_id:
        return config_folder_of(database, base.job_id)
    return whole_folder(database, base)


def whole_folder(database: Database, base: Base, progress: hub.Progress | None = None) -> Path:
    """Returns a transformers folder with a base's weights, which are downloaded or merged first if need be."""
    if base.repository:
        return hub.fetch(base.repository, base.revision, progress)
    if base.job_id and base.adapter_apart:
        return base_in_use(database, jobs.read(database, base.job_id).base, progress)
    if base.job_id:
        folder = database.data.jobs / base.job_id / f"model-{base.step}"
        if not folder.exists():
            _, weights = open_checkpoint(database, base.job_id, str(base.step))
            write_model(weights, config_folder_of(database, base.job_id), folder)
        return folder
    return local_models.folder_of(database.data, str(base.local), base.revision)


def base_in_use(database: Database, base: Base, progress: hub.Progress | None = None) -> Path:
    """Does what `whole_folder` does, for a job that has begun. It has its own template, so needs no list of files."""
    cached = hub.cached(base.repository, base.revision) if base.repository else None
    return cached or whole_folder(database, base, progress)


def adapter_file(database: Database, base: Base) -> Path | None:
    """Returns the earlier job's adapter that a job goes on with, if it does."""
    if not (base.adapter_apart and base.job_id and base.step):
        return None
    return Checkpoints(database.data.jobs / base.job_id).whole_folder(base.step) / ADAPTER_FILE


def under_the_adapter(database: Database, job: JobRecord) -> JobRecord:
    """Returns the job whose `model` this job's adapter fits: the first of those that have trained that adapter."""
    with database.read() as db:
        while job.base.adapter_apart and job.base.job_id:
            job = jobs.get(db, job.base.job_id)
    return job


def config_folder_of(database: Database, job_id: str) -> Path:
    return database.data.jobs / job_id / CONFIG_FOLDER


def folder_under(database: Database, job: JobRecord) -> Path:
    """Returns the folder that a job's checkpoints are loaded over. An adapter needs its base's weights."""
    return base_in_use(database, job.base) if job.settings.lora else config_folder_of(database, job.id)


def open_checkpoint(database: Database, job_id: str, which: str) -> tuple[Tuned, Weights]:
    """Checks and opens a job's weights, which can then be read even if the job prunes them."""
    job = jobs.read(database, job_id)
    choose_checkpoint(job, which)
    folder = folder_under(database, job)
    return open_with(database, job_id, which, lambda checkpoint: Weights(folder, checkpoint))


def open_with(database: Database, job_id: str, which: str, opener: Callable[[Path], _Result]) -> tuple[Tuned, _Result]:
    """Checks a checkpoint and opens its folder with `opener`. If the job prunes it meanwhile, it is chosen again."""

    def choose() -> Tuned:
        job = jobs.read(database, job_id)
        return Tuned(job, choose_checkpoint(job, which))

    checkpoints = Checkpoints(database.data.jobs / job_id)
    while True:
        tuned = choose()
        step = tuned.checkpoint.step
        try:
            return tuned, opener(checkpoints.whole_folder(step))
        except (EngineError, OSError) as error:
            if checkpoints.folder(step).exists():
                raise
            if choose().checkpoint.step == step:  # a job takes a checkpoint off its list before it prunes it
                message = f"The checkpoint of step {step} is gone. Choose another."
                raise ModelError(message, param="checkpoint", code="damaged_checkpoint") from error


def open_model(database: Database, name: str) -> Opened:
    """Opens a base model, a job's model or a checkpoint."""
    if not (tuned := find_tuned(database, name)):
        return open_folder(whole_folder(database, pinned(database, inspect(database, name)[0])))
    return with_weights(database, tuned.job, open_checkpoint(database, tuned.job.id, str(tuned.checkpoint.step))[1])


def with_weights(database: Database, job: JobRecord, weights: Weights) -> Opened:
    """Returns a job's model, with the weights of one of its checkpoints."""
    folder = config_folder_of(database, job.id)
    return Opened(weights, folder, load_tokenizer(folder, rules=trained_rules(folder)), task_of(database.data, job))
