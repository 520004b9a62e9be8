"""Chooses the examples that are held out for validation. No choice depends on a seed, or on the examples' order."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

_LEAST_TO_SPLIT = 256  # tokens of a single document


class Examples(Protocol):
    """Describes a file's examples as a `Corpus` does, as far as the choice needs them."""

    @property
    def bounds(self) -> Sequence[int]: ...
    @property
    def is_conversation(self) -> Sequence[int]: ...
    @property
    def hashes(self) -> Sequence[int]: ...
    @property
    def prompt_hashes(self) -> Sequence[int]: ...
    def __len__(self) -> int: ...


class HeldOut(NamedTuple):
    """Says which of a corpus's examples go to validation."""

    examples: NDArray[np.bool_]
    tail: range = range(0)  # of one document's tokens, by their places in the corpus


def nothing(corpus: Examples) -> HeldOut:
    """Holds no example out."""
    return HeldOut(np.zeros(len(corpus), bool))


def share_of_tokens(corpus: Examples, fraction: float, hashes: NDArray[np.uint64] | None = None) -> HeldOut:
    """Chooses about `fraction` of the tokens. `hashes` take the place of the corpus's own.

    Whole examples are chosen by their hashes, so that duplicates stay together. If no choice of them comes near the
    share, as with a single document, the end of the longest document is taken.
    """
    lengths, none = np.diff(corpus.bounds), np.zeros(len(corpus), bool)
    wanted = fraction * lengths.sum()
    hashes = np.array(corpus.hashes, np.uint64) if hashes is None else hashes
    _, groups = np.unique(hashes, return_inverse=True)  # duplicates share a group, numbered by rising hash
    sizes = np.bincount(groups, lengths)
    for slack in (1.5, 2.5):
        eligible = np.flatnonzero(sizes <= slack * wanted)[: len(sizes) - 1]
        totals = np.cumsum(sizes[eligible])
        if len(totals) and totals[-1] >= wanted / 2:
            distances = np.where(totals >= wanted / 2, np.abs(totals - wanted), np.inf)
            return HeldOut(np.isin(groups, eligible[: distances.argmin() + 1]))
    is_unique_document = (sizes[groups] == lengths) & ~np.array(corpus.is_conversation, bool)
    cuttable = np.where(is_unique_document, lengths, 0)
    longest = int(cuttable.argmax())
    tokens, end = min(math.ceil(wanted), int(cuttable[longest]) - 2), corpus.bounds[longest + 1]
    if lengths.sum() >= _LEAST_TO_SPLIT and tokens >= max(2, wanted / 2):
        return HeldOut(none, range(end - tokens, end))
    return HeldOut(none)


def share_of_rows(corpus: Examples, labels: NDArray[np.int64], fraction: float, most: int | None) -> HeldOut:
    """Chooses about `fraction` of each label's rows, and at most `most` in all. `labels` numbers each row's label.

    Rows with the same prompt stay together. Before the share counts, each label gives one prompt, unless that would
    leave a label with no row to train on.
    """
    if not fraction:
        return nothing(corpus)
    wanted = min(round(fraction * len(corpus)), most or len(corpus))
    strata = _Strata(np.array(corpus.prompt_hashes, np.uint64), labels)
    quotas = np.ceil(strata.rows * wanted / len(corpus))
    for label in np.argsort(strata.rows, kind="stable").tolist():  # the rarest has the least choice, so it goes first
        strata.cover(label, quotas[label])
    for prompt in strata.in_turns():
        if strata.held.sum() >= wanted:
            break
        rows = strata.rows_of(prompt)
        if strata.held.sum() + rows.sum() <= wanted and not ((rows > 0) & (strata.held + rows > quotas)).any():
            strata.hold(prompt)
    return HeldOut(strata.is_held[strata.prompts])


class _Strata:
    """Keeps count of each label's rows, while prompts are held out one by one. Prompts are numbered by rising hash."""

    def __init__(self, hashes: NDArray[np.uint64], labels: NDArray[np.int64]) -> None:
        _, self.prompts, self._sizes = np.unique(hashes, return_inverse=True, return_counts=True)
        order = np.lexsort((labels, self.prompts))
        self._sorted_prompts, self._sorted_labels = self.prompts[order], labels[order]
        self._ends = np.cumsum(self._sizes)
        self.rows = np.bincount(labels)
        self.held = np.zeros_like(self.rows)
        self.is_held = np.zeros(len(self._sizes), bool)

    def rows_of(self, prompt: int) -> NDArray[np.int64]:
        """Returns how many rows of each label have this prompt."""
        end = self._ends[prompt]
        return np.bincount(self._sorted_labels[end - self._sizes[prompt] : end], minlength=len(self.rows))

    def hold(self, prompt: int) -> None:
        """Holds a prompt's rows out, unless they are the last of some label."""
        held = self.held + self.rows_of(prompt)
        if not self.is_held[prompt] and (held < self.rows).all():
            self.held, self.is_held[prompt] = held, True

    def cover(self, label: int, quota: float) -> None:
        """Holds one of a label's prompts out, if none is yet. One that is repeated beyond the quota comes last."""
        prompts = np.unique(self._sorted_prompts[self._sorted_labels == label])
        for prompt in prompts[np.argsort(np.maximum(self._sizes[prompts], quota), kind="stable")]:
            if self.held[label]:
                return
            self.hold(prompt)

    def in_turns(self) -> NDArray[np.int64]:
        """Returns the prompts in an order of which every beginning has the labels in their proportions."""
        labels = self._sorted_labels[self._ends - 1]
        places = np.zeros(len(labels))
        for label in range(len(self.rows)):
            sizes = self._sizes[labels == label]
            places[labels == label] = (np.cumsum(sizes) - sizes / 2) / self.rows[label]
        return np.argsort(places, kind="stable")
