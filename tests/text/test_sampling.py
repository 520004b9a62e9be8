import numpy as np
import pytest

from tiletune.engine.generation.sampling import Penalties, Sampling, pick, random_for


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({}, [0.1, 0.6, 0.3]),
        ({"temperature": 0}, [0, 1, 0]),
        ({"temperature": 0.5}, [0.01 / 0.46, 0.36 / 0.46, 0.09 / 0.46]),
        ({"top_p": 0.8}, [0, 2 / 3, 1 / 3]),
        ({"top_p": 0}, [0, 1, 0]),
        ({"top_k": 2}, [0, 2 / 3, 1 / 3]),
        ({"top_k": 2, "top_p": 0.65}, [0, 1, 0]),  # of what top_k leaves
        ({"min_p": 0.2}, [0, 2 / 3, 1 / 3]),
        ({"min_p": 0.3, "temperature": 0.5}, [0, 1, 0]),  # after the temperature
        ({"min_p": 1, "top_k": 2}, [0, 1, 0]),
    ],
)
def test_tokens_come_in_their_shares(options, shares):
    logits, random = np.log(np.float32([0.1, 0.6, 0.3])) + 50, np.random.default_rng(0)
    picks = [pick(logits, Sampling(max_tokens=1, **options), random) for _ in range(4000)]
    assert np.bincount(picks, minlength=3) / 4000 == pytest.approx(shares, abs=0.02)


def released_pick(logits, sampling, random):
    """Draws as release 0.1.0 did: from a running sum over the tokens, which top_p puts in order first."""
    weights = np.exp((logits - logits.max()) / sampling.temperature, dtype=np.float64)
    tokens = np.arange(len(weights))
    if sampling.top_p < 1:
        tokens = np.argsort(-weights, kind="stable")
        tokens = tokens[: np.searchsorted(np.cumsum(weights[tokens]), sampling.top_p * weights.sum()) + 1]
    totals = np.cumsum(weights[tokens])
    return tokens[np.searchsorted(totals, random.random() * totals[-1], side="right")]


@pytest.mark.parametrize("top_p", [1, 0.9])
def test_a_seeds_first_choice_draws_what_the_release_drew(top_p):
    logits = np.random.default_rng(0).normal(0, 2, (200, 1000)).round(1).astype(np.float32)  # with many ties
    logits[:, 250:520] = -np.inf
    sampling = Sampling(max_tokens=1, temperature=0.8, top_p=top_p, seed=7)
    ours, theirs = random_for(sampling), np.random.default_rng(7)
    assert [pick(row, sampling, ours) for row in logits] == [released_pick(row, sampling, theirs) for row in logits]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"frequency_penalty": 0.5}, [3, -2.5, 1, -3]),
        ({"presence_penalty": 0.5}, [3.5, -2.5, 1, -3]),
        ({"repetition_penalty": 2}, [2, -4, 0.5, -3]),
        ({"logit_bias": {3: 10}}, [4, -2, 1, 7]),
    ],
)
def test_penalties_go_by_the_text_and_only_that_of_repetition_by_the_prompt(options, expected):
    penalties, logits = Penalties(Sampling(max_tokens=1, **options), prompt=[2]), np.float32([4, -2, 1, -3]) + 50
    for token in (0, 1, 0):
        penalties.count(token)
    assert penalties.apply(logits).tolist() == expected
    assert logits.tolist() == [54, 48, 51, 47]
