"""Reads text and Markdown files. A file is one document, unless <|endoftext|> alone on a line divides it."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import IO, Literal

from tiletune.engine.data.items import Document, Where

# The line ends on both sides belong to the separator.
_SEPARATOR = re.compile(r"\n[ \t]{0,16}<\|endoftext\|>[ \t]{0,16}(?=\n)")
_LONGEST_SEPARATOR = 64
_CHUNK_CHARS = 1 << 18
_LINES_TO_JUDGE = 10

TABLES_AS_TEXT = "tables are trained as text, a row to a line. To train rows as prompts and replies, save them as CSV."


class Layout:
    """Lays out the paragraphs, lists and tables of a Word file or a web page as plain text, alike for both."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._previous: str | None = None  # the kind of the latest block

    def add(self, text: str, kind: Literal["paragraph", "line", "item", "row"]) -> None:
        """Adds a block, after a blank line unless it goes on with a list, a table or a run of lines."""
        if not text.strip():
            return
        this = "separator" if text.strip() == "<|endoftext|>" else kind
        if self._previous:
            close = this == self._previous != "paragraph" or "separator" in (this, self._previous)
            self._pieces.append("\n" if close else "\n\n")
        self._pieces.append(text)
        self._previous = this

    def take(self) -> str:
        """Returns the text that was added since the last call."""
        text, self._pieces = "".join(self._pieces), []
        return text


def list_item(text: str, depth: int, number: int | None) -> str:
    """Returns an item of a list as Markdown writes it. The outermost list has depth 0, and a bullet has no number."""
    return f"{'  ' * depth}{'-' if number is None else f'{number}.'} {text}"


def has_labelled_columns(head: str) -> bool:
    """Tells whether tabs part each line at the start of a text into columns, of which one has few values."""
    rows = [line.split("\t") for line in head.splitlines()[:-1] if line.strip()]  # the last may be cut off
    if len(rows) < _LINES_TO_JUDGE or not len({len(row) for row in rows}) == 1 < len(rows[0]):
        return False
    return any(1 < len(set(column)) <= len(rows) / 3 for column in zip(*rows, strict=True))


def read_text(text: IO[str], where: Where) -> Iterator[Document]:
    """Yields the file's documents. Each must be read to its end before the next is asked for."""
    return split_documents(iter(lambda: text.read(_CHUNK_CHARS), ""), where)


def split_documents(chunks: Iterable[str], where: Where) -> Iterator[Document]:
    """Yields the documents of a text that comes in chunks, as `read_text` does."""
    for line, pieces in groupby(_pieces(filter(None, chunks)), itemgetter(0)):
        yield Document(where.at("line", line) if line > 1 else where, map(itemgetter(1), pieces))


def _pieces(chunks: Iterator[str]) -> Iterator[tuple[int, str]]:
    """Yields the text between separators in bounded pieces, each with the line on which its document starts.

    The end of each chunk is held back until the next has been read, since a separator may lie across the two.
    """
    held, line, first_line = "\n", 0, 1  # `held` starts on `line`; a document starts after one line end
    skip, ended = 1, False
    while not ended:
        chunk = next(chunks, "")
        ended = not chunk
        held += chunk or "\n"
        start = 0
        for found in _SEPARATOR.finditer(held):
            if piece := held[start + skip : found.start()]:
                yield first_line, piece
            line += held.count("\n", start, found.end())
            start, skip, first_line = found.end(), 1, line + 1
        end = len(held) - (1 if ended else _LONGEST_SEPARATOR)
        if ended and first_line > 1 and held.endswith("\n\n"):  # as the other documents lost theirs
            end -= 1
        if end > start + skip:
            yield first_line, held[start + skip : end]
            line += held.count("\n", start, end)
            start, skip = end, 0
        held = held[start:]
