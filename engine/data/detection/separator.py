"""Finds what parts the tags in a column's cells, and tells such cells from labels that merely have a comma in them."""

from collections import Counter
from collections.abc import Mapping, Sequence

from tiletune.engine.data.rows.labels import Spellings

_SURE = ("|", ";", "#", ",", "\n", "\t", "\u3001", "\uff0c", "\uff1b")
_DOUBTFUL = ("/", "+", "&", " ")  # which many labels have in them
_LEAST_FREE, _LEAST_FREE_IF_DOUBTFUL = 0.6, 0.9
_LEAST_SETS_IF_DOUBTFUL = 3


def parts_of(cell: str, separator: str) -> list[str]:
    return [part for part in map(str.strip, cell.split(separator)) if part]


def find_separator(cells: Mapping[str, int], *, is_expected: bool) -> str | None:
    """Returns the separator of a column whose different cells are counted, or None if each is one label.

    A tag is free: it stands alone in some cell, or first in one and later in another. The words of a label, and the
    levels of `Hardware/Laptop`, keep their places. If tags are expected, it is enough that the parts recur.
    """
    scores = {}
    for separator in (*_SURE, *_DOUBTFUL):
        if not any(separator in cell for cell in cells):
            continue
        split = {tuple(parts) for cell in cells if (parts := parts_of(cell, separator))}
        sets = [parts for parts in split if len(parts) > 1]
        members = [part for parts in sets for part in parts]
        free = {parts[0] for parts in split if len(parts) == 1}
        free |= {parts[0] for parts in sets} & {part for parts in sets for part in parts[1:]}
        share = sum(part in free for part in members) / max(1, len(members))
        if separator in _DOUBTFUL:
            if share >= _LEAST_FREE_IF_DOUBTFUL and (is_expected or len(sets) >= _LEAST_SETS_IF_DOUBTFUL):
                scores[separator] = share - 1  # so that it yields to any sure one
            continue
        uses = Counter(part for parts in split for part in parts)
        recurs = sum(uses[part] > 1 for part in members) >= 0.5 * len(members) > 0
        if share > _LEAST_FREE or (is_expected and (recurs or (sets and separator != ","))):
            scores[separator] = share + len(sets) / len(split)
    return max(scores, key=scores.__getitem__, default=None)


def separator_for(cells: Mapping[str, int], tags: Sequence[str]) -> str | None:
    """Returns the separator with which the most of a column is a model's tags."""
    find = Spellings(tags).find

    def known_chars(separator: str | None) -> int:
        return sum(
            len(part) for cell in cells for part in (parts_of(cell, separator) if separator else [cell]) if find(part)
        )

    return max((None, *_SURE, *_DOUBTFUL), key=known_chars)
