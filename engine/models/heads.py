"""Heads, which turn a body's states into what an objective scores."""

from typing import Protocol

import numpy as np

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.backends.weight import Weight
from tiletune.engine.kernels.arrays import Array, Floats
from tiletune.engine.models.batch import Batch
from tiletune.engine.models.gradients import Parameter
from tiletune.engine.models.layers import Embedding, Layer
from tiletune.engine.models.word_sample import WordSample, sample_size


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

    def sample_size(self, backend: Backend) -> int | None:
        return sample_size(backend.arithmetic, self.words.rows)

    def logits_backward(self, dlogits: Array, batch: Batch, out: Floats) -> WordSample | None:
        """Writes the gradient of the states, and returns the sample of words that it took, if it took one.

        The caller adds the table's gradient, once it has that of all logits.
        """
        table, sample = self.words.table, None
        if count := self.sample_size(batch.backend):
            sample = WordSample(dlogits, count, batch.ops, batch.tokens if self.words.trained else None)
            dlogits, table = sample.dlogits, table.part(sample.words)
        batch.backend.matmul(dlogits, table, "input_gradient", out=out)
        return sample


class PooledHead(Head):
    """Gives each vector of an encoder's, which is a text's or a token's, its task's outputs.

    A base model has no such tensors, and LoRA trains them too. So they are no layer's, and have a file of their own.
    """

    def __init__(self) -> None:
        self.parameters: dict[str, Parameter] = {}

    def layers(self) -> list[Layer]:
        return []

    def make(self, labels: int, width: int, backend: Backend) -> None:
        """Gives the head its tensors, which start at zero."""
        shapes = {"weight": (labels, width), "bias": (labels,)}
        self.parameters = {name: Parameter(np.zeros(shape, np.float32), backend) for name, shape in shapes.items()}

    def logits(self, vectors: Floats, backend: Backend) -> Floats:
        weight, bias = self.parameters["weight"].values, self.parameters["bias"].values
        return backend.matmul(vectors, Weight.plain(weight).T, "forward", bias=bias)

    def logits_backward(self, dlogits: Floats, vectors: Floats, backend: Backend) -> Floats:
        """Adds to the head's gradient, and returns that of the vectors."""
        self.parameters["weight"].add_product(dlogits, vectors)
        self.parameters["bias"].add_dense(dlogits.sum(axis=0))
        return backend.matmul(dlogits, Weight.plain(self.parameters["weight"].values, is_head=True), "input_gradient")
