"""Says how llama.cpp and Ollama want each family: its name, its keys and the layout of its tensors."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tiletune.engine.errors import ModelError
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.models.config import Config
from tiletune.engine.models.gemma3 import Gemma3Config
from tiletune.engine.models.gpt2 import GPT2Config
from tiletune.engine.models.llama import LlamaConfig

GgufSettings = Mapping[str, int | float | str]


class GgufFamily(NamedTuple):
    """Describes one model in llama.cpp's terms."""

    architecture: str
    settings: GgufSettings  # without the architecture's name in front of each key
    extra_tensors: Mapping[str, Floats] = {}  # which it wants beside the weights, under its own names
    layout: Callable[[str, Floats], Floats] = lambda _, tensor: tensor  # rearranges a tensor
    ollama_settings: Mapping[str, int] = {}  # the keys that Ollama's own code for the family reads otherwise


def gguf_family(config: Config) -> GgufFamily:
    return _FAMILIES[config.model_type](config)


def _gpt2(config: GPT2Config) -> GgufFamily:
    settings = {
        "block_count": config.n_layer,
        "feed_forward_length": config.inner_size,
        "attention.head_count": config.n_head,
        "attention.layer_norm_epsilon": config.layer_norm_epsilon,
    }
    return GgufFamily("gpt2", settings)


def _like_llama(config: LlamaConfig) -> GgufFamily:
    rope = config.rope_parameters
    settings: dict[str, int | float | str] = {
        "block_count": config.num_hidden_layers,
        "feed_forward_length": config.intermediate_size,
        "vocab_size": config.vocab_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.kv_heads,
        "attention.key_length": config.head_size,
        "attention.value_length": config.head_size,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "rope.dimension_count": config.head_size,
        "rope.freq_base": rope.rope_theta,
    }
    if rope.rope_type == "linear":
        settings |= {"rope.scaling.type": "linear", "rope.scaling.factor": rope.factor}
    slowdowns = {"rope_freqs.weight": rope.slowdowns(config.head_size).astype(np.float32)}
    return GgufFamily(config.model_type, settings, slowdowns if rope.rope_type == "llama3" else {})


def _llama(config: LlamaConfig) -> GgufFamily:
    """Interleaves q and k, since llama.cpp's Llama rotates the pairs (2i, 2i + 1) of a head, not (i, i + D/2)."""

    def layout(name: str, tensor: Floats) -> Floats:
        if ".q_proj." not in name and ".k_proj." not in name:
            return tensor
        halves = tensor.reshape(-1, 2, config.head_size // 2, *tensor.shape[1:])
        return halves.swapaxes(1, 2).reshape(tensor.shape)

    return _like_llama(config)._replace(layout=layout)


def _gemma3(config: Gemma3Config) -> GgufFamily:
    """Adds the windows. llama.cpp knows where they are only by a period, whose last block has none."""
    local = [config.is_local(block) for block in range(config.num_hidden_layers)]
    period = local.index(False) + 1 if False in local else max(len(local) + 1, 6)
    if local != [(block + 1) % period != 0 for block in range(len(local))]:
        message = "llama.cpp cannot run a model whose layer_types follow no period. Use format=transformers."
        raise ModelError(message, param="format")
    settings = {
        **_like_llama(config).settings,
        "attention.sliding_window": config.sliding_window,
        "attention.sliding_window_pattern": period,
        "rope.freq_base_swa": config.local_rope_parameters.rope_theta,
        "rope.local.freq_base": config.local_rope_parameters.rope_theta,  # Ollama's name for the same
    }

    def layout(name: str, tensor: Floats) -> Floats:
        """Turns each norm's weight into its gain. llama.cpp has no key for the queries' scale, so that goes in too."""
        if name.endswith("q_norm.weight"):
            return (1 + tensor) * config.query_scale
        return 1 + tensor if name.endswith("norm.weight") else tensor

    narrower = {"attention.sliding_window": config.sliding_window - 1}  # Ollama leaves out the token that attends
    return GgufFamily("gemma3", settings, layout=layout, ollama_settings=narrower)


_FAMILIES: dict[str, Callable[[Any], GgufFamily]] = {
    "gpt2": _gpt2,
    "llama": _llama,
    "qwen2": _like_llama,
    "qwen3": _like_llama,
    "gemma3_text": _gemma3,
}
