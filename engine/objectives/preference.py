"""The loss of the task `preference`, which is Direct Preference Optimization (Rafailov and others, 2023).

A pair's lead is the log-probability of its chosen reply, less that of its rejected one. Its loss is
−log sigmoid(beta · (lead − reference)), where the reference is its lead under the model that the run started from.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.data.tokens.dataset import Example
from tiletune.engine.data.tokens.pairs import halves
from tiletune.engine.kernels.arrays import Floats, Ints
from tiletune.engine.models.model import CausalModel
from tiletune.engine.models.prefixes import PrefixTree
from tiletune.engine.objectives.next_token import one_pass
from tiletune.engine.objectives.protocol import Objective

BETA = 0.1  # the paper's


class Pair(NamedTuple):
    """Holds a pair as it is stored, with the starting model's lead."""

    stored: Example
    reference: float = 0.0

    @property
    def inputs(self) -> Ints:
        return self.stored.inputs

    @property
    def trained_tokens(self) -> int:
        return self.stored.trained_tokens


class PreferenceLoss(Objective[Pair]):
    def __init__(self, beta: float = BETA) -> None:
        self._beta = beta

    def count(self, examples: Sequence[Pair]) -> int:
        return len(examples)

    def passes(self, examples: Iterable[Pair], most_tokens: int) -> Iterator[list[Pair]]:
        """Keeps both replies of a pair in one pass, and counts a prefix that several sequences share once."""
        group: list[Pair] = []
        tree = PrefixTree()
        for pair in examples:
            if _rows_with(pair, tree) > most_tokens and group:
                yield group
                group, tree = [], PrefixTree()
                _rows_with(pair, tree)
            group.append(pair)
        if group:
            yield group

    def summed_loss(
        self, model: CausalModel, backend: Backend, examples: Sequence[Pair], gradient_scale: float | None = None
    ) -> float:
        sequences, lengths = _sequences(examples)
        references = np.array([pair.reference for pair in examples])

        def rewards(losses: Floats) -> NDArray[np.float64]:
            return np.asarray(self._beta * (leads(_sums(losses, lengths)) - references))

        def weights_of(losses: Floats) -> Floats:
            slopes = self._beta * np.exp(-np.logaddexp(0, rewards(losses)))
            return np.repeat(np.outer(slopes, [1, -1]).ravel(), lengths).astype(np.float32)

        losses = one_pass(model, backend, sequences, gradient_scale, weights_of)
        return float(np.logaddexp(0, -rewards(losses)).sum())

    def token_losses(self, model: CausalModel, backend: Backend, examples: Sequence[Pair]) -> list[Floats]:
        """Returns two losses for each pair: those of its chosen and its rejected reply, each over all its tokens."""
        sequences, lengths = _sequences(examples)
        return list(_sums(one_pass(model, backend, sequences, None), lengths))


def leads(reply_losses: Floats) -> NDArray[np.float64]:
    """Returns each pair's lead, from the (pairs, 2) losses of its replies."""
    return reply_losses[:, 1].astype(np.float64) - reply_losses[:, 0]


def _rows_with(pair: Pair, tree: PrefixTree) -> int:
    for half in halves(pair.stored):
        tree.add(half.inputs.tolist(), half.untrained_opening)
    return tree.row_count


def _sequences(pairs: Sequence[Pair]) -> tuple[list[Example], list[int]]:
    """Returns each pair's two sequences, and the lengths of their replies."""
    sequences = [half for pair in pairs for half in halves(pair.stored)]
    return sequences, [sequence.trained_tokens for sequence in sequences]


def _sums(losses: Floats, lengths: list[int]) -> Floats:
    """Adds the tokens' losses up to (pairs, 2). They are rounded as the reference is stored."""
    sums = np.add.reduceat(losses, np.cumsum([0, *lengths[:-1]]), dtype=np.float64)
    return np.asarray(sums, np.float32).reshape(-1, 2)
