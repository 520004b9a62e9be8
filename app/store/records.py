"""The rows of the database, as typed records.

They have none of a request's limits, so whatever was once stored can always be read and shown.
"""

from collections.abc import Iterable
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, Field
from sqlalchemy import Table

from tiletune.app.answering.rows import Review
from tiletune.app.answering.texts import LabelTask
from tiletune.app.errors import Fault
from tiletune.app.planning.job_settings import StoredSettings
from tiletune.app.planning.survey import AnyColumns, Survey
from tiletune.app.store import tables
from tiletune.app.store.database import AnyRow
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.summary import DataSummary
from tiletune.engine.evaluation.scores import Report
from tiletune.engine.record import Record
from tiletune.engine.text.task import TaskName
from tiletune.engine.training.events import Checkpoint, MetricsRow, Results, merit

Status = Literal["validating_files", "queued", "running", "paused", "succeeded", "failed", "cancelled"]
EvaluationStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]
StopRequest = Literal["paused", "cancelled", "queued"]  # only a sweep sends a job back to the queue
LabelingKind = Literal["label", "check", "review"]
Level = Literal["info", "warn", "error"]

WAITING = ("validating_files", "queued")
UNFINISHED = (*WAITING, "running", "paused")
ENDED = ("succeeded", "failed", "cancelled")


class Base(Record):
    """The model that a job starts from. It is a hub's `repository`, a `local` folder, or a `step` of another job."""

    repository: str | None = None
    local: str | None = None
    job_id: str | None = None
    step: int | None = None
    adapter_apart: bool = False  # whether that step's adapter is trained further, rather than fused into the weights

    origin: str  # the name of the model that all of its line was tuned from
    revision: str | None = None  # of that model: the hub's commit, or a digest of the local files
    licence: str | None = None


class Activity(Record):
    """What a job is doing before its steps, or an evaluation before its rows."""

    kind: Literal["downloading", "preparing", "loading"]
    bytes: int | None = Field(default=None, description="Of the model's download, or of all passes over the data.")
    total_bytes: int | None = Field(default=None, description="For the data, this is an estimate.")


class _Stored(BaseModel):
    @classmethod
    def of(cls, row: AnyRow) -> Self:
        record = cls.model_validate(row._asdict())
        record.model_fields_set.clear()  # from here on, it holds the fields that have been changed
        return record


class FileRecord(_Stored):
    id: str
    filename: str
    purpose: str
    bytes: int
    created_at: int


class EarlierModel(Record):
    """An alias named this model until it was moved."""

    model: str
    job_id: str | None
    replaced_at: int


class AliasRecord(_Stored):
    """A row of `tables.aliases`, which explains the fields."""

    id: str
    created_at: int
    model: str
    job_id: str | None
    moved_at: int
    history: tuple[EarlierModel, ...]


class EventRecord(_Stored):
    number: int
    created_at: int
    level: Level
    message: str
    data: MetricsRow | None


class RequestedRecord(_Stored):
    """The fields of all that a request with an Idempotency-Key can create."""

    table: ClassVar[Table]

    number: int
    id: str
    created_at: int
    idempotency_key: str | None
    request_hash: str


class WorkRecord(RequestedRecord):
    """The fields that jobs and evaluations share. `work.save` stores those that were assigned to."""

    finished_at: int | None
    estimated_finish: int | None
    claim: str | None
    activity: Activity | None
    starts: int
    crashes: int
    error: Fault | None
    node: str | None


class EvaluationSettings(BaseModel):
    """What an evaluation is created with. `tables.evaluations` explains the fields."""

    model: str
    job_id: str | None
    base: Base | None
    file_id: str
    data: DataOptions | None
    task: TaskName | None
    min_precision: float | None = None


class EvaluationRecord(WorkRecord, EvaluationSettings):
    """A row of `tables.evaluations`, which explains the fields."""

    table = tables.evaluations

    status: EvaluationStatus
    survey: Survey | None
    rows: int
    rows_bytes: int
    seconds: float
    report: Report | None
    review: Review | None
    resumable: bool

    @property
    def total_rows(self) -> int | None:
        return self.survey.rows if self.survey else None


class Label(Record):
    """One of a labeling's labels."""

    name: str
    description: str = ""
    merged_into: int | None = None  # the number of a label that is not merged itself


class LabelingSettings(Record):
    """What a labeling is created with."""

    kind: LabelingKind
    data: AnyColumns
    task: LabelTask | None
    labels: tuple[str, ...]
    model: str | None  # the encoder, unless it is chosen from the texts
    job_model: str  # which a job on its answers starts from
    evaluation_id: str | None
    seed: int


class LabelingSurvey(Record):
    """What is in a labeling's file, and how it is written with its answers."""

    task: LabelTask
    rows: int
    labelled_rows: int
    labels: tuple[str, ...]  # the first labels, as they were named then
    encoder: str
    columns: dict[str, str]  # each with its heading. The answer's is among them, even if the file lacks it.
    answer_column: str
    separator: str | None  # of tags
    delimiter: str
    job_data: dict[str, str]  # the columns by which a job reads the written file
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


class LabelingRecord(RequestedRecord):
    """A row of `tables.labelings`, which explains the fields."""

    table = tables.labelings

    file_id: str
    settings: LabelingSettings
    survey: LabelingSurvey
    labels: tuple[Label, ...]
    revision: int

    @property
    def numbers(self) -> dict[str, int]:
        """The numbers of the labels that are not merged, by their names."""
        return {label.name: number for number, label in enumerate(self.labels) if label.merged_into is None}

    def merged(self, number: int) -> int:
        """Returns the number of the label that one has become."""
        return number if (into := self.labels[number].merged_into) is None else into

    def names(self, numbers: Iterable[int]) -> list[str]:
        """Returns what some labels are called now, each once."""
        return sorted({self.labels[self.merged(number)].name for number in numbers})


class EarlyStopping(Record):
    """Successive halving compares a sweep's jobs at a few points, its rungs, and stops those that trail there."""

    reduction_factor: int = Field(description="At each rung, one in this many jobs goes on.")
    rungs: int

    @property
    def parts(self) -> int:
        """Returns the number of equal parts of a job, of which the first ends at the first rung."""
        return int(self.reduction_factor**self.rungs)


class Rung(Record):
    """How a job did at one of its sweep's rungs."""

    step: int
    score: float | None
    loss: float
    passed: bool = False


class SweepSettings(BaseModel):
    """What a sweep is created with. `tables.sweeps` explains the fields."""

    job: dict[str, Any]
    grid: dict[str, list[Any]]
    early_stopping: EarlyStopping | None


class SweepRecord(RequestedRecord, SweepSettings):
    """A row of `tables.sweeps`. All else that is known of a sweep follows from its jobs."""

    table = tables.sweeps

    cancelled: bool


class JobRecord(WorkRecord):
    """A row of `tables.jobs`, which explains the fields."""

    table = tables.jobs

    status: Status
    settings: StoredSettings
    base: Base
    parent_id: str | None
    model_name: str
    dataset: str | None
    data_summary: DataSummary | None
    stop_request: StopRequest | None
    step: int
    furthest_step: int
    total_steps: int | None
    results: Results | None
    checkpoints: tuple[Checkpoint, ...] | None
    sweep_id: str | None
    combination: dict[str, Any] | None
    rungs: tuple[Rung, ...] | None
    waits_at_rung: bool
    stop_reason: str | None

    @property
    def resumable(self) -> bool:
        return self.status == "paused" or (self.status == "failed" and bool(self.checkpoints))

    @property
    def shown_stop_reason(self) -> str | None:
        """Why its sweep stopped the job, once it has stopped. It may reach its own end first."""
        return self.stop_reason if self.status == "cancelled" else None

    @property
    def shown_results(self) -> Results:
        """The results so far. A job that succeeded under release 0.2.0 or earlier has its last step as its model."""
        results = self.results or Results()
        return results.ended_at(self.step) if self.status == "succeeded" else results

    @property
    def best_checkpoint(self) -> Checkpoint | None:
        """The saved checkpoint with the best score, or else the lowest validation loss, if it beats the base model's.

        A step is reported before it is saved, so `results.best_step` can be ahead of this one.
        """
        results, best = self.results, None
        if not results or results.initial_valid_loss is None:
            return None
        highest = (-1.0, 0.0) if results.initial_step else merit(results.initial_score, results.initial_valid_loss)
        for saved in self.checkpoints or ():
            if saved.valid_loss is not None and merit(saved.valid_score, saved.valid_loss) > highest:
                highest, best = merit(saved.valid_score, saved.valid_loss), saved
        return best
