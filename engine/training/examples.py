"""What a run trains on, and towards which objective."""

import zlib
from collections.abc import Mapping
from typing import Protocol

from tiletune.engine.data.tokens.dataset import Dataset, Example, Split
from tiletune.engine.generation.labels import LabelTree
from tiletune.engine.objectives.label import LabelLoss
from tiletune.engine.objectives.next_token import NextToken
from tiletune.engine.objectives.protocol import Objective
from tiletune.engine.text.tokenizer import Tokenizer

# A label is spelled to its end in this share of its rows, or in about this many if that is more.
_WHOLE_SHARE, _WHOLE_ROWS = 0.4, 24


class Examples(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Example: ...


class _ShortenedLabels(Examples):
    """Ends many rows at the token that tells their label from all others.

    The rest of a label teaches nothing about the text, yet in a file of short texts it can be a quarter of all tokens.
    The other rows teach its spelling, which only a program that decodes freely needs.
    """

    def __init__(self, split: Split, tree: LabelTree, counts: Mapping[str, int]) -> None:
        self._split = split
        self._by_tokens = {
            tokens: (tree.telling_tokens[label], max(_WHOLE_SHARE, _WHOLE_ROWS / max(1, counts[label])))
            for label, tokens in tree.tokens.items()
        }

    def __len__(self) -> int:
        return len(self._split)

    def __getitem__(self, index: int) -> Example:
        example = self._split[index]
        start = example.untrained_opening
        telling_tokens, whole_share = self._by_tokens[tuple(example.targets[start:].tolist())]
        if zlib.crc32(index.to_bytes(8, "little")) < whole_share * 2**32:
            return example
        return Example(example.inputs[: start + telling_tokens], example.targets[: start + telling_tokens])


def training_examples(dataset: Dataset, tokenizer: Tokenizer) -> Examples:
    if dataset.task.name != "label":
        return dataset.train
    counts = {entry.label: entry.count for entry in dataset.summary.labels or ()}
    return _ShortenedLabels(dataset.train, LabelTree(tokenizer, dataset.task.labels), counts)


def objective_of(dataset: Dataset) -> Objective:
    return LabelLoss() if dataset.task.name == "label" else NextToken()
