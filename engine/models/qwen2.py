"""Qwen2 and Qwen2.5. The block is Llama's, with biases on q, k and v alone."""

from typing import ClassVar

from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.models.llama import LlamaConfig


class Qwen2Config(LlamaConfig):
    # A config names a sliding_window even when it uses none, so only use_sliding_window counts.
    implemented: ClassVar = {
        name: values for name, values in LlamaConfig.implemented.items() if name != "sliding_window"
    }
    implemented_ropes = ("default", "linear")

    @property
    def qkv_bias(self) -> bool:
        return True

    @property
    def output_bias(self) -> bool:
        return False

    def gguf_layout(self, name: str, tensor: Floats) -> Floats:
        """Leaves every tensor as it is, since llama.cpp's Qwen2 pairs a head's values as transformers does."""
        return tensor
