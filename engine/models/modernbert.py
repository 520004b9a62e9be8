"""ModernBERT. M counts a batch's tokens, and C is the width.

Most blocks are local: they see only some tokens on each side, and have a RoPE base of their own.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import model_validator

from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.models.batch import Batch, Wanted
from tiletune.engine.models.body import Block, Body
from tiletune.engine.models.config import Depth, Epsilon, Size, unsupported
from tiletune.engine.models.encoder import ACTIVATIONS, EncoderConfig
from tiletune.engine.models.layers import Attention, Embedding, Linear, Norm
from tiletune.engine.models.rope import Rope, RopeParameters, implemented_rope


class ModernBertBlock(Block):
    def __init__(self, config: "ModernBertConfig", index: int) -> None:
        C, inner, name = config.hidden_size, config.intermediate_size, f"model.layers.{index}"
        D, is_local = C // config.num_attention_heads, config.is_local(index)
        self.input_norm = config.norm(f"{name}.attn_norm") if index else None  # the embeddings' norm serves the first
        self.qkv = Linear(f"{name}.attn.Wqkv", C, 3 * C, config.attention_bias)
        self.rope = Rope(D, config.local_rope if is_local else config.global_rope)
        self.attention = Attention(D, config.local_attention // 2 + 1 if is_local else None)
        self.o = Linear(f"{name}.attn.Wo", C, C, config.attention_bias)
        self.mlp_norm = config.norm(f"{name}.mlp_norm")
        self.gate_and_up = Linear(f"{name}.mlp.Wi", C, 2 * inner, config.mlp_bias)
        self.activation = ACTIVATIONS[config.hidden_activation]
        self.down = Linear(f"{name}.mlp.Wo", inner, C, config.mlp_bias)

    def forward(self, x: Floats, batch: Batch, wanted: Wanted) -> Floats:
        h = self.input_norm.forward(x, batch) if self.input_norm else x
        q, k, v = np.hsplit(self.qkv.forward(h, batch), 3)  # each (M, C)
        attended = self.attention.forward(self.rope.forward(q, batch), self.rope.forward(k, batch), v, batch)
        x = self.o.forward(wanted.take(attended), batch, add=wanted.take(x))

        gate, up = np.hsplit(self.gate_and_up.forward(self.mlp_norm.forward(x, batch), batch), 2)  # each (M, inner)
        batch.save(self, gate, up)
        return self.down.forward(batch.ops.glu(gate, up, self.activation), batch, add=x)

    def backward(self, dx: Floats, batch: Batch, wanted: Wanted) -> Floats:
        gate, up = batch.take(self)
        dhidden = np.hstack(batch.ops.glu_backward(self.down.backward(dx, batch), gate, up, self.activation))
        dx = self.mlp_norm.backward(self.gate_and_up.backward(dhidden, batch), batch, add=dx)

        dqkv = self.attention.backward(wanted.spread(self.o.backward(dx, batch), batch), batch)
        for rotated in np.hsplit(dqkv, 3)[:2]:
            rotated[...] = self.rope.backward(rotated, batch)
        if not self.input_norm:
            return self.qkv.backward(dqkv, batch, add=wanted.spread(dx, batch))
        return self.input_norm.backward(self.qkv.backward(dqkv, batch), batch, add=wanted.spread(dx, batch))


class ModernBertConfig(EncoderConfig):
    implemented: ClassVar = {"hidden_activation": tuple(ACTIVATIONS), "is_causal": (False,), "rope_scaling": (None,)}
    name_prefix = "model."
    depth_key = "num_hidden_layers"

    vocab_size: Size = 50_368
    hidden_size: Size = 768
    intermediate_size: Size = 1152
    num_hidden_layers: Depth = 22
    num_attention_heads: Size = 12
    hidden_activation: str = "gelu"
    max_position_embeddings: Size = 8192
    norm_eps: Epsilon = 1e-5
    norm_bias: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    local_attention: Size = 128  # the tokens that a local block sees on both sides together
    layer_types: tuple[Literal["full_attention", "sliding_attention"], ...] | None = None
    global_attn_every_n_layers: Size = 3  # without layer_types
    global_rope: RopeParameters
    local_rope: RopeParameters

    @model_validator(mode="before")
    @classmethod
    def _gather_rope(cls, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        """Reads RoPE's parameters from where transformers 4 or 5 wrote them."""
        by_layer = fields.get("rope_parameters") or {}
        if not isinstance(by_layer, dict) or by_layer.keys() - {"full_attention", "sliding_attention"}:
            raise unsupported("rope_parameters", by_layer)
        full = {"rope_theta": fields.get("global_rope_theta", 160_000)}
        local = {"rope_theta": fields.get("local_rope_theta", 10_000) or full["rope_theta"]}
        full |= implemented_rope("rope_parameters", by_layer.get("full_attention"), ("default",))
        local |= implemented_rope("rope_parameters", by_layer.get("sliding_attention"), ("default",))
        return {**fields, "global_rope": full, "local_rope": local}

    @model_validator(mode="after")
    def _sizes_fit(self) -> Self:
        if self.hidden_size % (2 * self.num_attention_heads):
            raise ValueError("num_attention_heads does not divide hidden_size into heads of an even size")
        if self.layer_types is not None and len(self.layer_types) != self.num_hidden_layers:
            raise ValueError("the length of layer_types is not num_hidden_layers")
        return self

    def is_local(self, block: int) -> bool:
        if self.layer_types:
            return self.layer_types[block] == "sliding_attention"
        return block % self.global_attn_every_n_layers != 0

    def norm(self, name: str, *, for_matmul: bool = True) -> Norm:
        width, lacks_bias = self.hidden_size, not self.norm_bias
        return Norm(name, width, self.norm_eps, subtracts_mean=True, for_matmul=for_matmul, lacks_bias=lacks_bias)

    def body(self) -> Body:
        return Body(
            tokens=Embedding("model.embeddings.tok_embeddings", self.vocab_size, self.hidden_size),
            embedding_norm=self.norm("model.embeddings.norm", for_matmul=False),
            trains_embeddings=False,
            blocks=[ModernBertBlock(self, index) for index in range(self.num_hidden_layers)],
            final_norm=self.norm("model.final_norm", for_matmul=False),
            context_length=self.max_position_embeddings,
            key_width=self.hidden_size,
        )
