"""Tells which spellings are one label, and checks that a file's labels are a closed set."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

from tiletune.engine.data.formats.values import comparable, truth
from tiletune.engine.data.rows.names import listed

MAX_LABELS = 1000
MAX_LABEL_CHARS = 200
# What a program writes in a cell whose value it could not work out.
ERROR_VALUES = frozenset(("NaN", "#N/A", "#DIV/0!", "#REF!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!"))
NO_LABELS = "no row has both a text and a label"
# Why a row's label cannot be trained.
SEVERAL_LABELS = "it has several labels in a list or an object, and a model gives only one"
LONG_LABEL = f"its label is over {MAX_LABEL_CHARS} characters long"

_ROWS_TO_JUDGE = 10  # fewer rows may well each have a label of their own
_MOST_DISTINCT = 0.8  # labels for each row
_MOST_STRAYS = 0.1  # of the rows
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.(?!000$)0+")  # 1.000 may be a thousand
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # ASCII as East Asian keyboards type it
_PLACEHOLDER = re.compile(r"-(1|9+|100)|[\W_]+|n/?a|nan|null|none|unknown|unlabell?ed|tbd|todo")


def label_form(label: str) -> str:
    """Returns what the spellings of one label share. Programs write 1 as 1.0 and True as TRUE; people add spaces."""
    label = unicodedata.normalize("NFC", label.strip()).translate(_FULL_WIDTH)
    if whole := _WHOLE_NUMBER.fullmatch(label):
        return whole[1]
    return label.lower() if label.lower() in ("true", "false") else label


def merged(counts: Mapping[str, int]) -> Counter[str]:
    """Adds up the counts of each label's spellings, under the shortest of them and, among those, the commonest."""
    spellings: dict[str, str] = {}
    totals: Counter[str] = Counter()
    for label in sorted(commonest_first(counts), key=len):
        totals[spellings.setdefault(label_form(label), label)] += counts[label]
    return totals


def is_placeholder(label: str) -> bool:
    """Tells whether a label is one that stands for a missing one, such as -1 or N/A."""
    return label in ERROR_VALUES or _PLACEHOLDER.fullmatch(label_form(label).casefold()) is not None


class Spellings:
    """Finds which of a model's labels a file means, however it spells it."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._exact = set(labels)
        self._by_form = {label_form(label): label for label in reversed(labels)}
        alike = Counter(map(comparable, labels))
        self._by_letters = {comparable(label): label for label in labels if alike[comparable(label)] == 1}
        truths = {truth(label): label for label in labels}
        self._by_truth = truths if truths.keys() == {True, False} else {}

    def find(self, text: str) -> str | None:
        """Returns the label that a text means, or None. Letter case counts only where it tells two labels apart."""
        if text in self._exact:
            return text
        label = self._by_form.get(label_form(text)) or self._by_letters.get(comparable(text))
        return label or self._by_truth.get(truth(text))


@lru_cache(maxsize=4)
def speller(labels: tuple[str, ...]) -> Callable[[str], str]:
    """Returns what spells a label as it is among these. Any other label stays as it is."""
    find = Spellings(labels).find
    return lambda label: find(label) or label


def are_numbered(labels: Sequence[str]) -> bool:
    """Tells whether a model knows its labels only by their numbers."""
    return bool(labels) and all(label.lstrip("-").isdigit() for label in labels)


def commonest_first(counts: Mapping[str, int]) -> tuple[str, ...]:
    """Returns labels by their falling counts, and equals in alphabetical order."""
    return tuple(sorted(counts, key=lambda label: (-counts[label], label)))


def are_strays(odd_rows: int, rows: int) -> bool:
    """Tells whether the rows whose value cannot be a label are few enough to be slips, in a column of labels."""
    return odd_rows <= max(1, _MOST_STRAYS * rows)


def why_not_closed(counts: Counter[str]) -> str | None:
    """Says why these values cannot be a model's labels, or returns None if they can."""
    if len(counts) > MAX_LABELS:
        return f"there are over {MAX_LABELS:,} different ones"
    if any(len(label) > MAX_LABEL_CHARS for label in counts):
        return f"one is over {MAX_LABEL_CHARS} characters long"
    if len(counts) < 2:
        return f"there is only one, {listed(list(counts))}" if counts else NO_LABELS
    if counts.total() >= _ROWS_TO_JUDGE and len(counts) > _MOST_DISTINCT * counts.total():
        return f"nearly every row has its own ({len(counts):,} in {counts.total():,} rows)"
    return None
