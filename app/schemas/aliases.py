"""The schemas of an alias and of its request."""

from typing import Literal

from pydantic import ConfigDict, Field

from tiletune.app.planning.job_request import Name
from tiletune.app.store.records import EarlierModel
from tiletune.engine.record import Record


class AliasRequest(Record):
    """This request makes an alias name a model."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"model": "gpt2"}]})

    model: Name = Field(description="Give any name of a model. Another alias stands for the model that it names now.")


class AliasHistoryEntry(EarlierModel):
    """The alias named this model until `replaced_at`."""

    deleted: bool = Field(description="This is true if the model's job has been deleted.")


class Alias(Record):
    """An alias is a name that stays the same while the model behind it changes."""

    id: str = Field(description="This is its name. Give it as `model`.")
    object: Literal["alias"] = "alias"
    created_at: int
    model: str
    job_id: str | None = Field(description="This job made the model, and cannot be deleted while the alias names it.")
    moved_at: int
    history: list[AliasHistoryEntry] = Field(description="Each rollback takes the first of these, and removes it.")


class MovedAlias(Alias):
    """This is an alias that has just been made, moved or rolled back."""

    previous_model: str | None = Field(description="This is null if the alias is new.")
    warnings: list[str] = Field(description="Each names a change that can break a program which asks the alias.")
