"""Spells the answers that are more than a text. Rows, datasets and predictions all hold them in these forms."""

import json
from collections.abc import Iterable
from typing import NamedTuple


class Span(NamedTuple):
    """Marks a stretch of a text, counted in code points. `end` is past its last."""

    start: int
    end: int
    label: str


def tags_answer(tags: Iterable[str]) -> str:
    """Returns a JSON list, in which order and repeats do not count."""
    return json.dumps(sorted(set(tags)), ensure_ascii=False)


def tags_in(answer: str) -> list[str]:
    return list(json.loads(answer))


def number_answer(value: float) -> str:
    return repr(float(value))


def spans_answer(spans: Iterable[Span], text: str) -> str:
    """Returns a JSON list of objects, in the text's order. Each has its `text` too."""
    listed = [span._asdict() | {"text": text[span.start : span.end]} for span in sorted(set(spans))]
    return json.dumps(listed, ensure_ascii=False)


def spans_in(answer: str) -> list[Span]:
    return [Span(span["start"], span["end"], span["label"]) for span in json.loads(answer)]


def redacted(text: str, spans: Iterable[Span]) -> str:
    """Returns a text with each span's kind in its place. The spans are in order, and do not overlap."""
    pieces, at = [], 0
    for start, end, label in spans:
        pieces += [text[at:start], f"[{label}]"]
        at = end
    return "".join([*pieces, text[at:]])
