"""Finds the field that a request may have meant by a name that it got wrong, or put in the wrong place."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import get_args

from pydantic import BaseModel

Place = tuple[str, ...]  # the names of the fields that lead to a field, and its own

_NICKNAMES = {"lr": "learning_rate", "r": "rank"}
_LEAST_LIKENESS = 0.75


def suggestion(unknown: str, parents: Sequence[str], models: Sequence[type[BaseModel]]) -> str:
    """Returns a sentence that names the likeliest of a request's fields, or says where they are listed if none is like.

    Of two fields that are equally like the name, the one that lies nearer to it wins.
    """
    here = tuple(parent for parent in parents if not parent.isdigit())
    words = [word.lower() for word in re.findall(r"[A-Z]?[^\W_A-Z]+|[A-Z]+", unknown[:100])]  # camelCase too
    name = "_".join(_NICKNAMES.get(word, word) for word in words)

    def rank(place: Place) -> tuple[float, bool, int]:
        likeness = 1.0 if name == "_".join(place[-2:]) else _likeness(name, place[-1])
        return likeness, place[: len(here)] == here, -len(place)

    best = max((place for place in _places(models) if place != (*here, unknown)), key=rank, default=None)
    if best is None or rank(best)[0] < _LEAST_LIKENESS or best == here:
        return "/docs lists the fields."
    if best[:-1] == here:
        return f"Did you mean `{best[-1]}`?"
    return f"Did you mean `{'.'.join(best)}`{', at the top level' if len(best) == 1 else ''}?"


def models_in(hint: object) -> Iterator[type[BaseModel]]:
    """Yields the pydantic models that a type hint names, at any depth."""
    if isinstance(hint, type) and issubclass(hint, BaseModel):
        yield hint
    for argument in get_args(hint):
        yield from models_in(argument)


def _places(models: Sequence[type[BaseModel]], parents: Place = ()) -> Iterator[Place]:
    for model in models:
        for name, field in model.model_fields.items():
            yield (*parents, name)
            if name not in parents:  # a model may hold itself
                yield from _places(list(models_in(field.annotation)), (*parents, name))


def _likeness(given: str, field: str) -> float:
    """Scores two names from 0 to 1. If each has a word that the other lacks, as min_p and top_p, they are not alike."""
    ours, theirs = given.split("_"), field.split("_")
    if "".join(ours) == "".join(theirs):
        return 1.0
    if not (_has_all(ours, theirs) or _has_all(theirs, ours)):
        return 0.0
    is_cut_short = len(given) > 3 and field.startswith(given)
    return max(_ratio(given, field), _LEAST_LIKENESS * is_cut_short)


def _has_all(words: list[str], wanted: list[str]) -> bool:
    return all(any(_is_same_word(word, each) for word in words) for each in wanted)


def _is_same_word(one: str, other: str) -> bool:
    """Tells whether one word is the other cut short, or has a slip of the hand after its first letter."""
    is_slip = one[:1] == other[:1] and _ratio(one, other) >= _LEAST_LIKENESS
    return is_slip or one.startswith(other) or other.startswith(one)


def _ratio(one: str, other: str) -> float:
    return SequenceMatcher(None, one, other).ratio()
