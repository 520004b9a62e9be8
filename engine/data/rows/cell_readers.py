"""Defines the simple readers of a row's cells. Tags, numbers and spans have a file each."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from tiletune.engine.data.formats.values import as_text, is_blank, parsed
from tiletune.engine.data.rows.names import PASSAGE_KEYS, first


@dataclass(frozen=True)
class TextReader:
    """Reads only the text, as in a file that has no answers."""

    @property
    def is_verbatim(self) -> bool:
        return False

    def text(self, cell: object) -> str:
        return as_text(cell)

    def answer(self, cells: Mapping[str, object], text_cell: object) -> str:
        return ""


class ObjectReader(TextReader):
    """Reads several columns as the keys of an object. A blank cell is null."""

    def answer(self, cells: Mapping[str, object], text_cell: object) -> str:
        return as_text({name: None if is_blank(cell) else cell for name, cell in cells.items()})


class PassageReader(TextReader):
    """Reads a query's passages, of which a cell may list several, as a JSON list."""

    def answer(self, cells: Mapping[str, object], text_cell: object) -> str:
        passages = [passage for cell in cells.values() for passage in passages_in(cell)]
        return json.dumps(passages, ensure_ascii=False) if passages else ""


def passages_in(cell: object) -> list[str]:
    """Returns a cell's passage, or those that it lists. One that is an object has its text under a usual name."""
    value = parsed(cell)
    if isinstance(value, list):
        return [passage for each in value for passage in passages_in(each)]
    if isinstance(value, dict) and (key := first(value, PASSAGE_KEYS)):
        return passages_in(value[key])
    return [] if is_blank(value) else [as_text(cell)]
