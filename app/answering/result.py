"""What a model's answers to a file come to, and each of those answers, as users see them."""

from typing import Any, Literal, Self

from pydantic import Field

from tiletune.app.answering.predicting import CONFIDENCE
from tiletune.app.answering.rows import AnsweredRow, Review
from tiletune.app.planning.survey import AnyColumns, Survey
from tiletune.engine.data.options import DataOptions, Format
from tiletune.engine.evaluation.scores import Report, TaskFigures, unless_null
from tiletune.engine.record import Record
from tiletune.engine.text.task import TaskName


class EvaluationResult(TaskFigures):
    """This says how a file was read, and how well a model answered its rows. All its scores are measured."""

    model: str
    seconds: float = Field(description="This is the measured time that the answers took, without loading the model.")
    data: DataOptions | None = Field(description="The file is read with these options. Null once it is deleted.")
    task: TaskName | None = Field(description="For a base model, this is null until the file has been read.")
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
    min_precision: float | None = Field(
        default=None, description="This is the request's or, once the file has been read, the model's own."
    )
    threshold: float | None = Field(
        default=None,
        description="A row with a lower confidence needs review. It is the model's, and owes nothing to this file. "
        "If it is null in spite of a `min_precision`, every row needs review, and a warning says why.",
    )
    coverage: float | None = Field(default=None, description="This share of the file's rows needs no review.")
    precision: float | None = Field(default=None, description="Of those that have an answer, this share is right.")


def result_fields(survey: Survey | None, report: Report | None, review: Review | None) -> dict[str, Any]:
    """Returns those of a result's fields that are known so far."""
    return {
        "scored_rows": report.rows if report else 0,
        **(survey.shown() if survey else {}),
        **(report.model_dump(exclude={"rows", "thresholds"}) if report else {}),
        **(review.promised.model_dump() | review.model_dump(exclude={"promised"}) if review else {}),
    }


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
    confidence: float | None = Field(description=CONFIDENCE)
    needs_review: bool | None = Field(description="This is null without a `min_precision`.")
    interval: tuple[float, float] | None = unless_null("This is a predicted number's 95% interval.")
    rank: int | None = unless_null("This is the right passage's place in a search, from 1.")
    cells: dict[str, str] = Field(description="These are the row's own values, by their columns.")

    @classmethod
    def of(cls, row: AnsweredRow, review: Review | None = None) -> Self:
        return cls(
            id=str(row.number),
            row=row.number,
            location=row.location or f"data row {row.number}",
            prompt=row.prompt,
            expected=row.expected,
            predicted=row.prediction.predicted,
            right=row.prediction.right,
            confidence=row.prediction.confidence,
            needs_review=review.promised.needs_review(row.prediction.confidence) if review else None,
            interval=row.prediction.interval,
            rank=row.prediction.rank,
            cells=row.cells,
        )
