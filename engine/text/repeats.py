"""Finds a span again by its letters and digits, whatever their case and whatever parts them."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from tiletune.engine.text.answers import Span

Phrases = Mapping[tuple[str, ...], str]  # the words of each span, with its kind

_WORD = re.compile(r"[^\W\d_]+|\d+")


def phrases_of(text: str, spans: Sequence[Span], forms: Sequence[Callable[[str], str]]) -> dict[tuple[str, ...], str]:
    """Returns the spans' words, in each of some forms."""
    return {tuple(_WORD.findall(form(text[start:end]))): kind for start, end, kind in spans for form in forms}


def with_repeats(text: str, spans: Sequence[Span]) -> list[Span]:
    """Returns a text's spans, which are in order, with one more wherever the text repeats any of them."""
    finder = Finder(phrases_of(text, spans, (str, plain, partial(unicodedata.normalize, "NFD"))))
    edges = [0, *(edge for span in spans for edge in span[:2]), len(text)]
    gaps = zip(edges[::2], edges[1::2], strict=True)
    return sorted([*spans, *(span for gap in gaps for span in finder.spans(text, *gap))])


class Finder:
    def __init__(self, kinds: Phrases) -> None:
        phrases = sorted(filter(None, kinds), key=lambda words: -sum(map(len, words)))
        self._kinds = [kinds[words] for words in phrases]
        self._pattern = re.compile("|".join(map(_pattern_of, phrases)) or "(?!)", re.IGNORECASE)

    def spans(self, text: str, start: int, end: int) -> list[Span]:
        found = self._pattern.finditer(text, start, end)
        return [Span(*each.span(), self._kinds[(each.lastindex or 0) - 1]) for each in found]


def _pattern_of(words: tuple[str, ...]) -> str:
    """Matches no part of a longer number or Latin word. Other scripts may put no space between words."""
    before, after = (r"\d" if word.isdecimal() else "[a-z]" if word.isascii() else "(?!)" for word in _ends(words))
    body = r"[\W_]*".join(map(re.escape, words))
    return f"(?<!{before})({body})(?!{after})"


def _ends(words: tuple[str, ...]) -> tuple[str, str]:
    return words[0][0], words[-1][-1]


def plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text)
