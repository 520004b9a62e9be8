"""Gemma 3, for text. M counts a batch's tokens and C is the width. H query heads share KV key heads, of size D.

Attention and the MLP each have a norm after them as well as before, and so do queries and keys. Most blocks are local:
they see only a sliding window of tokens, and have a RoPE base of their own. The others see the whole sequence.
"""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from tiletune.engine.kernels.arrays import Floats, Ints
from tiletune.engine.models.batch import Batch, Wanted
from tiletune.engine.models.body import Block, Body
from tiletune.engine.models.config import Depth, Size, unsupported
from tiletune.engine.models.layers import Attention, Embedding, Linear, Norm
from tiletune.engine.models.llama import LlamaConfig
from tiletune.engine.models.rope import Rope, RopeParameters, implemented_rope


class GemmaNorm(Norm):
    """An RMSNorm whose weight is stored as the gain minus one."""

    @property
    def gain(self) -> Floats:
        return 1 + self.weight


class GemmaEmbedding(Embedding):
    """An embedding whose rows are multiplied by √C as they are looked up, but not when it serves as the head."""

    def forward(self, indices: Ints) -> Floats:
        return super().forward(indices) * math.sqrt(self.width)

    def backward(self, dx: Floats, indices: Ints) -> None:
        super().backward(dx * math.sqrt(self.width), indices)


class Gemma3Block(Block):
    def __init__(self, config: "Gemma3Config", name: str, *, is_local: bool) -> None:
        C, inner, epsilon = config.hidden_size, config.intermediate_size, config.rms_norm_eps
        H, KV, D = config.num_attention_heads, config.kv_heads, config.head_size
        self.input_norm = GemmaNorm(f"{name}.input_layernorm", C, epsilon)
        self.q = Linear(f"{name}.self_attn.q_proj", C, H * D, config.attention_bias)
        self.k = Linear(f"{name}.self_attn.k_proj", C, KV * D, config.attention_bias)
        self.v = Linear(f"{name}.self_attn.v_proj", C, KV * D, config.attention_bias)
        self.q_norm = GemmaNorm(f"{name}.self_attn.q_norm", D, epsilon, heads=H, for_matmul=False)
        self.k_norm = GemmaNorm(f"{name}.self_attn.k_norm", D, epsilon, heads=KV, for_matmul=False)
        self.query_scale = config.query_scale
        self.rope = Rope(D, config.local_rope_parameters if is_local else config.rope_parameters)
        self.attention = Attention(D, config.sliding_window if is_local else None)
        self.o = Linear(f"{name}.self_attn.o_proj", H * D, C, config.attention_bias)
        self.post_attention_norm = GemmaNorm(f"{name}.post_attention_layernorm", C, epsilon, for_matmul=False)
        self.mlp_norm = GemmaNorm(f"{name}.pre_feedforward_layernorm", C, epsilon)
        self.gate = Linear(f"{name}.mlp.gate_proj", C, inner, has_bias=False)
        self.up = Linear(f"{name}.mlp.up_proj", C, inner, has_bias=False)
        self.down = Linear(f"{name}.mlp.down_proj", inner, C, has_bias=False)
        self.post_mlp_norm = GemmaNorm(f"{name}.post_feedforward_layernorm", C, epsilon, for_matmul=False)

    def forward(self, x: Floats, batch: Batch, wanted: Wanted) -> Floats:
        h = self.input_norm.forward(x, batch)
        q = self.rope.forward(self.q_norm.forward(self.q.forward(h, batch), batch), batch)  # (M, H·D)
        k = self.rope.forward(self.k_norm.forward(self.k.forward(h, batch), batch), batch)  # (M, KV·D)
        v = self.v.forward(h, batch)  # (M, KV·D)
        batch.ops.scale(q, self.query_scale)
        attended = self.attention.forward(q, k, v, batch)  # (M, H·D)
        y: Floats = self.post_attention_norm.forward(self.o.forward(wanted.take(attended), batch), batch)
        batch.ops.add(y, wanted.take(x))

        h = self.mlp_norm.forward(y, batch)
        gate = self.gate.forward(h, batch)  # (M, inner)
        up = self.up.forward(h, batch)  # (M, inner)
        batch.save(self, gate, up)
        z: Floats = self.post_mlp_norm.forward(self.down.forward(batch.ops.glu(gate, up, "gelu"), batch), batch)
        batch.ops.add(z, y)
        return z

    def backward(self, dx: Floats, batch: Batch, wanted: Wanted) -> Floats:
        gate, up = batch.take(self)
        dhidden = self.down.backward(self.post_mlp_norm.backward(dx, batch), batch)
        dgate, dup = batch.ops.glu_backward(dhidden, gate, up, "gelu")
        dh = self.up.backward(dup, batch)
        dh = self.gate.backward(dgate, batch, add=dh)
        dy = self.mlp_norm.backward(dh, batch, add=dx)

        dattended = self.o.backward(self.post_attention_norm.backward(dy, batch), batch)
        dqkv = self.attention.backward(wanted.spread(dattended, batch), batch)
        dq, dk, dv = np.hsplit(dqkv, [self.q.outputs, self.q.outputs + self.k.outputs])
        dq, dk = self.rope.backward(dq, batch), self.rope.backward(dk, batch)
        dq *= self.query_scale
        dh = self.v.backward(dv, batch)
        dh = self.k.backward(self.k_norm.backward(dk, batch), batch, add=dh)
        dh = self.q.backward(self.q_norm.backward(dq, batch), batch, add=dh)
        return self.input_norm.backward(dh, batch, add=wanted.spread(dy, batch))


class Gemma3Config(LlamaConfig):
    implemented: ClassVar = {
        "attn_logit_softcapping": (None,),
        "final_logit_softcapping": (None,),
        "hidden_activation": ("gelu_pytorch_tanh", "gelu_new", "gelu_fast"),
        "partial_rotary_factor": (None, 1),
        "use_bidirectional_attention": (None, False),
    }
    implemented_ropes = ("default", "linear")
    implemented_layers = ("full_attention", "sliding_attention")

    # transformers leaves a field out of some configs if it has its default.
    vocab_size: Size = 262_208
    hidden_size: Size = 2304
    intermediate_size: Size = 9216
    num_hidden_layers: Depth = 26
    num_attention_heads: Size = 8
    num_key_value_heads: Size = 4
    head_dim: Size = 256
    max_position_embeddings: Size = 131_072
    tie_word_embeddings: bool = True
    query_pre_attn_scalar: float = Field(default=256, gt=0)
    sliding_window: Size = 4096
    layer_types: tuple[str, ...] | None = None
    sliding_window_pattern: Size = 6  # without layer_types, one block in so many sees the whole sequence
    local_rope_parameters: RopeParameters

    @model_validator(mode="before")
    @classmethod
    def _gather_rope(cls, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        """Reads the two sets of RoPE parameters. transformers 5 writes one for each type of layer."""
        by_layer = fields.get("rope_parameters") or {}
        if not isinstance(by_layer, dict) or by_layer.keys() - set(cls.implemented_layers):
            raise unsupported("rope_parameters", by_layer)
        local = {"rope_theta": fields.get("rope_local_base_freq", 10_000)}
        local |= implemented_rope("rope_parameters", by_layer.get("sliding_attention"), ("default",))
        full = {"rope_theta": fields.get("rope_theta", 1_000_000)}
        full |= implemented_rope("rope_parameters", by_layer.get("full_attention"), cls.implemented_ropes)
        full |= implemented_rope("rope_scaling", fields.get("rope_scaling"), cls.implemented_ropes)
        return {**fields, "rope_parameters": full, "local_rope_parameters": local}

    @model_validator(mode="after")
    def _each_block_has_a_type(self) -> Self:
        if self.layer_types is not None and len(self.layer_types) != self.num_hidden_layers:
            raise ValueError("the length of layer_types is not num_hidden_layers")
        return self

    @property
    def query_scale(self) -> float:
        """Returns the factor that turns attention's usual 1/√D into Gemma's 1/√query_pre_attn_scalar."""
        return math.sqrt(self.head_size / self.query_pre_attn_scalar)

    def is_local(self, block: int) -> bool:
        if self.layer_types:
            return self.layer_types[block] == "sliding_attention"
        return (block + 1) % self.sliding_window_pattern != 0

    def body(self) -> Body:
        return Body(
            tokens=GemmaEmbedding("model.embed_tokens", self.vocab_size, self.hidden_size),
            blocks=[
                Gemma3Block(self, f"model.layers.{i}", is_local=self.is_local(i)) for i in range(self.num_hidden_layers)
            ],
            final_norm=GemmaNorm("model.norm", self.hidden_size, self.rms_norm_eps),
            context_length=self.max_position_embeddings,
            key_width=self.kv_heads * self.head_size,
        )
