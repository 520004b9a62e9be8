"""Divides a file into training and validation before it is sampled or tokenized, as `data.split_by: rows` asks.

The choice goes by the examples' places in the file, so no tokenizer, template or seed can change it.
"""

from array import array
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from tiletune.engine.data.items import Conversation, Document, Findings, Item, Read
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.tokens import holdout
from tiletune.engine.data.tokens.likeness import Likeness

_CHARS_PER_ROW = 100  # by which `max_held_out` limits a share of documents
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # of 2⁶⁴. Its multiples spread evenly, from the first few on.


class RowSplit:
    """Reads a file once to choose the held-out share, and then again for each of the two sides."""

    def __init__(self, read: Read, options: DataOptions, likeness: type[Likeness], *, by_label: bool) -> None:
        self._read, self._outline = read, _Outline(read(Findings()), likeness, by_label=by_label)
        outline, fraction, most = self._outline, options.validation_fraction, options.max_held_out
        if not outline.bounds[-1]:
            self._share = holdout.nothing(outline)
        elif all(outline.is_conversation):
            self._share = holdout.share_of_rows(outline, np.array(outline.labels, np.int64), fraction, most)
        else:
            limit = most * _CHARS_PER_ROW / outline.bounds[-1] if most else fraction
            self._share = holdout.share_of_tokens(outline, min(fraction, limit))

    def training(self, findings: Findings) -> Iterator[Item]:
        """Yields the examples to train on, and records in `findings` what the readers found in the whole file."""
        return self._side(findings, held_out=False)

    def validation(self) -> Iterator[Item]:
        return self._side(Findings(), held_out=True)

    def _side(self, findings: Findings, *, held_out: bool) -> Iterator[Item]:
        bounds, tail = self._outline.bounds, self._share.tail
        for place, item in enumerate(self._read(findings)):
            if isinstance(item, Document) and bounds[place] < tail.start < bounds[place + 1]:
                yield Document(item.where, _part(item.chunks, tail.start - bounds[place], after=held_out))
            elif self._share.examples[place] == held_out:
                yield item
            elif isinstance(item, Document):
                deque(item.chunks, maxlen=0)


class _Outline:
    """Describes a file's examples as `holdout` needs them, with characters in the place of tokens."""

    def __init__(self, items: Iterable[Item], likeness: type[Likeness], *, by_label: bool) -> None:
        self.bounds, self.is_conversation, self.labels = array("q", [0]), array("b"), array("I")
        label_numbers: dict[str, int] = {}
        digests = array("Q")
        for item in items:
            digest, chars, reply = likeness(), 0, ""
            if isinstance(item, Conversation):
                *texts, reply = (message.content for message in item.messages)
            for text in texts if isinstance(item, Conversation) else item.chunks:
                digest.add(text)
                chars += len(text)
            digests.append(digest.value)
            self.bounds.append(self.bounds[-1] + chars + len(reply))
            self.is_conversation.append(isinstance(item, Conversation))
            self.labels.append(label_numbers.setdefault(reply if by_label else "", len(label_numbers)))
        # Examples with one prompt stay together, so each takes its hash from the place of the first of them.
        _, firsts, groups = np.unique(digests, return_index=True, return_inverse=True)
        hashes = (firsts[groups] + 1).astype(np.uint64) * _GOLDEN_RATIO
        self.hashes = self.prompt_hashes = array("Q", hashes.tobytes())

    def __len__(self) -> int:
        return len(self.hashes)


def _part(chunks: Iterable[str], cut: int, *, after: bool) -> Iterator[str]:
    """Yields a document's text up to the character at `cut`, or else from there on."""
    for chunk in chunks:
        if part := chunk[cut:] if after else chunk[:cut]:
            yield part
        cut = max(0, cut - len(chunk))
