"""Takes what a model hid in a row's text out of all the row's cells."""

import re
import unicodedata
from collections.abc import Sequence

from tiletune.app.prediction_files.values import text_of
from tiletune.engine.data.formats.values import parsed
from tiletune.engine.text.answers import Span, redacted

_WORD = re.compile(r"[^\W\d_]+|\d+")


class Redaction:
    """Finds a hidden span again by its letters and digits, whatever their case and whatever parts them.

    In the text, a span is hidden wherever it is repeated. In any other cell each of its words is too, since that cell
    may hold the text's tokens, or a surname alone.
    """

    def __init__(self, text: str, hidden: Sequence[Span]) -> None:
        self._original = text
        spans = {tuple(_WORD.findall(_plain(text[start:end]))): kind for start, end, kind in hidden}
        self._in_cells = _Finder({(word,): kind for words, kind in spans.items() for word in words} | spans)
        finder, edges = _Finder(spans), [0, *(edge for span in hidden for edge in span[:2]), len(text)]
        repeats = [span for gap in zip(edges[::2], edges[1::2], strict=True) for span in finder.spans(text, *gap)]
        self.text = redacted(text, sorted([*hidden, *repeats]))

    def of(self, value: object) -> object:
        """Returns a cell's value without what is hidden. One that holds none of it is returned as it is."""
        if value is None or value == self._original:
            return value and self.text
        if isinstance(value, list):
            return list(map(self.of, value))
        if isinstance(value, dict):
            return {self.of(key): self.of(member) for key, member in value.items()}
        if isinstance(spelled := parsed(value), list | dict):  # whose escapes would hide a word
            return value if (clean := self.of(spelled)) == spelled else text_of(clean)
        text = _plain(text_of(value))
        return redacted(text, spans) if (spans := self._in_cells.spans(text, 0, len(text))) else value


class _Finder:
    def __init__(self, kinds: dict[tuple[str, ...], str]) -> None:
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


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text)
