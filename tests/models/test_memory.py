"""Recomputation, adapters on the last blocks, and frozen weights in quantised blocks."""

import shutil
import tracemalloc

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests import runs, tiny
from tiletune.engine.backends import blocks
from tiletune.engine.generation.cache import CachedModel
from tiletune.engine.kernels.quantized import Quantized, quantize
from tiletune.engine.models.registry import ARCHITECTURES
from tiletune.engine.models.weights import ADAPTER_FILE, MODEL_FILE, Weights, load_model
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.spec import Host, Lora
from tiletune.engine.training.stepper import Stepper

# Widths that are whole blocks, but for Qwen2's inner one.
IN_BLOCKS = {
    "gpt2": {"n_embd": 96},
    "llama": {"hidden_size": 64, "intermediate_size": 96},
    "qwen2": {"hidden_size": 64, "intermediate_size": 72},
}
kinds = pytest.mark.parametrize("kind", ["q8_0", "q4_0"])


def stepper(folder, backend="cpu", lora=None, recompute=False, **h):
    """Makes a stepper. LoRA's B gets random values, since A has no gradient while B is zero."""
    hyperparameters = runs.hyperparameters(**h)
    trainer = Stepper(Weights(folder), choose_backend(Host(), backend), hyperparameters, lora, 0, recompute=recompute)
    random = np.random.default_rng(0)
    for name, parameter in trainer.parameters.items():
        if ".lora_B." in name:
            parameter.values[:] = random.normal(0, 0.05, parameter.values.shape)
    return trainer


def deep_model(folder, family, depth, **sizes):
    return tiny.write_model(folder, family, **{ARCHITECTURES[family].depth_key: depth}, **sizes)


def traced_peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def rounded_by_gguf(values, kind):
    gguf_kind = gguf.GGMLQuantizationType[kind.upper()]
    return gguf.dequantize(gguf.quantize(np.ascontiguousarray(values), gguf_kind), gguf_kind)


@pytest.mark.parametrize(
    ("family", "backend", "max_grad_norm"),
    [
        *((family, "npu", 0.1) for family in ("gpt2", "qwen2", "qwen3", "gemma3")),  # each kind of block
        ("llama", "cpu", 0.1),
        ("llama", "npu", None),
    ],
)
@pytest.mark.parametrize("lora", [None, Lora(rank=4)], ids=["full", "lora"])
def test_recomputation_gives_the_same_bits(models, family, backend, lora, max_grad_norm):
    """The steps have so few tokens that gradients stay in factors, so many that they do not, and several passes."""
    outcomes = []
    for recompute in (False, True):
        trainer = stepper(models[family], backend, lora, recompute, max_grad_norm=max_grad_norm)
        steps = enumerate(([5], [30, 31, 32, 9], [32] * 9), 1)
        losses = [trainer.step(runs.random_examples(lengths, step), step, 1e-2) for step, lengths in steps]
        outcomes.append((losses, [parameter.values.tobytes() for parameter in trainer.parameters.values()]))
    assert outcomes[0] == outcomes[1]


def test_recomputation_repeats_neither_the_last_block_nor_the_product_that_ends_a_block(models):
    def forward_products(recompute):
        trainer = stepper(models["gpt2"], recompute=recompute)
        with trainer.backend.recording() as calls:
            trainer.backward(runs.random_examples([9]))
        return [(call.k, call.n) for call in calls if call.role == "forward"]

    assert forward_products(True) == [*forward_products(False), (48, 144), (48, 48), (48, 192)]


@pytest.mark.parametrize("lora", [None, Lora(rank=2)], ids=["full", "lora"])
def test_with_recomputation_a_block_adds_only_its_input_and_its_gradients(tmp_path, lora):
    """The numpy backend's arrays can be traced. Factors that were kept would add five times the input and more."""
    examples, peaks, gradient_bytes = runs.random_examples([32] * 32, untrained=0), [], []
    for depth in (3, 7):
        trainer = stepper(deep_model(tmp_path / str(depth), "llama", depth), "cpu", lora, True, batch_size=32)
        peaks.append(traced_peak_bytes(lambda: trainer.backward(examples)))  # noqa: B023
        gradient_bytes.append(sum(parameter.values.nbytes for parameter in trainer.parameters.values()))
    input_bytes = 1024 * 48 * 4
    assert peaks[1] - peaks[0] < 1.2 * 4 * input_bytes + gradient_bytes[1] - gradient_bytes[0]


@pytest.mark.parametrize("recompute", [False, True])
def test_the_backward_pass_stops_at_the_first_block_with_adapters(tmp_path, recompute):
    folder, examples = deep_model(tmp_path / "model", "llama", 4), runs.random_examples([9, 20])
    some, every = stepper(folder, lora=Lora(layers=2), recompute=recompute), stepper(folder, lora=Lora())
    assert {name.split(".")[4] for name in some.parameters} == {"2", "3"}
    for name, parameter in every.parameters.items():
        parameter.values[:] = some.parameters[name].values if name in some.parameters else 0
    with some.backend.recording() as calls:
        assert some.backward(examples) == every.backward(examples)
    assert sum(call.role == "input_gradient" for call in calls) == 1 + 2 * 7 * 3  # the head's, and W, B and A
    for name, parameter in some.parameters.items():
        np.testing.assert_array_equal(parameter.dense_gradient(), every.parameters[name].dense_gradient())


@kinds
def test_blocks_have_the_bits_of_gguf(kind):
    values = np.random.default_rng(0).normal(0, 1, (1500, 96)).astype(np.float32)  # more than one piece
    values[3] = 0
    held = quantize(values, kind)
    np.testing.assert_array_equal(held.blocks, gguf.quantize(values, gguf.GGMLQuantizationType[kind.upper()]))
    assert (held.shape, held.nbytes) == ((1500, 96), 1500 * 3 * {"q8_0": 34, "q4_0": 18}[kind])
    rows = np.array([1499, 3, 3], np.int32)
    np.testing.assert_array_equal(held[rows], rounded_by_gguf(values, kind)[rows])


@kinds
@pytest.mark.parametrize("family", IN_BLOCKS)
def test_a_quantised_model_trains_as_one_whose_file_holds_the_rounded_weights(tmp_path, monkeypatch, family, kind):
    monkeypatch.setattr(blocks, "_READ_AT_ONCE", 1)  # so that each matrix comes in several pieces
    folder = tiny.write_model(tmp_path / "model", family, **IN_BLOCKS[family])
    weights, tensors = Weights(folder), load_file(folder / MODEL_FILE)
    for name, values in tensors.items():
        layer = weights.linear_layers.get(name)
        if layer and layer.inputs % 32 == 0:
            values[:] = rounded_by_gguf(values, kind) if layer.transposed else rounded_by_gguf(values.T, kind).T
        elif values.ndim == 2 and not layer and family != "gpt2":
            values[:] = rounded_by_gguf(values, "q8_0")
    save_file(tensors, shutil.copytree(folder, tmp_path / "rounded") / MODEL_FILE)

    examples, expected = runs.random_examples([9, 40]), stepper(tmp_path / "rounded", lora=Lora())
    expected_loss = expected.backward(examples)
    for backend, tolerance in (("cpu", 1e-5), ("npu", 0.03)):
        ours = stepper(folder, backend, Lora(quantization=kind))
        assert ours.backward(examples) == pytest.approx(expected_loss, rel=tolerance / 10)
        for name, parameter in ours.parameters.items():
            error = runs.relative_error(parameter.dense_gradient(), expected.parameters[name].dense_gradient())
            assert error < tolerance, name


def test_no_whole_matrix_is_wide_while_a_model_is_quantised(tmp_path):
    folder = tiny.write_model(tmp_path / "model", "llama", **IN_BLOCKS["llama"], vocab_size=100_000)
    weights, backend = Weights(folder), choose_backend(Host(threads=1), "npu")
    peak_bytes = traced_peak_bytes(lambda: load_model(weights, backend, Lora(quantization="q4_0")))
    assert peak_bytes < 2 * 100_000 * 64  # which the table alone would take in bfloat16


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@pytest.mark.parametrize("quantization", [None, "q4_0"])
def test_a_saved_adapter_is_held_as_in_training_and_is_fused_into_the_original(tmp_path, family, quantization):
    folder = tiny.write_model(tmp_path / "model", family, **IN_BLOCKS[family])
    lora = Lora(rank=4, layers=1, quantization=quantization)
    trainer = stepper(folder, "npu", lora)
    save_file({name: p.values for name, p in trainer.parameters.items()}, tmp_path / ADAPTER_FILE, lora.header())
    saved, base = Weights(folder, tmp_path), Weights(folder)
    loaded, _ = load_model(saved, trainer.backend)
    assert isinstance(loaded.linear_layers()[0].weight.factor.values, Quantized) == bool(quantization)

    def logits(model):
        cached = CachedModel(model, trainer.backend)
        caches = cached.read([[5, 6, 7], [5, 6, 7, 8]])
        return cached.logits([*caches, *cached.step(caches[:1], [8])])

    np.testing.assert_array_equal(logits(loaded), logits(trainer.model))
    _, read_at_once, decoded = logits(loaded)
    assert runs.relative_error(decoded, read_at_once) < 0.01
    adapted = {f"{layer.name}.weight" for layer in lora.adapted_layers(loaded.body)}
    for name in base.linear_layers:  # rounding errors would give the change a full rank
        change = saved.read(name) - base.read(name)
        assert np.linalg.matrix_rank(change, tol=1e-5) == (4 if name in adapted else 0), name
