"""The KV cache gives the logits of the whole sequence, and the same bits whatever shares its passes."""

import numpy as np
import pytest

from tests import tiny
from tiletune.engine.errors import StoppedError
from tiletune.engine.generation.cache import CachedModel
from tiletune.engine.kernels.native import kernel_names
from tiletune.engine.models.weights import Weights, load_model
from tiletune.engine.npu.options import NpuOptions
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.spec import Host, Lora


def cached(folder, backend="npu", kernel=None):
    backend = choose_backend(Host(kernel=kernel), backend)
    return CachedModel(load_model(Weights(folder), backend)[0], backend)


@pytest.mark.parametrize("family", ["gpt2", "llama", "qwen3", "gemma3"])
def test_the_cache_gives_the_logits_of_the_whole_sequence(models, family):
    model, tokens = cached(models[family], "cpu"), list(range(3, 150))
    caches = model.extend(model.read([tokens[:7]]), [tokens[7:10]])
    for token in tokens[10:]:
        caches = model.step(caches, [token])
    np.testing.assert_allclose(model.logits(caches), model.logits(model.read([tokens])), atol=1e-5)


@pytest.mark.parametrize("kernel", kernel_names())
def test_a_sequence_has_the_same_bits_alone_and_in_a_batch(tmp_path, kernel):
    """The widths suit the decoding kernel, and the prompts share prefixes and are cut by the passes."""
    model = cached(tiny.write_model(tmp_path / "model", "llama", hidden_size=64, intermediate_size=96), kernel=kernel)
    random = np.random.default_rng(0)
    opening = random.integers(400, size=50).tolist()
    prompts = [opening[: 9 * i] + random.integers(400, size=1 + 31 * i).tolist() for i in range(7)] + [opening] * 2

    def logits(prompts):
        caches = model.extend(model.read(prompts), [[5, 6]] * len(prompts))
        return model.logits(model.step(caches, [7] * len(prompts)))

    np.testing.assert_array_equal(logits(prompts), np.concatenate([logits([prompt]) for prompt in prompts]))


@pytest.mark.parametrize("family", tiny.CONFIGS)
@pytest.mark.parametrize("lora", [None, Lora(rank=4, alpha=12)], ids=["plain", "lora"])
def test_a_replayed_step_has_the_bits_of_the_model_s_own_pass(models, family, lora):
    """The tables grow meanwhile, a sequence leaves and comes back, and the tables are emptied for a second request."""
    backend, random = choose_backend(Host()), np.random.default_rng(0)
    model, adapters = load_model(Weights(models[family]), backend, lora)
    for parameter in adapters.values():
        parameter.values[:] = random.normal(0, 0.05, parameter.values.shape)

    def decode():
        cached_model, logits = CachedModel(model, backend), []
        with backend.recording() as calls:
            for prompts in ([[1, 2, 3], [9] * 20], [[4], [5, 6]]):
                caches = cached_model.read(prompts)
                for token in range(30):
                    count = 1 if token in (10, 11) else 2
                    caches[:count] = cached_model.step(caches[:count], [token, 2 * token][:count])
                    logits.append(cached_model.logits(caches))
                del caches
        return logits, len(calls)

    replayed, products_from_python = decode()
    backend.can_tape = False
    expected, all_products = decode()
    np.testing.assert_array_equal(replayed, expected)
    assert products_from_python < all_products / 3


def test_steps_on_the_exact_array_follow_their_tokens(models):
    """Its products are numpy's, which a tape would leave out."""
    backend = choose_backend(Host(), "npu", NpuOptions(exact=True))
    model = CachedModel(load_model(Weights(models["gpt2"]), backend)[0], backend)
    stepped = model.step(model.step(model.read([[1]]), [2]), [3])
    np.testing.assert_allclose(model.logits(stepped), model.logits(model.read([[1, 2, 3]])), atol=0.02)


def test_prompts_share_their_rows_and_a_dropped_sequence_frees_its_own(models):
    model = cached(models["llama"])
    first, second = model.read([[1, 2, 3, 4], [1, 2, 9]])
    assert (first.rows.tolist(), second.rows.tolist()) == ([0, 1, 2, 3], [0, 1, 4])
    expected = model.logits(model.step([second], [5]))
    del first
    (third,) = model.read([[7, 7, 7]])
    assert third.rows.tolist() == [2, 3, 5]
    np.testing.assert_array_equal(model.logits(model.step([second], [5])), expected)


def test_a_stop_takes_effect_within_the_prompts(models):
    answers = iter([False, True])
    with pytest.raises(StoppedError):
        cached(models["llama"]).read([[1] * 200, [2] * 200], lambda: next(answers))
