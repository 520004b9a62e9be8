"""Judges whether a table's top row is a header or data, by comparing each of its cells with those below it."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.rows.cells import is_date_or_id, word_count
from tiletune.engine.data.rows.fields import header_strength
from tiletune.engine.data.rows.names import label_names

_COLUMNS_COMPARED = 40
_ROWS_TO_KNOW_VALUES = 8  # fewer do not show that a column keeps to a few values
_ROWS_TO_KNOW_LENGTHS = 20  # nor that it has no text as short as a name
_SENTENCE_ENDS = tuple(".?!。？！")
_DIGITS = re.compile(r"\d+")
_WORD = re.compile(r"\w+")


def is_header(names: Sequence[str], rows: Sequence[Mapping[int, str]], *, needs_proof: bool = False) -> bool:
    """Tells whether `names` head the rows below them, whose cells are given by their columns.

    A usual name decides it. Otherwise each column votes, by whether its top cell is one of
    them. If that leaves a tie, the row is data if it has a sentence like those below, or if it `needs_proof`.
    """
    if _are_positions(names):
        return True
    columns = [
        (name, [cell for row in rows if (cell := row.get(at, "").strip())])
        for at, name in enumerate(names[:_COLUMNS_COMPARED])
        if name
    ]
    unique = [*(name for name, cells in columns if name not in cells), *names[_COLUMNS_COMPARED:]]
    if header_strength(unique, DataOptions()) or label_names(unique):
        return True
    has_label = any(name in cells and _is_closed(cells) and len(set(cells)) > 1 for name, cells in columns)
    has_text = any(_reads_alike(name, cells) for name, cells in columns)
    votes = [_vote(name, cells, has_label=has_label, has_text=has_text) for name, cells in columns if cells]
    if total := sum(filter(None, votes)):
        return total > 0
    if None in votes:
        return False
    return not needs_proof and not any(_is_sentence(name, cells, is_alone=len(columns) == 1) for name, cells in columns)


def _are_positions(names: Sequence[str]) -> bool:
    """Tells whether the names are 0, 1 and so on, as pandas calls unnamed columns, after any for its index."""
    own = list(names[1:] if names[0] in ("", "index", "Unnamed: 0") else names)
    return bool(own) and own == [str(at) for at in range(len(own))]


def _vote(top: str, cells: Sequence[str], *, has_label: bool, has_text: bool) -> int | None:
    """Returns 1 if a column's top cell is unlike its values, -1 if it is one of them, and 0 if that is not clear.

    Returns None if the rest of the row explains the cell as data: a short text in a row that `has_label` of those
    below, or a new label in a row that `has_text` like those below.
    """
    form = _DIGITS.sub("0", top)
    if any(_DIGITS.sub("0", cell) == form for cell in cells if len(cell) < 2 * len(top) + 10):
        return -1
    if sum(map(is_date_or_id, cells)) >= 0.9 * len(cells):
        is_name = not is_date_or_id(top) or (top[0].isalpha() and not cells[0][0].isalpha())  # as in V1 over numbers
        return 1 if is_name else 0 if top[0].isalpha() else -1
    counts = Counter(cells)
    if len(cells) >= _ROWS_TO_KNOW_LENGTHS and word_count(top) < 3 <= min(map(word_count, counts)):
        return None if has_label else 1
    longest = max(map(word_count, counts))
    if not _is_closed(cells) or longest > 4 or (top.islower() and all(map(str.islower, counts))):
        return 0  # in lower case, it could be a rare label
    is_spelled_alike = any(cell[0].isupper() == top[0].isupper() for cell in counts) and top[-1].isalnum()
    return None if has_text and is_spelled_alike and word_count(top) <= longest + 1 else 1


def _is_closed(cells: Sequence[str]) -> bool:
    """Tells whether a column keeps to a few values."""
    return len(cells) >= _ROWS_TO_KNOW_VALUES and sum(n == 1 for n in Counter(cells).values()) < 0.1 * len(cells)


def _reads_alike(top: str, cells: Sequence[str]) -> bool:
    """Tells whether a top cell is a sentence that ends as most below it do, or is mostly made of their words."""
    if word_count(top) < 3:
        return False
    if top.endswith(_SENTENCE_ENDS) and 2 * sum(cell.endswith(top[-1]) for cell in cells) > len(cells):
        return True
    words, below = _WORD.findall(top.casefold()), set(_WORD.findall(" ".join(cells).casefold()))
    return 2 * sum(len(word) for word in words if word in below) > sum(map(len, words))


def _is_sentence(top: str, cells: Sequence[str], *, is_alone: bool) -> bool:
    """Tells whether a column's top cell is a text like those below it, and not a name or a form's question."""
    ends_alike = any(cell.endswith(top[-1]) for cell in cells)
    if top.endswith(("?", "？", ":")) and cells and not ends_alike and not is_alone:
        return False
    words = word_count(top)
    if words > 4 or (top.endswith(_SENTENCE_ENDS) and (words > 1 or ends_alike)):
        return True
    return words > 2 and words + 1 >= min(map(word_count, cells), default=0)
