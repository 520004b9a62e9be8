"""Follows a column's name as a path into a record, such as `data.text` or `answers[0].label`."""

import re
from collections.abc import Iterable, Iterator, Mapping

from tiletune.engine.data.formats.values import parsed
from tiletune.engine.data.rows.names import first, folded

_DEEPEST_LISTED = 3


def steps_of(name: str) -> list[str]:
    return re.findall(r"[^.\[\]]+", name) or [name]


def with_paths(record: dict[str, object], paths: Iterable[str]) -> dict[str, object]:
    """Returns a record with a key for each path that leads to a value in it."""
    found = {path: _follow(record, steps_of(path)) for path in paths if path not in record}
    return record | {path: value for path, value in found.items() if value is not None}


def _follow(value: object, steps: list[str]) -> object:
    """A number picks one member of a list. Any other step is taken in each member, and gives a list."""
    if not steps:
        return value
    value, step = parsed(value), steps[0]
    if isinstance(value, dict):
        return _follow(value.get(step if step in value else first(value, [folded(step)])), steps[1:])
    if not isinstance(value, list):
        return None
    if step.isdecimal():
        return _follow(value[int(step)], steps[1:]) if int(step) < len(value) else None
    found = [each for each in (_follow(member, steps) for member in value) if each is not None]
    return [member for each in found for member in (each if isinstance(each, list) else [each])]


def paths_to_texts(name: str, value: object, depth: int = 1) -> Iterator[str]:
    """Yields the path of each string within an object."""
    for key, inner in value.items() if isinstance(value, Mapping) and depth <= _DEEPEST_LISTED else ():
        if isinstance(inner, str):
            yield f"{name}.{key}"
        yield from paths_to_texts(f"{name}.{key}", inner, depth + 1)
