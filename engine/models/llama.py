"""Llama, with Llama 3.x and SmolLM2. Llama 3.1 and later differ only in their RoPE scaling, which is in rope.py.

M counts a batch's tokens and C is the width. H query heads share KV key heads, of size D.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import model_validator

from tiletune.engine.kernels.arrays import Array, Floats
from tiletune.engine.models.batch import Batch, Wanted
from tiletune.engine.models.body import Block, Body
from tiletune.engine.models.config import Config, Depth, Epsilon, LearningRates, Size, unsupported
from tiletune.engine.models.layers import Attention, Embedding, Linear, Norm
from tiletune.engine.models.rope import Rope, RopeParameters, implemented_rope


class LlamaBlock(Block):
    def __init__(self, config: "LlamaConfig", name: str) -> None:
        C, inner = config.hidden_size, config.intermediate_size
        H, KV, D = config.num_attention_heads, config.kv_heads, config.head_size
        self.input_norm = Norm(f"{name}.input_layernorm", C, config.rms_norm_eps)
        self.q = Linear(f"{name}.self_attn.q_proj", C, H * D, config.qkv_bias)
        self.k = Linear(f"{name}.self_attn.k_proj", C, KV * D, config.qkv_bias)
        self.v = Linear(f"{name}.self_attn.v_proj", C, KV * D, config.qkv_bias)
        self.rope = Rope(D, config.rope_parameters)
        self.attention = Attention(D)
        self.o = Linear(f"{name}.self_attn.o_proj", H * D, C, config.output_bias)
        self.mlp_norm = Norm(f"{name}.post_attention_layernorm", C, config.rms_norm_eps)
        self.gate = Linear(f"{name}.mlp.gate_proj", C, inner, config.mlp_bias)
        self.up = Linear(f"{name}.mlp.up_proj", C, inner, config.mlp_bias)
        self.down = Linear(f"{name}.mlp.down_proj", inner, C, config.mlp_bias)

    def forward(self, x: Floats, batch: Batch, wanted: Wanted) -> Floats:
        h = self.input_norm.forward(x, batch)
        q = self.rope.forward(self.queries(h, batch), batch)  # (M, H·D)
        k = self.rope.forward(self.keys(h, batch), batch)  # (M, KV·D)
        v = self.v.forward(h, batch)  # (M, KV·D)
        attended = self.attention.forward(q, k, v, batch)  # (M, H·D)
        x = self.o.forward(wanted.take(attended), batch, add=wanted.take(x))

        h = self.mlp_norm.forward(x, batch)
        gate = self.gate.forward(h, batch)  # (M, inner)
        up = self.up.forward(h, batch)  # (M, inner)
        batch.save(self, gate, up)
        return self.down.forward(batch.ops.glu(gate, up, "silu"), batch, add=x)

    def backward(self, dx: Floats, batch: Batch, wanted: Wanted) -> Floats:
        gate, up = batch.take(self)
        dgate, dup = batch.ops.glu_backward(self.down.backward(dx, batch), gate, up, "silu")
        dh = self.up.backward(dup, batch)
        dh = self.gate.backward(dgate, batch, add=dh)
        dx = self.mlp_norm.backward(dh, batch, add=dx)

        dqkv = self.attention.backward(wanted.spread(self.o.backward(dx, batch), batch), batch)
        dq, dk, dv = np.hsplit(dqkv, [self.q.outputs, self.q.outputs + self.k.outputs])
        dh = self.v.backward(dv, batch)
        dh = self.keys_backward(self.rope.backward(dk, batch), batch, add=dh)
        dh = self.queries_backward(self.rope.backward(dq, batch), batch, add=dh)
        return self.input_norm.backward(dh, batch, add=wanted.spread(dx, batch))

    def queries(self, h: Array, batch: Batch) -> Floats:
        return self.q.forward(h, batch)

    def keys(self, h: Array, batch: Batch) -> Floats:
        return self.k.forward(h, batch)

    def queries_backward(self, dq: Floats, batch: Batch, add: Floats) -> Floats:
        return self.q.backward(dq, batch, add=add)

    def keys_backward(self, dk: Floats, batch: Batch, add: Floats) -> Floats:
        return self.k.backward(dk, batch, add=add)


class LlamaConfig(Config):
    implemented: ClassVar = {
        "hidden_act": ("silu", "swish"),
        "partial_rotary_factor": (None, 1),
        "rope_interleaved": (False,),
        "sliding_window": (None,),
        "use_sliding_window": (None, False),
    }
    implemented_ropes: ClassVar[tuple[str, ...]] = ("default", "linear", "llama3")
    implemented_layers: ClassVar[tuple[str, ...]] = ("full_attention",)
    name_prefix = "model."
    buffer_suffixes = (".rotary_emb.inv_freq",)
    depth_key = "num_hidden_layers"
    learning_rates = LearningRates(full=1e-4, lora=3e-3)

    hidden_size: Size
    intermediate_size: Size
    num_hidden_layers: Depth
    num_attention_heads: Size
    num_key_value_heads: Size | None = None
    head_dim: Size | None = None
    max_position_embeddings: Size = 2048
    rms_norm_eps: Epsilon = 1e-6
    rope_parameters: RopeParameters
    attention_bias: bool = False
    mlp_bias: bool = False
    tie_word_embeddings: bool = False

    @classmethod
    def check_options(cls, fields: Mapping[str, Any]) -> None:
        super().check_options(fields)
        layer_types = fields.get("layer_types") or []
        if not isinstance(layer_types, list) or any(kind not in cls.implemented_layers for kind in layer_types):
            raise unsupported("layer_types", layer_types)

    @model_validator(mode="before")
    @classmethod
    def _gather_rope(cls, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        """Reads RoPE's parameters from where transformers 4 or 5 wrote them."""
        rope = {"rope_theta": fields.get("rope_theta", 10_000)}
        for option in ("rope_parameters", "rope_scaling"):
            rope |= implemented_rope(option, fields.get(option), cls.implemented_ropes)
        return {**fields, "rope_parameters": rope}

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.num_attention_heads % self.kv_heads:
            raise ValueError("num_key_value_heads does not divide num_attention_heads")
        if self.head_size % 2 or not self.head_size:
            raise ValueError("rotary positions need an even head size")
        return self

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def qkv_bias(self) -> bool:
        return self.attention_bias

    @property
    def output_bias(self) -> bool:
        return self.attention_bias

    def block(self, name: str) -> Block:
        return LlamaBlock(self, name)

    def body(self) -> Body:
        return Body(
            tokens=Embedding("model.embed_tokens", self.vocab_size, self.hidden_size),
            blocks=[self.block(f"model.layers.{i}") for i in range(self.num_hidden_layers)],
            final_norm=Norm("model.norm", self.hidden_size, self.rms_norm_eps),
            context_length=self.max_position_embeddings,
            key_width=self.kv_heads * self.head_size,
        )
