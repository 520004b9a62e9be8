"""What the API asks of the process that writes predictions."""

from dataclasses import dataclass

from tiletune.app.prediction_files.formats import FileFormat
from tiletune.app.store.records import EvaluationRecord


@dataclass(frozen=True)
class FileRequest:
    """Names an evaluation that has ended, and the format of its file. The last three fields are for `csv` only."""

    evaluation: EvaluationRecord
    filename: str  # of its upload
    format: FileFormat
    delimiter: str | None = None  # by default, the file's own
    after: int | None = None
    right: bool | None = None
