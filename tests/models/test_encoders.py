"""The encoders against values that transformers and peft made, and on the NPU's ledger and exact array."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests import runs, tiny
from tests.golden import cases, encoder_cases
from tiletune.engine.data.tokens.dataset import Labelled
from tiletune.engine.errors import ModelError
from tiletune.engine.kernels.native import kernel_names
from tiletune.engine.models.registry import ARCHITECTURES
from tiletune.engine.models.weights import Weights
from tiletune.engine.npu.options import NpuOptions
from tiletune.engine.objectives import pooled
from tiletune.engine.text.settings import ENCODER_TYPES
from tiletune.engine.text.task import EncoderUse
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.spec import Host, Lora
from tiletune.engine.training.stepper import Stepper

# As in test_golden.py, the loss's is absolute, and the others are relative to the array's norm.
TOLERANCES = {
    "cpu": {"logits": 2e-6, "loss": 2e-6, "gradients": 6e-6},
    "npu": {"logits": 0.012, "loss": 0.003, "gradients": 0.04},
}
BACKENDS = [("cpu", None)] + [("npu", kernel) for kernel in kernel_names()]
EXAMPLES = list(map(Labelled, encoder_cases.TEXTS, encoder_cases.LABELS))


def use_of(case):
    around = {"opening": encoder_cases.OPENING, "closing": encoder_cases.CLOSING}
    return EncoderUse(pooling=encoder_cases.POOLINGS[case], window=encoder_cases.WINDOW, **around)


def stepper_of(folder, case, method, backend, recompute=False):
    """Returns a stepper at the golden values' start, and its body's trained tensors under transformers' bare names."""
    encoder_cases.write_model(folder, case)
    weights, lora = Weights(folder), Lora(rank=cases.LORA_RANK, alpha=cases.LORA_ALPHA) if method == "lora" else None
    loss = pooled.PooledLabelLoss(use_of(case))
    stepper = Stepper(weights, backend, runs.hyperparameters(), lora, 0, loss, recompute=recompute, outputs=3)
    prefix = "base_model.model." if lora else ""
    trained = {
        prefix + name.removeprefix(prefix + weights.config.name_prefix): parameter
        for name, parameter in stepper.parameters.items()
        if not parameter.is_fixed
    }
    for name, values in (encoder_cases.HEAD | (cases.starting_tensors(case, method) if lora else {})).items():
        (stepper.head_parameters | trained)[name].values[:] = values
    return stepper, trained


def assert_gradients(trained, expected, tolerance):
    for name, parameter in trained.items():
        error = np.linalg.norm(parameter.dense_gradient() - expected[name])
        assert error / np.linalg.norm(expected[encoder_cases.gauge_of(name)]) < tolerance, name


@pytest.mark.parametrize(("backend", "kernel"), BACKENDS)
@pytest.mark.parametrize("recompute", [False, True], ids=["kept", "recomputed"])
@pytest.mark.parametrize("method", cases.METHODS)
@pytest.mark.parametrize("case", encoder_cases.CONFIGS)
def test_the_logits_the_loss_and_every_gradient_match(tmp_path, monkeypatch, case, method, recompute, backend, kernel):
    monkeypatch.setattr(pooled, "_SMOOTHING", encoder_cases.SMOOTHING)
    monkeypatch.setattr(pooled, "PASS_TOKENS", 500)  # the longest text takes three
    stepper, trained = stepper_of(tmp_path, case, method, choose_backend(Host(kernel=kernel), backend), recompute)
    golden, tolerances, model = cases.read(case, method), TOLERANCES[backend], stepper.model

    vectors = pooled.text_vectors(model.body, stepper.backend, encoder_cases.TEXTS, use_of(case))
    assert runs.relative_error(model.head.logits(vectors, stepper.backend), golden["logits"]) < tolerances["logits"]
    assert abs(stepper.backward(EXAMPLES) - golden["loss"]) < tolerances["loss"]
    assert trained.keys() == {name for name in golden["gradients"] if not name.startswith("embeddings.")}
    expected = golden["gradients"] | {name: golden[f"head_gradient/{name}"] for name in encoder_cases.HEAD}
    assert_gradients(trained | stepper.head_parameters, expected, tolerances["gradients"])


@pytest.mark.parametrize("case", ["bert", "modernbert"])
def test_the_exact_array_follows_the_fast_kernel(tmp_path, case):
    host, options = Host(kernel="portable"), NpuOptions(exact=True, tile=(8, 48, 24))
    exact, ours = stepper_of(tmp_path, case, "lora", choose_backend(host, "npu", options))
    fast, theirs = stepper_of(tmp_path, case, "lora", choose_backend(host, "npu"))
    assert exact.backward(EXAMPLES[:1]) == pytest.approx(fast.backward(EXAMPLES[:1]), abs=1e-3)
    assert_gradients(ours, {name: parameter.dense_gradient() for name, parameter in theirs.items()}, 0.01)


@pytest.mark.parametrize(("case", "rows_after_the_last_attention"), [("bert", 8), ("roberta", 1)])
def test_the_ledger_has_every_product_of_a_weight(tmp_path, case, rows_after_the_last_attention):
    """The text has eight tokens, with those around it. With cls pooling, only the first goes on to the end."""
    stepper, trained = stepper_of(tmp_path, case, "full", choose_backend(Host(), "npu"))
    before, after = 3 * 16 * 16, 16 * 16 + 2 * 16 * 20
    multiplies = 8 * (2 * before + after) + rows_after_the_last_attention * after + 16 * 3
    with stepper.backend.recording() as forward:
        stepper.summed_loss(EXAMPLES[:1])
    with stepper.backend.recording() as both_ways:
        stepper.backward(EXAMPLES[:1])
        for parameter in (trained | stepper.head_parameters).values():
            parameter.dense_gradient()
    assert [sum(call.flops for call in calls) for calls in (forward, both_ways)] == [2 * multiplies, 6 * multiplies]


def test_an_old_checkpoint_loads_with_gamma_beta_and_the_heads_that_are_not_used(tmp_path):
    folder = tiny.write_model(tmp_path / "model", "bert")
    tensors = load_file(folder / "model.safetensors")
    old = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): values
        for name, values in tensors.items()
    }
    old |= {name: np.ones(3, np.float32) for name in ("cls.predictions.bias", "bert.pooler.dense.bias")}
    save_file(old, folder / "model.safetensors")
    weights = Weights(folder)
    np.testing.assert_equal({name: weights.read(name) for name in weights.shapes}, tensors)

    save_file(old | {"bert.encoder.layer.2.output.dense.bias": np.ones(48, np.float32)}, folder / "model.safetensors")
    with pytest.raises(ModelError, match="no place for"):
        Weights(folder)


def test_the_tokenizer_and_the_tests_know_every_encoder():
    encoders = {name for name, config in ARCHITECTURES.items() if config.is_encoder}
    assert encoders == set(ENCODER_TYPES) == tiny.ENCODERS.keys()
    assert encoders == {config["model_type"] for config in encoder_cases.CONFIGS.values()}
