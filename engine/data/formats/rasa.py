"""Reads the examples of each intent in Rasa's training data, whether it is YAML or the older Markdown."""

import re
from collections.abc import Iterator
from typing import IO

from tiletune.engine.data.formats.lines import lines_of
from tiletune.engine.data.items import Where

_START = re.compile(r"(?m)^nlu:\s*$(?s:.*?)^ *- +intent:|^## *intent:\S+\s*\n[-*+] ")
_SECTION = re.compile(r"(?: *- +|## *)(intent|synonym|regex|lookup): *(.*?)(?: +#.*)? *")
_ITEM = re.compile(r" *[-*+] +(.*?) *")
_ENTITY = re.compile(
    r"""\[([^]\[]+)](?:\(([^):]+)[^)]*\)|\[?\{[^}]*?["']entity["']: *["']([^"']+)[^}]*}(?:[^]\[]*}])?)"""
)


def is_rasa(head: str) -> bool:
    return _START.search(head) is not None


def read_rasa(text: IO[str], where: Where) -> Iterator[tuple[Where, object]]:
    """Yields a record for each example, with its intent and the entities that are marked in it."""
    intent, is_nlu, is_listing, is_text_next = "", True, False, False
    for at, line in lines_of(text, where):
        if re.match(r"\w+:", line):
            intent, is_nlu = "", line.startswith("nlu:")
        elif section := _SECTION.fullmatch(line):
            intent = section[2].strip("\"'") if section[1] == "intent" and is_nlu else ""
            is_listing = line.startswith("#")
        elif is_text_next and line.strip():
            is_text_next = False
            yield at, _record(line.strip(), intent)
        elif key := re.match(r" +(examples|metadata):", line):
            is_listing = key[1] == "examples"
        elif intent and (item := _ITEM.fullmatch(line)) and (is_listing or item[1].startswith("text:")):
            example = item[1].removeprefix("text:").strip()
            if not (is_text_next := example.rstrip("-") in ("|", ">")):
                yield at, _record(example, intent)


def _record(example: str, intent: str) -> dict[str, object]:
    text, entities, at = "", [], 0
    for found in _ENTITY.finditer(example):
        text += example[at : found.start()]
        entities.append([len(text), len(text) + len(found[1]), found[2] or found[3]])
        text, at = text + found[1], found.end()
    return {"text": text + example[at:], "intent": intent, "entities": entities}
