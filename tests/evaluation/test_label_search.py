"""The search for the likeliest label, against computing every label in full."""

import math

import numpy as np
import pytest

from tiletune.engine.generation import labels
from tiletune.engine.generation.cache import CachedModel
from tiletune.engine.generation.labels import LIKELY, LabelTree, label_log_probabilities, label_probabilities
from tiletune.engine.models.weights import Weights, load_model
from tiletune.engine.text.chat import LABEL_TEMPLATE
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.spec import Host

LABELS = ["x", "x_1", "x_12", "x_13", "x_2/é", "x_2/è", "y zz", "y zq", "q"]
PROMPTS = np.random.default_rng(0).integers(3, 400, (12, 6)).tolist()


@pytest.fixture(scope="module", params=["llama", "gemma3"])  # Gemma scales its table, but not where that is the head
def folder(models, request):
    return models[request.param]


@pytest.fixture(scope="module")
def model(folder):
    backend = choose_backend(Host(), "cpu")
    return CachedModel(load_model(Weights(folder), backend)[0], backend)


@pytest.fixture(scope="module")
def tree(folder):
    return LabelTree(load_tokenizer(folder, LABEL_TEMPLATE), LABELS)


@pytest.fixture(scope="module")
def expected(model, tree):
    """Gives each prompt's labels their probabilities token by token, among the tokens that some label goes on with."""

    def probability(prompt, tokens):
        starts = [tokens[:end] for end in range(len(tokens))]
        product = 1.0
        for start, token, logits in zip(
            starts, tokens, model.logits(model.read([[*prompt, *start] for start in starts])), strict=True
        ):
            allowed = {other[len(start)] for other in tree.tokens.values() if other[: len(start)] == start}
            product *= math.exp(logits[token]) / sum(math.exp(logits[each]) for each in allowed)
        return product

    return [{label: probability(prompt, tree.tokens[label]) for label in LABELS} for prompt in PROMPTS]


def test_the_likeliest_labels_come_first_with_their_probabilities(model, tree, expected):
    for found, whole in zip(label_probabilities(model, tree, model.read(PROMPTS)), expected, strict=True):
        assert sum(whole.values()) == pytest.approx(1)
        assert found == pytest.approx({label: whole[label] for label in found}, rel=1e-4)
        likely = [label for label in sorted(whole, key=whole.get, reverse=True) if whole[label] >= LIKELY]
        assert list(found)[: len(likely)] == likely


def test_no_label_is_listed_while_a_likelier_one_is_left_out(model, tree, expected, monkeypatch):
    monkeypatch.setattr(labels, "LIKELY", 0.9)  # as with a trained model, most labels fall short of it
    for found, whole in zip(label_probabilities(model, tree, model.read(PROMPTS)), expected, strict=True):
        assert list(found) == sorted(whole, key=whole.get, reverse=True)[:5]


def test_scoring_opens_only_the_forks_that_lead_to_the_best_label_or_the_sought_one(model, tree, expected):
    all_found = label_log_probabilities(model, tree, model.read(PROMPTS), sought=["y zq"] * len(PROMPTS))
    for found, whole in zip(all_found, expected, strict=True):
        assert next(iter(found)) == max(whole, key=whole.get)
        assert math.exp(found["y zq"]) == pytest.approx(whole["y zq"], rel=1e-4)
    assert min(map(len, all_found)) < len(LABELS)
