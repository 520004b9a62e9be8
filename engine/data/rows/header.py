"""Finds a table's header, by its names or by comparing each of its cells with those below it."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from statistics import median_high

from tiletune.engine.data.formats.grid import Row
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.rows.cells import is_date_or_id, word_count
from tiletune.engine.data.rows.fields import header_strength, is_surely_header
from tiletune.engine.data.rows.names import is_numbered, label_names

HEADER_ROWS = 30  # which show how wide a table is
_PREAMBLE_ROWS = 8  # which may be as wide as the table, and yet stand above its header
_COMPARED_ROWS, _COMPARED_CHARS = 300, 1 << 18  # at most, which show whether the row above them is a header
_TITLE_ROWS = 2  # at most, above a table that has no header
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


def find_header(rows: Sequence[Row], options: DataOptions) -> tuple[int, int]:
    """Returns the header's index among rows that are not blank, and how many of its names are known.

    The header is the first row to rank highest, where names that leave no doubt outrank one known name at the top of
    a block of rows, then comes a name for labels there, and last merely being as full as most rows. A lone cell above
    fuller rows is a title.
    """
    usual = median_high(row.filled for row in rows)
    first_full = next(at for at, row in enumerate(rows) if row.filled >= usual)
    if first_full and _heads_an_index(rows[first_full - 1], rows[first_full]):
        first_full -= 1

    def rank(at: int) -> tuple[bool, ...]:
        row, names = rows[at], list(rows[at].cells.values())
        if at < first_full and row.is_lone_cell:
            return False, False, False, False
        tops_a_block = at <= first_full or row.number > rows[at - 1].number + 1
        sure = is_surely_header(names, options)
        is_known = sure or (tops_a_block and header_strength(names, options) > 0)
        return sure, is_known, tops_a_block and not is_known and bool(label_names(names)), at == first_full

    place = max(range(min(first_full + _PREAMBLE_ROWS, len(rows))), key=rank)
    return place, header_strength(rows[place].cells.values(), options)


def _heads_an_index(row: Row, below: Row) -> bool:
    """Tells whether a row lacks only the first cell of the one below it, as the header does over pandas' index."""
    return row.number + 1 == below.number and 0 not in row.cells and {0, *row.cells} >= below.cells.keys() >= {0, 1}


def first_rows(rows: Iterator[Row]) -> list[Row]:
    """Takes the first rows: enough to find the header, and more while they are small."""
    head, chars = [], 0
    for row in rows:
        head.append(row)
        chars += sum(map(len, row.cells.values()))
        if len(head) >= (HEADER_ROWS if chars > _COMPARED_CHARS else _COMPARED_ROWS):
            break
    return head


def place_of_header(rows: Sequence[Row], place: int, known: int, options: DataOptions) -> int | None:
    """Returns the header's index, or None if there is none. `place` is that of the row which ranks highest.

    `data.header` decides it, or else the columns that the options name, or else the look of the rows. If that row is
    data, the header may be a row just above it that leaves a column unnamed. It may also lie below a few rows of
    remarks and a blank one.
    """
    if options.header is False or (options.header is None and not known and any(map(is_numbered, options.columns))):
        return None
    if known and options.columns:
        return place

    def heads(at: int, *, needs_proof: bool = False) -> bool:
        header = {column: name for column, name in enumerate(rows[at].names) if name}
        below = [row.cells for row in rows[at + 1 :] if not repeats_header(row, header)]
        return is_header(rows[at].names, below, needs_proof=needs_proof)

    gaps = [at for at in range(place + 1, len(rows)) if rows[at].number > rows[at - 1].number + 1]
    tops = [at for at in gaps if at < place + _PREAMBLE_ROWS and rows[at].filled >= rows[place].filled]
    if not known and tops and rows[tops[-1]].names != rows[place].names and heads(tops[-1], needs_proof=True):
        return tops[-1]
    has_row_above = place and rows[place - 1].number + 1 == rows[place].number and not rows[place - 1].is_lone_cell
    places = [place, place - 1] if has_row_above else [place]
    for at in filter(heads, places):
        return at
    return places[-1] if options.header else None


def title_rows(rows: Sequence[Row]) -> int:
    """Counts the rows of a title above a table that has no header.

    A title is a lone cell. So is a text whose label is blank, and it is taken for that if others like it follow.
    """
    count = sum(1 for _ in takewhile(lambda row: row.is_lone_cell, rows))
    if count > _TITLE_ROWS or count == len(rows):
        return 0
    return 0 if any(row.is_lone_cell for row in rows[count:]) else count


def repeats_header(row: Row, header: Mapping[int, str]) -> bool:
    """Tells whether a row is the header again, as in files that were joined end to end."""
    for column, name in header.items():
        if row.cells.get(column, "").strip(' \ufeff"') != name:
            return False
    return sum(1 for cell in row.cells.values() if cell.strip(' \ufeff"')) == len(header)
