"""Reads a value in the same way whether it comes from JSON, from a Parquet file or from a table's cell."""

import ast
import json
import math
import re
import unicodedata
from collections import Counter
from contextlib import suppress
from typing import Self

_LONGEST_LITERAL_CHARS = 1 << 20  # Python's parser needs hundreds of bytes for each character
_ZERO_DECIMALS = re.compile(r"(?<=\A[01])\.0+\Z")
# NumPy prints an array's objects on lines of their own, with no commas. No printed string holds a line end.
_MISSING_COMMA = re.compile(r"(?<=\})(?=\r?\n *\{)")
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class UntrainableError(Exception):
    """Signals that a record is well formed, but cannot be trained on. Its text is the reason for skipping it."""


class Number(str):
    """Holds a JSON number as it was typed, so that 1.50 does not become 1.5."""


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Builds a JSON object, and raises KeyError for a repeated key, of which `json` would keep only the last."""
    record = dict(pairs)
    if len(record) < len(pairs):
        counts = Counter(key for key, _ in pairs)
        raise KeyError(min(key for key in counts if counts[key] > 1))
    return record


# NaN is how pandas writes a blank.
DECODER = json.JSONDecoder(
    object_pairs_hook=_object,
    parse_int=Number,
    parse_float=Number,
    parse_constant=lambda name: None if name == "NaN" else name,
)


def unix_lines(text: str) -> str:
    """Returns the text with each CRLF and CR as LF."""
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def encodable(text: str) -> str:
    """Replaces any half of a surrogate pair, which JSON can spell but UTF-8 cannot hold, by U+FFFD."""
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)


def comparable(text: str, space: str = " ") -> str:
    """Returns the form in which two texts are equal if they differ only in case, spacing or a letter's encoding."""
    return space.join(unicodedata.normalize("NFKC", text).casefold().split())


def parsed(value: object) -> object:
    """Returns the list or object that a cell spells, as JSON or as pandas prints it. Other values stay as they are."""
    if isinstance(value, str) and (text := value.strip()).startswith(("[", "{")):
        with suppress(ValueError, KeyError, RecursionError):
            return DECODER.decode(text)
        if len(text) <= _LONGEST_LITERAL_CHARS:
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                literal = ast.literal_eval(_MISSING_COMMA.sub(",", text) if text[0] == "[" else text)
                return json.loads(json.dumps(literal))  # leaves only what JSON can hold
    return value


def is_null(value: object) -> bool:
    """Tells whether a value is null, or the NaN that stands for null in a column of numbers."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def is_blank(value: object) -> bool:
    """Tells whether a value holds nothing but nulls and white space."""
    if isinstance(value, (str, bytes)):
        return not value.strip()
    if isinstance(value, list | dict):
        return all(map(is_blank, value.values() if isinstance(value, dict) else value))
    return is_null(value)


def truth(value: object) -> bool | None:
    """Returns what a value such as true, "No" or 0 means, or None if it is neither true nor false."""
    return _TRUTHS.get(_ZERO_DECIMALS.sub("", str(value).strip().casefold()))


def as_text(value: object) -> str:
    """Returns a value as the text to train on. A null is empty, and a list or an object is written as JSON."""
    if isinstance(value, str):
        return unix_lines(str(value))
    if is_null(value):
        return ""
    if isinstance(value, bytes):
        try:
            return unix_lines(value.decode())
        except UnicodeDecodeError:
            raise UntrainableError("it holds binary data where text belongs") from None
    return unix_lines(_as_json(value))


def _as_json(value: object) -> str:
    """Writes JSON as `json.dumps` does, except that each number keeps the spelling that it was typed in."""
    if isinstance(value, Number):
        return value
    if isinstance(value, dict):
        members = (f"{_as_json(str(key))}: {_as_json(member)}" for key, member in value.items())
        return "{" + ", ".join(members) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_as_json, value)) + "]"
    return "null" if is_null(value) else json.dumps(value, ensure_ascii=False, default=as_text)


class TypedText(str):
    """Holds the text that a model reads for a number, a date or a truth value."""

    __slots__ = ("value",)
    value: object

    @classmethod
    def of(cls, value: object, text: str) -> Self:
        typed = cls(text)
        typed.value = value
        return typed
