"""Finds the rows at a table's end that are no data: its totals, and the fence that closes it in Markdown."""

import re
from collections.abc import Iterable, Iterator

from tiletune.engine.data.formats.grid import Row
from tiletune.engine.data.formats.lines import FENCE
from tiletune.engine.data.rows.numbers import written

_SUMMARY = re.compile(r"(?i)\s*((grand |sub-?)?totals?|sum|average|mean|summe|gesamt|totaa?le?)[\s:]*")


def with_footer_told(rows: Iterable[Row]) -> Iterator[tuple[Row, str | None]]:
    """Yields each row with the reason why it is no data, if it is none. A row with data below it is data."""
    held: list[tuple[Row, str]] = []
    for row in rows:
        if reason := _reason(row):
            held.append((row, reason))
            continue
        if held:
            yield from ((each, None) for each, _ in held)
            held.clear()
        yield row, None
    yield from held


def _reason(row: Row) -> str | None:
    first = row.first_filled
    if FENCE.fullmatch(first) and row.filled == 1:
        return "it is a Markdown fence"
    if _SUMMARY.fullmatch(first):
        _, *others = filter(str.strip, row.cells.values())
        if others and all(map(written, others)):
            return "it sums up the rows above it"
    return None
