"""The inputs that the golden values were made from. This file uses neither the engine nor torch.

Weights and tokens come from PCG64's raw stream, which numpy promises to keep for all its releases. Tensor names and
shapes are those that transformers and peft gave, and are read from the golden files.
"""

import json
import math
import zlib
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

FOLDER = Path(__file__).parent
VOCAB_SIZE = 61

# The epsilons and the RoPE base are far from their defaults, so that an engine that ignores one is caught.
COMMON = {"vocab_size": VOCAB_SIZE, "bos_token_id": 0, "eos_token_id": 0}
GPT2 = COMMON | {
    "model_type": "gpt2",
    "n_embd": 24,
    "n_layer": 2,
    "n_head": 3,
    "n_positions": 40,
    "layer_norm_epsilon": 1e-3,
}
LLAMA = COMMON | {
    "model_type": "llama",
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 40,
    "rms_norm_eps": 1e-3,
    "rope_theta": 300.0,
    "tie_word_embeddings": True,
}
# Of the five pairs in a head, this keeps one, blends one and slows three.
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 5.0,
    "low_freq_factor": 0.8,
    "high_freq_factor": 3.0,
    "original_max_position_embeddings": 32,
}
GEMMA3 = LLAMA | {
    "model_type": "gemma3_text",
    "pad_token_id": None,  # torch would give that token's row no gradient
    "num_key_value_heads": 1,
    "head_dim": 10,
    "query_pre_attn_scalar": 14,
    "sliding_window": 5,
    "sliding_window_pattern": 2,
    "rope_local_base_freq": 20.0,
    "rope_scaling": {"rope_type": "linear", "factor": 3.0},
}
CONFIGS = {
    "gpt2": GPT2,
    "gpt2-untied": GPT2 | {"tie_word_embeddings": False, "n_inner": 34},
    "llama": LLAMA,
    "llama-biased": LLAMA | {"num_key_value_heads": 4, "head_dim": 10, "attention_bias": True, "mlp_bias": True},
    "qwen2": LLAMA | {"model_type": "qwen2", "tie_word_embeddings": False},
    "llama3": LLAMA | {"head_dim": 10, "rope_scaling": LLAMA3_ROPE},
    "qwen3": LLAMA | {"model_type": "qwen3", "head_dim": 10, "attention_bias": True},
    "gemma3": GEMMA3,
}
METHODS = ("full", "lora")
LORA_RANK = 3
LORA_ALPHA = 5

LEARNING_RATE = 3e-3
WEIGHT_DECAY = 2.0
MAX_GRAD_NORM = 2.5  # make.py checks that this clips some steps of each run and not others


def uniform(name, shape):
    """Return float32 values from -1 to 1 that depend only on the name and the shape."""
    bits = np.random.PCG64(zlib.crc32(name.encode())).random_raw(math.prod(shape)) >> np.uint64(40)
    return (bits.astype(np.float32) / 2**23 - 1).reshape(shape)


def weight(case, name, shape):
    """Return a tensor's starting values. A norm's gains lie around one, and LoRA's B is not zero."""
    values = uniform(name, shape) / 4
    if len(shape) > 1 or not name.endswith(".weight"):
        return values
    if case != "gemma3":
        return values + 1
    # Gemma stores a gain minus one. The gains after a layer lie around a half, so that its result, and bfloat16's
    # error in it, weighs no more against the residual stream than in the other cases.
    return values - 0.5 if ".post_" in name else values


def sequences(name, lengths):
    """Return a pair of inputs and targets for each length. The first two targets of a long one are not trained."""
    pairs = []
    for number, length in enumerate(lengths):
        shares = (uniform(f"{name} {number}", (length + 1,)).astype(np.float64) + 1) / 2
        tokens = (shares * VOCAB_SIZE).astype(np.int32)
        targets = tokens[1:].copy()
        if length > 2:
            targets[:2] = -1
        pairs.append((tokens[:-1], targets))
    return pairs


PROMPT = sequences("prompt", [12])[0][0]
BATCH = sequences("batch", [33, 1, 7, 18])
# The smallest batches have fewer tokens than the model is wide, and the largest takes more than one pass.
STEP_BATCHES = [
    sequences(f"step {number}", lengths)
    for number, lengths in enumerate([[12, 9], [5], [40, 31, 38, 22, 40, 35], [3, 8], [27, 30], [16]])
]


def read(case, method):
    """Return the golden values by quantity. `gradients` holds an array for each trained tensor."""
    values = {"gradients": {}}
    for key, array in load_file(FOLDER / f"{case}.{method}.safetensors").items():
        if key.startswith("gradients/"):
            values["gradients"][key.removeprefix("gradients/")] = array
        else:
            values[key] = array
    return values


def starting_tensors(case, method):
    """Return the starting values of the tensors that a method trains."""
    return {name: weight(case, name, gradient.shape) for name, gradient in read(case, method)["gradients"].items()}


def write_model(folder, case):
    """Write the case's base model as transformers would, without a tokenizer."""
    (folder / "config.json").write_text(json.dumps(CONFIGS[case]))
    save_file(starting_tensors(case, "full"), folder / "model.safetensors", {"format": "pt"})
