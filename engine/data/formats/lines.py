"""Reads a text file line by line, for the formats whose records are lines."""

import re
from collections.abc import Iterator
from typing import IO

from tiletune.engine.data.items import MAX_RECORD_CHARS, Where

FENCE = re.compile(r"\s*```\w*\s*")  # which a chat assistant puts around a file


def lines_of(text: IO[str], where: Where) -> Iterator[tuple[Where, str]]:
    """Yields each line with its place, and without its end. A Markdown fence is no line of data."""
    for number, line in enumerate(iter(lambda: text.readline(MAX_RECORD_CHARS + 1), ""), 1):
        if len(line) > MAX_RECORD_CHARS:
            raise where.at("line", number).too_long()
        if not FENCE.fullmatch(line):
            yield where.at("line", number), line.rstrip("\n")
