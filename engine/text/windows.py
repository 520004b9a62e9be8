"""Cuts a long text into windows that can be tokenized apart, in bounded memory and linear time."""

import re
from collections.abc import Iterable, Iterator

WINDOW_CHARS = 16_384

# A BPE ends a word at these places, so a cut there changes no token. Each pattern matches up to the last such place.
# The first spares "> </", which is one token in Gemma. The second leaves out < > | / and _, which added tokens are
# spelled with.
_BEFORE_A_SPACE = r"(?s).*\S(?= (?!</))"
_AFTER_A_WORD = r"""(?s).*[^\W_](?=[\t\r\n!"(),.:;?{}。、，！？；：])"""


def windows(chunks: Iterable[str]) -> Iterator[str]:
    """Yields the text of `chunks`, cut at places that depend on the text alone and not on how it came in chunks.

    A cut falls inside a word only if a whole window holds no word's end.
    """
    held: list[str] = []
    held_chars = 0
    for chunk in chunks:
        held.append(chunk)
        held_chars += len(chunk)
        if held_chars <= WINDOW_CHARS:
            continue
        text, start = "".join(held), 0
        while len(text) - start > WINDOW_CHARS:
            window = text[start : start + WINDOW_CHARS]
            before_a_space = " " in window and re.match(_BEFORE_A_SPACE, window)
            if words := before_a_space or re.match(_AFTER_A_WORD, window):
                window = words.group()
            yield window
            start += len(window)
        held, held_chars = [text[start:]], len(text) - start
    if held_chars:
        yield "".join(held)
