"""Finds out whether a file holds preference pairs."""

from collections.abc import Iterable
from itertools import islice

from tiletune.engine.data.items import Conversation, Findings, Item
from tiletune.engine.data.rows.pairs import NO_REJECTED, Preferred

_ROWS_SEEN = 1000


def is_pair(item: Item) -> bool:
    return isinstance(item, Conversation) and isinstance(item.messages[-1], Preferred)


def are_mostly_pairs(items: Iterable[Item], findings: Findings) -> bool:
    """Tells whether at least half of the first rows have a rejected reply. `findings` are those that `items` fill."""
    seen = list(map(is_pair, islice(items, _ROWS_SEEN)))
    return any(seen) and 2 * sum(seen) >= len(seen) + findings.skipped.reasons[NO_REJECTED]
