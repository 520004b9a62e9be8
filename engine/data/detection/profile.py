"""Describes what a file's columns hold, and guesses from that which are the text, the label and the reply."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tiletune.engine.data.formats.grid import MAX_COLUMNS
from tiletune.engine.data.formats.values import as_text, is_blank
from tiletune.engine.data.formats.wrapped_answers import unwrapped
from tiletune.engine.data.items import Entry, Findings, Where
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.reading import Source, read_entries
from tiletune.engine.data.rows import names
from tiletune.engine.data.rows.cells import is_date, is_date_or_id
from tiletune.engine.data.rows.fields import reading_of
from tiletune.engine.data.rows.labels import MAX_LABEL_CHARS, MAX_LABELS, Spellings, are_strays
from tiletune.engine.data.rows.names import among, folded, is_metadata, label_names
from tiletune.engine.data.rows.records import with_messages_named
from tiletune.engine.data.rows.set_aside import are_splits
from tiletune.engine.errors import DataError

_COLUMNS_COUNTED = 200  # later ones are known by their names and sizes, but not by their values
ENOUGH_ROWS = 2 * MAX_LABELS + 1  # to show that a column has too many values
_CHARS_OF_A_PHRASE = 20
_CELLS_SAMPLED, _LONGEST_SAMPLED = 40, 100_000
_DIGIT_OR_DOT = re.compile(r"[\d.:]")
_LETTER = re.compile(r"[^\W\d_]")


@dataclass
class Column:
    """Sums up the cells of one column that are not blank."""

    filled: int = 0
    text_chars: int = 0  # in the cells that have a letter, and are no date or id
    objects: int = 0  # the cells that hold a JSON object
    values: Counter[str] | None = field(default_factory=Counter)  # None once they cannot be labels
    odd: int = 0  # the cells that cannot be labels, and are not among the values
    dates_and_ids: int = 0
    sample: list[object] = field(default_factory=list)  # the first cells, as they are

    def add(self, value: object) -> None:
        if isinstance(value, bytes) or is_blank(value := unwrapped(value)):
            return
        self.filled += 1
        if len(self.sample) < _CELLS_SAMPLED and value != "[]" and len(str(value)) <= _LONGEST_SAMPLED:
            self.sample.append(value)
        is_object = isinstance(value, dict) or (isinstance(value, str) and value.lstrip().startswith("{"))
        self.objects += is_object
        if isinstance(value, str) and not is_object and _LETTER.search(value):
            is_id = _DIGIT_OR_DOT.search(value, 0, 30) is not None and is_date_or_id(value)
            self.dates_and_ids += is_id
            self.text_chars += 0 if is_id else len(value)
        elif self.values is None and isinstance(value, str):
            self.dates_and_ids += is_date(value)
        if self.values is None:
            return
        text = "" if is_object or isinstance(value, list) else as_text(value)
        if text in self.values or (0 < len(text) <= MAX_LABEL_CHARS and not is_date(text)):
            self.values[text] += 1
        else:
            self.odd += 1
            self.dates_and_ids += not _LETTER.search(text) and is_date(text)
        if len(self.values) > MAX_LABELS or (self.odd > 5 and not are_strays(self.odd, self.filled)):
            self.values = None

    def share_of(self, labels: Sequence[str]) -> float:
        """Returns the share of the cells that hold one of these labels."""
        find = Spellings(labels).find
        return sum(count for value, count in self.values.items() if find(value)) / self.filled if self.values else 0.0

    @property
    def may_be_answers(self) -> bool:
        """Tells whether the cells vary, and are mostly no dates or ids."""
        is_varied = self.values is None or len(self.values) + self.odd > 1
        return self.filled > 0 and is_varied and 2 * self.dates_and_ids < self.filled

    def has_few_values(self, rows_each: int) -> bool:
        """Tells whether the column has several values, which on average fill at least `rows_each` rows."""
        if self.values is None or not are_strays(self.odd, self.filled):
            return False
        return 1 < len(self.values) <= self.filled / rows_each


@dataclass
class Profile:
    """Describes the columns of one table, or the keys of one file's records."""

    where: Where
    rows: int = 0
    columns: dict[str, Column] = field(default_factory=dict)
    is_table: bool = False
    has_header: bool = False
    has_conversations: bool = False  # whether some row has a prompt with its reply, or messages
    shared: frozenset[str] | None = None  # the folded names that all tables of its zip have, if those were compared

    def add(self, entry: Entry) -> None:
        for name in entry.cells if self.rows else entry.columns:
            if name not in self.columns and len(self.columns) < MAX_COLUMNS:
                self.columns[name] = Column(values=Counter() if len(self.columns) < _COLUMNS_COUNTED else None)
            if name in self.columns:
                self.columns[name].add(entry.cells.get(name))
        self.rows += 1
        self.is_table, self.has_header = entry.in_table, entry.header_row is not None

    def find(self, name: str | None) -> str | None:
        """Returns the column that has this name, in any letter case."""
        return name if name is None or name in self.columns else names.first(self.columns, [folded(name)])

    def text_column(self, taken: Iterable[str | None]) -> str | None:
        """Returns the column with a usual name for a text or a prompt, or else the one that holds the most text.

        One that is named as a reply, a remark or an address yields to any other that holds phrases.
        """
        rest = self.free(taken)
        usual = [name for name in among(rest, (*names.TEXT, *names.PROMPT)) if folded(name) not in names.BYSTANDERS]
        with_text = [name for name in rest if self.columns[name].text_chars]
        likely = [name for name in with_text if not names.is_afterthought(name) and not names.is_personal(name)]
        likely = [name for name in likely if self.columns[name].text_chars >= _CHARS_OF_A_PHRASE * self.rows]
        longest = max(likely or with_text, key=lambda name: self.columns[name].text_chars, default=None)
        return next(iter(usual), longest)

    def columns_with_few_values(self, taken: Iterable[str | None], rows_each: int) -> list[str]:
        """Returns the columns that may hold labels, though their names do not say so."""
        free = [name for name in self.free(taken) if folded(name) not in names.NEVER_LABELS]
        full = [name for name in free if 2 * self.columns[name].filled >= self.rows and not names.is_suggestion(name)]
        return [name for name in full if self.columns[name].has_few_values(rows_each) and not self.describes(name)]

    def possible_answers(self, text: str) -> list[str]:
        """Returns the columns beside a document that vary from row to row, and that nothing shows to be no answer.

        A mark such as `ignore` is among them if there is no other.
        """
        known = (*names.NEVER_ANSWERS, *names.BESIDE_DOCUMENTS)
        free = [name for name in self.free([text]) if not names.is_personal(name)]
        varied = [name for name in free if self.columns[name].may_be_answers and not self.describes(name)]
        return [name for name in varied if folded(name) not in known] or among(varied, sorted(names.EVERYDAY_MARKS))

    def describes(self, name: str) -> bool:
        """Tells whether a column says which split or crawl a row is from, or measures its text."""
        column = self.columns[name]
        if names.is_split(name):
            return bool(column.values and are_splits(column.values.elements()))
        return folded(name) == "dump" or (not column.text_chars and names.is_statistic(name, self.columns))

    def columns_of_objects(self) -> list[str]:
        """Returns the columns in which most rows have a JSON object, but for the settings in Prodigy's records."""
        free = self.free(["config"] if "_task_hash" in self.columns else ())
        return [name for name in free if 2 * self.columns[name].objects > self.rows]

    def free(self, taken: Iterable[str | None]) -> list[str]:
        """Returns the columns that are not taken, and are no metadata."""
        excluded = set(taken)
        return [name for name in self.columns if name and name not in excluded and not is_metadata(name)]


def profile_of(source: Source, options: DataOptions, *, is_head_enough: bool = False, held_out: bool = True) -> Profile:
    """Describes a file's rows or, in a zip, those of the member that has the most.

    It reads no more than it must: the first conversation ends it, and so does a head that settles the guesses. A fault
    in the file ends it too, and is left for the reading proper to report.
    """
    largest = current = Profile(Where(source.name))
    checked: tuple[str, ...] = ()  # a table's rows share their columns, which may be thousands
    try:
        for entry in read_entries(source, options, Findings(), documents=False, held_out=held_out):
            if not isinstance(entry, Entry) or entry.fault:
                continue
            if entry.where.file != current.where.file:
                current = Profile(Where(entry.where.file))
            current.add(entry)
            largest = current if current.rows > largest.rows else largest
            if entry.columns is not checked and is_conversation(entry, options):
                current.has_conversations = True
                return current
            checked = entry.columns
            if current.rows == ENOUGH_ROWS and (is_head_enough or _is_settled(current)):
                break
    except DataError:
        pass
    return largest


def is_conversation(entry: Entry, options: DataOptions) -> bool:
    """Tells whether a row's names, as the options read them, make it a prompt with its reply, or messages."""
    fields = reading_of(entry.columns if entry.in_table else with_messages_named(entry.cells, options), options)
    return fields is not None and not fields.text and not fields.is_labelled


def _is_settled(profile: Profile) -> bool:
    has_candidate = any(column.values is not None for column in profile.columns.values())
    return bool(label_names(profile.columns)) or not has_candidate
