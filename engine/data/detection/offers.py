"""Offers another task for a file of prompts and replies that would suit one."""

from collections import Counter

from tiletune.engine.data.detection.values import numbers_in
from tiletune.engine.data.items import Conversation, Item
from tiletune.engine.data.rows.examples import Fields
from tiletune.engine.data.rows.names import QUERIES, folded

_MOST_COUNTED, _LONGEST_CHARS = 200, 60
_LEAST_ROWS, _ROWS_EACH = 20, 5


class Replies:
    """Counts a file's replies, for as long as all are short and few differ."""

    def __init__(self) -> None:
        self._rows = 0
        self._counts: Counter[str] | None = Counter()

    def add(self, item: Item) -> None:
        self._rows += 1
        reply = item.messages[-1].content.strip() if isinstance(item, Conversation) else ""
        if self._counts is None or not 0 < len(reply) <= _LONGEST_CHARS or len(self._counts) > _MOST_COUNTED:
            self._counts = None
        else:
            self._counts[reply] += 1

    def offer(self, fields: Fields | None) -> str | None:
        """Returns a note that names the other task, if there are enough rows to learn one."""
        counts = self._counts
        if self._rows < _LEAST_ROWS:
            return None
        if counts and 1 < len(counts) <= self._rows / _ROWS_EACH:
            return f"there are only {len(counts)} different replies. To choose among them, set task to 'label'."
        if counts and len(numbers_in(counts)) > 1:
            return "the replies are numbers. To estimate them, and not to spell them, set task to 'number'."
        if fields and folded(fields.prompt or "") in QUERIES and fields.completion:
            return "the model learns to write each answer. To find it among the file's answers, set task to 'search'."
        return None
