"""Qwen3. The block is Llama's, but each head of the queries and of the keys is normalised before RoPE."""

from typing import ClassVar

from tiletune.engine.kernels.arrays import Array, Floats
from tiletune.engine.models.batch import Batch
from tiletune.engine.models.body import Block
from tiletune.engine.models.config import Size
from tiletune.engine.models.layers import Norm
from tiletune.engine.models.llama import LlamaBlock, LlamaConfig
from tiletune.engine.models.qwen2 import Qwen2Config


class Qwen3Block(LlamaBlock):
    def __init__(self, config: "Qwen3Config", name: str) -> None:
        super().__init__(config, name)
        H, KV, D, epsilon = config.num_attention_heads, config.kv_heads, config.head_size, config.rms_norm_eps
        self.q_norm = Norm(f"{name}.self_attn.q_norm", D, epsilon, heads=H, for_matmul=False)
        self.k_norm = Norm(f"{name}.self_attn.k_norm", D, epsilon, heads=KV, for_matmul=False)

    def queries(self, h: Array, batch: Batch) -> Floats:
        return self.q_norm.forward(self.q.forward(h, batch), batch)

    def keys(self, h: Array, batch: Batch) -> Floats:
        return self.k_norm.forward(self.k.forward(h, batch), batch)

    def queries_backward(self, dq: Floats, batch: Batch, add: Floats) -> Floats:
        return self.q.backward(self.q_norm.backward(dq, batch), batch, add=add)

    def keys_backward(self, dk: Floats, batch: Batch, add: Floats) -> Floats:
        return self.k.backward(self.k_norm.backward(dk, batch), batch, add=add)


class Qwen3Config(LlamaConfig):
    implemented: ClassVar = Qwen2Config.implemented
    implemented_ropes = Qwen2Config.implemented_ropes

    head_dim: Size = 128  # whatever the width is
    max_position_embeddings: Size = 32_768

    def block(self, name: str) -> Block:
        return Qwen3Block(self, name)
