"""Requests that join and leave a running batch, within its bounds."""

from collections import defaultdict

import numpy as np
import pytest

from tests import tiny
from tiletune.engine.errors import SettingError
from tiletune.engine.generation.cache import CachedModel
from tiletune.engine.generation.decode import generate
from tiletune.engine.generation.decoder import Bounds, Decoder, LabelDecoder, Request
from tiletune.engine.generation.labels import LabelTree, label_probabilities
from tiletune.engine.generation.sampling import Sampling
from tiletune.engine.models.weights import Weights, load_model
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.spec import Host


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.write_model(tmp_path_factory.mktemp("decoder") / "model", "llama", max_position_embeddings=2048)


@pytest.fixture(scope="module")
def tokenizer(folder):
    return load_tokenizer(folder)


@pytest.fixture
def model(folder, monkeypatch):
    """Notes in `passes` how many tokens each pass computes."""
    backend = choose_backend(Host())
    cached = CachedModel(load_model(Weights(folder), backend)[0], backend)
    cached.passes, forward = [], cached._forward

    def counted(batch):
        cached.passes.append(len(batch.tokens))
        return forward(batch)

    monkeypatch.setattr(cached, "_forward", counted)
    return cached


def request(prompts, tokens, choices=1, **options):
    """Returns a request whose texts all have that many tokens."""
    return Request(prompts, Sampling(max_tokens=tokens, logit_bias={2: -100}, **options), choices)


def finish(decoder, model):
    """Returns each step's outcomes, up to the first step that neither computes nor returns anything."""
    steps = []
    while True:
        passes, outcomes = len(model.passes), decoder.step()
        if not outcomes and len(model.passes) == passes:
            return steps
        steps.append(outcomes)


def pieces_of(steps, asked):
    return [piece for outcomes in steps for piece in outcomes.get(asked, [])]


def test_a_request_joins_a_running_batch_and_gets_what_it_would_alone(model, tokenizer):
    long_prompt = np.random.default_rng(0).integers(3, 419, 700).tolist()
    first = request([[40, 41]], 12, seed=1, top_k=5, top_logprobs=2)
    second = request([long_prompt], 4, temperature=0, frequency_penalty=1)
    decoder = Decoder(model, tokenizer)
    decoder.add(first)
    steps = [decoder.step(), decoder.step()]
    decoder.add(second)
    steps += finish(decoder, model)
    assert [len(outcomes) for outcomes in steps] == [1] * 4 + [2] * 4 + [1] * 4  # the first never waits for the prompt
    assert model.passes.count(2) == 1 + 3  # the first prompt, and the steps that the two shared
    for asked in (first, second):
        assert pieces_of(steps, asked) == list(generate(model, tokenizer, model.read(asked.prompts), asked.sampling))


def test_choices_share_their_prompt_and_differ_under_one_seed(model, tokenizer):
    asked, decoder = request([[40] * 30], 6, choices=3, seed=1), Decoder(model, tokenizer)
    decoder.add(asked)
    tokens = defaultdict(tuple)
    for piece in pieces_of(finish(decoder, model), asked):
        tokens[piece.choice] += (piece.token,)
    assert model.passes == [30, 3, 3, 3, 3, 3]
    assert len(set(tokens.values())) == 3
    alone = generate(model, tokenizer, model.read(asked.prompts), asked.sampling)
    assert tokens[0] == tuple(piece.token for piece in alone)


def test_a_long_start_that_prompts_share_is_read_once(model, tokenizer):
    decoder = Decoder(model, tokenizer)
    for last in range(50, 58):
        decoder.add(request([[40] * 512 + [last]], 1))
    finish(decoder, model)
    assert sum(model.passes) == 512 + 8


def test_texts_past_the_bounds_wait_and_one_request_leaves_room_for_another(model, tokenizer):
    decoder = Decoder(model, tokenizer, Bounds(texts=4, texts_of_a_request=3))
    many, few = request([[40]], 2, choices=6), request([[41]], 2, choices=2)
    decoder.add(many)
    steps = [decoder.step()]
    decoder.add(few)
    steps += finish(decoder, model)
    counts = [(len(outcomes.get(many, [])), len(outcomes.get(few, []))) for outcomes in steps]
    assert counts == [(3, 0), (3, 1), (2, 2), (3, 1), (1, 0)]


@pytest.mark.parametrize("bound", [{"cached_tokens": 520}, {"cache_bytes": 520 * 384}], ids=["tokens", "bytes"])
def test_the_cache_keeps_its_bound_and_every_text_ends(model, tokenizer, bound):
    """A token has 24 keys and 24 values in each of two blocks, and so takes 384 bytes."""
    asked = request([[40], [41], [42], [43]], 300)
    decoder, held, most = Decoder(model, tokenizer, Bounds(**bound)), {}, 0
    decoder.add(asked)
    pieces = pieces_of(finish(decoder, model), asked)
    for piece in pieces:
        held[piece.prompt] = 0 if piece.finish_reason else 1 + piece.tokens
        most = max(most, sum(sorted(held.values())[:-1]))
    assert 2 * 257 < most <= 520 + 2  # past two texts' reserves, and within one step's tokens of the bound
    assert len(pieces) == 4 * 300


def test_texts_that_run_on_leave_room_for_a_new_one(model, tokenizer):
    decoder = Decoder(model, tokenizer, Bounds(cached_tokens=900))
    decoder.add(request([[40], [41]], 1_000_000))
    for _ in range(950):
        decoder.step()
    short = request([[42]], 3)
    decoder.add(short)
    assert len(pieces_of([decoder.step() for _ in range(3)], short)) == 3


def test_a_request_that_leaves_in_its_prompt_is_read_no_further(model, tokenizer):
    asked, decoder = request([[40] * 2000], 5), Decoder(model, tokenizer)
    decoder.add(asked)
    assert decoder.step() == {}
    decoder.remove(asked)
    assert (finish(decoder, model), model.passes) == ([], [256])


def test_a_request_that_fails_leaves_the_others_running(model, tokenizer):
    impossible = {"type": "array", "minItems": 1, "maxItems": 0}
    good, bad, decoder = request([[40]], 3), request([[41]], 3, 2, json_schema=impossible), Decoder(model, tokenizer)
    decoder.add(bad)
    decoder.add(good)
    steps = finish(decoder, model)
    assert [type(outcomes[bad]) for outcomes in steps if bad in outcomes] == [SettingError]
    assert len(pieces_of(steps, good)) == 3


def test_labels_of_requests_that_wait_together_are_found_together(model, tokenizer):
    tree, prompts = LabelTree(tokenizer, ["yes", "no", "Maybe"]), [[40, 41, 42], [40, 41, 43], [50]]
    decoder = LabelDecoder(model, tokenizer, tree)
    for prompt in prompts:
        decoder.add(Request([prompt], Sampling(max_tokens=1)))
    (outcomes,) = finish(decoder, model)
    assert model.passes == [5]
    found = [pieces[0].label_probabilities for pieces in outcomes.values()]
    assert found == label_probabilities(model, tree, model.read(prompts))


def test_a_prompt_must_leave_room_for_the_tokens_that_tell_the_labels_apart(model, tokenizer):
    tree = LabelTree(tokenizer, ["x_2/1", "x_2/7"])
    decoder = LabelDecoder(model, tokenizer, tree)
    room = 2048 - tree.telling_tokens["x_2/1"]
    assert room < 2046
    decoder.add(Request([[40] * room], Sampling(max_tokens=1)))
    with pytest.raises(SettingError, match=f"at most {room:,}"):
        decoder.add(Request([[40] * (room + 1)], Sampling(max_tokens=1)))


def test_log_probabilities_are_the_models_own(model, tokenizer):
    caches = model.read([[40, 41]])
    logits = model.logits(caches)[0].astype(np.float64)
    expected = logits - np.logaddexp.reduce(logits)
    sampling = Sampling(max_tokens=1, temperature=0.3, logit_bias={60: 100}, top_logprobs=3)
    (piece,) = generate(model, tokenizer, caches, sampling)
    assert (piece.token, piece.logprob) == (tokenizer.token_bytes(60), pytest.approx(expected[60], abs=1e-5))
    best = np.argsort(-expected)[:3]
    assert list(piece.top_logprobs) == [(tokenizer.token_bytes(t), pytest.approx(expected[t], abs=1e-5)) for t in best]
