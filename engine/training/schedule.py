"""Which examples and which learning rate each step gets. Both follow from the step's number alone."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiletune.engine.data.tokens.dataset import Dataset, Examples
from tiletune.engine.data.tokens.word_dropout import WordDropout
from tiletune.engine.tasks.registry import type_of
from tiletune.engine.text.tokenizer import Tokenizer
from tiletune.engine.training.spec import Hyperparameters, RunSpec


def steps_per_epoch(sequences: int, batch_size: int, accumulation: int) -> int:
    return math.ceil(sequences / (batch_size * accumulation))


def total_steps(h: Hyperparameters, sequences: int) -> int:
    return h.max_steps or h.n_epochs * steps_per_epoch(sequences, h.batch_size, h.gradient_accumulation_steps)


def learning_rate(h: Hyperparameters, step: int, total: int) -> float:
    """Returns a step's rate, counting from 1. It peaks as the warm-up ends, and would be zero after the last step."""
    if step <= h.warmup_steps:
        return h.learning_rate * step / h.warmup_steps
    done = (step - 1 - h.warmup_steps) / (total - h.warmup_steps)
    shares = {"constant": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
    return h.learning_rate * shares[h.lr_schedule]


def order_of(examples: int, seed: int, epoch: int) -> NDArray[np.int64]:
    """Returns an epoch's shuffled order."""
    # numpy promises a bit generator's raw stream for all releases, but not what `permutation` makes of it.
    return np.argsort(np.random.PCG64([seed, epoch]).random_raw(examples), kind="stable")


class Batches:
    """Deals a split's examples to the steps. An epoch's last batch may be short."""

    def __init__(
        self, split: Examples, h: Hyperparameters, shuffle: bool, seed: int, dropout: WordDropout[Any] | None = None
    ) -> None:
        self._split, self._shuffle, self._seed, self._dropout = split, shuffle, seed, dropout
        self._size = h.batch_size * h.gradient_accumulation_steps
        self._per_epoch = steps_per_epoch(len(split), h.batch_size, h.gradient_accumulation_steps)
        self._epoch, self._order = -1, np.arange(len(split))

    def at(self, step: int) -> list[Any]:
        epoch, batch = divmod(step - 1, self._per_epoch)
        if self._shuffle and epoch != self._epoch:
            self._epoch, self._order = epoch, order_of(len(self._split), self._seed, epoch)
        indices = self._order[batch * self._size : (batch + 1) * self._size]
        examples = [self._split[index] for index in indices.tolist()]
        return self._dropout.apply(examples, step) if self._dropout else examples


def batches_for(spec: RunSpec, dataset: Dataset, tokenizer: Tokenizer, examples: Examples) -> Batches:
    h, kind = spec.hyperparameters, type_of(dataset.task).dropout
    dropout = kind(h.word_dropout, dataset, tokenizer, spec.seed) if kind and h.word_dropout else None
    return Batches(examples, h, spec.shuffle, spec.seed, dropout)
