"""What a worker asks of a job's or an evaluation's process, and what it hears back besides the engine's events."""

from dataclasses import dataclass
from pathlib import Path

from tiletune.app.planning.job_settings import StoredSettings
from tiletune.app.planning.survey import Survey
from tiletune.app.store.records import Base, JobRecord
from tiletune.engine.data.summary import DataSummary
from tiletune.engine.models.calibration import Threshold
from tiletune.engine.text.task import Task


@dataclass(frozen=True)
class Assignment:
    job: JobRecord
    workspace: Path | None  # None if the job is only to be validated


@dataclass(frozen=True)
class Chosen:
    """Says which model takes the place of `auto`. The job keeps it from here on."""

    settings: StoredSettings
    base: Base


@dataclass(frozen=True)
class Validated:
    """Says that the job can run, and with what."""

    settings: StoredSettings
    base: Base
    dataset: str
    data_summary: DataSummary
    total_steps: int


@dataclass(frozen=True)
class Surveyed:
    """Says that the model has been found, and that the file has been read to its end."""

    base: Base | None  # with the revision that was loaded
    task: Task
    survey: Survey
    threshold: Threshold | None  # the model's, if there is a `min_precision`
