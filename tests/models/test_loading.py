import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests import published, runs, tiny
from tiletune.engine.errors import ModelError
from tiletune.engine.kernels.bfloat16 import rounded, to_bfloat16
from tiletune.engine.models.registry import parse_config
from tiletune.engine.models.weights import Weights
from tiletune.engine.tensor_file import TensorFile
from tiletune.engine.training.base_warnings import base_warnings

GPT2, LLAMA = {"model_type": "gpt2"}, {"model_type": "llama", "vocab_size": 10, **tiny.LLAMA}
GEMMA = {"model_type": "gemma3_text"}


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"model_type": "t5"}, "t5"),
        (GPT2 | {"activation_function": "relu"}, "activation_function"),
        (GPT2 | {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        (GPT2 | {"n_head": 7}, "n_head"),
        (GPT2 | {"n_embd": -768}, "n_embd"),
        (GPT2 | {"n_layer": "12"}, "n_layer"),
        (LLAMA | {"rope_scaling": {"rope_type": "llama3", "factor": 8}}, "needs low_freq_factor"),
        (LLAMA | {"rope_scaling": {"type": "dynamic", "factor": 8}}, "rope_scaling"),
        (LLAMA | {"rope_scaling": {"rope_type": ["linear"]}}, "rope_scaling"),
        (LLAMA | {"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        (LLAMA | {"rope_theta": 0}, "rope_theta"),
        (LLAMA | {"model_type": "qwen3", "use_sliding_window": True}, "use_sliding_window"),
        (GEMMA | {"final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        (GEMMA | {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        (GEMMA | {"layer_types": ["sliding_attention"]}, "layer_types"),
        (GEMMA | {"rope_parameters": {"rope_theta": 5}}, "rope_parameters"),
        (GEMMA | {"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}, "yarn"),
        (LLAMA | {"rope_parameters": {"rope_type": "yarn", "rope_theta": 1}}, "yarn"),
        (LLAMA | {"sliding_window": 64}, "sliding_window"),
        (LLAMA | {"model_type": "qwen2", "use_sliding_window": True}, "use_sliding_window"),
        (LLAMA | {"layer_types": ["sliding_attention"]}, "layer_types"),
        (LLAMA | {"quantization_config": {"bits": 4}}, "quantization_config"),
        (LLAMA | {"num_key_value_heads": 3}, "num_key_value_heads"),
    ],
)
def test_a_config_that_is_wrong_or_not_implemented_is_refused_by_name(config, named):
    with pytest.raises(ModelError, match=named):
        parse_config(config)


def test_configs_are_read_as_transformers_writes_them():
    assert parse_config(GPT2).parameter_count == 124_439_808
    config = parse_config(LLAMA | {"rope_parameters": {"rope_type": "default", "rope_theta": 5.0}})
    assert config.rope_parameters.rope_theta == 5
    assert parse_config(LLAMA | {"model_type": "qwen2", "sliding_window": 64, "use_sliding_window": False})


@pytest.mark.parametrize(
    ("name", "count"), [("Llama-3.2-1B", 1_235_814_400), ("Qwen3-0.6B", 596_049_920), ("gemma-3-270m", 268_098_176)]
)
def test_a_published_config_gives_its_models_size(name, count):
    assert parse_config(published.CONFIGS[name]).parameter_count == count


def edit_header(path, change):
    content = path.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:end])
    change(header)
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + content[end:])


def test_shards_in_three_types_with_short_names_and_buffers(tmp_path):
    folder = tiny.write_model(tmp_path / "model")
    tensors = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    wte, wpe = tensors.pop("transformer.wte.weight"), tensors.pop("transformer.wpe.weight")
    shards = {
        "a.safetensors": {"wte.weight": to_bfloat16(wte)},
        "b.safetensors": {"wpe.weight": wpe.astype(np.float16), "h.0.attn.bias": np.ones((1, 1, 4, 4), bool)},
        "c.safetensors": tensors,
    }
    for name, shard in shards.items():
        save_file(shard, folder / name)
    index = {"weight_map": {tensor: name for name, shard in shards.items() for tensor in shard}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    weights = Weights(folder)
    assert weights.from_bfloat16
    np.testing.assert_array_equal(weights.read("transformer.wte.weight"), rounded(wte))
    np.testing.assert_array_equal(weights.read("transformer.wpe.weight"), wpe.astype(np.float16))

    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"x": "../a.safetensors"}}')
    with pytest.raises(ModelError, match="same folder"):
        Weights(folder)


@pytest.mark.parametrize(("keeps_embedding", "change"), [(False, 0), (True, 0), (True, 1)])
def test_a_tied_head_may_be_stored_under_either_name_and_one_that_differs_is_warned_of(
    tmp_path, keeps_embedding, change
):
    folder, name = tiny.write_model(tmp_path / "model", "qwen3"), "model.embed_tokens.weight"
    tensors = load_file(folder / "model.safetensors")
    embedding = tensors[name] if keeps_embedding else tensors.pop(name)
    head = embedding.copy()
    head[-1, -1] += change
    save_file(tensors | {"lm_head.weight": head}, folder / "model.safetensors")
    np.testing.assert_array_equal(Weights(folder).read(name), embedding)
    assert ["tie_word_embeddings" in each for each in base_warnings(runs.spec(folder, tmp_path))] == [True] * change


BIAS = "transformer.ln_f.bias"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "damaged: .* not fully covered"),
        (lambda path: path.write_bytes(b"version https://git-lfs"), "damaged: .* header too large"),
        (lambda path: edit_header(path, lambda h: h[BIAS].update(shape=[4800])), "damaged: .* invalid shape"),
        (lambda path: edit_header(path, lambda h: h[BIAS].update(shape=[6, 8])), r"the config makes it \[48\]"),
        (lambda path: edit_header(path, lambda h: h[BIAS].update(data_offsets=[-192, 0])), "damaged: .* `-192`"),
        (lambda path: save_file({k: v for k, v in load_file(path).items() if k != BIAS}, path), f"{BIAS} is missing"),
        (lambda path: save_file(load_file(path) | {"extra": np.ones(1, np.float32)}, path), "no place for extra"),
        (lambda path: edit_header(path, lambda h: h[BIAS].update(dtype="I32")), "is I32"),
        (lambda path: save_file(load_file(path) | {BIAS: np.full(48, np.nan, np.float32)}, path), "not finite"),
        (lambda path: path.rename(path.with_name("pytorch_model.bin")), "only pickle weights"),
    ],
)
def test_damaged_weights_are_refused(tmp_path, damage, cause):
    folder = tiny.write_model(tmp_path / "model")
    damage(folder / "model.safetensors")
    with pytest.raises(ModelError, match=cause):
        Weights(folder).read(BIAS)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_large_tensor_is_read_and_checked_to_its_end(tmp_path, dtype):
    values = np.random.default_rng(0).normal(size=(999, 1001)).astype(dtype)
    broken = values.copy()
    broken[-1, -1] = np.nan
    save_file({"whole": values, "broken": broken}, tmp_path / "large.safetensors")
    file = TensorFile(tmp_path / "large.safetensors")
    assert np.array_equal(file.read("whole"), values)
    with pytest.raises(ModelError, match="broken holds numbers that are not finite"):
        file.read("broken")
