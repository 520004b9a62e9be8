"""Keeps a cell's value with its text, so that a model reads the one and a file that is written again gets the other."""

from typing import Self


class TypedText(str):
    """Holds the text that a model reads for a number, a date or a truth value."""

    __slots__ = ("value",)
    value: object

    @classmethod
    def of(cls, value: object, text: str) -> Self:
        typed = cls(text)
        typed.value = value
        return typed
