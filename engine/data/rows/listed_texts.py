"""Reads a text file that lists short texts, one on each line, for a model that answers each of them."""

from collections.abc import Iterator
from itertools import chain, islice

from tiletune.engine.data.items import Document, Entry, Findings


def by_lines(
    entries: Iterator[Entry | Document], findings: Findings, *, keeps_paragraphs: bool
) -> Iterator[Entry | Document]:
    """Yields each line of a plain text file that is one document. Any other file's entries pass through.

    With `keeps_paragraphs`, a text that has blank lines stays whole, since a span in prose may cross a line's end.
    """
    first = next(entries, None)
    is_markdown = first is not None and first.where.file.casefold().endswith((".md", ".markdown"))
    if not isinstance(first, Document) or findings.format != "text" or is_markdown:
        yield from chain([first] if first else [], entries)
        return
    if (text := first.whole_text()) is None:
        raise first.where.too_long()
    lines = {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    later = list(islice(entries, 1))
    if later or len(lines) < 2 or (keeps_paragraphs and max(lines) - min(lines) >= len(lines)):
        yield from chain([Document(first.where, [text])], later, entries)
        return
    findings.note(first.where, "each line is one text. To ask about the whole file, put it in a zip.")
    yield from (Document(first.where.at("line", number), [line]) for number, line in lines.items())
