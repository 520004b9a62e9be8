"""Reads JSON one value at a time, so that memory does not grow with the file."""

import json
import re
from collections import deque
from collections.abc import Iterator
from typing import IO

from tiletune.engine.data.formats.values import DECODER, Number
from tiletune.engine.data.items import MAX_RECORD_CHARS, Where
from tiletune.engine.errors import DataError

MAX_DEPTH = 32
_CHUNK_CHARS = 1 << 18
_SPACE = re.compile(r"[ \t\n\ufeff]*")  # files that were joined keep their byte order marks


class LargeValueError(Exception):
    """Signals that the next value is longer than the caller would read at once. None of it has been taken."""


# ijson cannot replace this class: it refuses pandas' NaN, respells 1e5 as 1E+5, alters half of a surrogate pair, and
# names no line in its errors. Nor can json.loads on each line, since a record may span lines or share one.
class Scanner:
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
        if (character := self._held[self._at : self._at + 1]) in ("{", "["):
            return character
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
        except LargeValueError:
            raise too_long(self.where) from None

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
                    raise LargeValueError from None
                if not (cut_off and self._read_more()):
                    line = self._line + self._held.count("\n", self._at, error.pos)
                    cause = f"{error.msg.removesuffix(' at')} at line {line}"
                    raise self.where.error(f"this is not valid JSON ({cause}). Mend or remove the record.") from None
            except KeyError as error:
                raise _repeated(error.args[0], self.where) from None
            except RecursionError:
                raise too_deep(self.where) from None
        if end - self._at > most_chars:
            raise LargeValueError
        brackets = self._held.count("[", self._at, end) + self._held.count("{", self._at, end)
        if brackets > MAX_DEPTH and depth_of(value) > MAX_DEPTH:
            raise too_deep(self.where)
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


def keys_in(scanner: Scanner) -> Iterator[str]:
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


def passed_over(keys: Iterator[str], scanner: Scanner) -> Iterator[str]:
    """Yields the rest of an object's keys, and keeps none of their values."""
    for key in keys:
        if scanner.take("["):
            deque(elements_in(scanner), maxlen=0)
        else:
            scanner.value()
        yield key


def elements_in(scanner: Scanner) -> Iterator[tuple[Where, object]]:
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


def too_long(where: Where) -> DataError:
    cure = "Split it, write a table with one record on each line, or upload long documents as text files."
    return where.error(f"a record is over {MAX_RECORD_CHARS:,} characters. {cure}")


def too_deep(where: Where) -> DataError:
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
