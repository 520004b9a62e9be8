"""Samples the words over which a vocabulary's head is taken backward.

Most words have next to no probability anywhere in a batch, and so next to no gradient. Cut Cross-Entropy (Wijmans and
others, 2024) drops those. Here each word is taken with a chance that follows the size of its gradient, and is scaled by
the inverse of that chance. The likely words are then certain, and the sum is right on average.
"""

import zlib

import numpy as np

from tiletune.engine.backends.protocol import Arithmetic, Backend
from tiletune.engine.backends.weight import Weight
from tiletune.engine.kernels.arrays import Array, Factor, Floats, Ints, Rows
from tiletune.engine.kernels.bfloat16 import rounded, to_float32
from tiletune.engine.kernels.reference import Ops
from tiletune.engine.models.gradients import Parameter

_SHARE = 8  # one word in so many is taken
_LEAST_WORDS = 2048


def sample_size(arithmetic: Arithmetic, vocabulary: int) -> int | None:
    """Returns how many words are sampled, or None if the head is taken backward whole."""
    count = max(_LEAST_WORDS, vocabulary // _SHARE // 256 * 256)
    return count if arithmetic != "bfloat16" and 2 * count <= vocabulary else None


class WordSample:
    """Holds the gradient of some states' logits, for a sample of the words."""

    def __init__(self, dlogits: Array, count: int, ops: Ops, looked_up: Ints | None) -> None:
        """`looked_up` is for a trained table. Those words are certain, so that their other gradient finds its rows."""
        squares = ops.column_sums(dlogits, squared=True)
        if looked_up is not None:
            squares[looked_up] = squares.max()
            self.totals = ops.column_sums(dlogits)  # which only a trained table's gradient needs
        self.words, self.scales = sample_words(squares, count)
        self.dlogits = ops.take_columns(dlogits, self.words, self.scales)

    def usual_state(self, states: Array, ops: Ops) -> Floats:
        """Returns the states' mean, each weighted by the probability of the words that are not certain."""
        certain, left_out = (self.scales == 1).astype(np.float32)[:, None], ops.empty((len(states), 1))
        ops.matmul(self.dlogits, Factor(certain), left_out)  # a state's gradients add up to zero
        weights = np.abs(left_out.T) + np.float32(1e-30)
        return rounded(weights / weights.sum() @ to_float32(states))


def add_table_gradient(table: Parameter, dlogits: Array | list[WordSample], states: Array, backend: Backend) -> None:
    """Adds the gradient of a head's table, from that of its logits: whole, or as samples for consecutive states.

    AdamW moves a rare word at its full rate, and would move it far slower by a gradient that came only now and then. So
    every word gets its whole gradient as if all states were the usual one, and only the difference is sampled.
    """
    if not isinstance(dlogits, list):
        table.add_product(dlogits, states)
        return
    usual = []
    for sample in dlogits:
        own, states = np.split(states, [len(sample.dlogits)])
        usual.append(sample.usual_state(own, backend.ops))
        differences = Weight.plain(to_float32(own) - usual[-1])
        table.add_distinct_rows(Rows(sample.words, backend.matmul(sample.dlogits.T, differences, "weight_gradient")))
    table.add_product(np.stack([sample.totals for sample in dlogits]), np.concatenate(usual))


def sample_words(squares: Floats, count: int) -> tuple[Ints, Floats]:
    """Returns `count` words in order, with their scales, from each word's sum of squared gradients.

    The sample is systematic: evenly spaced points on the running sum of the chances. The first point follows from the
    gradients' bits, so the same batch always gives the same sample.
    """
    sizes = np.sqrt(np.nan_to_num(squares), dtype=np.float64)
    sizes += 1e-9 * sizes.max() or 1  # every word has a chance
    ascending = np.sort(sizes)
    # With the j largest words certain, the others share count − j draws. j is the least for which none gets over 1.
    limits = np.cumsum(ascending)[: -count - 1 : -1] / np.arange(count, 0, -1)
    limit = limits[np.argmax(ascending[: -count - 1 : -1] <= limits)]
    chances = np.minimum(sizes / limit, 1)
    first = (zlib.crc32(squares.data) % 1024 + 0.5) / 1024
    words = np.flatnonzero(np.diff(np.floor(np.cumsum(chances) + first), prepend=0)).astype(np.int32)
    return words, (1 / chances[words]).astype(np.float32)
