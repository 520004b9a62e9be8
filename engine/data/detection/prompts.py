"""Looks at a file's prompts as a whole: whether they say anything, and which columns add to most of them."""

from collections import Counter
from collections.abc import Iterator

from tiletune.engine.data.formats.values import is_blank
from tiletune.engine.data.items import Conversation, Entry, Findings
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.reading import Source, read_entries
from tiletune.engine.data.rows.cells import is_date_or_id
from tiletune.engine.data.rows.examples import Fields
from tiletune.engine.data.rows.fields import reading_of

_ROWS_TO_JUDGE = 5
_MOST_IDS = 0.9  # of the prompts
_ROWS_TO_SHOW_COLUMNS = 5000  # later ones are read only to see whether all share their system message
_NEARLY_ALL = 0.9  # of the rows. With fewer, the model has also learnt to answer without the column.


class Prompts:
    """Watches a file's conversations for prompts from which no answer can follow."""

    def __init__(self) -> None:
        self._rows = self._ids = 0
        self._first: list[str] = []  # the first conversation's messages
        self._prompts_differ = self._answers_differ = False

    @property
    def are_sound(self) -> bool:
        """Tells whether enough prompts differ and are text, so that no more need to be added."""
        return self._prompts_differ and self._rows - self._ids > max(_ROWS_TO_JUDGE, (1 - _MOST_IDS) * self._rows)

    def add(self, conversation: Conversation) -> None:
        texts = [message.content.strip() for message in conversation.messages]
        if len(texts) > 1:
            self._first = self._first or texts
            self._prompts_differ |= texts[:-1] != self._first[:-1]
            self._answers_differ |= texts[-1] != self._first[-1]
            self._rows += 1
            self._ids += len(texts) < 4 and is_date_or_id(texts[-2])

    def fault(self, *, may_repeat: bool, may_be_ids: bool) -> str | None:
        """Says what is wrong with the prompts, or returns None if nothing is."""
        if self._rows < _ROWS_TO_JUDGE or not self._answers_differ:
            return None
        example = repr(self._first[-2][:60])
        if not self._prompts_differ:
            return None if may_repeat else f"every row has the same prompt, {example}"
        if self._ids >= _MOST_IDS * self._rows and not may_be_ids:
            return f"the prompts are dates, numbers or ids, such as {example}"
        return None


def context_columns(source: Source, options: DataOptions) -> tuple[str, ...]:
    """Returns the columns that add to nearly all training rows' prompts, so that a model is not asked without them.

    A system message that all rows share is not among them, since the model keeps it.
    """
    filled: Counter[str] = Counter()
    systems: dict[str, object] = {}  # by column, its first message, or None once another has come
    rows = 0
    for entry, fields in _with_roles(source, options):
        if rows >= _ROWS_TO_SHOW_COLUMNS and not any(systems.values()):
            break
        rows += 1
        if fields:
            filled.update(name for name in fields.additions if not is_blank(entry.cells.get(name)))
            if (name := fields.system) and systems.setdefault(name, entry.cells.get(name)) != entry.cells.get(name):
                systems[name] = None
    shared = [name for name, message in systems.items() if message is not None and filled[name] == rows]
    return tuple(name for name, count in filled.items() if count >= _NEARLY_ALL * rows and name not in shared)


def _with_roles(source: Source, options: DataOptions) -> Iterator[tuple[Entry, Fields | None]]:
    columns, fields = None, None
    for entry in read_entries(source, options, Findings(), documents=False, held_out=False):
        if isinstance(entry, Entry) and not entry.fault:
            if entry.columns != columns:
                columns, fields = entry.columns, reading_of(entry.columns, options)
            yield entry, fields
