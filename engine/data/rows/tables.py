"""Reads rows under a header, whether they come from CSV, TSV or a worksheet."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import chain

from tiletune.engine.data.formats.grid import Row, Unreadable
from tiletune.engine.data.items import Entry, Findings, Header, Item, Where
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.rows import header
from tiletune.engine.data.rows.fields import choose_fields
from tiletune.engine.data.rows.footer import with_footer_told
from tiletune.engine.data.rows.names import label_names, numbered


def read_table(
    all_rows: Iterable[Row], options: DataOptions, where: Where, findings: Findings, *, delimited: bool
) -> Iterator[Header | Entry]:
    """Finds the header, and yields it and then each row below it.

    In a `delimited` file, a row with more cells than the header is refused, since a cell's text may have been split.
    """
    rows = (row for row in all_rows if row.first_filled)
    first = header.first_rows(rows)
    if not first:
        findings.skipped.add(where, "it is empty")
        return
    place, known = header.find_header(first[: header.HEADER_ROWS], options)
    header_place = header.place_of_header(first, place, known, options)
    has_header, place = header_place is not None, place if header_place is None else header_place
    names, top = first[place].names, where.at("row", first[place].number)
    findings.detect(header=has_header)
    if not has_header:
        names = [numbered(column) for column in range(max(row.width for row in first))]
        place = header.title_rows(first) - 1
        if place >= 0:
            title = f"what is above row {first[place + 1].number} is taken for a title, and left out."
            findings.note(where, f"{title} If it is data, give the table a header.")
        cure = " If the first row is one, set data.header to true." if options.header is None else ""
        findings.note(where, f"there is no header, so the columns are named by their numbers.{cure}")
    elif place:
        findings.note(where, f"the header is row {top.number}, and what is above it is not trained on.")
    elif options.header is None and not known and not label_names(names):
        findings.note(where, "the first row is taken for the header. If it is data, set data.header to false.")
    distinct = tuple(own if name else "" for name, own in zip(names, _distinct(names), strict=True))
    fields = cache(partial(choose_fields, distinct, options, top, findings))
    yield Header(fields)

    def build(cells: Mapping[str, str], as_typed: Mapping[str, str], at: Where) -> Item | None:
        if not delimited and (reason := _unreadable(cells, fields())):
            findings.skipped.add(at, str(reason))
            findings.warn(at, f"rows are skipped where {reason}.")
            return None
        if as_typed and (reader := fields().cells) and reader.is_verbatim:
            cells = {**cells, **as_typed}
        return fields().item(cells, at, findings)

    width, below = len(names), first[place + 1 :]
    # Where every row has the header's blank cells too, what stands in them is no part of a cell that was split.
    is_even = len(below) > 1 and all(row.width >= width for row in below[: header.HEADER_ROWS])
    while delimited and not names[-1] and not (is_even and any(len(names) - 1 in row.cells for row in below)):
        names.pop()  # a comma at the header's end names no column
    by_column, columns = {column: name for column, name in enumerate(names) if name}, _distinct(names)
    named = max(by_column) + 1 if delimited else width
    headings, header_row = {}, top.number if has_header else None
    if has_header:
        typed = {**first[place].cells, **first[place].as_typed}
        headings = {name: typed.get(column, "") for column, name in enumerate(columns)}
    for row, footer in with_footer_told(chain(below, rows) if delimited else _unmerged(chain(below, rows))):
        at, is_wide = Where(where.file, "row", row.number), delimited and row.width > named
        overflows = is_wide and any(column >= named and cell.strip() for column, cell in row.cells.items())
        if overflows and not (is_even and row.width == width):
            raise at.error(
                f"this has {row.width} cells, but the header has {width if is_even else named}. "
                "Put quotes around a cell that holds the delimiter, or set data.delimiter."
            )
        if (overflows or not delimited) and row.width > len(columns):
            columns = _distinct([*columns, *map(numbered, range(len(columns), row.width))])
        cells = _named(row.cells, columns)
        fault = "it repeats the header" if len(names) > 1 and header.repeats_header(row, by_column) else None
        if footer and not options.known.is_earlier:
            findings.note(at, f"this is left out, since {footer}.")
            fault = footer
        as_typed = _named(row.as_typed, columns) if row.as_typed else {}
        builder = partial(build, cells, as_typed, at)
        yield Entry(at, columns, cells, builder, fault, True, headings, as_typed, header_row, row.hidden)


def _named(cells: Mapping[int, str], columns: Sequence[str]) -> dict[str, str]:
    width = len(columns)
    return {columns[column]: cell for column, cell in cells.items() if column < width}


def _unreadable(cells: Mapping[str, str], used: Iterable[str]) -> Unreadable | None:
    """Returns the first of the used cells that a worksheet has no value for."""
    return next((cell for cell in map(cells.get, used) if isinstance(cell, Unreadable)), None)


def _distinct(names: Sequence[str]) -> tuple[str, ...]:
    """Returns the names with each repeat told apart by its column's number, as in `note (column 3)`."""
    taken, seen, distinct = set(names), set(), []
    for column, name in enumerate(names):
        if name in seen:
            name = f"{name} ({numbered(column)})" if name else numbered(column)
            while name in taken:
                name += "'"
        seen.add(name)
        distinct.append(name)
    return tuple(distinct)


def _unmerged(rows: Iterable[Row]) -> Iterator[Row]:
    """Gives a merged cell's text to every row that it spans."""
    tops: dict[int, Row] = {}  # by column, the row in which a merged cell starts
    for row in rows:
        tops = {column: top for column, top in tops.items() if row.number <= top.merged_until[column]}
        tops |= dict.fromkeys(row.merged_until, row)
        spanning = {column: top.cells.get(column, "") for column, top in tops.items()}
        yield row._replace(cells={**row.cells, **spanning}) if spanning else row
