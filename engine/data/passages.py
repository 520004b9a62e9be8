"""Reads the passages among which a search model is to look."""

import re

from tiletune.engine.data.detection.profile import profile_of
from tiletune.engine.data.formats.values import UntrainableError, encodable
from tiletune.engine.data.items import Document, Entry, Findings, Where
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.reading import Source, read_entries
from tiletune.engine.data.rows import names
from tiletune.engine.data.rows.cell_readers import passages_in
from tiletune.engine.errors import DataError


def read_passages(source: Source, column: str | None) -> list[str]:
    """Returns a file's passages in its order, without blank ones. Raises DataError if it has none.

    A table gives its `column` if it has one, and else its column of text. A file that is one document gives its
    paragraphs, or its lines if no blank line parts it. Where there are several documents, each is a passage.
    """
    options, findings = DataOptions(), Findings()
    profile = profile_of(source, options, is_head_enough=True)
    usual = (*names.PASSAGE_KEYS, *names.COMPLETION)
    queries = names.among(profile.columns, names.QUERIES)
    own = profile.find(column) or names.first(profile.columns, usual) or profile.text_column(queries)
    wanted = [names.folded(own)] if own else []
    passages, documents = [], 0
    for entry in read_entries(source, options, findings):
        if isinstance(entry, Document):
            if (text := entry.whole_text()) is None:
                raise entry.where.too_long()
            documents += 1
            passages.append(text.strip())
        elif not entry.fault:
            passages += _in_row(entry, [*wanted, *usual])
    if documents == len(passages) == 1 and findings.format != "zip":
        paragraphs = re.split(r"\n\s*\n", passages[0])
        passages = [each.strip() for each in (paragraphs if len(paragraphs) > 1 else passages[0].split("\n"))]
    if not any(passages):
        cure = "Give a table with a column named passage, a text file with one on each line, or a zip of documents."
        raise DataError(f"{Where(source.name)} has no passages. {cure}", param="passages", code="empty_data")
    return [encodable(passage) for passage in passages if passage]


def _in_row(entry: Entry, wanted: list[str]) -> list[str]:
    try:
        return passages_in(entry.cells.get(names.first(entry.columns, wanted) or ""))
    except UntrainableError:
        return []
