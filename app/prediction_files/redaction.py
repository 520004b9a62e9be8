"""Takes what a model hid in a row's text out of all the row's cells."""

from collections.abc import Sequence

from tiletune.app.prediction_files.values import text_of
from tiletune.engine.data.formats.values import parsed
from tiletune.engine.text.answers import Span, redacted
from tiletune.engine.text.repeats import Finder, phrases_of, plain, with_repeats


class Redaction:
    """Hides a row's spans wherever the row has them.

    In the text, a span is hidden wherever it is repeated. In any other cell each of its words is too, since that cell
    may hold the text's tokens, or a surname alone.
    """

    def __init__(self, text: str, hidden: Sequence[Span]) -> None:
        self._original = text
        spans = phrases_of(text, hidden, [plain])
        self._in_cells = Finder({(word,): kind for words, kind in spans.items() for word in words} | spans)
        self.text = redacted(text, with_repeats(text, hidden))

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
        text = plain(text_of(value))
        return redacted(text, spans) if (spans := self._in_cells.spans(text, 0, len(text))) else value
