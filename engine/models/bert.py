"""BERT, with MiniLM, E5, BGE and GTE. RoBERTa, XLM-R and DistilBERT have the same block, under other names.

M counts a batch's tokens, and C is the width. Each norm comes after its residual sum.
"""

from typing import ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.models.batch import Batch, Wanted
from tiletune.engine.models.body import Block, Body
from tiletune.engine.models.config import Depth, Epsilon, Size
from tiletune.engine.models.encoder import ACTIVATIONS, EncoderConfig
from tiletune.engine.models.layers import Attention, Embedding, Linear, Norm


class BlockNames(NamedTuple):
    """Holds transformers' names for the layers of a block."""

    blocks: str = "encoder.layer"
    q: str = "attention.self.query"
    k: str = "attention.self.key"
    v: str = "attention.self.value"
    o: str = "attention.output.dense"
    attention_norm: str = "attention.output.LayerNorm"
    up: str = "intermediate.dense"
    down: str = "output.dense"
    mlp_norm: str = "output.LayerNorm"


class BertBlock(Block):
    def __init__(self, config: "BertConfig", index: int) -> None:
        C, inner, names = config.hidden_size, config.intermediate_size, config.names
        name = f"{config.name_prefix}{names.blocks}.{index}"
        self.q = Linear(f"{name}.{names.q}", C, C, has_bias=True)
        self.k = Linear(f"{name}.{names.k}", C, C, has_bias=True)
        self.v = Linear(f"{name}.{names.v}", C, C, has_bias=True)
        self.attention = Attention(C // config.num_attention_heads)
        self.o = Linear(f"{name}.{names.o}", C, C, has_bias=True)
        self.attention_norm = config.norm(f"{name}.{names.attention_norm}")
        self.up = Linear(f"{name}.{names.up}", C, inner, has_bias=True)
        self.activation = ACTIVATIONS[config.hidden_act]
        self.down = Linear(f"{name}.{names.down}", inner, C, has_bias=True)
        self.mlp_norm = config.norm(f"{name}.{names.mlp_norm}")

    def forward(self, x: Floats, batch: Batch, wanted: Wanted) -> Floats:
        q, k, v = self.q.forward(x, batch), self.k.forward(x, batch), self.v.forward(x, batch)  # each (M, C)
        attended = self.attention.forward(q, k, v, batch)
        x = self.attention_norm.forward(self.o.forward(wanted.take(attended), batch, add=wanted.take(x)), batch)

        hidden = self.up.forward(x, batch)  # (M, inner)
        batch.save(self, hidden)
        return self.mlp_norm.forward(self.down.forward(batch.ops.gelu(hidden, self.activation), batch, add=x), batch)

    def backward(self, dx: Floats, batch: Batch, wanted: Wanted) -> Floats:
        (hidden,) = batch.take(self)
        dx = self.mlp_norm.backward(dx, batch)
        dhidden = batch.ops.gelu_backward(self.down.backward(dx, batch), hidden, self.activation)
        dx = self.attention_norm.backward(self.up.backward(dhidden, batch, add=dx), batch)

        dq, dk, dv = np.hsplit(self.attention.backward(wanted.spread(self.o.backward(dx, batch), batch), batch), 3)
        dx = self.v.backward(dv, batch, add=wanted.spread(dx, batch))
        dx = self.k.backward(dk, batch, add=dx)
        return self.q.backward(dq, batch, add=dx)


class BertConfig(EncoderConfig):
    implemented: ClassVar = {
        "activation": tuple(ACTIVATIONS),
        "add_cross_attention": (False,),
        "hidden_act": tuple(ACTIVATIONS),
        "is_decoder": (False,),
        "position_embedding_type": (None, "absolute"),
        "pruned_heads": (None, {}),
    }
    name_prefix = "bert."
    depth_key = "num_hidden_layers"
    names: ClassVar = BlockNames()

    vocab_size: Size = 30_522
    hidden_size: Size = 768
    intermediate_size: Size = 3072
    num_hidden_layers: Depth = 12
    num_attention_heads: Size = 12
    hidden_act: str = "gelu"
    max_position_embeddings: Size = 512
    type_vocab_size: int = Field(default=2, ge=0, le=1 << 24)
    layer_norm_eps: Epsilon = 1e-12

    @model_validator(mode="after")
    def _sizes_fit(self) -> Self:
        if self.hidden_size % self.num_attention_heads:
            raise ValueError("the number of heads does not divide the width")
        if self.first_position >= self.max_position_embeddings:
            raise ValueError("max_position_embeddings leaves no position for a token")
        return self

    @property
    def first_position(self) -> int:
        return 0

    def norm(self, name: str) -> Norm:
        return Norm(name, self.hidden_size, self.layer_norm_eps, subtracts_mean=True, for_matmul=False)

    def body(self) -> Body:
        C, name = self.hidden_size, f"{self.name_prefix}embeddings"
        types = Embedding(f"{name}.token_type_embeddings", self.type_vocab_size, C, quantizable=False)
        return Body(
            tokens=Embedding(f"{name}.word_embeddings", self.vocab_size, C),
            positions=Embedding(f"{name}.position_embeddings", self.max_position_embeddings, C, quantizable=False),
            first_position=self.first_position,
            types=types if self.type_vocab_size else None,
            embedding_norm=self.norm(f"{name}.LayerNorm"),
            trains_embeddings=False,
            blocks=[BertBlock(self, index) for index in range(getattr(self, self.depth_key))],
            final_norm=None,
            context_length=self.max_position_embeddings - self.first_position,
            key_width=C,
        )


class RobertaConfig(BertConfig):
    """Its positions start after the padding token's id."""

    name_prefix = "roberta."

    pad_token_id: int = Field(default=1, ge=0)

    @property
    def first_position(self) -> int:
        return self.pad_token_id + 1


class DistilBertConfig(BertConfig):
    name_prefix = "distilbert."
    depth_key = "n_layers"
    names: ClassVar = BlockNames(
        blocks="transformer.layer",
        q="attention.q_lin",
        k="attention.k_lin",
        v="attention.v_lin",
        o="attention.out_lin",
        attention_norm="sa_layer_norm",
        up="ffn.lin1",
        down="ffn.lin2",
        mlp_norm="output_layer_norm",
    )

    n_layers: Depth = 6
    hidden_size: Size = Field(default=768, validation_alias="dim")
    intermediate_size: Size = Field(default=3072, validation_alias="hidden_dim")
    num_attention_heads: Size = Field(default=12, validation_alias="n_heads")
    hidden_act: str = Field(default="gelu", validation_alias="activation")
    type_vocab_size: int = 0
