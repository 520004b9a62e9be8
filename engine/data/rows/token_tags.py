"""Turns a tag for each token into spans, whether the scheme is BIO, BIOES, BILOU or IO."""

import re
from collections.abc import Sequence

from tiletune.engine.data.formats.conll import MARKED_TAG, OUTSIDE
from tiletune.engine.data.formats.values import UntrainableError, as_text
from tiletune.engine.data.rows.tags import listed_in
from tiletune.engine.text.answers import Span

_TAG = r"(?:O|[BIESLU]-[^\s,]+)"
_TAGS_IN_A_STRING = re.compile(rf"{_TAG}(?:[\s,]+{_TAG})*")


def tokens_in(cell: object) -> list[str] | None:
    """Returns the plain values that a cell lists, or None if it is no such list."""
    if isinstance(cell, str) and not cell.lstrip().startswith(("['", '["')):
        return None
    value = listed_in(cell)
    if not isinstance(value, list) or any(isinstance(each, list | dict) for each in value):
        return None
    return list(map(as_text, value))


def token_tags_in(cell: object) -> list[str] | None:
    """Returns the tags that a cell lists, or that it spells with spaces or commas between them."""
    if isinstance(cell, str) and _TAGS_IN_A_STRING.fullmatch(cell.strip()):
        return re.findall(r"[^\s,]+", cell)
    return tokens_in(listed_in(cell))


def token_bounds(text_cell: object) -> list[tuple[int, int]]:
    """Returns where each token lies in the text: a list's tokens joined by spaces, or else a string's words."""
    if (tokens := tokens_in(text_cell)) is None:
        return [word.span() for word in re.finditer(r"\S+", str(text_cell))]
    bounds, at = [], 0
    for token in tokens:
        bounds.append((at, at + len(token)))
        at += len(token) + 1
    return bounds


def spans_of_tags(tags: Sequence[str], bounds: Sequence[tuple[int, int]]) -> list[Span]:
    """Returns the spans. A tag that goes on with no span of its kind begins one."""
    if len(tags) != len(bounds):
        raise UntrainableError("it does not have one tag for each token")
    spans: list[Span] = []
    open_kind = None
    for tag, (start, end) in zip(tags, bounds, strict=True):
        if tag.lstrip("-").isdigit():
            raise UntrainableError("its tags are numbers, whose names are not in the file")
        mark, kind = found.groups() if (found := MARKED_TAG.fullmatch(tag)) else ("I", tag)
        if tag in (OUTSIDE, "o", "", "-", "_"):
            open_kind = None
            continue
        if kind == open_kind and mark in "IMEL":
            spans[-1] = spans[-1]._replace(end=end)
        else:
            spans.append(Span(start, end, kind))
        open_kind = None if mark in "ELSU" else kind
    return spans
