"""Reads JSON Lines and JSON arrays one record at a time, so that memory does not grow with the file."""

import json
import re
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from itertools import chain
from typing import IO

from tiletune.engine.data.formats.telegram import chats_in_account
from tiletune.engine.data.formats.values import DECODER, Number
from tiletune.engine.data.items import MAX_RECORD_CHARS, Findings, Found, Where
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.rows.frames import frame_rows
from tiletune.engine.data.rows.names import HELD_OUT, folded
from tiletune.engine.data.rows.nesting import WRAPPERS, inner_records, key_of_records, report_outer
from tiletune.engine.data.rows.records import read_records
from tiletune.engine.errors import DataError

MAX_DEPTH = 32
_CHUNK_CHARS = 1 << 18
_LARGE_CHARS = 1 << 20  # a larger object is read member by member, since it may wrap a list of any length
_CONVERSATION_ID = re.compile(r"(?i)(conv|conversation|thread|session|chat|dialog|dialogue)(_?id)?")
_SPACE = re.compile(r"[ \t\n\ufeff]*")  # files that were joined keep their byte order marks


class _LargeValueError(Exception):
    """Signals that the next value is longer than the caller would read at once. None of it has been taken."""


# ijson cannot replace this class: it refuses pandas' NaN, respells 1e5 as 1E+5, alters half of a surrogate pair, and
# names no line in its errors. Nor can json.loads on each line, since a record may span lines or share one.
class _Scanner:
    """Feeds a stream to `json`'s decoder one value at a time, and keeps count of the line."""

    def __init__(self, text: IO[str], where: Where) -> None:
        self._text, self._where = text, where
        self._held, self._at, self._line = "", 0, 1
        self._dropped_chars = 0

    @property
    def offset(self) -> int:
        """Returns the number of characters that have been taken."""
        return self._dropped_chars + self._at

    @property
    def where(self) -> Where:
        return self._where.at("line", self._line)

    def peek(self) -> str:
        """Skips white space and returns the next character without taking it, or "" at the end of the file."""
        while True:
            space = _SPACE.match(self._held, self._at)
            self._move(space.end() if space else self._at)
            if self._at < len(self._held) or not self._read_more():
                return self._held[self._at : self._at + 1]

    def take(self, character: str) -> bool:
        """Moves past the next character if it is the given one, and tells whether it was."""
        found = self.peek() == character
        self._at += found
        return found

    def expect(self, character: str) -> None:
        """Moves past the next character, and raises an error unless it is the given one."""
        if not self.take(character):
            raise self.where.error(f"this is not valid JSON: a {character!r} is missing. Mend the file.")

    def value(self) -> object:
        """Decodes the next value, and raises an error if it is longer than a record may be."""
        self.peek()
        try:
            return self.value_within(MAX_RECORD_CHARS)
        except _LargeValueError:
            raise _too_long(self.where) from None

    def value_within(self, most_chars: int) -> object:
        """Decodes the next value, reading more of the file for as long as the value is cut off."""
        while True:
            try:
                value, end = DECODER.raw_decode(self._held, self._at)
                may_go_on = isinstance(value, Number) and end > len(self._held) - 3
                if not (may_go_on and end - self._at <= most_chars and self._read_more()):
                    break
            except json.JSONDecodeError as error:
                cut_off = error.pos > len(self._held) - 16 or error.msg.startswith("Unterminated")
                if cut_off and len(self._held) - self._at > most_chars:
                    raise _LargeValueError from None
                if not (cut_off and self._read_more()):
                    line = self._line + self._held.count("\n", self._at, error.pos)
                    cause = f"{error.msg.removesuffix(' at')} at line {line}"
                    raise self.where.error(f"this is not valid JSON ({cause}). Mend or remove the record.") from None
            except KeyError as error:
                raise _repeated(error.args[0], self.where) from None
            except RecursionError:
                raise _too_deep(self.where) from None
        if end - self._at > most_chars:
            raise _LargeValueError
        brackets = self._held.count("[", self._at, end) + self._held.count("{", self._at, end)
        if brackets > MAX_DEPTH and depth_of(value) > MAX_DEPTH:
            raise _too_deep(self.where)
        self._move(end)
        return value

    def _move(self, to: int) -> None:
        self._line += self._held.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        waiting = len(self._held) - self._at
        if chunk := self._text.read(max(_CHUNK_CHARS, waiting // 2)):
            self._dropped_chars += self._at
            self._held, self._at = self._held[self._at :] + chunk, 0
        return bool(chunk)


def read_json(text: IO[str], options: DataOptions, where: Where, findings: Findings) -> Iterator[Found]:
    """Yields an entry for each record, or a document for a bare string."""
    return read_records(_records(_Scanner(text, where), options, findings), options, findings)


def _records(scanner: _Scanner, options: DataOptions, findings: Findings) -> Iterator[tuple[Where, object]]:
    """Yields each record with its place, whether it stands alone, in an array, or in an object that holds them all."""
    is_first = True
    while scanner.peek():
        where = scanner.where
        if scanner.take("["):
            findings.detect(format="json")
            yield from _grouped(_elements(scanner), where)
        elif scanner.peek() != "{":
            findings.detect(format="jsonl")
            yield where, scanner.value()
        else:
            try:
                record = scanner.value_within(min(_LARGE_CHARS, MAX_RECORD_CHARS))
            except _LargeValueError:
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

    if rows := chats_in_account(outer) or frame_rows(outer, options, where):
        return numbered(rows)
    key = key_of_records(outer, options, is_whole_file=True)
    if key is not None and isinstance(elements := outer[key], list):
        return inner_records(outer, key, numbered(elements), options, where, findings)
    findings.detect(format="jsonl")
    return [(where, outer)]


def _large_object(
    scanner: _Scanner, options: DataOptions, findings: Findings
) -> Generator[tuple[Where, object], None, dict[str, object] | None]:
    """Reads an object member by member. If it wraps a long list, yields that list's records, or else returns it.

    A key after the list could still show the object to be a record. So the list is held for as long as a record may
    be, unless its name is one that wrappers use.
    """
    where, start = scanner.where, scanner.offset
    outer: dict[str, object] = {}

    def check_size() -> None:
        if scanner.offset - start > MAX_RECORD_CHARS:
            raise _too_long(where)

    keys = _keys(scanner)
    for key in keys:
        if not scanner.take("["):
            outer[key] = scanner.value()
            check_size()
            continue
        values: list[object] = []
        outer[key], elements = values, _elements(scanner)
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
                    report_outer(list(_passed_over(keys, scanner)), key, where, findings)
                    return None
            check_size()
    check_size()
    if depth_of(outer) > MAX_DEPTH:
        raise _too_deep(where)
    return outer


def _keys(scanner: _Scanner) -> Iterator[str]:
    """Yields the keys of the next object. Each one's value must be taken before the next key is asked for."""
    seen: set[str] = set()
    scanner.expect("{")
    while not scanner.take("}"):
        if seen:
            scanner.expect(",")
        if scanner.peek() != '"':
            scanner.expect('"')
        if (key := str(scanner.value())) in seen:
            raise _repeated(key, scanner.where)
        seen.add(key)
        scanner.expect(":")
        yield key


def _passed_over(keys: Iterator[str], scanner: _Scanner) -> Iterator[str]:
    """Yields the rest of an object's keys, and keeps none of their values."""
    for key in keys:
        if scanner.take("["):
            deque(_elements(scanner), maxlen=0)
        else:
            scanner.value()
        yield key


def _elements(scanner: _Scanner) -> Iterator[tuple[Where, object]]:
    """Yields the elements of an array whose opening bracket has been taken."""
    number = 0
    while not scanner.take("]"):
        if number and not scanner.take(","):
            raise scanner.where.error(
                f"this is not valid JSON: a comma or a closing ] is missing after record {number}. Mend the file."
            )
        number += 1
        scanner.peek()
        yield scanner.where.at("record", number), scanner.value()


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


def _too_long(where: Where) -> DataError:
    cure = "Split it, write a table with one record on each line, or upload long documents as text files."
    return where.error(f"a record is over {MAX_RECORD_CHARS:,} characters. {cure}")


def _too_deep(where: Where) -> DataError:
    return where.error(f"the JSON is nested more than {MAX_DEPTH} deep. Flatten the record.")


def _repeated(key: str, where: Where) -> DataError:
    return where.error(f"the key {key[:60]!r} is there twice. Remove one.")


def depth_of(value: object) -> int:
    """Returns how deeply lists and objects are nested in a value. A string or a number has depth 0."""
    depth, level = 0, [value]
    while level := [x for x in level if isinstance(x, list | dict)]:
        depth += 1
        level = [child for x in level for child in (x.values() if isinstance(x, dict) else x)]
    return depth
