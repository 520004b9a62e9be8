"""The schemas of an evaluation, of its request and of its rows."""

from typing import Literal, Self

from pydantic import ConfigDict, Field

from tiletune.app.errors import Fault
from tiletune.app.planning.job_request import Name
from tiletune.app.planning.survey import AnyColumns
from tiletune.app.prediction_files.formats import FileFormat
from tiletune.app.schemas.common import Paging, filled
from tiletune.app.store.evaluation_rows import AnsweredRow
from tiletune.app.store.records import Activity, EvaluationRecord, EvaluationStatus, Review
from tiletune.engine.data.options import DataOptions, Format
from tiletune.engine.evaluation.scores import Confusion, FieldScore, LabelScore, Reliability
from tiletune.engine.record import Record
from tiletune.engine.text.task import Precision, TaskName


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


class Evaluation(Record):
    """An evaluation has a model answer the rows of a file. All its scores are measured."""

    id: str
    object: Literal["evaluation"] = "evaluation"
    status: EvaluationStatus
    created_at: int
    finished_at: int | None
    estimated_finish: int | None
    seconds: float = Field(description="This is the measured time that the answers took, without loading the model.")
    error: Fault | None
    resumable: bool = Field(description="This is true if it was cancelled, or failed for a cause that can pass.")
    model: str
    file: str
    data: DataOptions | None = Field(description="The file is read with these options. Null once it is deleted.")
    task: TaskName | None = Field(description="For a base model, this is null until the file has been read.")
    node: str | None = Field(description="It runs, or last ran, on this node of a cluster. Otherwise this is null.")
    progress: EvaluationProgress
    disk_bytes: int = Field(description="This is the measured size of its stored rows.")
    columns: tuple[str, ...] = Field(
        default=(), description="These are the file's columns, each with a name of its own."
    )
    header: tuple[str, ...] = Field(default=(), description="These are the columns' names as they were typed.")
    format: Format | None = None
    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = Field(default=None, description="This is the worksheet that was read.")
    sheets: tuple[str, ...] | None = None
    has_header: bool | None = Field(default=None, description="This is null unless the file is a table.")
    read_as: AnyColumns | None = Field(
        default=None, description="This is `data`, with the columns that were used in this file."
    )
    guarded_cells: int | None = Field(
        default=None,
        description="This counts the cells that a spreadsheet could run. In a CSV or TSV file each gets an apostrophe.",
    )
    byte_order_mark: bool = Field(
        default=True, description="The rows' CSV starts with one, unless the file is UTF-8 text that has none."
    )
    rows_in_training: int | None = Field(
        default=None, description="This counts the rows that are also in the model's training file, if that is known."
    )
    notes: tuple[str, ...] = Field(default=(), description="Each names a guess that was made in reading the file.")
    warnings: tuple[str, ...] = ()
    skipped_rows: int | None = Field(
        default=None,
        description="This counts the rows of `total_rows` that get no prediction. An older evaluation has null.",
    )
    scored_rows: int = Field(default=0, description="This counts the rows that have an answer to compare with.")
    scores: dict[str, float] | None = Field(
        default=None, description="The main score comes first. Null until the end, and for a file with no answers."
    )
    interval: tuple[float, float] | None = Field(default=None, description="This is the main score's 95% interval.")
    majority_score: float | None = Field(
        default=None, description="This is the accuracy of always giving the training file's commonest label."
    )
    labels: tuple[LabelScore, ...] | None = None
    confusions: tuple[Confusion, ...] | None = Field(default=None, description="The commonest ones come first.")
    fields: tuple[FieldScore, ...] | None = None
    reliability: tuple[Reliability, ...] | None = Field(default=None, description="For labels, by rising confidence.")
    min_precision: float | None = Field(
        description="This is the request's or, once the file has been read, the model's own."
    )
    threshold: float | None = Field(
        default=None,
        description="A row with a lower confidence needs review. It is the model's, and owes nothing to this file. "
        "If it is null in spite of a `min_precision`, every row needs review, and a warning says why.",
    )
    coverage: float | None = Field(default=None, description="This share of the file's rows needs no review.")
    precision: float | None = Field(default=None, description="Of those that have an answer, this share is right.")

    @classmethod
    def of(cls, evaluation: EvaluationRecord) -> Self:
        """Returns a stored evaluation as the API shows it."""
        survey, report, review = evaluation.survey, evaluation.report, evaluation.review
        return filled(
            cls,
            evaluation,
            file=evaluation.file_id,
            disk_bytes=evaluation.rows_bytes,
            progress=filled(EvaluationProgress, evaluation, total_rows=evaluation.total_rows),
            scored_rows=report.rows if report else 0,
            **(survey.shown() if survey else {}),
            **(report.model_dump(exclude={"rows", "thresholds"}) if report else {}),
            **(review.promised.model_dump() | review.model_dump(exclude={"promised"}) if review else {}),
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
    """This parameter chooses the format in which an evaluation's file comes back."""

    format: FileFormat | None = Field(default=None, description="By default the file's own, or else `csv`.")


class EvaluationRow(Record):
    """A row holds one of the file's rows, and the model's answer to it."""

    id: str
    object: Literal["evaluation.row"] = "evaluation.row"
    row: int = Field(description="This counts the file's rows of data from 1, without its header.")
    location: str = Field(description="This is its place as a spreadsheet or an editor shows it, such as `row 7`.")
    prompt: str
    expected: str | None = Field(description="This is null if the row has no answer.")
    predicted: str
    right: bool | None
    confidence: float | None = Field(
        description="For a label, this estimates the chance that it is right. For any other answer, it is the "
        "probability that the model gives all of it."
    )
    needs_review: bool | None = Field(description="This is null without a `min_precision`.")
    cells: dict[str, str] = Field(description="These are the row's own values, by their columns.")

    @classmethod
    def of(cls, row: AnsweredRow, review: Review | None = None) -> Self:
        """Returns a stored row as the API shows it."""
        return filled(
            cls,
            row,
            id=str(row.number),
            row=row.number,
            location=row.location or f"data row {row.number}",
            predicted=row.prediction.predicted,
            right=row.prediction.right,
            confidence=row.prediction.confidence,
            needs_review=review.promised.needs_review(row.prediction.confidence) if review else None,
        )
