"""What a worker asks of an evaluation's process, and what it hears back. All of it is plain data."""

from dataclasses import dataclass

from tiletune.app.planning.survey import Survey
from tiletune.app.store.evaluation_rows import AnsweredRow
from tiletune.app.store.records import Base
from tiletune.engine.data.options import DataOptions
from tiletune.engine.text.task import Task


@dataclass(frozen=True)
class EvaluationAssignment:
    """Names the model and the file, and says how many rows earlier attempts have answered."""

    evaluation_id: str
    model: str
    job_id: str | None  # None for a base model
    base: Base | None  # None for a tuned model
    file_id: str
    data: DataOptions
    answered_rows: int


@dataclass(frozen=True)
class Surveyed:
    """Says that the model has been found, and that the file has been read to its end."""

    base: Base | None  # with the revision that was loaded
    task: Task
    survey: Survey


@dataclass(frozen=True)
class Answered:
    """Carries the next rows, and the measured time that they took."""

    rows: list[AnsweredRow]
    seconds: float
