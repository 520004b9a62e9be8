"""Tells whether a file that would pass for documents has labels: in its lines, or in the names of its folders."""

import codecs
import zipfile
from collections.abc import Iterator
from pathlib import PurePosixPath

from tiletune.engine.data.formats import archive, conll
from tiletune.engine.data.formats.decoding import HEAD_BYTES
from tiletune.engine.data.formats.fasttext import is_fasttext
from tiletune.engine.data.formats.plain_text import has_labelled_columns
from tiletune.engine.data.formats.rasa import is_rasa
from tiletune.engine.data.formats.values import unix_lines
from tiletune.engine.data.items import Where
from tiletune.engine.data.options import DataOptions, Format
from tiletune.engine.data.reading import Source
from tiletune.engine.data.rows.members import blaming_the_zip
from tiletune.engine.data.rows.names import split_named
from tiletune.engine.errors import DataError

_MEMBERS_SEEN = 8
_NEVER_LINES = (".csv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".docx", ".pdf", ".html", ".htm")


def with_named_format(source: Source, options: DataOptions) -> DataOptions:
    """Returns the options with the format of a file of labelled lines, or of a zip that has only such files."""
    if options.format or options.delimiter or options.known.is_earlier:
        return options
    try:
        found = {_format_of(name, head) for name, head in _heads(source)}
    except DataError:  # which the reading proper reports
        return options
    return options.model_copy(update={"format": found.pop()}) if len(found) == 1 and None not in found else options


def label_folders(source: Source) -> list[str]:
    """Returns the names of the folders in which a zip's files lie, unless they are its splits."""
    if not _is_zip(source):
        return []
    where = Where(source.name)
    with source.path.open("rb") as file, blaming_the_zip(where), archive.Allowance().open(file, where) as zipped:
        if "[Content_Types].xml" in zipped.namelist():  # a workbook or a Word file
            return []
        folders = sorted(set(archive.folders(archive.members(zipped)).values()))
    return [] if all(map(split_named, folders)) else folders


def _is_zip(source: Source) -> bool:
    with source.path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04" and zipfile.is_zipfile(file)


def _heads(source: Source) -> Iterator[tuple[str, bytes]]:
    where = Where(source.name)
    with source.path.open("rb") as file:
        if not _is_zip(source):
            yield source.name, file.read(HEAD_BYTES)
            return
        with blaming_the_zip(where), archive.Allowance().open(file, where) as zipped:
            members = [each for each in archive.members(zipped) if not archive.reason_to_skip(*each)]
            for name, member in members[:_MEMBERS_SEEN]:
                if member.flag_bits & 1:  # it is encrypted
                    continue
                with zipped.open(member) as inner:
                    yield name, inner.read(HEAD_BYTES)


def _format_of(name: str, start: bytes) -> Format | None:
    suffix = PurePosixPath(name).suffix.casefold()
    if suffix in _NEVER_LINES:
        return None
    is_utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    head = unix_lines(start.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace"))
    if "\0" in head or head.lstrip().startswith(('{"', "[{")):
        return None
    if is_fasttext(head):
        return "fasttext"
    if is_rasa(head):
        return "rasa"
    if conll.layout_of(head) or conll.is_universal(head):
        return "conll"
    return "tsv" if suffix not in (".tsv", ".tab") and has_labelled_columns(head) else None
