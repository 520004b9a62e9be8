"""The schemas of a job and of what it reports."""

import re
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from tiletune.app.errors import Fault
from tiletune.app.planning.hyperparameters import JobHyperparameters
from tiletune.app.planning.job_settings import JobSettings
from tiletune.app.schemas.common import Paging, filled
from tiletune.app.store.records import Activity, EventRecord, JobRecord, Status
from tiletune.engine.data.summary import DataSummary
from tiletune.engine.evaluation.scores import Report, unless_null
from tiletune.engine.export.options import ExportDtype, ExportFormat
from tiletune.engine.models.calibration import Threshold, rows_to_promise
from tiletune.engine.record import Record
from tiletune.engine.training.events import MetricsRow, Mistake, Results, Sampled


class JobMethodSettings(Record):
    """This object holds a job's hyperparameters, as in OpenAI's API."""

    hyperparameters: JobHyperparameters


class JobMethod(Record):
    """The method repeats a job's hyperparameters in OpenAI's place for them, which its `type` names."""

    type: Literal["supervised", "dpo"]
    supervised: JobMethodSettings | None = unless_null()
    dpo: JobMethodSettings | None = unless_null()

    @classmethod
    def of(cls, settings: JobSettings) -> Self:
        own = JobMethodSettings(hyperparameters=settings.hyperparameters)
        return cls(type="dpo", dpo=own) if settings.task == "preference" else cls(type="supervised", supervised=own)


class Progress(Record):
    """The progress says how far a job has come, and what it is doing now."""

    step: int
    total_steps: int | None = Field(description="This is null until the files are validated.")
    activity: Activity | None = Field(description="This says what the job is doing before its steps.")
    stopping: Literal["paused", "cancelled"] | None = Field(description="The job takes this status once it has saved.")
    starts: int = Field(description="This rises at each start or resume. Steps past the checkpoint then come again.")


class Job(JobSettings):
    """A job fine-tunes one model. This object holds its settings, its status and its results so far."""

    id: str
    object: Literal["fine_tuning.job"] = "fine_tuning.job"
    organization_id: Literal["local"] = "local"
    status: Status
    created_at: int
    finished_at: int | None
    estimated_finish: int | None
    error: Fault | None = Field(description="This says why the job failed, or why it paused itself.")
    fine_tuned_model: str | None
    trained_tokens: int | None
    result_files: tuple[str, ...] = ()
    base_revision: str | None = Field(
        description="This is the hub's commit, or a digest of a local model's files once the job is validated. A job "
        "that starts from another job's model has that job's revision."
    )
    resumable: bool = Field(description="This is true if the job is paused, or has failed with a checkpoint.")
    node: str | None = Field(description="The job runs, or last ran, on this node of a cluster. Otherwise it is null.")
    sweep: str | None = Field(description="This is the id of the sweep that made the job, if one did.")
    stop_reason: str | None = Field(description="If its sweep's early stopping cancelled the job, this says why.")
    method: JobMethod
    progress: Progress
    results: Results
    data_summary: DataSummary | None
    training_filename: str | None = Field(default=None, description="This is null once the file is deleted.")
    validation_filename: str | None = None
    disk_bytes: int = Field(
        default=0, description="This is the measured size of the job's checkpoints and its other files."
    )

    @classmethod
    def of(cls, job: JobRecord) -> Self:
        """Returns a stored job as the API shows it. `job_reply` adds what its record does not hold."""
        settings = dict(job.settings.shown())
        if job.data_summary:  # release 0.1.0 stored no task in the settings
            settings["task"] = job.data_summary.task
        return filled(
            cls,
            job,
            **settings,
            fine_tuned_model=job.model_name if job.status == "succeeded" else None,
            trained_tokens=job.results.trained_tokens if job.results else None,
            base_revision=job.base.revision,
            resumable=job.resumable,
            sweep=job.sweep_id,
            stop_reason=job.shown_stop_reason,
            method=JobMethod.of(job.settings),
            progress=filled(Progress, job, stopping=None if job.stop_request == "queued" else job.stop_request),
            results=job.shown_results,
        )


class JobPaging(Paging):
    """These parameters choose one page of the jobs. `metadata[KEY]=VALUE` keeps only the jobs that have it."""

    status: Status | None = None
    search: str | None = Field(
        default=None,
        max_length=200,
        description="Each of its words must be in the job's id, status, suffix, model or training file's name, "
        "or in the page's word for its state, such as `waiting`.",
    )
    sort: Literal["created", "score"] = Field(default="created", description="The newest or the highest comes first.")
    sweep: str | None = Field(default=None, max_length=200, description="This keeps only one sweep's jobs.")

    @model_validator(mode="before")
    @classmethod
    def _leave_metadata(cls, query: Any) -> Any:
        """Drops the `metadata[KEY]` parameters, which the route reads itself."""
        return {name: value for name, value in query.items() if not metadata_key(name)}


def metadata_key(parameter: str) -> str | None:
    """Returns the KEY of a parameter named `metadata[KEY]`, and None for any other."""
    return found[1] if (found := re.fullmatch(r"metadata\[(.+)\]", parameter)) else None


class Metrics(MetricsRow):
    """A row of metrics holds one step's figures, and the job's totals up to that step."""

    elapsed_seconds: float = Field(description="This is the measured time so far, with evaluations and checkpoints.")
    elapsed_joules: float


class MetricsQuery(Record):
    """These parameters choose the steps whose metrics are returned, and their format."""

    after_step: int = Field(default=-1, ge=-1, le=2**40)
    limit: int = Field(default=1000, ge=1, le=10_000)
    points: int | None = Field(
        default=None, ge=2, le=5000, description="If set, about this many steps are taken from the whole run."
    )
    format: Literal["json", "csv"] = Field(default="json", description="CSV holds every step after `after_step`.")


class JobEvent(Record):
    """An event is a message in a job's log. One of the type `metrics` also holds a step's figures."""

    id: str
    object: Literal["fine_tuning.job.event"] = "fine_tuning.job.event"
    created_at: int
    level: Literal["info", "warn", "error"]
    message: str
    type: Literal["message", "metrics"]
    data: MetricsRow | None

    @classmethod
    def of(cls, event: EventRecord) -> Self:
        """Returns a stored event as the API shows it."""
        return filled(cls, event, id=f"ftevent-{event.number}", type="metrics" if event.data else "message")


class Sample(Sampled):
    """A sample is the text that the model wrote for one prompt, at one step of its training."""

    object: Literal["fine_tuning.job.sample"] = "fine_tuning.job.sample"


class JobThreshold(Threshold):
    """This says which answers need no review at one precision, and how many scored rows that precision takes."""

    rows_to_promise: int = Field(description="Fewer scored rows cannot promise it, even if all of them are right.")

    @classmethod
    def of(cls, threshold: Threshold) -> Self:
        return cls(**dict(threshold), rows_to_promise=rows_to_promise(threshold.min_precision))


class JobScores(Report):
    """These are the scores of a job's model on its held-out rows, with its mistakes. All are measured."""

    object: Literal["fine_tuning.job.scores"] = "fine_tuning.job.scores"
    thresholds: tuple[JobThreshold, ...] | None = Field(
        default=None, description="For labels, these say what each usual `min_precision` would let pass."
    )
    step: int = Field(description="This is the chosen step, or the latest that was scored until the job succeeds.")
    mistakes: tuple[Mistake, ...] = Field(description="These are at most 100, with the most confident first.")


class CheckpointMetrics(Record):
    """These are the losses and the score at the step where a checkpoint was saved."""

    step: int
    train_loss: float | None
    valid_loss: float | None
    valid_score: float | None


class JobCheckpoint(Record):
    """A checkpoint is a job's model as it was saved at one step."""

    id: str
    object: Literal["fine_tuning.job.checkpoint"] = "fine_tuning.job.checkpoint"
    created_at: int
    fine_tuning_job_id: str
    fine_tuned_model_checkpoint: str = Field(description="Give this as `model` to use the checkpoint.")
    step_number: int
    metrics: CheckpointMetrics
    best: bool = Field(description="It has the best score or loss of all that are saved, and beats the base model.")
    chosen: bool = Field(description="Its weights are the model of the job, which has succeeded.")
    resumable: bool
    bytes: int

    @classmethod
    def all_of(cls, job: JobRecord) -> list[Self]:
        """Returns a job's checkpoints, with the newest first."""
        return [
            filled(
                cls,
                saved,
                id=f"ftckpt-{job.id.removeprefix('ftjob-')}-{saved.step}",
                fine_tuning_job_id=job.id,
                fine_tuned_model_checkpoint=f"{job.model_name}:ckpt-step-{saved.step}",
                step_number=saved.step,
                metrics=filled(CheckpointMetrics, saved),
                best=saved == job.best_checkpoint,
                chosen=saved.step == job.shown_results.chosen_step,
                bytes=saved.size_bytes,
            )
            for saved in reversed(job.checkpoints or ())
        ]


class DownloadQuery(Record):
    """These parameters choose the checkpoint to download, and its format."""

    format: ExportFormat = "transformers"
    dtype: ExportDtype = Field(default="float32", description="Only `gguf` takes `q8_0` and `q4_0`.")
    checkpoint: str = Field(
        default="chosen",
        pattern=r"^(chosen|final|best|[0-9]{1,9})$",
        description="Give `chosen` for the job's model, `final` for its last step, `best` or a step.",
    )
