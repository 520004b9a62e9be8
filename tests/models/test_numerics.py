"""What tiny models do not show by themselves: a head in chunks, a centred head, dither and the exact array."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests import runs, tiny
from tiletune.engine.kernels.bfloat16 import rounded
from tiletune.engine.models.weights import Weights
from tiletune.engine.npu.options import NpuOptions
from tiletune.engine.objectives import next_token
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.spec import Host, Lora
from tiletune.engine.training.stepper import Stepper

methods = pytest.mark.parametrize("lora", [None, Lora(rank=4)], ids=["full", "lora"])


def stepper(folder, backend, lora=None, npu=None, kernel=None):
    """Make a stepper. LoRA's B gets random values, since the adapter does nothing while B is zero."""
    trainer = Stepper(
        Weights(folder), choose_backend(Host(kernel=kernel), backend, npu), runs.hyperparameters(), lora, 0
    )
    random = np.random.default_rng(0)
    for name, parameter in trainer.parameters.items():
        if ".lora_B." in name:
            parameter.values[:] = random.normal(0, 0.05, parameter.values.shape)
    return trainer


def assert_same_gradients(ours, expected, tolerance):
    for name, parameter in expected.parameters.items():
        assert runs.relative_error(ours.parameters[name].dense_gradient(), parameter.dense_gradient()) < tolerance, name


@methods
@pytest.mark.parametrize("backend", ["cpu", "npu"])
def test_logits_in_chunks_give_the_loss_and_the_gradients_of_the_whole(models, monkeypatch, backend, lora):
    """The 23 trained tokens make three chunks of six and one of five."""
    examples = runs.random_examples([9, 20])
    whole = stepper(models["gpt2"], backend, lora)
    loss = whole.backward(examples)
    monkeypatch.setattr(next_token, "LOGITS_AT_ONCE", 7 * 419)
    chunked = stepper(models["gpt2"], backend, lora)
    assert chunked.backward(examples) == pytest.approx(loss, rel=1e-6)
    assert_same_gradients(chunked, whole, 1e-5)


@methods
def test_an_offset_that_all_logits_share_costs_bfloat16_no_digits(tmp_path, lora):
    """GPT-2's embedding rows share a large part. Here it is 500 times what tells them apart."""
    folder = tiny.write_model(tmp_path / "model")
    tensors = load_file(folder / "model.safetensors")
    offset = 50 * np.cos(np.arange(48, dtype=np.float32))
    tensors["transformer.wte.weight"] += offset
    tensors["transformer.wpe.weight"] -= offset
    save_file(tensors, folder / "model.safetensors")
    examples = runs.random_examples([9, 20])
    ours = stepper(folder, "npu", lora)
    expected = stepper(folder, "cpu", lora)
    assert ours.backward(examples) == pytest.approx(expected.backward(examples), abs=0.005)
    assert_same_gradients(ours, expected, 0.04)


@pytest.mark.parametrize("header", [{}, {"tiletune.from_bfloat16": "true"}], ids=["float32", "bfloat16"])
def test_a_small_update_shows_at_once_only_in_weights_that_came_in_bfloat16(tmp_path, header):
    """A thousandth of a value is under half a bfloat16 step, so only dither lets it show."""
    folder = tiny.write_model(tmp_path / "model", "llama")
    tensors = load_file(folder / "model.safetensors")
    on_the_grid = {name: rounded(np.atleast_2d(values)).reshape(values.shape) for name, values in tensors.items()}
    save_file(on_the_grid, folder / "model.safetensors", header)
    trainer = stepper(folder, "npu")
    examples = runs.random_examples([9, 20])
    before = trainer.summed_loss(examples)
    trainer.parameters["model.layers.0.mlp.down_proj.weight"].values[:] *= 1.001
    assert (trainer.summed_loss(examples) != before) == bool(header)


def test_the_exact_array_follows_the_fast_kernel_through_an_adapter(models):
    """The kernel has the array's exact products. tests/npu/test_array.py bounds the distance of the integer ones."""
    examples = runs.random_examples([7])
    exact = stepper(models["gpt2"], "npu", Lora(rank=4), NpuOptions(exact=True, tile=(8, 48, 24)), "portable")
    fast = stepper(models["gpt2"], "npu", Lora(rank=4), kernel="portable")
    assert exact.backward(examples) == pytest.approx(fast.backward(examples), abs=1e-3)
    assert_same_gradients(exact, fast, 0.01)


def test_the_recorded_products_of_a_forward_pass_include_both_halves_of_an_adapter(models):
    """Of ten tokens, seven are trained. Only those go on from the second block's attention, and reach the head."""
    trainer = stepper(models["gpt2"], "npu", Lora(rank=4))
    with trainer.backend.recording() as calls:
        trainer.summed_loss(runs.random_examples([10]))
    layers = [(48, 144), (48, 48), (48, 192), (192, 48)]
    sizes = [inputs * outputs + 4 * (inputs + outputs) for inputs, outputs in layers]
    multiplies = 10 * (sum(sizes) + sizes[0]) + 7 * (sum(sizes[1:]) + 48 * 419)
    assert sum(call.flops for call in calls) == 2 * multiplies
