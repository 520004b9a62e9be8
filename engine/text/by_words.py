"""Encodes a short text word by word, so that the `tokenizers` library meets each word of a file only once.

The library takes ten times as long for a word as a look-up does. The ids are the same only for a tokenizer that
itself ends a word before each space, so all others get the whole text.
"""

import json
import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

import tokenizers

_WORD = re.compile(r"\s*+\S++(?:[^\S ]\s*+\S*+)*+|\s++")  # with the white space before it
_WORDS_KEPT, _LONGEST_KEPT_CHARS = 1 << 16, 40


class WordEncoder:
    """Runs a tokenizer.json. It remembers the ids of a bounded number of words."""

    def __init__(self, tokenizer: tokenizers.Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._words = _Words(tokenizer) if _ends_words_at_spaces(tokenizer) else None

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Returns each text's ids. Several texts go to the library at once, which shares them among its threads."""
        if len(texts) == 1 and self._words is not None:
            return [list(chain.from_iterable(map(self._words.__getitem__, _WORD.findall(texts[0]))))]
        return [encoding.ids for encoding in self._tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)]


class _Words(dict[str, list[int]]):
    def __init__(self, tokenizer: tokenizers.Tokenizer) -> None:
        self._tokenizer = tokenizer

    def __missing__(self, word: str) -> list[int]:
        ids: list[int] = self._tokenizer.encode(word, add_special_tokens=False).ids
        if len(self) >= _WORDS_KEPT:
            self.clear()
        if len(word) <= _LONGEST_KEPT_CHARS:
            self[word] = ids
        return ids


def _ends_words_at_spaces(tokenizer: tokenizers.Tokenizer) -> bool:
    """Tells whether a tokenizer splits as BERT's or GPT-2's does, and has no step or token that spans a word's end."""
    added = tokenizer.get_added_tokens_decoder().values()
    if any(token.rstrip or re.search(r"\S\s", token.content) for token in added):
        return False
    normalizers = {step["type"] for step in _steps(tokenizer.normalizer, "normalizers")}
    splitters = [step for step in _steps(tokenizer.pre_tokenizer, "pretokenizers") if step["type"] != "Digits"]
    if len(splitters) != 1:
        return False
    (splitter,) = splitters
    if splitter["type"] == "BertPreTokenizer":
        return normalizers <= {"BertNormalizer"} and not any(re.search(r"\s", token.content) for token in added)
    is_plain = splitter["type"] == "ByteLevel" and splitter["use_regex"] and not splitter["add_prefix_space"]
    return is_plain and normalizers <= {"NFC"}


def _steps(part: Any, key: str) -> list[dict[str, Any]]:
    """Returns the steps of a normalizer or a pre-tokenizer, as tokenizer.json has them."""
    fields = json.loads(part.__getstate__()) if part else {}
    steps: list[dict[str, Any]] = fields.get(key, [fields] if fields else [])
    return steps
