"""Finds the spellings of special tokens in a user's text, such as `<|im_start|>` or a trailing end token."""

import re
from collections.abc import Iterable, Iterator

from tiletune.engine.data.items import Findings, Where
from tiletune.engine.text.bpe import any_of
from tiletune.engine.text.tokenizer import Tokenizer

# Data is often made for another model than the one that is trained, so the usual end tokens count for every model.
_USUAL_ENDS = (
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|eot_id|>",
    "<|end|>",
    "<end_of_turn>",
    "<eos>",
    "</s>",
)
_USUAL_MARKERS = r"<\|\w{1,40}\|>|<(?:start|end)_of_turn>|\[/?INST\]"
_TAIL_CHARS = 256  # how much of a document's end is held back, to look for an end token in


class Markers:
    """Takes a trailing end token off a text, and warns of the markers that will be trained as letters."""

    def __init__(self, tokenizer: Tokenizer, findings: Findings) -> None:
        self._tokenizer, self._findings = tokenizer, findings
        self._ends = (*(tokenizer.decode([token]) for token in sorted(tokenizer.stop_tokens)), *_USUAL_ENDS)
        self._any = re.compile(f"{any_of(tokenizer.special_tokens)}|{_USUAL_MARKERS}")

    def without_end(self, text: str, where: Where) -> str:
        """Returns a text without the end tokens that it ends with, since the model's own will be added."""
        kept = len(text)
        while True:
            tail = text[max(0, kept - _TAIL_CHARS) : kept]
            stripped = tail.rstrip()
            end = stripped.endswith(self._ends) and next(filter(stripped.endswith, self._ends))
            if not end or (end == "</s>" and end not in self._tokenizer.special_tokens and "<s>" in tail):  # HTML
                return text[:kept]
            self._findings.note(where, f"the {end} that ends a text is read as the model's end token.")
            kept -= len(tail) - len(stripped) + len(end)

    def warn(self, text: str, where: Where) -> None:
        """Warns of the first marker of each kind in a text that will not be read as a token."""
        if not (found := dict.fromkeys(self._any.findall(text))):
            return
        own = [marker for marker in found if marker in self._tokenizer.special_tokens]
        foreign = [marker for marker in found if marker not in self._tokenizer.special_tokens]
        if own and not self._tokenizer.rules.special_tokens:
            self._findings.warn(
                where, f"{own[0]} is trained as letters, not as that token. To read it as one, set data.special_tokens."
            )
        if foreign:
            self._findings.warn(
                where,
                f"{foreign[0]} is trained as letters, since this model has no such token for data.special_tokens to "
                "read. Give conversations as messages, or choose the model that the data was made for.",
            )

    def document(self, chunks: Iterable[str], where: Where) -> Iterator[str]:
        """Yields a document's text without a trailing end token, unless that is going to be read as a token."""
        held = ""
        for chunk in chunks:
            held += chunk
            if len(held) > 3 * _TAIL_CHARS:
                self.warn(held[:-_TAIL_CHARS], where)  # this overlaps with the next search, so no marker is cut
                yield held[: -2 * _TAIL_CHARS]
                held = held[-2 * _TAIL_CHARS :]
        if not self.ends_itself(held):
            held = self.without_end(held, where)
        self.warn(held, where)
        yield held

    def ends_itself(self, text: str) -> bool:
        """Tells whether a text ends with the spelling of an end token that is read as that token."""
        tokenizer = self._tokenizer
        ends = tuple(end for end in self._ends if end in tokenizer.special_tokens)
        return tokenizer.rules.special_tokens and text.rstrip().endswith(ends)
