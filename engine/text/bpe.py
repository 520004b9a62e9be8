"""Defines what both BPE tokenizers offer, and the alphabet that a byte-level vocabulary is written in."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol

from tiletune.engine.errors import ModelError


class Bpe(Protocol):
    """Describes a byte-pair encoder, whether tiktoken or `tokenizers` runs it."""

    files: tuple[Path, ...]  # those that decide the ids
    size: int  # one more than the largest id
    special_tokens: dict[str, int]  # spelling -> id
    added_tokens: dict[str, int]  # those that were added to the vocabulary and are not special
    bos: int | None  # the token that starts every text, if the model expects one

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Returns each text's ids. The spelling of a special token is taken as ordinary text."""

    def token_bytes(self, token: int) -> bytes:
        """Returns the bytes that an id stands for, which are empty if the vocabulary lacks it."""


# A printable Latin-1 character stands for its own byte. The other bytes are spelled from U+0100 onwards, in order.
_PRINTABLE = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_BYTE_VALUES = dict(enumerate(sorted(set(range(256)) - _PRINTABLE), start=0x100))


def spelled_bytes(spelling: str) -> bytes:
    """Returns the bytes of a vocabulary's entry. For example, "Ġthe" gives b" the"."""
    try:
        return spelling.translate(_BYTE_VALUES).encode("latin-1")
    except UnicodeEncodeError:  # an entry put in by hand, as plain text
        return spelling.encode(errors="replace")


def any_of(spellings: Iterable[str]) -> str:
    """Returns a regular expression that matches the longest of some spellings."""
    return "|".join(map(re.escape, sorted(filter(None, spellings), key=len, reverse=True)))


def unsupported(feature: str) -> ModelError:
    """Builds the error for a tokenizer with a feature that is not implemented."""
    return ModelError(
        f"The model's tokenizer {feature}, which tiletune does not implement. "
        "Choose a model such as GPT-2, SmolLM2, Llama 3, Qwen3 or Gemma 3.",
        param="model",
        code="unsupported_model",
    )
