"""Finds the words that a text's tokens make, and where each lies in the text. A span is made of whole words."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple


class Words(NamedTuple):
    """Holds a text's tokens. Word i starts at the token `firsts[i]`, and is `text[starts[i]:ends[i]]`."""

    tokens: list[int]
    firsts: list[int]
    starts: list[int]
    ends: list[int]


def words_of(text: str, tokens: list[int], offsets: Sequence[tuple[int, int]]) -> Words:
    """Groups tokens into words. A token that is only white space starts none.

    A word is a run of digits, or of letters that have case. In other scripts each token is one, since those may be
    written without spaces, or join a name to a particle.
    """
    words = Words(tokens, [], [], [])
    for place, (start, end) in enumerate(offsets):
        piece = text[start:end]
        if not (inner := piece.strip()):
            continue
        start += piece.index(inner)
        end = start + len(inner)
        while end < len(text) and _leans_back(text[end]):  # a tokenizer may drop an accent
            end += 1
        if words.ends and (start < words.ends[-1] or (start == words.ends[-1] and _goes_on(text, start))):
            words.ends[-1] = max(end, words.ends[-1])
        else:
            words.firsts.append(place)
            words.starts.append(start)
            words.ends.append(end)
    return words


def _leans_back(character: str) -> bool:
    """Tells whether a character is drawn as a part of the one before: an accent, a joiner or an emoji's tone."""
    return not character.isascii() and (
        unicodedata.category(character)[0] == "M" or character == "\u200d" or "\U0001f3fb" <= character <= "\U0001f3ff"
    )


def _goes_on(text: str, at: int) -> bool:
    before = at - 1
    while before and unicodedata.category(text[before])[0] == "M":
        before -= 1
    if text[before] == "\u200d":
        return True
    return (text[before].isdigit() and text[at].isdigit()) or all(
        each.isupper() or each.islower() for each in (text[before], text[at])
    )
