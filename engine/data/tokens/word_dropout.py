"""Leaves some words out of each text that is to be labelled, and other ones each time that the text comes.

A model learns a few hundred rows by heart, each by one or two of its words. With words missing, it has to use them all.
"""

from itertools import takewhile

import numpy as np

from tiletune.engine.data.tokens.dataset import Dataset, Example
from tiletune.engine.text.chat import Message
from tiletune.engine.text.tokenizer import Tokenizer

_STREAM = 1  # keeps these random numbers apart from those of the data's order


class WordDropout:
    """Drops each word with a probability. The template's tokens stay, and so do those that all rows start with."""

    def __init__(self, probability: float, dataset: Dataset, tokenizer: Tokenizer, seed: int) -> None:
        self._probability, self._tokenizer, self._seed = probability, tokenizer, seed
        self._first = dataset.summary.shared_prefix_tokens
        one, other = (reversed(tokenizer.encode_prompt([Message("user", text)])) for text in "ab")
        closing = list(takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False)))
        self._closing_tokens = max(1, len(closing))  # the last token is the one that is answered

    def apply(self, examples: list[Example], step: int) -> list[Example]:
        """Returns a step's examples with words left out. Which ones follows from the seed and the step alone."""
        random = np.random.PCG64([self._seed, step, _STREAM])
        return [self._thinned(example, random) for example in examples]

    def _thinned(self, example: Example, random: np.random.PCG64) -> Example:
        text = slice(self._first, max(self._first, example.untrained_opening + 1 - self._closing_tokens))
        starts_a_word = [self._tokenizer.token_bytes(token)[:1].isspace() for token in example.inputs[text].tolist()]
        words = np.cumsum(starts_a_word, dtype=np.int64)  # the number of each token's word
        kept = np.ones(len(example.inputs), bool)
        kept[text] = (random.random_raw(len(words) + 1) / 2**64 >= self._probability)[words]
        return Example(example.inputs[kept], example.targets[kept]) if kept[text].any() else example
