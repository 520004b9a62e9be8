"""The schemas of an evaluation and of its requests."""

from typing import Literal, Self

from pydantic import ConfigDict, Field

from tiletune.app.answering.result import EvaluationResult, result_fields
from tiletune.app.errors import Fault
from tiletune.app.planning.job_request import Name
from tiletune.app.planning.survey import AnyColumns
from tiletune.app.prediction_files.formats import FileFormat
from tiletune.app.schemas.common import Paging, filled
from tiletune.app.store.records import Activity, EvaluationRecord, EvaluationStatus
from tiletune.engine.record import Record
from tiletune.engine.text.task import Precision


class EvaluationData(AnyColumns):
    """These options say how an evaluation's file is read. Those left out are as the model was trained with."""


class EvaluationRequest(Record):
    """This request has a model answer each row of a file, and scores the answers if the file has the right ones."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"model": "gpt2", "file": "file-ID"}]})

    model: Name = Field(description="Give the name of a model or of a checkpoint, or a job's id.")
    file: Name
    data: EvaluationData | None = None
    min_precision: Precision | None = Field(
        default=None, description="The rows that need no review are to be right this often. Null takes the model's own."
    )


class EvaluationProgress(Record):
    """The progress says how many rows have been answered, and what the evaluation is doing before its rows."""

    rows: int
    total_rows: int | None = Field(description="This is null until the file has been read once.")
    activity: Activity | None
    starts: int = Field(description="This rises at each start, such as after a crash. No row is answered twice.")


class Evaluation(EvaluationResult):
    """An evaluation has a model answer the rows of a file. All its scores are measured."""

    id: str
    object: Literal["evaluation"] = "evaluation"
    status: EvaluationStatus
    created_at: int
    finished_at: int | None
    estimated_finish: int | None
    error: Fault | None
    resumable: bool = Field(description="This is true if it was cancelled, or failed for a cause that can pass.")
    file: str
    node: str | None = Field(description="It runs, or last ran, on this node of a cluster. Otherwise this is null.")
    progress: EvaluationProgress
    disk_bytes: int = Field(description="This is the measured size of its stored rows.")

    @classmethod
    def of(cls, evaluation: EvaluationRecord) -> Self:
        """Returns a stored evaluation as the API shows it."""
        return filled(
            cls,
            evaluation,
            file=evaluation.file_id,
            disk_bytes=evaluation.rows_bytes,
            progress=filled(EvaluationProgress, evaluation, total_rows=evaluation.total_rows),
            **result_fields(evaluation.survey, evaluation.report, evaluation.review),
        )


class EvaluationPaging(Paging):
    """These parameters choose one page of the evaluations, and can filter them."""

    status: EvaluationStatus | None = None
    model: str | None = Field(default=None, max_length=500)
    file: str | None = Field(default=None, max_length=500)
    job: str | None = Field(default=None, max_length=500, description="This keeps those of any of its checkpoints.")


class RowsQuery(Paging):
    """These parameters choose an evaluation's rows, and their format."""

    right: bool | None = Field(default=None, description="False keeps only the mistakes.")
    format: Literal["json", "csv"] = Field(default="json", description="CSV holds every row after `after`.")


class FileQuery(Record):
    """These parameters choose the form in which an evaluation's file comes back."""

    format: FileFormat | None = Field(default=None, description="By default the file's own, or else `csv`.")
    redact: bool = Field(default=False, description="For `spans`, true gives a new file with kinds in their place.")
