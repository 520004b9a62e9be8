"""What a download holds, read back with the formats' own libraries."""

import json
import tracemalloc
import zlib

import gguf
import numpy as np
import pytest
from ml_dtypes import bfloat16
from safetensors.numpy import load_file, save_file

from tests import templates, tiny
from tests.exporting import CARD, export
from tiletune.engine.errors import ModelError
from tiletune.engine.export.adapter import AdapterStack
from tiletune.engine.export.archive import contents
from tiletune.engine.models.lora import Adapter, Lora, adapter_names
from tiletune.engine.models.registry import read_config
from tiletune.engine.models.weights import Weights
from tiletune.engine.text.task import Task


def export_base(model, kind, tmp_path, **options):
    return export(Weights(model), model, kind, tmp_path / kind, **options)


def read_gguf(model, tmp_path, **options):
    return gguf.GGUFReader(export_base(model, "gguf", tmp_path, **options) / "model.gguf")


def gguf_tensors(model, tmp_path):
    return {tensor.name: tensor.data for tensor in read_gguf(model, tmp_path).tensors}


def test_gguf_stores_gpt2s_linear_layers_with_their_outputs_first(models, tmp_path):
    stored = load_file(models["gpt2"] / "model.safetensors")
    exported = gguf_tensors(models["gpt2"], tmp_path)
    assert len(exported) == len(stored)
    np.testing.assert_array_equal(exported["blk.1.attn_qkv.weight"], stored["transformer.h.1.attn.c_attn.weight"].T)
    np.testing.assert_array_equal(exported["blk.1.attn_output.weight"], stored["transformer.h.1.attn.c_proj.weight"].T)
    np.testing.assert_array_equal(exported["position_embd.weight"], stored["transformer.wpe.weight"])


@pytest.mark.parametrize(("family", "interleaved"), [("llama", "qk"), ("qwen2", "")])
def test_gguf_interleaves_the_halves_of_a_head_only_in_llamas_queries_and_keys(models, tmp_path, family, interleaved):
    """llama.cpp's Llama applies RoPE to neighbouring rows, and its Qwen2 to the two halves as transformers does."""
    stored = load_file(models[family] / "model.safetensors")
    exported = gguf_tensors(models[family], tmp_path)
    for letter in "qkv":
        weight = stored[f"model.layers.1.self_attn.{letter}_proj.weight"]
        order = [0, 6, 1, 7, 2, 8, 3, 9, 4, 10, 5, 11] if letter in interleaved else range(12)
        rows = [first + row for first in range(0, len(weight), 12) for row in order]
        np.testing.assert_array_equal(exported[f"blk.1.attn_{letter}.weight"], weight[rows], err_msg=letter)


@pytest.mark.parametrize(
    ("family", "inputs_first", "modules"),
    [
        ("gpt2", True, {"c_attn", "c_fc", "c_proj"}),
        ("llama", False, {"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"}),
    ],
)
def test_an_adapter_comes_with_the_settings_that_peft_needs(models, tmp_path, family, inputs_first, modules):
    path, layers = tmp_path / "adapter_model.safetensors", read_config(models[family]).build().linear_layers()
    random, tensors = np.random.default_rng(0), {}
    for layer in layers:
        for name, shape in zip(adapter_names(layer.name), [(3, layer.inputs), (layer.outputs, 3)], strict=True):
            tensors[name] = random.random(shape, np.float32)
    save_file(tensors, path, Lora(rank=3, alpha=0.1).header())
    folder = export(AdapterStack([Adapter.open(path)], "base"), models[family], "adapter", tmp_path / "export")
    settings = json.loads((folder / "adapter_config.json").read_text())
    assert (settings["r"], settings["lora_alpha"], settings["fan_in_fan_out"]) == (3, 0.1, inputs_first)
    assert set(settings["target_modules"]) == modules
    np.testing.assert_equal(load_file(folder / path.name), tensors)
    assert json.loads((folder / "tokenizer_config.json").read_text())["eos_token"]
    assert not (folder / "config.json").exists()


@pytest.mark.parametrize("header", [{}, {"tiletune.from_bfloat16": "true"}], ids=["float32", "bfloat16"])
def test_an_export_remembers_whether_its_weights_came_in_bfloat16(tmp_path, header):
    """A job that goes on from the export needs this to choose its rounding."""
    model = tiny.write_model(tmp_path / "model")
    save_file(load_file(model / "model.safetensors"), model / "model.safetensors", header)
    assert Weights(export_base(model, "transformers", tmp_path)).from_bfloat16 == bool(header)


def test_bfloat16_keeps_small_updates_on_average_and_unchanged_weights_to_the_bit(tmp_path):
    model = tiny.write_model(tmp_path / "model", "llama")
    tensors = {
        name: x.astype(bfloat16).astype(np.float32) for name, x in load_file(model / "model.safetensors").items()
    }
    tensors["model.embed_tokens.weight"][:] = 1 + 2**-10  # an eighth of the way to the next bfloat16
    save_file(tensors, model / "model.safetensors", {"tiletune.from_bfloat16": "true"})
    folder = export_base(model, "transformers", tmp_path, dtype="bfloat16")
    assert json.loads((folder / "config.json").read_text())["dtype"] == "bfloat16"
    halved = Weights(folder)
    assert halved.read("model.embed_tokens.weight").mean(dtype=np.float64) - 1 == pytest.approx(2**-10, rel=0.05)
    del tensors["model.embed_tokens.weight"]
    np.testing.assert_equal({name: halved.read(name) for name in tensors}, tensors)


@pytest.mark.parametrize(
    ("dtype", "linear", "embedding", "error"),
    [("bfloat16", "BF16", "BF16", 2e-3), ("q8_0", "Q8_0", "Q8_0", 2e-3), ("q4_0", "Q4_0", "Q8_0", 0.05)],
)
def test_gguf_rounds_the_matrices_that_its_dtype_can_hold(tmp_path, dtype, linear, embedding, error):
    model = tiny.write_model(tmp_path / "model", n_embd=64, n_head=2, n_inner=50)
    exact = gguf_tensors(model, tmp_path / "model")
    tensors = {tensor.name: tensor for tensor in read_gguf(model, tmp_path, dtype=dtype).tensors}
    expected = {"blk.0.ffn_up": linear, "token_embd": embedding, "position_embd": "F32", "output_norm": "F32"}
    expected["blk.0.ffn_down"] = "BF16" if dtype == "bfloat16" else "F32"  # its rows of 50 are no whole blocks
    assert {name: tensors[f"{name}.weight"].tensor_type.name for name in expected} == expected
    for name, tensor in tensors.items():
        np.testing.assert_allclose(gguf.dequantize(tensor.data, tensor.tensor_type), exact[name], atol=error)


@pytest.mark.parametrize(("kind", "dtype"), [("gguf", "q4_0"), ("transformers", "bfloat16")])
def test_an_export_never_holds_an_embedding_whole(tmp_path, kind, dtype):
    model = tiny.write_model(tmp_path / "model", "llama", vocab_size=8192, hidden_size=512, num_hidden_layers=1)
    files = contents(Weights(model), model, Task(name="reply"), kind, CARD, dtype)
    tracemalloc.start()
    try:
        written_bytes = sum(len(piece) for content in files.values() for piece in content)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 4 * 8192 * 512 / 3
    assert written_bytes > 8192 * 512


@pytest.mark.parametrize("kind", ["transformers", "gguf"])
def test_the_record_has_the_checksum_of_every_file_but_the_card(models, tmp_path, kind):
    files = {path.name: path.read_bytes() for path in export_base(models["llama"], kind, tmp_path).iterdir()}
    record = json.loads(files.pop("tiletune_export.json"))
    assert (b"tiletune.load(folder)\n    model.predict(" in files.pop("README.md")) == (kind == "transformers")
    assert record["checksums"] == {name: zlib.crc32(content) for name, content in files.items()}


def test_a_label_model_is_decoded_greedily_whatever_its_base_asked_for(tmp_path):
    model = tiny.write_model(tmp_path / "model", "qwen2")
    settings = {"do_sample": True, "temperature": 0.7, "repetition_penalty": 1.1, "eos_token_id": 2}
    (model / "generation_config.json").write_text(json.dumps(settings))
    folder = export_base(model, "transformers", tmp_path, task="label")
    assert json.loads((folder / "generation_config.json").read_text()) == {"eos_token_id": 2}
    assert "PARAMETER temperature 0\n" in (export_base(model, "gguf", tmp_path, task="label") / "Modelfile").read_text()


NUMBERED = tiny.CHATML.replace("message['role']", "message['role'].replace('user', 'user' ~ loop.index)")
ONE_EXCHANGE = "{% if messages | length > 2 %}{{ raise_exception('Too many') }}{% endif %}" + tiny.CHATML


@pytest.mark.parametrize(
    ("template", "is_exact"),
    [
        *((template, True) for template in (templates.NO_SYSTEM_OR_END, templates.FOLDED_SYSTEM, templates.THINKING)),
        *((template, False) for template in (NUMBERED, ONE_EXCHANGE)),
        (tiny.CHATML.replace("message['content']", "message['content'] | upper"), False),
    ],
    ids=["no system", "folded system", "thinking", "numbered", "one exchange", "rewritten"],
)
def test_any_usable_template_is_exported_and_the_modelfile_says_if_it_cannot_follow(tmp_path, template, is_exact):
    model = templates.write_chat_model(tmp_path / "model", template)
    modelfile = (export_base(model, "gguf", tmp_path) / "Modelfile").read_text()
    assert ":= .Messages" in modelfile
    assert ("cannot follow" not in modelfile) == is_exact


@pytest.mark.parametrize("template", [None, "{% unknown %}"], ids=["none", "unusable"])
def test_a_text_model_has_no_template_in_ollama_and_llama_cpp(tmp_path, template):
    model = templates.write_chat_model(tmp_path / "model", template)
    assert "tokenizer.chat_template" not in read_gguf(model, tmp_path, task="text").fields
    assert "TEMPLATE {{ .Prompt }}\n" in (tmp_path / "gguf/Modelfile").read_text()


def test_windows_that_a_program_cannot_place_are_named(models, tmp_path):
    assert "five blocks in every six" in (export_base(models["gemma3"], "gguf", tmp_path) / "Modelfile").read_text()
    model = tiny.write_model(tmp_path / "model", "gemma3", layer_types=["full_attention", "sliding_attention"])
    with pytest.raises(ModelError, match="layer_types"):
        export_base(model, "gguf", model)
