"""From logits to the next token."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from tiletune.engine.kernels.arrays import Array, Floats
from tiletune.engine.record import Record
from tiletune.engine.text.tools import Tools

_BLOCK_TOKENS = 256  # a draw finds its block first, which saves a running sum over the whole vocabulary


class Calling(Record):
    """Says which calls a reply may make."""

    tools: Tools  # with none, it may not even begin one
    is_required: bool = False
    is_parallel: bool = True
    as_text: bool = False  # whether the calls are given in the text, as `calls_answer` spells them


class Sampling(Record):
    """Says how a text's tokens are chosen, and where the text ends."""

    max_tokens: int
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0  # none is cut if this is 0 or less
    min_p: float = 0.0  # the share of the likeliest token's probability that another needs
    seed: int | None = None
    stop: tuple[str, ...] = ()
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    repetition_penalty: float = 1.0
    logit_bias: dict[int, float] = {}  # noqa: RUF012 (pydantic copies a default)
    json_schema: dict[str, Any] | None = None
    calling: Calling | None = None
    logprobs: bool = True  # a text that needs none is a little faster without
    top_logprobs: int = 0  # how many of the likeliest tokens each piece lists


class Penalties:
    """Applies a text's penalties and biases, by the tokens that it has so far."""

    def __init__(self, sampling: Sampling, prompt: Sequence[int] = ()) -> None:
        self._sampling = sampling
        self._counts: Counter[int] = Counter()
        self._seen = set(prompt) if sampling.repetition_penalty != 1 else set()

    def count(self, token: int) -> None:
        self._counts[token] += 1
        self._seen.add(token)

    def apply(self, logits: Floats) -> Floats:
        """Returns the logits to draw from, and leaves the given ones as they are."""
        sampling = self._sampling
        penalises_counts = sampling.frequency_penalty or sampling.presence_penalty
        if not penalises_counts and not sampling.logit_bias and sampling.repetition_penalty == 1:
            return logits
        # A model's logits are known only up to a shift, and this penalty goes by their signs. So their mean is 0 here.
        logits = logits - np.float32(logits.mean())
        if sampling.repetition_penalty != 1:
            seen, factor = list(self._seen), sampling.repetition_penalty
            logits[seen] *= np.where(logits[seen] > 0, 1 / factor, factor)
        if penalises_counts:
            counts = np.array(list(self._counts.values()))
            logits[list(self._counts)] -= counts * sampling.frequency_penalty + sampling.presence_penalty
        logits[list(sampling.logit_bias)] += list(sampling.logit_bias.values())
        return logits


def random_for(sampling: Sampling, choice: int = 0) -> np.random.Generator:
    """Returns the random numbers for one of a prompt's texts. Under one seed, each choice has its own."""
    seed = None if sampling.seed is None else sampling.seed % 2**64
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(choice,) if choice else ()))


def pick(logits: Floats, sampling: Sampling, random: np.random.Generator) -> int:
    """Draws the next token, or takes the likeliest at a temperature of zero. A logit of -inf is never drawn."""
    if sampling.temperature < 1e-6:
        return int(logits.argmax())
    weights = np.exp((logits - logits.max()) / sampling.temperature)
    if sampling.top_p == 1 and sampling.top_k <= 0:
        return _draw(weights * (weights >= sampling.min_p) if sampling.min_p else weights, random.random())
    ranked = _likeliest(weights, sampling)
    ranked = ranked[ranked >= sampling.min_p]
    rank = _draw(ranked, random.random())
    # Only the weights were sorted, which is several times as fast. Equal ones rank in the order of their tokens.
    equals = np.flatnonzero(weights == ranked[rank])
    return int(equals[np.count_nonzero(ranked[:rank] == ranked[rank])])


def log_total(logits: Floats) -> float:
    """Returns what to subtract from each logit to get its log-probability."""
    largest = logits.max()
    return float(largest) + float(np.log(np.exp(logits - largest).sum()))


def top_tokens(logits: Floats, count: int) -> list[int]:
    """Returns the likeliest tokens, the best first, without those that are ruled out."""
    if not count:
        return []
    least = np.sort(logits)[-count:][0]
    tokens = np.flatnonzero((logits >= least) & np.isfinite(logits))
    return [int(token) for token in tokens[np.argsort(-logits[tokens], kind="stable")][:count]]


def _likeliest(weights: Floats, sampling: Sampling) -> Floats:
    """Returns the weights that `top_k` and then `top_p` leave, the largest first."""
    if sampling.top_k > 0:
        ranked = np.sort(weights)[::-1][: sampling.top_k]
        total = ranked.sum(dtype=np.float64)
    else:
        # Tokens below this weight together have less than the share that is cut, so they need no sorting.
        total = weights.sum(dtype=np.float64)
        ranked = np.sort(weights[weights >= (1 - sampling.top_p) * total / len(weights) / 2])[::-1]
    return ranked[: np.searchsorted(np.cumsum(ranked, dtype=np.float64), sampling.top_p * total) + 1]


def _draw(weights: Floats, share: float) -> int:
    """Returns the index at which the running sum of the weights passes a share of their total."""
    starts = np.arange(0, len(weights), _BLOCK_TOKENS)
    block, share = _locate(np.add.reduceat(weights, starts, dtype=np.float64), share)
    start = block * _BLOCK_TOKENS
    return start + _locate(weights[start : start + _BLOCK_TOKENS], share)[0]


def _locate(weights: Array, share: float) -> tuple[int, float]:
    """Returns the weight's index in which a share of the total falls, and the share of that weight that is passed."""
    totals = np.cumsum(weights, dtype=np.float64)
    point = min(share * totals[-1], np.nextafter(totals[-1], 0))
    index = int(np.searchsorted(totals, point, side="right"))
    return index, (point - (totals[index - 1] if index else 0)) / weights[index]
