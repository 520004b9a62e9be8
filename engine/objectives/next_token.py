"""Next-token prediction: the mean cross-entropy of the trained tokens."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import ClassVar

import numpy as np

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.data.tokens.dataset import Example
from tiletune.engine.kernels.arrays import Array, Floats, Ints
from tiletune.engine.kernels.bfloat16 import to_float32
from tiletune.engine.models.batch import Batch
from tiletune.engine.models.heads import VocabularyHead
from tiletune.engine.models.model import CausalModel
from tiletune.engine.models.prefixes import PrefixTree
from tiletune.engine.models.word_sample import WordSample, add_table_gradient
from tiletune.engine.objectives.protocol import Objective

LOGITS_AT_ONCE = 26_000_000  # 512 rows of GPT-2's: logits are the largest activation by far


class NextToken(Objective[Example]):
    counts_shared_tokens: ClassVar = True  # towards the most that a pass may have

    def count(self, examples: Sequence[Example]) -> int:
        return sum(example.trained_tokens for example in examples)

    def passes(self, examples: Iterable[Example], most_tokens: int) -> Iterator[list[Example]]:
        """Counts a prefix that several examples share once."""
        group: list[Example] = []
        tree = PrefixTree()
        for example in examples:
            tokens, opening = example.inputs.tolist(), example.untrained_opening
            shared = len(tree.shared_rows(tokens[:opening]))
            room = most_tokens + (0 if self.counts_shared_tokens else shared)
            if group and tree.row_count + len(tokens) - shared > room:
                yield group
                group, tree = [], PrefixTree()
            group.append(example)
            tree.add(tokens, opening)
        if group:
            yield group

    def summed_loss(
        self, model: CausalModel, backend: Backend, examples: Sequence[Example], gradient_scale: float | None = None
    ) -> float:
        return float(one_pass(model, backend, examples, gradient_scale).sum(dtype=np.float64))

    def token_losses(self, model: CausalModel, backend: Backend, examples: Sequence[Example]) -> list[Floats]:
        ends = np.cumsum([example.trained_tokens for example in examples])
        return np.split(one_pass(model, backend, examples, None), ends[:-1])


def one_pass(
    model: CausalModel,
    backend: Backend,
    examples: Sequence[Example],
    gradient_scale: float | None,
    weights_of: Callable[[Floats], Floats] | None = None,
) -> Floats:
    """Returns the loss of each trained token. With a scale, it adds that times the gradient of their sum.

    `weights_of` is given all those losses, and returns each one's weight in the sum.
    """
    batch, table = _batch_of(backend, examples, training=gradient_scale is not None), model.head.words.trained
    targets = np.concatenate([example.targets for example in examples], dtype=np.int32)
    states = model.body.forward(batch)
    losses, dlogits, dstates = _cross_entropy(model.head, batch, states, targets[targets >= 0], gradient_scale or 0)
    if dlogits is None:
        return losses
    if weights_of:  # they go on the narrow factor of each product, so that no logits are made twice
        weights = weights_of(losses)[:, None]
        dstates *= weights
        states = (to_float32(states) * weights).astype(states.dtype)
    if table:
        add_table_gradient(table, dlogits, states, backend)
    del dlogits, states
    model.body.backward(dstates, batch)
    return losses


def _batch_of(backend: Backend, examples: Sequence[Example], *, training: bool) -> Batch:
    """Lays examples out so that the untrained tokens with which they start alike are computed once."""
    tree = PrefixTree()
    placed = [tree.add(example.inputs.tolist(), example.untrained_opening) for example in examples]
    pairs = list(zip(examples, placed, strict=True))
    return Batch(
        backend,
        [example.inputs[place.shared :] for example, place in pairs],
        keys=[place.rows for place in placed] if any(place.shared for place in placed) else None,
        wanted=np.concatenate([place.rows[example.targets >= 0] for example, place in pairs]),
        training=training,
    )


def _cross_entropy(
    head: VocabularyHead, batch: Batch, states: Array, targets: Ints, scale: float
) -> tuple[Floats, Array | list[WordSample] | None, Floats]:
    """Returns each row's loss, and in training the gradients of the logits and the states.

    It goes chunk by chunk. Where the head samples its words, the logits' gradient is a sample for each chunk.
    """
    ops, M, V = batch.ops, len(states), head.words.rows
    chunk_rows = math.ceil(M / math.ceil(M * V / LOGITS_AT_ONCE))
    losses, dstates = np.empty(M, np.float32), ops.empty(states.shape)
    # A trained head that takes no sample needs the gradient of all logits. Another reuses the room of one chunk.
    keeps_all, samples = head.words.trained and not head.sample_size(batch.backend), []
    room = ops.empty((M if keeps_all else chunk_rows, V), for_matmul=True) if batch.training else None
    for first in range(0, M, chunk_rows):
        rows = slice(first, min(first + chunk_rows, M))
        place = rows if keeps_all else slice(rows.stop - first)
        dlogits = None if room is None else room[place]
        losses[rows] = ops.cross_entropy(head.logits(states[rows], batch.backend), targets[rows], dlogits, scale)
        if dlogits is not None and (sample := head.logits_backward(dlogits, batch, out=dstates[rows])):
            samples.append(sample)
    return losses, samples or room, dstates
