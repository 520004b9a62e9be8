"""Reads fastText's format: a text on each line, among whose words each label is marked by `__label__`."""

import re
from collections.abc import Iterator
from typing import IO

from tiletune.engine.data.formats.lines import lines_of
from tiletune.engine.data.items import Where

_LABEL = re.compile(r"(?<!\S)__label__(\S+?)(?:\s*,)?(?:\s+|$)")  # its example scripts put a comma after it
_LEAST_LABELLED = 0.8  # of the lines


def is_fasttext(head: str) -> bool:
    lines = [line for line in head.split("\n") if line.strip()]
    return "__label__" in head and sum(bool(_LABEL.search(line)) for line in lines) >= _LEAST_LABELLED * len(lines)


def read_fasttext(text: IO[str], where: Where) -> Iterator[tuple[Where, object]]:
    """Yields a record for each line. Its label is a list unless it has just one."""
    for at, line in lines_of(text, where):
        if line.strip():
            labels = _LABEL.findall(line)
            yield at, {"text": _LABEL.sub("", line).strip(), "label": labels[0] if len(labels) == 1 else labels}
