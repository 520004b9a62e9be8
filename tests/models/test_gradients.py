import numpy as np
import pytest

from tests import runs
from tiletune.engine.data.tokens.dataset import Example
from tiletune.engine.models.gradients import gram_is_cheaper
from tiletune.engine.models.weights import Weights
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.spec import Host, Lora
from tiletune.engine.training.stepper import Stepper

# The golden tests hold every family's gradients to torch's. Gemma's window and scaled embedding touch more than those.
families = pytest.mark.parametrize("family", ["gpt2", "llama", "qwen2"])
with_gemma = pytest.mark.parametrize("family", ["gpt2", "qwen2", "gemma3"])
methods = pytest.mark.parametrize("lora", [None, Lora(rank=4, alpha=12)], ids=["full", "lora"])


def stepper(folder, backend="cpu", lora=None, kernel=None, **h):
    """Make a stepper. LoRA's B gets random values, since A has no gradient while B is zero."""
    trainer = Stepper(Weights(folder), choose_backend(Host(kernel=kernel), backend), runs.hyperparameters(**h), lora, 0)
    random = np.random.default_rng(0)
    for name, parameter in trainer.parameters.items():
        if ".lora_B." in name:
            parameter.values[:] = random.normal(0, 0.05, parameter.values.shape)
    return trainer


def gradients(trainer, examples):
    """Return each gradient. One that is all zeros would make any comparison empty, so it fails the test."""
    trainer.backward(examples)
    found = {name: parameter.dense_gradient().copy() for name, parameter in trainer.parameters.items()}
    assert [name for name, gradient in found.items() if not gradient.any()] == []
    return found


@families
@methods
def test_each_gradient_is_the_slope_of_the_loss(models, family, lora):
    trainer, examples = stepper(models[family], lora=lora), runs.random_examples([9, 20])
    tokens = sum(example.trained_tokens for example in examples)
    for name, gradient in gradients(trainer, examples).items():
        norm, values, losses = np.linalg.norm(gradient), trainer.parameters[name].values, []
        for nudge in (0.01, -0.02, 0.01):
            values += nudge * gradient / norm
            losses.append(trainer.summed_loss(examples) / tokens)
        assert (losses[0] - losses[1]) / 0.02 == pytest.approx(norm, rel=0.01, abs=2e-4), name


@families
def test_the_npu_backend_follows_float32(models, family):
    examples = runs.random_examples([9, 40, 1])
    ours, expected = (gradients(stepper(models[family], backend), examples) for backend in ("npu", "cpu"))
    assert 1e-4 < max(runs.relative_error(ours[name], expected[name]) for name in expected) < 0.03


@pytest.mark.parametrize("backend", ["cpu", "npu"])
@methods
def test_accumulation_gives_the_gradient_of_one_batch(models, backend, lora):
    """The kernel has exact products. An integer one rounds the tokens of a pass together, and differs a little more."""
    short, long = runs.random_examples([6], untrained=4) + runs.random_examples([44], 1, untrained=4)
    assert (short.trained_tokens, long.trained_tokens) == (2, 40)
    whole = stepper(models["gpt2"], backend, lora, "portable", batch_size=2, sequence_length=44)
    parts = stepper(
        models["gpt2"], backend, lora, "portable", batch_size=1, gradient_accumulation_steps=2, sequence_length=44
    )
    assert [len(list(trainer.passes([short, long]))) for trainer in (whole, parts)] == [1, 2]
    expected = gradients(whole, [short, long])
    for name, gradient in gradients(parts, [short, long]).items():
        np.testing.assert_allclose(gradient, expected[name], atol=1e-6, err_msg=name)


@with_gemma
@pytest.mark.parametrize("backend", ["cpu", "npu"])
def test_factors_give_the_norm_and_the_update_of_the_dense_gradient(models, family, backend):
    factored, dense = (stepper(models[family], backend, max_grad_norm=0.1, weight_decay=0.1) for _ in "ab")
    examples = runs.random_examples([5, 11])
    expected = gradients(dense, examples)
    factored.backward(examples)
    for name, parameter in factored.parameters.items():
        assert parameter.squared_norm() == pytest.approx(np.square(expected[name]).sum(), rel=1e-4), name
    for trainer in (factored, dense):
        trainer.optimizer.update(1, 1e-3)
    for name, moment in dense.optimizer.moments.items():
        assert runs.relative_error(factored.optimizer.moments[name], moment) < 1e-4, name


@pytest.mark.parametrize(
    ("tokens", "shape", "from_factors"),
    [
        (256, (576, 576), True),  # quicker
        (512, (1536, 576), False),
        (1024, (50257, 768), False),  # GPT-2's head, whose Gram matrix costs most of its gradient
        (1024, (2048, 2048), True),  # slower, but a large model's gradients would take gigabytes
        (512, (262144, 640), True),  # Gemma's head in a default job, whose gradient would take 0.7 GB
    ],
)
def test_a_gradient_is_stored_where_that_is_quicker_and_costs_little_memory(tokens, shape, from_factors):
    assert gram_is_cheaper(tokens, *shape) == from_factors


@with_gemma
def test_no_example_attends_to_another(models, family):
    trainer, examples = stepper(models[family], "npu"), runs.random_examples([17, 5, 33])
    assert trainer.summed_loss(examples) == pytest.approx(sum(trainer.summed_loss([e]) for e in examples), rel=1e-6)


def test_lora_holds_frozen_weights_in_bfloat16_and_no_state_for_them(models):
    trainer = stepper(models["gpt2"], "npu", Lora(rank=4))
    assert len(trainer.parameters) == 2 * 8
    assert all(".lora_" in name for name in trainer.optimizer.moments)
    assert trainer.model.head.words.table.factor.values.dtype == "bfloat16"
    assert trainer.model.body.blocks[0].c_fc.weight.factor.values.dtype == "bfloat16"


def branching_examples():
    """Four examples start with the same 20 tokens, two of them with 26, and one is trained from its 13th."""
    examples = runs.random_examples([31, 40, 24, 30, 9], untrained=28)
    for example in examples[1:4]:
        example.inputs[:20] = examples[0].inputs[:20]
    examples[1].inputs[:26] = examples[0].inputs[:26]
    examples[3] = Example(examples[3].inputs, np.where(np.arange(30) % 13 == 12, 7, -1).astype(np.int32))
    return examples


@with_gemma
@methods
@pytest.mark.parametrize(("backend", "tolerance"), [("cpu", 1e-5), ("npu", 0.02)])
def test_a_shared_prefix_gets_the_gradient_of_every_example(models, family, lora, backend, tolerance):
    together, apart = (stepper(models[family], backend, lora, sequence_length=64) for _ in "ab")
    examples = branching_examples()
    tokens = sum(example.trained_tokens for example in examples)
    expected_loss = sum(apart.summed_loss([example], 1 / tokens) for example in examples)
    assert together.summed_loss(examples) == pytest.approx(expected_loss, rel=1e-6)
    for name, gradient in gradients(together, examples).items():
        assert runs.relative_error(gradient, apart.parameters[name].dense_gradient()) < tolerance, name


def test_a_shared_prefix_is_computed_once_and_the_last_block_takes_only_trained_rows(models):
    trainer, examples = stepper(models["gpt2"], sequence_length=19), branching_examples()
    computed = 31 + (40 - 26) + (24 - 20) + (30 - 12) + 9
    assert computed == 4 * 19, "one pass holds them only if the prefixes count once"
    with trainer.backend.recording() as calls:
        trainer.backward(examples)
    trained = sum(example.trained_tokens for example in examples)
    assert [call.m for call in calls if call.role == "forward"] == [computed] * 5 + [trained] * 4


@pytest.mark.parametrize("backend", ["cpu", "npu"])
def test_a_second_backward_pass_adds_to_the_gradient(models, backend):
    once, twice, examples = (
        stepper(models["gpt2"], backend),
        stepper(models["gpt2"], backend),
        runs.random_examples([9]),
    )
    twice.backward(examples)
    doubled = gradients(twice, examples)
    for name, gradient in gradients(once, examples).items():
        np.testing.assert_allclose(doubled[name], 2 * gradient, atol=1e-6, err_msg=name)
