"""What the rest of the engine needs to know of a family. Each family's file has one subclass."""

import json
import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from tiletune.engine.errors import ModelError
from tiletune.engine.models.body import Body
from tiletune.engine.models.heads import VocabularyHead
from tiletune.engine.models.model import Model
from tiletune.engine.tensor_file import Shape

Size = Annotated[int, Field(ge=1, le=1 << 24, strict=True)]
Depth = Annotated[int, Field(ge=1, le=1024, strict=True)]
Epsilon = Annotated[float, Field(gt=0, lt=1)]


class LearningRates(NamedTuple):
    """A family's default learning rates. docs/training.md says how they were chosen."""

    full: float
    lora: float


class Config(BaseModel):
    """A config.json, under its own key names. The tensors follow from the model that it builds."""

    model_config = ConfigDict(frozen=True, extra="ignore", allow_inf_nan=False)

    # Options that change the maths, each with the values that are implemented. An absent one is fine.
    implemented: ClassVar[Mapping[str, tuple[Any, ...]]]
    name_prefix: ClassVar[str]  # which a checkpoint of the model without its head leaves off
    buffer_suffixes: ClassVar[tuple[str, ...]]  # of tensors in older checkpoints that are not weights
    depth_key: ClassVar[str]  # the field that counts the blocks
    learning_rates: ClassVar[LearningRates]
    is_encoder: ClassVar = False

    model_type: str
    vocab_size: Size
    tie_word_embeddings: bool

    @classmethod
    def check_options(cls, fields: Mapping[str, Any]) -> None:
        """Refuses, by its name, any option that would change the maths in a way that is not implemented."""
        for option, values in {"quantization_config": (None,), **cls.implemented}.items():
            if option in fields and fields[option] not in values:
                raise unsupported(option, fields[option])

    @abstractmethod
    def body(self) -> Body:
        """Makes the body without its tensors, which costs next to nothing."""

    def build(self) -> Model[Any]:
        body = self.body()
        return Model(body, VocabularyHead(body.tokens, tied=self.tie_word_embeddings))

    @property
    def default_rates(self) -> LearningRates:
        return self.learning_rates

    def own_name(self, stored_name: str) -> str:
        """Returns the name under which a tensor of an older checkpoint is known now."""
        return stored_name

    def has_no_use_for(self, stored_name: str) -> bool:
        """Tells whether a tensor that the model has no place for may be in its files all the same."""
        return stored_name.endswith((*self.buffer_suffixes, "lm_head.weight"))

    def shapes(self) -> dict[str, Shape]:
        return self.build().shapes()

    @property
    def context_length(self) -> int:
        return self.body().context_length

    @property
    def parameter_count(self) -> int:
        return sum(map(math.prod, self.shapes().values()))


def unsupported(option: str, value: object) -> ModelError:
    return ModelError(
        f"The model's config.json sets {option} to {json.dumps(value)[:200]}, which tiletune does not implement. "
        "Choose a model without it.",
        param="model",
        code="unsupported_model",
    )
