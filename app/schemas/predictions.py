"""The requests of /v1/predictions and /v1/embeddings."""

from typing import Annotated, Any, Literal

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

    redact: bool = Field(default=False, description="A `spans` model also gives each text with its spans replaced.")
    passages: list[str] | None = Field(
        default=None, min_length=1, description="Each input is a query, for which any encoder finds the best of these."
    )

    @field_validator("input")
    @classmethod
    def _check_count(cls, inputs: list[Any]) -> list[Any]:
        if len(inputs) > LIMITS.prediction_inputs:
            cause = f"There are {len(inputs):,} inputs, and the limit is {LIMITS.prediction_inputs:,}."
            cure = "Send them in several requests, or as a file to /v1/evaluations."
            raise SettingError(f"{cause} {cure}", param="input", code="too_many_inputs")
        return inputs


class EmbeddingRequest(Record):
    """This request asks an encoder for each text's vector, as OpenAI's does. A long text is read whole, in windows."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"model": "sentence-transformers/all-MiniLM-L6-v2", "input": ["A lamp."]}]}
    )

    model: Name
    input: str | Annotated[list[str], Field(min_length=1, max_length=LIMITS.prediction_inputs)] = Field(
        description="Give a text, or a list of texts."
    )
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = Field(
        default=None, ge=1, description="This keeps the first so many, and scales them to a length of 1 again."
    )
    user: str | None = Field(default=None, description="This is ignored.")

    @field_validator("input", mode="before")
    @classmethod
    def _is_text(cls, given: Any) -> Any:
        if isinstance(given, list) and given and isinstance(given[0], int | list):
            cure = "Send the texts. In LangChain, set check_embedding_ctx_length=False."
            raise SettingError(f"`input` holds tokens, which are another model's. {cure}", param="input")
        return given
