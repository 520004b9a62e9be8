"""Finds the records in JSON Lines, in an array, or in an object that holds them all."""

import re
from collections.abc import Generator, Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import IO, Any

from tiletune.engine.data.formats import json_stream
from tiletune.engine.data.formats.json_stream import MAX_DEPTH, LargeValueError, Scanner, depth_of
from tiletune.engine.data.formats.telegram import chats_in_account
from tiletune.engine.data.items import MAX_RECORD_CHARS, Findings, Found, Where
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.rows.fields import reading_of
from tiletune.engine.data.rows.messages import holds_messages, is_exchange
from tiletune.engine.data.rows.names import HELD_OUT, folded
from tiletune.engine.data.rows.nesting import WRAPPERS, inner_records, key_of_records, report_outer
from tiletune.engine.data.rows.records import read_records

_LARGE_CHARS = 1 << 20  # a larger object is read member by member, since it may wrap a list of any length
_CONVERSATION_ID = re.compile(r"(?i)(conv|conversation|thread|session|chat|dialog|dialogue)(_?id)?")


def read_json(text: IO[str], options: DataOptions, where: Where, findings: Findings) -> Iterator[Found]:
    """Yields an entry for each record, or a document for a bare string."""
    return read_records(_records(Scanner(text, where), options, findings), options, findings)


def _records(scanner: Scanner, options: DataOptions, findings: Findings) -> Iterator[tuple[Where, object]]:
    """Yields each record with its place, whether it stands alone, in an array, or in an object that holds them all."""
    is_first = True
    while scanner.peek():
        where = scanner.where
        if scanner.take("["):
            findings.detect(format="json")
            yield from _grouped(_as_one_if_annotated(json_stream.elements_in(scanner), where), where)
        elif scanner.peek() != "{":
            findings.detect(format="jsonl")
            yield where, scanner.value()
        else:
            try:
                record = scanner.value_within(min(_LARGE_CHARS, MAX_RECORD_CHARS))
            except LargeValueError:
                record = yield from _large_object(scanner, options, findings)
            is_alone = is_first and not scanner.peek()
            if isinstance(record, dict) and is_alone:
                yield from _whole_file(record, options, where, findings)
            elif record is not None:
                findings.detect(format="jsonl")
                yield where, record
        is_first = False


def _whole_file(
    outer: dict[str, object], options: DataOptions, where: Where, findings: Findings
) -> Iterable[tuple[Where, object]]:
    """Returns the records in an object that is all of its file: a table's rows, a wrapped list, or the object."""

    def numbered(records: Iterable[object]) -> Iterator[tuple[Where, object]]:
        findings.detect(format="json")
        return ((where.at("record", number), record) for number, record in enumerate(records, 1))

    if rows := chats_in_account(outer) or _frame_rows(outer, options, where):
        return numbered(rows)
    key = key_of_records(outer, options, is_whole_file=True)
    if key is not None and isinstance(elements := outer[key], list):
        return inner_records(outer, key, numbered(elements), options, where, findings)
    findings.detect(format="jsonl")
    return [(where, outer)]


def _large_object(
    scanner: Scanner, options: DataOptions, findings: Findings
) -> Generator[tuple[Where, object], None, dict[str, object] | None]:
    """Reads an object member by member. If it wraps a long list, yields that list's records, or else returns it.

    A key after the list could still show the object to be a record. So the list is held for as long as a record may
    be, unless its name is one that wrappers use.
    """
    where, start = scanner.where, scanner.offset
    outer: dict[str, object] = {}

    def check_size() -> None:
        if scanner.offset - start > MAX_RECORD_CHARS:
            raise json_stream.too_long(where)

    keys = json_stream.keys_in(scanner)
    for key in keys:
        if not scanner.take("["):
            outer[key] = scanner.value()
            check_size()
            continue
        values: list[object] = []
        outer[key], elements = values, json_stream.elements_in(scanner)
        places: list[Where] = []
        held_until = start + MAX_RECORD_CHARS
        if folded(key) in WRAPPERS:
            held_until = min(held_until, scanner.offset + _LARGE_CHARS)
        for at, element in elements:
            places.append(at)
            values.append(element)
            if scanner.offset > held_until and folded(key) not in HELD_OUT:
                held_until = start + MAX_RECORD_CHARS
                if key_of_records(outer, options, is_whole_file=True) == key:
                    findings.detect(format="json")
                    records = chain(zip(places, values, strict=True), elements)
                    yield from inner_records(outer, key, records, options, where, findings)
                    report_outer(list(json_stream.passed_over(keys, scanner)), key, where, findings)
                    return None
            check_size()
    check_size()
    if depth_of(outer) > MAX_DEPTH:
        raise json_stream.too_deep(where)
    return outer


def _as_one_if_annotated(elements: Iterator[tuple[Where, object]], where: Where) -> Iterator[tuple[Where, object]]:
    """Passes an array's elements through, unless it is one of spaCy's pairs of a text and its annotations."""
    opening = list(islice(elements, 1))
    if opening and isinstance(opening[0][1], str):
        opening += islice(elements, 2)
    values = [value for _, value in opening]
    if len(values) == 2 and isinstance(values[1], dict) and values[1].keys() & {"entities", "spans", "cats"}:
        opening = [(where, values)]
    return chain(opening, elements)


def _grouped(elements: Iterator[tuple[Where, object]], where: Where) -> Iterator[tuple[Where, object]]:
    """Gathers an array of messages into conversations, and passes the elements of any other array through.

    The messages make one conversation or, if they carry conversation ids, one for each id.
    """
    for at, element in elements:
        keys = set(map(folded, element)) if isinstance(element, dict) and at.number == 1 else set()
        if not ({"role", "content"} <= keys or {"role", "parts"} <= keys or {"from", "value"} <= keys):
            yield at, element
            continue
        conversations: dict[str, tuple[Where, list[object]]] = {}
        for place, message in chain([(where, element)], elements):
            ids = [v for k, v in message.items() if _CONVERSATION_ID.fullmatch(k)] if isinstance(message, dict) else []
            conversations.setdefault(repr(ids), (place, []))[1].append(message)
        yield from conversations.values()


def _frame_rows(frame: Mapping[str, Any], options: DataOptions, where: Where) -> Iterator[object] | None:
    """Returns the rows of a table in pandas' layout `split`, `columns`, `index` or `list`, or None if it is in none."""
    values = list(frame.values())
    if not values:
        return None
    if {"columns", "data"} <= frame.keys() <= {"columns", "index", "data"}:
        is_split = all(isinstance(value, list) for value in values)
        if is_split and all(isinstance(row, list) for row in frame["data"]):
            return _split_rows([str(name) for name in frame["columns"]], frame["data"], where)
    numbered = {name: column for name, column in frame.items() if _is_numbered(column)}
    if len(numbered) >= min(2, len(frame)):  # any other key holds for every row
        labels = dict.fromkeys(label for column in numbered.values() for label in column)
        return ({**frame, **{name: column.get(label) for name, column in numbered.items()}} for label in labels)
    if all(isinstance(value, dict) for value in values):
        index = values[0].keys()
        is_aligned = bool(index) and all(value.keys() == index for value in values)
        if is_aligned and reading_of(frame, options) and not holds_messages(values[0]):
            return ({name: column[label] for name, column in frame.items()} for label in index)
        if not reading_of(frame, options) and (reading_of(index, options) or (is_aligned and len(values) > 1)):
            return iter(values)
    if all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        cells = [value[0] for value in values if value]
        has_plain_column = any(not isinstance(cell, dict) and not is_exchange(cell) for cell in cells)
        if has_plain_column and len(values) * len(values[0]) > 1:
            return (dict(zip(frame, row, strict=True)) for row in zip(*values, strict=True))
    return None


def _is_numbered(value: object) -> bool:
    """Tells whether a value is a column under pandas' default index."""
    return isinstance(value, dict) and bool(value) and all(label.isdecimal() for label in value)


def _split_rows(columns: list[str], rows: list[list[object]], where: Where) -> Iterator[object]:
    if len(set(columns)) < len(columns):
        raise where.error("two of the 'columns' have the same name. Rename one.")
    for number, row in enumerate(rows, 1):
        if len(row) != len(columns):
            cause = f"this has {len(row)} values, but there are {len(columns)} columns. Give it one for each."
            raise where.at("record", number).error(cause)
        yield dict(zip(columns, row, strict=True))
