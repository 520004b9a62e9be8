"""The engine against values that transformers and peft made. tests/golden/make.py makes them."""

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.golden import cases
from tiletune.engine.data.tokens.dataset import Example
from tiletune.engine.generation.cache import CachedModel
from tiletune.engine.kernels.native import kernel_names
from tiletune.engine.models.weights import Weights, load_model
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.spec import Host, Hyperparameters, Lora
from tiletune.engine.training.stepper import Stepper

# Those of losses are absolute, and the others are relative to the array's norm. On `npu`, each is about twice
# the largest error that was measured, which is bfloat16's. On `cpu` it is five to ten times, since BLAS varies by CPU.
TOLERANCES = {
    "cpu": {"logits": 2e-6, "loss": 2e-6, "gradients": 6e-6, "step_losses": 2e-5, "trained_logits": 3e-5},
    "npu": {"logits": 0.012, "loss": 0.003, "gradients": 0.04, "step_losses": 0.01, "trained_logits": 0.015},
}
BACKENDS = [("cpu", None)] + [("npu", kernel) for kernel in kernel_names()]
ON_ONE_KERNEL = ("llama3", "qwen3")  # they ask nothing of the kernels that Llama and Gemma do not
RUNS = [(case, *each) for case in cases.CONFIGS for each in (BACKENDS[:2] if case in ON_ONE_KERNEL else BACKENDS)]

pytestmark = [
    pytest.mark.parametrize(("case", "backend", "kernel"), RUNS),
    pytest.mark.parametrize("method", cases.METHODS),
]


class Engine:
    """All that these tests use of the engine. It takes and returns plain arrays."""

    def __init__(self, folder, adapter, backend, kernel):
        self.folder = folder
        self.adapter = adapter
        self.backend = choose_backend(Host(kernel=kernel), backend)
        hyperparameters = Hyperparameters(
            n_epochs=1,
            max_steps=None,
            batch_size=2,
            sequence_length=40,
            gradient_accumulation_steps=3,
            learning_rate=cases.LEARNING_RATE,
            lr_schedule="constant",
            warmup_steps=0,
            weight_decay=cases.WEIGHT_DECAY,
            max_grad_norm=cases.MAX_GRAD_NORM,
        )
        lora = Lora(rank=cases.LORA_RANK, alpha=cases.LORA_ALPHA) if adapter else None
        self.stepper = Stepper(Weights(folder), self.backend, hyperparameters, lora, seed=0)
        for name, values in adapter.items():
            self.stepper.parameters[name].values[:] = values

    def logits(self, tokens):
        """Return the logits after each token, from the model that is being trained."""
        prefixes = [tokens[:end] for end in range(1, len(tokens) + 1)]
        model = CachedModel(self.stepper.model, self.backend)
        return model.logits(model.read(prefixes))

    def decoded_logits(self, tokens):
        """Return the logits after each token as generation gets them: with the adapter merged, and from a cache."""
        checkpoint = self.folder / "checkpoint"
        if self.adapter:
            checkpoint.mkdir()
            header = {"rank": str(cases.LORA_RANK), "alpha": str(cases.LORA_ALPHA)}
            save_file(self.adapter, checkpoint / "adapter_model.safetensors", header)
        model, _ = load_model(Weights(self.folder, checkpoint if self.adapter else None), self.backend)
        cached = CachedModel(model, self.backend)
        caches = cached.read([tokens[:1]])
        for token in tokens[1:]:
            caches += cached.step(caches[-1:], [token])
        return cached.logits(caches)

    def loss_and_gradients(self, batch):
        loss = self.stepper.backward([Example(*pair) for pair in batch])
        return loss, {name: parameter.dense_gradient() for name, parameter in self.stepper.parameters.items()}

    def step(self, batch, number):
        return self.stepper.step([Example(*pair) for pair in batch], number, cases.LEARNING_RATE)


@pytest.fixture
def engine(tmp_path, case, method, backend, kernel):
    cases.write_model(tmp_path, case)
    adapter = cases.starting_tensors(case, "lora") if method == "lora" else {}
    return Engine(tmp_path, adapter, backend, kernel)


@pytest.fixture
def golden(case, method):
    return cases.read(case, method)


def relative_error(ours, expected):
    assert ours.shape == expected.shape
    return np.linalg.norm(ours - expected) / np.linalg.norm(expected)


def logits_error(ours, expected):
    """Compare logits up to a shift of each row, which softmax ignores and the engine is free to make."""
    return relative_error(ours - ours.mean(axis=1, keepdims=True), expected - expected.mean(axis=1, keepdims=True))


def test_logits_match(engine, golden, backend):
    tolerance = TOLERANCES[backend]["logits"]
    assert logits_error(engine.logits(cases.PROMPT), golden["logits"]) < tolerance
    assert logits_error(engine.decoded_logits(cases.PROMPT), golden["logits"]) < tolerance


def test_the_loss_and_every_gradient_match(engine, golden, backend):
    loss, gradients = engine.loss_and_gradients(cases.BATCH)
    assert abs(loss - float(golden["loss"])) < TOLERANCES[backend]["loss"]
    assert gradients.keys() == golden["gradients"].keys()
    for name, expected in golden["gradients"].items():
        assert relative_error(gradients[name], expected) < TOLERANCES[backend]["gradients"], name


def test_adamw_steps_with_decay_and_clipping_match(engine, golden, backend):
    losses = [engine.step(batch, number) for number, batch in enumerate(cases.STEP_BATCHES, 1)]
    assert np.abs(np.array(losses) - golden["step_losses"]).max() < TOLERANCES[backend]["step_losses"]
    assert logits_error(engine.logits(cases.PROMPT), golden["trained_logits"]) < TOLERANCES[backend]["trained_logits"]
