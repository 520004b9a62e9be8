"""Chooses among a closed set of labels, and gives each its probability.

The labels' tokens form a tree. Where it forks, the model's softmax is taken over the tokens that go on to some label,
and a label's probability is the product of those at its forks. So the probabilities of all labels sum to 1, and
neither the tokens after a label's last fork nor the whole vocabulary's logits are ever computed.
"""

import heapq
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tiletune.engine.errors import NotFiniteOutputError
from tiletune.engine.generation.cache import Cache, CachedModel
from tiletune.engine.kernels.bfloat16 import to_float32
from tiletune.engine.models.calibration import Calibration
from tiletune.engine.text.task import reply_tokens
from tiletune.engine.text.tokenizer import Tokenizer

LIKELY = 0.01  # every label with at least this probability is listed
LEAST_LISTED = 5  # and so are this many of the likeliest


@dataclass(frozen=True)
class _Node:
    """Stands for a fork of the tree, or for the one label that is left."""

    labels: tuple[str, ...]  # those below it
    edge: tuple[int, ...]  # the tokens that lead to it from the fork above
    children: dict[int, "_Node"] = field(default_factory=dict)  # by the first tokens of their edges


class LabelTree:
    """Holds the labels' tokens, as a model is trained to write them."""

    def __init__(self, tokenizer: Tokenizer, labels: Sequence[str]) -> None:
        self.tokens = {label: reply_tokens(tokenizer, label) for label in labels}
        self.telling_tokens: dict[str, int] = {}  # how many of a label's first tokens tell it from all others
        self.root = self._grow(tuple(labels), 0)

    def _grow(self, labels: tuple[str, ...], start: int) -> _Node:
        """Returns the node for some labels, whose tokens agree before `start`."""
        spellings = [self.tokens[label] for label in labels]
        differing = (at for at, column in enumerate(zip(*spellings, strict=False)) if len(set(column)) > 1)
        fork = next(differing, None)
        if fork is None:  # labels that the tokenizer cannot tell apart all go to the commonest of them
            self.telling_tokens |= dict.fromkeys(labels, start + 1)
            return _Node(labels[:1], ())
        groups: dict[int, list[str]] = {}
        for label, spelling in zip(labels, spellings, strict=True):
            groups.setdefault(spelling[fork], []).append(label)
        children = {token: self._grow(tuple(group), fork) for token, group in groups.items()}
        return _Node(labels, spellings[0][start:fork], children)


class _Branch(NamedTuple):
    """Holds a fork that has not been computed yet."""

    node: _Node
    log_probability: float
    above: Cache  # the sequence up to the fork above


class _Search:
    """Looks for one prompt's likeliest labels. None below a fork is likelier than the fork, so few are opened."""

    def __init__(self, count: int, least_log_probability: float, sought: str | None) -> None:
        self._count, self._least, self._sought = count, least_log_probability, sought
        self.found: dict[str, float] = {}  # log-probabilities
        self._closed: list[_Branch] = []

    def add(self, node: _Node, log_probability: float, above: Cache) -> None:
        if node.children:
            self._closed.append(_Branch(node, log_probability, above))
        else:
            self.found[node.labels[0]] = log_probability

    def take_next(self) -> list[_Branch]:
        """Returns the forks to open now: those that may hide one of the best labels, or one that is asked for."""
        best = heapq.nlargest(self._count, [*self.found.values(), *(each.log_probability for each in self._closed)])
        taken: list[_Branch] = []
        branches, self._closed = self._closed, []
        for branch in branches:
            is_due = branch.log_probability >= min(best[-1], self._least) or self._sought in branch.node.labels
            (taken if is_due else self._closed).append(branch)
        return taken


def label_log_probabilities(
    model: CachedModel,
    tree: LabelTree,
    caches: Sequence[Cache],
    *,
    count: int = 1,
    likely: float = 1.0,
    sought: Sequence[str | None] | None = None,
    should_stop: Callable[[], object] = lambda: False,
) -> list[dict[str, float]]:
    """Returns the log-probabilities of some labels after each prompt, with the `count` likeliest of all first.

    Among them are also every label whose probability is at least `likely`, and the prompt's own `sought` label.
    """
    searches = [_Search(count, math.log(likely), label) for label in sought or [None] * len(caches)]
    for search, cache in zip(searches, caches, strict=True):
        search.add(tree.root, 0.0, cache)
    while opened := [(search, branch) for search in searches for branch in search.take_next()]:
        moving = [branch for _, branch in opened if branch.node.edge]  # only the root can have no edge
        moved = iter(model.extend([b.above for b in moving], [b.node.edge for b in moving], should_stop))
        for search, (node, log_probability, above) in opened:
            cache = next(moved) if node.edge else above
            for child, share in zip(node.children.values(), _log_softmax(model, cache, node), strict=True):
                search.add(child, log_probability + share, cache)
    return [dict(sorted(search.found.items(), key=lambda item: (-item[1], item[0]))) for search in searches]


def label_probabilities(
    model: CachedModel, tree: LabelTree, caches: Sequence[Cache], should_stop: Callable[[], object] = lambda: False
) -> list[dict[str, float]]:
    """Returns the likeliest labels after each prompt with their calibrated probabilities, the best first."""
    found = label_log_probabilities(model, tree, caches, count=LEAST_LISTED, likely=LIKELY, should_stop=should_stop)
    return [listed(*each, model.model.calibration) for each in zip(found, distances(model, caches), strict=True)]


def listed(
    log_probabilities: Mapping[str, float], distance: float, calibration: Calibration | None
) -> dict[str, float]:
    """Returns the probabilities of the labels that are worth showing. They come with the best first."""
    own = {
        label: math.exp(log_probability)
        for place, (label, log_probability) in enumerate(log_probabilities.items())
        if place < LEAST_LISTED or log_probability >= math.log(LIKELY)
    }
    return calibration.probabilities(own, distance) if calibration else own


def distances(model: CachedModel, caches: Sequence[Cache]) -> list[float]:
    """Returns how far from the training rows each prompt is."""
    if not (calibration := model.model.calibration) or not caches:
        return [0.0] * len(caches)
    return calibration.distances(np.stack([to_float32(cache.states[-1]) for cache in caches]))


def _log_softmax(model: CachedModel, cache: Cache, fork: _Node) -> list[float]:
    """Returns the log-probabilities of a fork's children."""
    rows = model.model.head.words.table.rows(np.array(list(fork.children), np.int32))
    logits = (rows * to_float32(cache.states[-1])).sum(axis=1, dtype=np.float64)
    if not np.isfinite(logits).all():
        raise NotFiniteOutputError
    shares: list[float] = (logits - np.logaddexp.reduce(logits)).tolist()
    return shares
