"""Qwen2 and Qwen2.5. The block is Llama's, with biases on q, k and v alone."""

from typing import ClassVar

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
