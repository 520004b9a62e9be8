"""Reads CoNLL files: a token and its tags on each line, and a blank line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import IO, NamedTuple

from tiletune.engine.data.formats.lines import lines_of
from tiletune.engine.data.items import Where

MARKED_TAG = re.compile(r"([BIESLUM])[-_](\S.*)")  # a token's place in its span, and the span's kind
OUTSIDE = "O"

# A word's line in CoNLL-U, whose last column may name an entity. An id such as 1-2 stands for words that follow it.
_UNIVERSAL = re.compile(r"\d+([-.]\d+)?(\t[^\t]+){5}\t(\d+|_)(\t[^\t]+){3}")
_ENTITY = re.compile(r"(?i)(?:^|\|)(?:ner?|name)=([^|]+)")
_LEAST_FITTING = 0.9  # of the lines
_LEAST_OUTSIDE, _MOST_KINDS = 0.4, 100  # where the tags have no marks


class Layout(NamedTuple):
    """Says how many columns the lines have, and which of them hold the token and its tag."""

    width: int
    token: int
    tag: int


def is_universal(head: str) -> bool:
    """Tells whether a text starts as a CoNLL-U file."""
    lines = [line for line in head.split("\n") if line.strip() and not line.startswith("#")]
    return "\n\n" in head and sum(bool(_UNIVERSAL.fullmatch(line)) for line in lines) > _LEAST_FITTING * len(lines)


def layout_of(head: str) -> Layout | None:
    """Returns the layout of a text that starts as a CoNLL file, or else None."""
    lines = head.strip().split("\n")
    rows = [row for line in lines if not line.startswith(("# ", "-DOCSTART-")) and (row := _fields(line))]
    if not rows or all(map(str.strip, lines)):
        return None
    width = Counter(map(len, rows)).most_common(1)[0][0]
    even = [row for row in rows if len(row) == width]
    if width < 2 or len(even) < _LEAST_FITTING * len(rows):
        return None
    columns = list(zip(*even, strict=True))
    kinds = {at: own for at, column in enumerate(columns) if (own := _kinds(column))}
    # The last column of tags holds the entities, unless it only adds nested ones to the column before it.
    tags = [at for at in kinds if not kinds[at] <= kinds.get(at - 1, set())]
    tokens = [at for at, column in enumerate(columns) if at not in kinds and not all(map(str.isdigit, column))]
    if not tags or not tokens or sum(" " in token for token in columns[tokens[0]]) > (1 - _LEAST_FITTING) * len(even):
        return None
    return Layout(width, tokens[0], tags[-1])


def _kinds(tags: Sequence[str]) -> set[str]:
    """Returns the kinds of span in a column, or none if it holds no tags."""
    marked, outside = [found[2] for found in map(MARKED_TAG.fullmatch, tags) if found], tags.count(OUTSIDE)
    if marked and len(marked) + outside >= _LEAST_FITTING * len(tags):
        return set(marked)
    bare = set(tags) - {OUTSIDE}
    return bare if outside >= _LEAST_OUTSIDE * len(tags) and len(bare) <= _MOST_KINDS else set()


def _fields(line: str) -> list[str]:
    """Returns a line's columns. In CoNLL-U the last is the entity's tag, and a line that is no word has none."""
    if _UNIVERSAL.fullmatch(line):
        *fields, last = line.split("\t")
        tag = found[1] if (found := _ENTITY.search(last)) else OUTSIDE if last == "_" or "=" in last else last
        return [*fields, tag.strip()] if fields[0].isdigit() else []
    return [field.strip() for field in line.rstrip().split("\t")] if "\t" in line.rstrip() else line.split()


def read_conll(text: IO[str], head: str, where: Where) -> Iterator[tuple[Where, object]]:
    """Yields a record for each sentence, with its tokens and their tags."""
    layout = layout_of(head)
    if not layout and is_universal(head):
        cure = "Mark them in the last column, as in NER=B-PER. To train on the file as it stands, set task to 'text'."
        raise where.error(f"this CoNLL-U file marks no entities, and its grammar cannot be learnt. {cure}", "task")
    if not layout:
        cure = "Give each token a line with its tag, such as B-PER or O, and end each sentence with a blank line."
        raise where.error(f"this is not a CoNLL file. {cure}", "data.format")
    for is_filled, lines in groupby(lines_of(text, where), lambda line: bool(line[1].strip())):
        rows = [(at, row) for at, line in lines if is_filled and (row := _token_and_tag(line, layout, at))]
        if rows:
            yield rows[0][0], {"tokens": [row[0] for _, row in rows], "ner_tags": [row[1] for _, row in rows]}


def _token_and_tag(line: str, layout: Layout, where: Where) -> tuple[str, str] | None:
    """Returns None for a comment, a header, the start of a document, or a token that is white space."""
    if not (fields := _fields(line)):
        return None
    tag = fields[layout.tag] if len(fields) == layout.width else ""
    is_tag = tag == OUTSIDE or MARKED_TAG.fullmatch(tag)
    if line.startswith("-DOCSTART-") or (line.startswith("#") and not is_tag):
        return None
    if where.number == 1 and not is_tag and fields[0].casefold() in ("token", "tokens", "word", "words", "id"):
        return None
    if len(fields) == layout.width - 1 and line[0].isspace():
        return None
    if not tag:
        raise where.error(f"this has {len(fields)} columns, and the other lines have {layout.width}. Mend it.")
    return fields[layout.token], tag
