"""What a worker asks of a job's process, and what it hears back besides the engine's events."""

from dataclasses import dataclass
from pathlib import Path

from tiletune.app.planning.job_settings import StoredSettings
from tiletune.app.store.records import Base, JobRecord
from tiletune.engine.data.summary import DataSummary


@dataclass(frozen=True)
class Assignment:
    job: JobRecord
    workspace: Path | None  # None if the job is only to be validated


@dataclass(frozen=True)
class Validated:
    """Says that the job can run, and with what."""

    settings: StoredSettings
    base: Base
    dataset: str
    data_summary: DataSummary
    total_steps: int
