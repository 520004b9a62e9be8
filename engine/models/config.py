"""What the rest of the engine needs to know of a family. Each family's file has one subclass."""

import json
import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from tiletune.engine.errors import ModelError
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.models.model import Model
from tiletune.engine.tensor_file import Shape

Size = Annotated[int, Field(ge=1, le=1 << 24, strict=True)]
Depth = Annotated[int, Field(ge=1, le=1024, strict=True)]
Epsilon = Annotated[float, Field(gt=0, lt=1)]
GgufSettings = dict[str, int | float | str]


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
    def build(self) -> Model:
        """Makes the model without its tensors, which costs next to nothing."""

    @property
    def gguf_architecture(self) -> str:
        """Returns llama.cpp's name for the family."""
        return self.model_type

    @abstractmethod
    def gguf_settings(self) -> GgufSettings:
        """Returns llama.cpp's keys for this model, without the architecture's name in front."""

    def ollama_settings(self) -> GgufSettings:
        """Returns the keys that need other values in Ollama, which runs some families with its own code."""
        return {}

    def gguf_extra_tensors(self) -> dict[str, Floats]:
        """Returns the tensors that llama.cpp wants beside the weights, under its own names."""
        return {}

    def gguf_layout(self, name: str, tensor: Floats) -> Floats:
        """Rearranges a tensor as llama.cpp wants it."""
        return tensor

    def shapes(self) -> dict[str, Shape]:
        return self.build().shapes()

    @property
    def context_length(self) -> int:
        return self.build().context_length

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
