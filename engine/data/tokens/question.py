"""Defines one row on which a model is scored, or which it is to fill in."""

from collections.abc import Sequence
from typing import NamedTuple


class Question(NamedTuple):
    """Holds a prompt, and the right answer if it is known. For a document, the answer is the whole of it."""

    prompt: Sequence[int]  # empty for a document, and for a row that has nothing to ask
    answer: Sequence[int] = ()  # as it would be trained, with the token that ends it
    expected: str | None = None  # the answer as text
