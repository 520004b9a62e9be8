"""Defines the simple readers of a row's cells. Tags, numbers and spans have a file each."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from tiletune.engine.data.formats.values import as_text, is_blank, parsed, truth
from tiletune.engine.data.rows.names import PASSAGE_KEYS, first

_VERDICTS = ("is_selected", "is_relevant", "relevant", "relevance", "is_positive", "has_answer", "label")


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
        passages = [passage for cell in cells.values() for passage in passages_in(cell, only_relevant=True)]
        return json.dumps(passages, ensure_ascii=False) if passages else ""


def passages_in(cell: object, *, only_relevant: bool = False) -> list[str]:
    """Returns a cell's passage, or those that it lists.

    One that is an object has its text under a usual name, and may say that it is not relevant to its row's query.
    """
    value = parsed(cell)
    if isinstance(value, dict) and (key := first(value, PASSAGE_KEYS)):
        texts, verdicts = value[key], value.get(first(value, _VERDICTS)) if only_relevant else None
        if isinstance(texts, list) and isinstance(verdicts, list) and len(texts) == len(verdicts):
            texts = [text for text, verdict in zip(texts, verdicts, strict=True) if truth(verdict) is not False]
        return [] if truth(verdicts) is False else passages_in(texts, only_relevant=only_relevant)
    if isinstance(value, list):
        return [passage for each in value for passage in passages_in(each, only_relevant=only_relevant)]
    return [] if is_blank(value) else [as_text(cell)]
