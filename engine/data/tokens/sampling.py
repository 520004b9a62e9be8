"""Draws the seeded sample of a file's examples that `data.max_examples` asks for."""

import hashlib
import heapq
from collections import deque
from collections.abc import Iterator

from tiletune.engine.data.items import Document, Findings, Item, Read


def sampled(read: Read, size: int | None, seed: int, findings: Findings) -> Iterator[Item]:
    """Yields `size` of the items that `read` gives, in their order, or all of them for None.

    The file is read twice, so that only the sample is tokenized. An example is chosen by its number among the
    examples, which no format changes. A larger sample with the same seed holds the smaller one.
    """
    if size is None:
        yield from read(findings)
        return
    blank: set[int] = set()  # the positions of the documents that are no examples
    total = 0
    for item in read(Findings()):
        if isinstance(item, Document) and not sum(bool(chunk.strip()) for chunk in item.chunks):
            blank.add(total + len(blank))
        else:
            total += 1
    chosen = set(heapq.nsmallest(size, range(total), lambda n: hashlib.blake2b(f"{seed} {n}".encode()).digest()))
    if size < total:
        findings.notes.append(f"data.max_examples takes {size:,} of the {total:,} examples.")
    number = 0
    for position, item in enumerate(read(findings)):
        if position in blank or number in chosen:  # a blank document goes on, to be counted as skipped
            yield item
        elif isinstance(item, Document):
            deque(item.chunks, maxlen=0)
        number += position not in blank
