"""GPT-2. M counts a batch's tokens, and C is the width."""

from typing import ClassVar, Self

import numpy as np
from pydantic import model_validator

from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.models.batch import Batch, Wanted
from tiletune.engine.models.body import Block, Body
from tiletune.engine.models.config import Config, Depth, Epsilon, LearningRates, Size
from tiletune.engine.models.layers import Attention, Embedding, Linear, Norm


class GPT2Block(Block):
    def __init__(self, config: "GPT2Config", name: str) -> None:
        C, inner, epsilon = config.n_embd, config.inner_size, config.layer_norm_epsilon
        self.ln_1 = Norm(f"{name}.ln_1", C, epsilon, subtracts_mean=True)
        self.c_attn = Linear(f"{name}.attn.c_attn", C, 3 * C, has_bias=True, transposed=False)
        self.attention = Attention(C // config.n_head)
        self.attn_proj = Linear(f"{name}.attn.c_proj", C, C, has_bias=True, transposed=False)
        self.ln_2 = Norm(f"{name}.ln_2", C, epsilon, subtracts_mean=True)
        self.c_fc = Linear(f"{name}.mlp.c_fc", C, inner, has_bias=True, transposed=False)
        self.mlp_proj = Linear(f"{name}.mlp.c_proj", inner, C, has_bias=True, transposed=False)

    def forward(self, x: Floats, batch: Batch, wanted: Wanted) -> Floats:
        qkv = self.c_attn.forward(self.ln_1.forward(x, batch), batch)  # (M, 3C)
        q, k, v = np.hsplit(qkv, 3)
        attended = self.attention.forward(q, k, v, batch)  # (M, C)
        x = self.attn_proj.forward(wanted.take(attended), batch, add=wanted.take(x))

        hidden = self.c_fc.forward(self.ln_2.forward(x, batch), batch)  # (M, inner)
        batch.save(self, hidden)
        return self.mlp_proj.forward(batch.ops.gelu(hidden), batch, add=x)

    def backward(self, dx: Floats, batch: Batch, wanted: Wanted) -> Floats:
        (hidden,) = batch.take(self)
        dhidden = batch.ops.gelu_backward(self.mlp_proj.backward(dx, batch), hidden)
        dx = self.ln_2.backward(self.c_fc.backward(dhidden, batch), batch, add=dx)

        dqkv = self.attention.backward(wanted.spread(self.attn_proj.backward(dx, batch), batch), batch)
        return self.ln_1.backward(self.c_attn.backward(dqkv, batch), batch, add=wanted.spread(dx, batch))


class GPT2Config(Config):
    implemented: ClassVar = {
        "activation_function": ("gelu_new", "gelu_fast", "gelu_pytorch_tanh"),
        "add_cross_attention": (False,),
        "pruned_heads": (None, {}),
        "scale_attn_by_inverse_layer_idx": (False,),
        "scale_attn_weights": (True,),
    }
    name_prefix = "transformer."
    buffer_suffixes = (".attn.bias", ".attn.masked_bias")
    depth_key = "n_layer"
    learning_rates = LearningRates(full=1e-4, lora=3e-3)

    vocab_size: Size = 50257
    n_positions: Size = 1024
    n_embd: Size = 768
    n_layer: Depth = 12
    n_head: Size = 12
    n_inner: Size | None = None
    layer_norm_epsilon: Epsilon = 1e-5
    tie_word_embeddings: bool = True

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.n_embd % self.n_head:
            raise ValueError("n_head does not divide n_embd")
        return self

    @property
    def inner_size(self) -> int:
        return self.n_inner or 4 * self.n_embd

    def body(self) -> Body:
        return Body(
            # A few values of the final states are huge, and magnify the head's rounding: q8_0 costs 0.03 in the loss.
            tokens=Embedding("transformer.wte", self.vocab_size, self.n_embd, quantizable=False),
            positions=Embedding("transformer.wpe", self.n_positions, self.n_embd, quantizable=False),
            blocks=[GPT2Block(self, f"transformer.h.{i}") for i in range(self.n_layer)],
            final_norm=Norm("transformer.ln_f", self.n_embd, self.layer_norm_epsilon, subtracts_mean=True),
            context_length=self.n_positions,
            key_width=self.n_embd,
        )
