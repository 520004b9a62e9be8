"""Defines the shapes of one row on which a model is scored, or which it is to fill in."""

from collections.abc import Sequence
from typing import NamedTuple

from tiletune.engine.text.tools import Tools


class Question(NamedTuple):
    """Holds a prompt, and the right answer if it is known."""

    prompt: Sequence[int]  # empty for a row that has nothing to ask
    answer: Sequence[int] = ()  # as it would be trained, with the token that ends it
    expected: str | None = None  # the answer as text
    text: str = ""  # the prompt as it was typed, for an encoder that needs more of it than its tokens
    passages: Sequence[str] = ()  # all that the row gives its query, of which the first is `expected`
    rejected: Sequence[int] = ()  # of a preference pair, the reply that is worse than `answer`
    tools: Tools = ()  # which the prompt offers


class Passage(NamedTuple):
    """Holds a document, which has no prompt. The model is scored on how well it expects each token."""

    answer: Sequence[int]

    @property
    def expected(self) -> None:
        return None


Asked = Question | Passage
