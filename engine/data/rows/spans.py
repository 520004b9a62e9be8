"""Reads a row's spans, and puts them on its text as code points. The text stays as it was typed."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

from tiletune.engine.data.formats.values import UntrainableError, as_text, comparable, encodable, is_blank
from tiletune.engine.data.options import CellReader
from tiletune.engine.data.rows.cell_readers import TextReader
from tiletune.engine.data.rows.labels import MAX_LABEL_CHARS
from tiletune.engine.data.rows.marked import Marked, marked_in
from tiletune.engine.data.rows.tags import listed_in
from tiletune.engine.data.rows.token_tags import spans_of_tags, token_bounds, token_tags_in, tokens_in
from tiletune.engine.text.answers import Span, spans_answer

CODE_POINTS, TOKENS = "code points", "tokens"
# What else a tool's offsets may count, and how many of those a character takes.
WIDTHS: dict[str, Callable[[str], int]] = {
    "UTF-16 units, as JavaScript does": lambda sign: 1 + (sign > "\uffff"),
    "bytes of UTF-8": lambda sign: len(sign.encode(errors="surrogatepass")),
    "a line's end as one character": lambda sign: sign != "\r",
}
LETTER = r"[^\W_\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]"  # of a script that puts spaces between words
_SHORTEST_PART_CHARS = 3  # of a value that is found within a word


class VerbatimReader(TextReader):
    """Reads only the text, as it was typed. A list of tokens is joined by spaces."""

    @property
    def is_verbatim(self) -> bool:
        return True

    def text(self, cell: object) -> str:
        if (tokens := tokens_in(cell)) is not None:
            return " ".join(tokens)
        return str(cell) if isinstance(cell, str) else as_text(cell)

    def _answer(self, spans: Iterable[Span], text: str) -> str:
        """Spells the spans without the white space at their edges. One that has nothing else is no span."""
        trimmed = []
        for start, end, label in spans:
            if len(label) > MAX_LABEL_CHARS:
                raise UntrainableError(f"a span's kind is over {MAX_LABEL_CHARS} characters long")
            if inner := text[start:end].strip():
                start = text.index(inner, start)
                trimmed.append(Span(start, start + len(inner), encodable(label)))
        return spans_answer(trimmed, encodable(text))


def unanswered(reader: CellReader) -> CellReader:
    """Returns a reader of the same text, and of no answer."""
    return VerbatimReader() if reader.is_verbatim else TextReader()


@dataclass(frozen=True)
class SpanReader(VerbatimReader):
    """Reads spans that are given by their offsets, by their own texts, or by a tag for each token."""

    unit: str = CODE_POINTS  # which the offsets count
    includes_end: bool = False  # whether an end is the span's last place, and not the one after it

    def answer(self, cells: Mapping[str, object], text_cell: object) -> str:
        (cell,), text = cells.values(), self.text(text_cell)
        if tags := token_tags_in(cell):
            return self._answer(spans_of_tags(tags, token_bounds(text_cell)), text)
        marked = marked_in(cell)
        placed = [self._placed(span, text, text_cell) for span in marked if span.bounds]
        found = found_in(text, [(span.label, span.text or "") for span in marked if not span.bounds])
        return self._answer([*placed, *found], text)

    def bounds(self, span: Marked, text: str, text_cell: object) -> tuple[int, int] | None:
        """Returns a span's offsets in code points, or None if they lie outside the text or within a character."""
        assert span.bounds
        start, end = span.bounds[0], span.bounds[1] + self.includes_end
        if not 0 <= start <= end:
            return None
        if self.unit == TOKENS:
            tokens = token_bounds(text_cell)
            return (tokens[start][0], tokens[end - 1][1]) if start < end <= len(tokens) else None
        if self.unit == CODE_POINTS or (text.isascii() and "\r" not in text):
            return (start, end) if end <= len(text) else None
        places = _places(text, self.unit)
        first, last = bisect_left(places, start), bisect_left(places, end)
        return (first, last) if last < len(places) and (places[first], places[last]) == (start, end) else None

    def _placed(self, span: Marked, text: str, text_cell: object) -> Span:
        """A span that has its own text may show that its row was counted otherwise than the rest of the file."""
        others = [SpanReader(unit, self.includes_end) for unit in (CODE_POINTS, *WIDTHS)] if span.text else []
        for reader in (self, *others):
            if (bounds := reader.bounds(span, text, text_cell)) and agrees(span, text[slice(*bounds)]):
                return Span(*bounds, span.label)
        if self.bounds(span, text, text_cell):
            raise UntrainableError("a span's offsets contradict its own text")
        raise UntrainableError("a span's offsets lie outside the text")


def agrees(span: Marked, stretch: str) -> bool:
    """Tells whether a stretch of text is the span's own text, if it has one. Label Studio escapes its line ends."""
    if span.text is None or span.text == stretch:
        return True
    return comparable(stretch).replace(" ", "") in (
        comparable(own).replace(" ", "") for own in (span.text, span.text.replace("\\n", ""))
    )


@lru_cache(maxsize=len(WIDTHS))
def _places(text: str, unit: str) -> list[int]:
    return list(accumulate(map(WIDTHS[unit], text), initial=0))


class ValueReader(VerbatimReader):
    """Reads a column for each kind of span, whose cell has the span's text, or lists several."""

    def answer(self, cells: Mapping[str, object], text_cell: object) -> str:
        text = self.text(text_cell)
        return self._answer(found_in(text, values_in(cells, text)), text)


def values_in(cells: Mapping[str, object], text: str) -> list[tuple[str, str]]:
    """Returns each value in some cells with its column."""
    values = []
    for name, cell in cells.items():
        listed = None if isinstance(cell, str) and cell.strip() in text else listed_in(cell)
        values += [(name, as_text(x)) for x in (listed if isinstance(listed, list) else [cell]) if not is_blank(x)]
    return values


def found_in(text: str, values: Iterable[tuple[str, str]]) -> list[Span]:
    """Returns a span wherever a kind's value occurs. Each value gets one place before any gets a second."""
    places = [(kind, occurrences(value, text)) for kind, value in sorted(values, key=lambda each: -len(each[1]))]
    spans: list[Span] = []
    taken: set[int] = set()
    for most in (1, len(text)):
        for kind, own in places:
            if not own:
                raise UntrainableError(f"its {kind[:40]!r} does not occur in the text")
            free = [bounds for bounds in own if taken.isdisjoint(range(*bounds))]
            for start, end in (free or own[: most == 1])[:most]:
                spans.append(Span(start, end, kind))
                taken.update(range(start, end))
    return spans


def occurrences(value: str, text: str) -> list[tuple[int, int]]:
    """Returns where a value is whole words of a text, in its own case if it ever is, or else where it is a part."""
    bare = r"\s+".join(map(re.escape, value.split()))
    before, after = (bool(re.match(LETTER, value.strip()[at])) for at in (0, -1))
    whole = f"(?<!{LETTER})" * before + bare + f"(?!{LETTER})" * after
    for pattern in (whole, f"(?i){whole}", *[bare] * (len(value.strip()) >= _SHORTEST_PART_CHARS)):
        if found := [each.span() for each in re.finditer(pattern, text)]:
            return found
    return []
