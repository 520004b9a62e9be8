"""Finds the spans that a cell lists, under the names and in the layouts that labelling tools give them."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from tiletune.engine.data.formats.values import UntrainableError, as_text, is_blank, parsed

_PLACE = "(?:char|character|offset|index|idx|pos|position|ix)*"
# Each role's names, without case or punctuation. Of several keys for one role, that of the earliest pattern counts.
_ROLES = (
    ("start", rf"(?:span)?{_PLACE}(?:start|begin){_PLACE}|from|offset"),
    ("end", rf"(?:span)?{_PLACE}(?:end|stop){_PLACE}|to"),
    ("length", "len|length"),
    ("bounds", "offsets?|span|range|position|indices"),
    ("label", "labels?|labelname"),
    ("label", "entity(?:type|group|label|name)|tag|tagname|slot|slotname|category|class|classname|kind|displayname"),
    ("label", "type"),
    ("label", "entity|name"),
    ("text", "text|word|mention|surface|quote|span|spantext|entitytext|entity|content"),
    ("value", "value"),  # which may be the text, or what the text stands for
)
_NO_SPANS = "its answer is not a list of spans, each with its offsets and its kind"


class Marked(NamedTuple):
    """Holds a span as its file gives it. One without offsets is to be found by its text."""

    bounds: tuple[int, int] | None
    label: str
    text: str | None = None


def marked_in(cell: object) -> list[Marked]:
    """Returns the spans in a cell. Raises UntrainableError if it holds anything else."""
    value = parsed(cell)
    if is_blank(value):
        return []
    if isinstance(value, dict):
        lists = [each for each in value.values() if isinstance(each, list)]
        if len(lists) == len(value) > 1 and len(set(map(len, lists))) == 1 and _roles(tuple(value)).keys() > {"label"}:
            return marked_in([dict(zip(value, row, strict=True)) for row in zip(*lists, strict=True)])  # by column
        if "label" not in _roles(tuple(value)) and len(filled := [each for each in lists if each]) == 1:
            return marked_in(filled[0])
        value = [value]
    if not isinstance(value, list):
        raise UntrainableError(_NO_SPANS)
    return [span for each in value for span in (_of_object(each) if isinstance(each, dict) else [_of_list(each)])]


def has_offsets(cell: object) -> bool:
    """Tells whether a cell holds spans that have offsets."""
    try:
        return any(span.bounds for span in marked_in(cell))
    except UntrainableError:
        return False


def _of_list(values: object) -> Marked:
    """Reads two offsets and a kind, in either order. A string beside those may be the span's text or its id."""
    values = values if isinstance(values, list) else []
    offsets = [offset for offset in map(_offset, values) if offset is not None]
    words = [each for each in values if isinstance(each, str) and _offset(each) is None]
    if len(offsets) < 2 or not words or len(values) > 5:
        raise UntrainableError(_NO_SPANS)
    places = [at for at, each in enumerate(values) if _offset(each) is not None]
    start, end = next(((at, at + 1) for at in reversed(places) if at + 1 in places), places[:2])
    after = [each for each in values[end + 1 :] if each in words]
    return Marked((_offset(values[start]) or 0, _offset(values[end]) or 0), (after or words[::-1])[0].strip())


def _of_object(span: Mapping[str, object]) -> Iterator[Marked]:
    flat = _flat(span)
    keys = _roles(tuple(flat))
    own = {role: flat[key] for role, key in keys.items()}
    start, end, length = (_offset(own.get(role)) for role in ("start", "end", "length"))
    if isinstance(bounds := own.get("bounds"), list) and len(bounds) == 2 and end is None:
        start, end = map(_offset, bounds)
    elif end is None and start is not None and length is not None:
        end = start + length
    elif end is not None and "start" not in own:  # protocol buffers leave out a zero
        start = 0
    text = own.get("text", own.get("value") if end is None else None)
    text = text if isinstance(text, str) and text.strip() else None
    labels = own["label"] if isinstance(own.get("label"), list) else [own.get("label")]
    assert isinstance(labels, list)
    if is_blank(labels) or (None in (start, end) and not text):
        raise UntrainableError(_NO_SPANS)
    for label in labels:
        yield Marked(None if start is None or end is None else (start, end), as_text(label).strip(), text)


def _flat(span: Mapping[str, object]) -> dict[str, object]:
    """Returns an object's keys with those of the objects in it, which yield to its own."""
    own: dict[str, object] = {}
    inner: dict[str, object] = {}
    for key, value in span.items():
        only = value[0] if isinstance(value, list) and len(value) == 1 else value
        if isinstance(only, dict):
            inner |= _flat(only)
        elif value is not None:
            own[key] = only if isinstance(only, list) else value
    return inner | own


@lru_cache(maxsize=64)
def _roles(keys: tuple[str, ...]) -> dict[str, str]:
    bare = {key: re.sub(r"[\W_]", "", key).casefold() for key in keys}
    roles: dict[str, str] = {}
    for role, pattern in _ROLES:
        free = [key for key in keys if role != "text" or key != roles.get("label")]
        if role not in roles and (found := [key for key in free if re.fullmatch(pattern, bare[key])]):
            roles[role] = found[0]
    return roles


def _offset(value: object) -> int | None:
    is_number = isinstance(value, str | int | float)
    return int(found[1]) if is_number and (found := re.fullmatch(r"(-?\d{1,12})(\.0+)?", str(value))) else None
