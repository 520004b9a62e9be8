"""Tells from the different values in a column whether they are labels, sets of tags or numbers."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from tiletune.engine.data.detection.separator import find_separator, parts_of
from tiletune.engine.data.items import Where
from tiletune.engine.data.rows import names
from tiletune.engine.data.rows.labels import MAX_LABELS, are_strays, is_placeholder, why_not_closed
from tiletune.engine.data.rows.numbers import Written, written
from tiletune.engine.text.task import TaskName

_AMOUNTS = frozenset(
    {"score", "rating", "price", "cost", "amount", "salary", "age", "value", "quantity", "total", "percent", "revenue"}
    | {"duration", "seconds", "minutes", "hours", "days", "points", "weight", "fee", "budget", "effort", "estimate"}
)
_CLASSES = frozenset(("category", "class", "classification", "intent", "queue", "department", "team", "topic", "code"))
_FEW_VALUES = 12  # of whole numbers, which then stay labels whatever their column is called
_LEAST_SETS = 0.02  # of the rows. Fewer with several tags are slips in a column of labels.


class Meaning(NamedTuple):
    """Says which task a column's values pose, and what else they could be read as."""

    task: TaskName
    offer: str | None = None


def numbers_in(cells: Mapping[str, int]) -> dict[str, Written]:
    """Returns the cells that are numbers, or none unless nearly all are, apart from those that stand for a blank."""
    numbers = {cell: number for cell in cells if (number := written(cell))}
    strays = sum(count for cell, count in cells.items() if cell not in numbers and not is_placeholder(cell))
    rows = sum(map(cells.__getitem__, numbers))
    return numbers if rows > strays and are_strays(strays, rows + strays) else {}


def meaning_of(cells: Mapping[str, int], name: str, file: Where) -> Meaning:
    """Returns what a column holds, by the count of each cell. Raises DataError if it may be tags or numbers."""
    numbers, is_plural = numbers_in(cells), names.is_plural(name)
    separator = find_separator(cells, is_expected=is_plural and not numbers)
    if separator and numbers and not is_plural and all(cell in numbers or is_placeholder(cell) for cell in cells):
        if separator == "," and _may_be_tags(cells):
            example = next(cell for cell in cells if "," in cell)
            error = file.error(f"{example!r} in {name!r} may be a number or two tags. Set task to say which.", "task")
            error.code, error.choices = "unclear_task", ["number", "tags"]
            raise error
        separator = None
    is_closed = not why_not_closed(Counter(cells))
    to_keep = "To take each cell for one label instead, set task to 'label'."
    if separator:
        sets = sum(count for cell, count in cells.items() if len(parts_of(cell, separator)) > 1)
        are_common = is_plural or sets >= _LEAST_SETS * sum(cells.values())
        if are_common and not (is_closed and _are_levels(cells, separator)):
            return Meaning("tags", f"{name!r} is read as tags. {to_keep}" if is_closed and not is_plural else None)
        return Meaning("label", f"some cells of {name!r} look like several labels. To part them, set task to 'tags'.")
    values = {number.value() for number in numbers.values()}
    if len(values) < 3 or any(cell[0] == "0" and cell[1:2].isdigit() for cell in numbers):  # as codes have
        return Meaning("label")
    words, are_whole = set(names.letters_of(name)), all(value.is_integer() for value in values)
    is_named_so = not _CLASSES.isdisjoint(words) or (are_whole and bool(names.label_names([name])))
    are_classes = is_closed and is_named_so and _AMOUNTS.isdisjoint(words)
    if not are_classes and (not are_whole or _are_amounts(cells, numbers, values, name)):
        is_doubtful = is_closed and (are_whole or len(values) <= _FEW_VALUES)
        return Meaning("number", f"{name!r} is read as an amount. {to_keep}" if is_doubtful else None)
    cure = "If they are amounts, so that a near miss is better than a far one, set task to 'number'."
    return Meaning("label", f"the {'whole ' * are_whole}numbers in {name!r} are taken for labels. {cure}")


def _are_levels(cells: Mapping[str, int], separator: str) -> bool:
    """Tells whether all cells have as many parts, each of which keeps its place, as in `Paris, France`."""
    rows = [parts_of(cell, separator) for cell in cells]
    places = {(part, at) for parts in rows for at, part in enumerate(parts)}
    return len(set(map(len, rows))) == 1 and len(places) == len({part for part, _ in places})


def _may_be_tags(cells: Mapping[str, int]) -> bool:
    """Tells whether what follows the commas may be tags. No row has a tag twice, and halves and quarters are usual."""
    pairs = [parts for cell in cells if len(parts := parts_of(cell, ",")) > 1]
    firsts, seconds = {parts_of(cell, ",")[0] for cell in cells if cell.strip(", ")}, {parts[1] for parts in pairs}
    is_mixed = len(pairs) < len(cells) and all(parts[0] != parts[1] for parts in pairs)
    return is_mixed and seconds <= firsts and not seconds <= {"0", "5", "25", "75"}


def _are_amounts(cells: Mapping[str, int], numbers: Mapping[str, Written], values: set[float], name: str) -> bool:
    """Tells whether whole numbers measure something, and are neither the numbers of classes nor those of rows."""
    if len(values) <= _FEW_VALUES:
        return False
    if not _AMOUNTS.isdisjoint(names.letters_of(name)) or any(number.unit for number in numbers.values()):
        return True
    rows = sum(cells.values())
    is_serial = len(values) == rows and max(values) - min(values) < 2 * rows
    return not is_serial and (len(values) > MAX_LABELS or 2 * len(values) > rows)
