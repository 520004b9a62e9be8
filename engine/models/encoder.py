"""What the encoder families share. An encoder reads a whole text at once, and writes nothing."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import model_validator

from tiletune.engine.kernels.reference import Activation
from tiletune.engine.models.config import Config, LearningRates
from tiletune.engine.models.heads import PooledHead
from tiletune.engine.models.model import Model

POOLING_BLOCK_KEY = "tiletune_pooling_block"  # in the config of an export whose last block only pools
ACTIVATIONS: dict[str, Activation] = {"gelu": "erf_gelu", "gelu_new": "gelu", "gelu_pytorch_tanh": "gelu"}
_BLOCK = re.compile(r"\blayers?\.([0-9]+)\.")


class EncoderConfig(Config):
    """The embeddings are never trained. They are most of the weights, and a small file touches few of their rows."""

    is_encoder = True
    buffer_suffixes = ()
    learning_rates = LearningRates(full=2e-4, lora=2e-3)  # for a width of 384 and 6 blocks

    tie_word_embeddings: bool = False
    tiletune_pooling_block: bool = False

    @model_validator(mode="before")
    @classmethod
    def _without_pooling_block(cls, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        depth = fields.get(cls.depth_key)
        changes = {cls.depth_key: depth - 1} if fields.get(POOLING_BLOCK_KEY) and isinstance(depth, int) else {}
        return {**fields, **changes, "tie_word_embeddings": False}

    def build(self) -> Model[Any]:
        return Model(self.body(), PooledHead())

    @property
    def default_rates(self) -> LearningRates:
        """Lowers the rates for a larger encoder, to BERT-base's usual 5e-5."""
        body = self.body()
        share = min(1, (384 / body.tokens.width) ** 1.5 * (6 / len(body.blocks)) ** 0.5)
        return LearningRates(*(float(f"{rate * share:.1g}") for rate in self.learning_rates))

    def own_name(self, stored_name: str) -> str:
        return stored_name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")

    def has_no_use_for(self, stored_name: str) -> bool:
        """Leaves out all that is in no block, such as a pooler or a head for masked words."""
        block = _BLOCK.search(stored_name)
        return not block or (self.tiletune_pooling_block and int(block[1]) == getattr(self, self.depth_key))
