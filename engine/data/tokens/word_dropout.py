"""Leaves some words out of each text that is to be labelled, and other ones each time that the text comes.

A model learns a few hundred rows by heart, each by one or two of its words. With words missing, it has to use them all.
"""

from abc import ABC, abstractmethod
from itertools import takewhile
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from tiletune.engine.data.tokens.dataset import Dataset, Example, Ints, Labelled
from tiletune.engine.text.chat import Message
from tiletune.engine.text.tokenizer import Tokenizer

E = TypeVar("E")
_STREAM = 1  # keeps these random numbers apart from those of the data's order


class WordDropout(ABC, Generic[E]):
    """Drops each word with a probability."""

    def __init__(self, probability: float, dataset: Dataset, tokenizer: Tokenizer, seed: int) -> None:
        self._probability, self._tokenizer, self._seed = probability, tokenizer, seed

    def apply(self, examples: list[E], step: int) -> list[E]:
        """Returns a step's examples with words left out. Which ones follows from the seed and the step alone."""
        random = np.random.PCG64([self._seed, step, _STREAM])
        return [self._thinned(example, random) for example in examples]

    @abstractmethod
    def _thinned(self, example: E, random: np.random.PCG64) -> E: ...

    def _kept(self, tokens: Ints, random: np.random.PCG64) -> NDArray[np.bool_]:
        starts_a_word = [self._tokenizer.token_bytes(token)[:1].isspace() for token in tokens.tolist()]
        words = np.cumsum(starts_a_word, dtype=np.int64)  # the number of each token's word
        return (random.random_raw(len(words) + 1) / 2**64 >= self._probability)[words]


class TextDropout(WordDropout[Labelled]):
    def _thinned(self, example: Labelled, random: np.random.PCG64) -> Labelled:
        kept = self._kept(example.inputs, random)
        return Labelled(example.inputs[kept], example.label) if kept.any() else example


class PromptDropout(WordDropout[Example]):
    """Keeps the template's tokens, and those that all rows start with."""

    def __init__(self, probability: float, dataset: Dataset, tokenizer: Tokenizer, seed: int) -> None:
        super().__init__(probability, dataset, tokenizer, seed)
        self._first = dataset.summary.shared_prefix_tokens
        one, other = (reversed(tokenizer.encode_prompt([Message("user", text)])) for text in "ab")
        closing = list(takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False)))
        self._closing_tokens = max(1, len(closing))  # the last token is the one that is answered

    def _thinned(self, example: Example, random: np.random.PCG64) -> Example:
        text = slice(self._first, max(self._first, example.untrained_opening + 1 - self._closing_tokens))
        kept = np.ones(len(example.inputs), bool)
        kept[text] = self._kept(example.inputs[text], random)
        return Example(example.inputs[kept], example.targets[kept]) if kept[text].any() else example
