"""Reads a row's tags: from a list, a map, a cell with separators, or a 0-or-1 column for each."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from tiletune.engine.data.formats.values import UntrainableError, as_text, encodable, is_blank, parsed, truth
from tiletune.engine.data.rows.cell_readers import TextReader
from tiletune.engine.data.rows.labels import ERROR_VALUES, MAX_LABEL_CHARS, SEVERAL_LABELS
from tiletune.engine.data.rows.names import among, first
from tiletune.engine.text.answers import tags_answer

_NAME_KEYS = ("label", "tag", "category", "class", "intent", "topic", "displayname", "display_name", "name", "value")
_QUOTED = r"""(?:'[^']*'|"[^"]*")"""
_PRINTED = re.compile(rf"(?:c?\(|[\[{{])\s*(?:{_QUOTED}\s*(?:,\s*)?)*[\])}}]")  # by NumPy or R, or a tuple or a set
_BARE = re.compile(r"\[[^]\[{}]*]|\{[^]\[{}:]*}")  # as in [a, b], and PostgreSQL's {a,b}
_ANGLED = re.compile(r"(?:<[^<>]+>){2,}")
_NO_TAGS = frozenset(("nan", "none", "null", "n/a", "-", "set()"))
_TICKS = frozenset(("x", "y", "✓", "✔"))


def flag_of(cell: object) -> bool | None:
    """Returns whether a cell says that the row has a tag, or None if it says neither. A blank one says no."""
    if is_blank(cell):
        return False
    text = str(cell).strip().casefold()
    return True if text in _TICKS else False if text == "n" else truth(text)


def listed_in(cell: object) -> list[object] | dict[str, object] | None:
    """Returns the list or the object that a cell holds or spells, or None if it is one plain value."""
    if not isinstance(cell, str):
        return cell if isinstance(cell, list | dict) else None
    text = cell.strip()
    if _PRINTED.fullmatch(text) and "\\" not in text:
        return [quoted[1:-1] for quoted in re.findall(_QUOTED, text)]
    if isinstance(value := parsed(text), list | dict):
        return value
    if _BARE.fullmatch(text) and ("," in text or re.fullmatch(r"[\d\s.]+", text[1:-1])):
        return [each.strip(' "') for each in text[1:-1].split("," if "," in text else None)]
    return [*text[1:-1].split("><")] if _ANGLED.fullmatch(text) else None


def tags_of(cell: object, separator: str | None = None) -> list[str]:
    """Returns the tags in a cell. Raises UntrainableError if it holds something else."""
    value = listed_in(cell)
    if value is None:
        text = as_text(cell).strip()
        if text.casefold() in _NO_TAGS:
            return []
        if text in ERROR_VALUES:
            raise UntrainableError(f"its tags hold the error {text}")
        if separator and _BARE.fullmatch(text):
            text = text[1:-1]
        return [part.strip() for part in (text.split(separator) if separator else [text]) if part.strip()]
    if isinstance(value, dict):
        return _in_object(value)
    if any(isinstance(each, list) for each in value):
        raise UntrainableError("its tags are lists within a list")
    named = (_in_object(each) if isinstance(each, dict) else [as_text(each).strip()] for each in value)
    return [tag for tags in named for tag in tags if tag]


def _in_object(value: Mapping[str, object]) -> list[str]:
    """Reads a map from tags to whether the row has them, one tag under a usual key, or a list that is wrapped."""
    flags = {tag: _is_chosen(each) for tag, each in value.items()}
    if None not in flags.values() and not (among(value, _NAME_KEYS) and len(value) == 1):
        return [tag for tag, flag in flags.items() if flag]
    if key := first(value, _NAME_KEYS):
        return tags_of(value[key])
    if len(value) == 1 and isinstance(inner := next(iter(value.values())), list | dict):
        return tags_of(inner)
    raise UntrainableError("its answer is an object that names no tags")


def _is_chosen(value: object) -> bool | None:
    """A map may give a probability in place of 0 or 1."""
    if (flag := flag_of(value)) is None and re.fullmatch(r"0?\.\d+|[\d.]+e-\d+", str(value)):
        return str(value).count(".") < 2 and float(str(value)) >= 0.5
    return flag


@dataclass(frozen=True)
class TagReader(TextReader):
    """Reads any number of tags, or the one label that a row gives in any of the same ways."""

    separator: str | None = None
    are_flags: bool = False  # whether each column is a tag, and its cell says whether the row has it
    are_vectors: bool = False  # whether each cell lists a 0 or a 1 for every tag, which is named by its place
    is_one_label: bool = False

    def answer(self, cells: Mapping[str, object], text_cell: object) -> str:
        tags = set(map(encodable, self._tags(cells)))
        if any(len(tag) > MAX_LABEL_CHARS for tag in tags):
            raise UntrainableError(f"it has a tag of over {MAX_LABEL_CHARS} characters")
        if self.is_one_label and len(tags) > 1:
            raise UntrainableError(SEVERAL_LABELS)
        return next(iter(tags), "") if self.is_one_label else tags_answer(tags)

    def _tags(self, cells: Mapping[str, object]) -> list[str]:
        if self.are_vectors:
            cells = {str(place): each for cell in cells.values() for place, each in enumerate(listed_in(cell) or ())}
        elif not self.are_flags:
            return [tag for cell in cells.values() for tag in tags_of(cell, self.separator)]
        flags = {name: flag_of(cell) for name, cell in cells.items()}
        if None in flags.values():
            raise UntrainableError("one of its tags is neither 0 nor 1")
        return [name for name, flag in flags.items() if flag]
