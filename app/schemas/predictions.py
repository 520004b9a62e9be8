"""The bodies of /v1/predictions."""

from typing import Any, Literal

from pydantic import ConfigDict, Field, field_validator

from tiletune.app.errors import Fault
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


class Predicted(Record):
    """This is the model's answer to one input, or the reason why it has none."""

    index: int
    prediction: str | dict[str, Any] | None = Field(
        default=None, description="This is a label, a reply or a `json` model's object, which is text if it was cut."
    )
    confidence: float | None = Field(
        default=None,
        description="For a label, this estimates the chance that it is right. For any other answer, it is the "
        "probability that the model gives all of it.",
    )
    needs_review: bool | None = Field(description="This is null without a `min_precision`.")
    probabilities: dict[str, float] | None = Field(
        default=None, description="Only a `label` model gives this. It has the likeliest labels, the best first."
    )
    error: Fault | None = None


class Predictions(Record):
    """This list has a prediction for each input, in their order."""

    object: Literal["list"] = "list"
    model: str = Field(description="This names the model that answered.")
    data: list[Predicted]
    min_precision: float | None = Field(description="This is the request's, or else the model's own.")
    threshold: float | None = Field(description="A lower confidence needs review. Null if no precision is promised.")
    warnings: list[str]
