"""The schema of a job's preview."""

from pydantic import Field

from tiletune.app.schemas import jobs
from tiletune.engine.data.options import FileReading


class Preview(jobs.Preview):
    """A preview shows what a job would train on and what it would cost, without starting it."""

    validation_data: FileReading | None = Field(description="This says how the validation file was read, if any.")
