"""Heads, which turn a body's states into what an objective scores."""

from typing import Protocol

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.kernels.arrays import Array, Floats
from tiletune.engine.models.batch import Batch
from tiletune.engine.models.layers import Embedding, Layer


class Head(Protocol):
    def layers(self) -> list[Layer]: ...


class VocabularyHead(Head):
    """Gives each state a logit for every token. Its table may be `tied` to the body's embedding."""

    def __init__(self, tokens: Embedding, *, tied: bool) -> None:
        self.words = tokens if tied else Embedding("lm_head", tokens.rows, tokens.width, quantizable=tokens.quantizable)
        self.words.is_head = True

    def layers(self) -> list[Layer]:
        return [self.words]

    def logits(self, states: Array, backend: Backend, *, decoding: bool = False) -> Floats:
        """Returns (states, tokens), up to a shift of each state's logits, which softmax ignores."""
        return backend.matmul(states, self.words.table.T, "forward", decoding=decoding)

    def logits_backward(self, dlogits: Array, batch: Batch, out: Floats) -> None:
        """Writes the gradient of the states. The caller adds the table's, once it has the gradient of all logits."""
        batch.backend.matmul(dlogits, self.words.table, "input_gradient", out=out)
