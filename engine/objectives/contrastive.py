"""The loss of a search: each query is to be nearer to its own passage than to the others of its step.

These are the in-batch negatives of Henderson and others (2017). A passage that several queries share is read once, and
none that answers a query anywhere in the file counts against it.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.data.tokens.dataset import Labelled
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.models.model import PooledModel
from tiletune.engine.objectives.pooled import EncoderLoss, TextSums

SHARPNESS = 20.0  # by which the cosines are multiplied before the softmax
_RULED_OUT = -1e4


class Pair(NamedTuple):
    """Describes an example whose inputs are a query's tokens and then its passage's."""

    query_tokens: int
    passage: int  # a number that equal passages share
    answers: frozenset[int]  # all the passages that the file gives this query


class ContrastiveLoss(EncoderLoss):
    def passes(self, examples: Iterable[Labelled], most_tokens: int) -> Iterator[list[Labelled]]:
        yield list(examples)  # which `TextSums` divides

    def summed_loss(
        self, model: PooledModel, backend: Backend, examples: Sequence[Labelled], gradient_scale: float | None = None
    ) -> float:
        passages = {pair.passage: inputs[pair.query_tokens :] for inputs, pair in examples}
        texts = [*passages.values(), *(inputs[: pair.query_tokens] for inputs, pair in examples)]
        read = TextSums(model.body, backend, texts, self._use, training=gradient_scale is not None)
        vectors, numbers = unit(read.sums), list(passages)
        keys, queries = np.split(vectors, [len(passages)])
        logits = np.float32(SHARPNESS) * queries @ keys.T
        for row, (_, pair) in zip(logits, examples, strict=True):
            row[[number in pair.answers and number != pair.passage for number in numbers]] = _RULED_OUT
        targets, dlogits = np.array([numbers.index(pair.passage) for _, pair in examples], np.int32), logits.copy()
        losses = backend.ops.cross_entropy(logits, targets, dlogits, SHARPNESS * (gradient_scale or 0))
        if gradient_scale is not None:
            dvectors = np.concatenate([dlogits.T @ queries, dlogits @ keys])
            along = (dvectors * vectors).sum(axis=1, keepdims=True)
            read.backward((dvectors - along * vectors) / _lengths(read.sums))
        return float(losses.sum(dtype=np.float64))


def unit(vectors: Floats) -> Floats:
    return vectors / _lengths(vectors)


def _lengths(vectors: Floats) -> Floats:
    return np.asarray(np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-12)))
