"""The schema of a job's preview."""

from typing import Literal

from pydantic import Field

from tiletune.app.planning.job_settings import JobSettings
from tiletune.engine.data.options import FileReading
from tiletune.engine.data.summary import DataSummary, ExamplePreview
from tiletune.engine.record import Record
from tiletune.engine.training.estimate import Estimate


class Preview(Record):
    """A preview shows what a job would train on and what it would cost, without starting it."""

    object: Literal["fine_tuning.preview"] = "fine_tuning.preview"
    data: DataSummary
    validation_data: FileReading | None = Field(description="This says how the validation file was read, if any.")
    examples: tuple[ExamplePreview, ...]
    estimate: Estimate
    settings: JobSettings = Field(description="These are the request's fields, with every value resolved.")
    warnings: list[str] = Field(
        description="Each names something that would not be learnt as it may seem, or why the job could not run now."
    )
