"""The request of /v1/predictions."""

from typing import Any

from pydantic import ConfigDict, Field, field_validator

from tiletune.app.limits import LIMITS
from tiletune.app.planning.job_request import Name
from tiletune.engine.errors import SettingError
from tiletune.engine.record import Record
from tiletune.engine.text.task import Precision


class PredictionRequest(Record):
    """This request asks a model for its answer to each of some inputs."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"model": "gpt2", "input": ["My lamp came broken."]}]})

    model: Name = Field(description="Give the name of a model or of a checkpoint, or a job's id.")
    input: list[Any] = Field(
        description=f"List at most {LIMITS.prediction_inputs:,} texts, or objects with the model's columns."
    )
    min_precision: Precision | None = Field(
        default=None,
        description="The answers that need no review are to be right this often. Null takes the model's own.",
    )

    @field_validator("input")
    @classmethod
    def _check_count(cls, inputs: list[Any]) -> list[Any]:
        if len(inputs) > LIMITS.prediction_inputs:
            cause = f"There are {len(inputs):,} inputs, and the limit is {LIMITS.prediction_inputs:,}."
            cure = "Send them in several requests, or as a file to /v1/evaluations."
            raise SettingError(f"{cause} {cure}", param="input", code="too_many_inputs")
        return inputs
