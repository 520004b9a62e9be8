"""What the API asks of the process that writes predictions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from tiletune.app.answering.rows import AnsweredRow
from tiletune.app.data_dir import DataDir
from tiletune.app.prediction_files.formats import FileFormat
from tiletune.app.prediction_files.table import Table
from tiletune.app.prediction_files.writing import write_table
from tiletune.app.store import evaluation_rows
from tiletune.app.store.records import EvaluationRecord
from tiletune.engine.data.reading import Source


@dataclass(frozen=True)
class FileRequest:
    """Names an evaluation that has ended, and the format of its file. Only `csv` takes `after` and `right`."""

    evaluation: EvaluationRecord
    filename: str  # of its upload
    format: FileFormat
    delimiter: str | None = None  # by default, the file's own
    after: int | None = None
    right: bool | None = None
    redact: bool = False


def write_predictions(data: DataDir, request: FileRequest, file: IO[bytes]) -> None:
    """Writes the stored rows that a request asks for."""
    evaluation, survey = request.evaluation, request.evaluation.survey

    def rows() -> Iterator[AnsweredRow]:
        stored = evaluation_rows.read(data, evaluation, request.after)
        return (row for row in stored if request.right in (None, row.prediction.right))

    if survey and not survey.read_as:  # an earlier release's
        survey = survey.model_copy(update={"read_as": evaluation.data})
    source, threshold = Source(data.files / evaluation.file_id, request.filename), None
    if evaluation.review:
        threshold = evaluation.review.promised
    parts = (evaluation.data and evaluation.data.answer_columns) or ()
    table = Table(source, survey, evaluation.task, threshold, rows, answer_columns=parts, redact=request.redact)
    write_table(table, request.format, file, request.delimiter)
