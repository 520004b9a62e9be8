"""Finds a file's format, by its content and its name, and hands the file to that format's reader."""

import re
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from tiletune.engine.data.formats import archive, decoding
from tiletune.engine.data.formats.conll import read_conll
from tiletune.engine.data.formats.decoding import HEAD_BYTES, Opener, open_text
from tiletune.engine.data.formats.delimited import delimited_rows, follows_quoting, is_spaced
from tiletune.engine.data.formats.fasttext import read_fasttext
from tiletune.engine.data.formats.plain_text import read_text
from tiletune.engine.data.formats.progress import Pass
from tiletune.engine.data.formats.rasa import read_rasa
from tiletune.engine.data.items import Document, Entry, Findings, Found, Header, Item, Where
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.rows.json_records import read_json
from tiletune.engine.data.rows.members import Reader, Wanted, blaming_the_zip
from tiletune.engine.data.rows.messages import holds_messages
from tiletune.engine.data.rows.names import FOLDER
from tiletune.engine.data.rows.records import read_records
from tiletune.engine.data.rows.set_aside import SetAside, warn_of_marks
from tiletune.engine.data.rows.tables import read_table
from tiletune.engine.data.rows.text_format import BINARY_FORMATS, text_format

# The readers of xlsx, docx, PDF, Parquet and HTML are imported when a file needs them, as each loads a large library.

_SPOOL_BYTES = 16 << 20  # a member's copy that is larger than this goes to disk
_PDF_START = re.compile(rb"(\xef\xbb\xbf)?\s*%PDF-\d")


class Source(NamedTuple):
    """Names a file to read.

    `path` is where the file lies. `name` is what the user calls it: messages show it, and its suffix hints at the
    format.
    """

    path: Path
    name: str


def read_items(source: Source, options: DataOptions, findings: Findings, *, held_out: bool = False) -> Iterator[Item]:
    """Yields a file's documents and conversations, and records in `findings` what was detected and skipped.

    Rows that are hidden or marked for testing are left out, unless the file itself is `held_out` from training.
    """
    return (each for each in _read(source, options, findings, "items", held_out) if not isinstance(each, Entry))


def read_entries(
    source: Source, options: DataOptions, findings: Findings, *, documents: bool = True, held_out: bool = True
) -> Iterator[Entry | Document]:
    """Yields a file's rows and records as they stand. A file that has none gives its documents, if they are wanted."""
    found = _read(source, options, findings, "entries" if documents else "rows", held_out)
    return (each for each in found if isinstance(each, Entry | Document))


def _read(
    source: Source, options: DataOptions, findings: Findings, wanted: Wanted, held_out: bool
) -> Iterator[Item | Entry]:
    if options.encoding:
        decoding.check_encoding(options.encoding)
    read_all = partial(read_entries, source, options, Findings(), documents=False)
    aside = None if held_out else SetAside(options, findings, read_all)
    reader, is_empty = _Reader(options, findings, archive.Allowance(), wanted, aside), True
    this_pass = Pass(source.path)
    for found in this_pass.following(reader.file(this_pass.open, Where(source.name))):
        is_empty = False
        yield found
    if aside:
        aside.report(is_all=is_empty)
    warn_of_marks(Where(source.name), findings)


class _Reader(Reader):
    """Hands each file to the reader of its format."""

    def file(self, opener: Opener, where: Where) -> Iterator[Item | Entry]:
        for found in self._found(opener, where) if self.folder is None else self._in_folder(opener, where):
            if isinstance(found, Header):
                if self.wanted == "items":
                    found.check()
            elif isinstance(found, Entry) and self.aside and self.aside.takes(found):
                continue
            elif not isinstance(found, Entry) or self.wanted != "items":
                yield found
            elif found.fault:
                self.findings.skipped.add(found.where, found.fault)
            elif item := found.build():
                yield item

    def _in_folder(self, opener: Opener, where: Where) -> Iterator[Found | Item]:
        """Yields each document of a zip's member as a record, with its folder's name."""
        for found in replace(self, wanted="entries")._found(opener, where):
            if not isinstance(found, Document):
                yield found
            elif (text := found.whole_text()) is None:
                raise found.where.too_long()
            else:
                record = {"text": text, FOLDER: self.folder}
                yield from read_records([(found.where, record)], self.options, self.findings)

    def _found(self, opener: Opener, where: Where) -> Iterator[Found | Item]:
        with opener() as file:
            head = file.read(HEAD_BYTES)
        if self.in_zip and decoding.is_image(head):
            self.findings.skipped.add(where, "it is an image")
        elif head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            with self._seekable(opener) as file, blaming_the_zip(where):
                yield from self._zip(file, where)
        elif _PDF_START.match(head):
            if self.wanted == "rows":
                return
            from tiletune.engine.data.formats.pdf import read_pdf

            with self._seekable(opener, read_through=True) as file:
                yield from read_pdf(file, where, self.findings)
        elif head.startswith(b"PAR1") and b"\0" in head:
            from tiletune.engine.data.formats.parquet import read_parquet

            with self._seekable(opener, read_through=True) as file:
                self.findings.detect(format="parquet")
                names_classes = self.options.known.names_classes
                records = read_parquet(file, self.allowance, where, holds_messages, names_classes=names_classes)
                yield from read_records(records, self.options, self.findings)
        else:
            decoding.refuse_binary(head, where)
            if self.options.format in BINARY_FORMATS and not self.in_zip:
                raise where.error(f"this is not a {self.options.format} file. Leave data.format out.", "data.format")
            encoding = decoding.find_encoding(opener, head, self.options.encoding, where, self.findings)
            yield from self._text(opener, encoding, where)

    @contextmanager
    def _seekable(self, opener: Opener, *, read_through: bool = False) -> Iterator[IO[bytes]]:
        """Opens a file that is read out of order. A zip's member is slow at that, so it is copied first.

        `read_through` brings out a fault of the disk beforehand, for a library that would blame it on the file.
        """
        if self.in_zip:
            with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as unpacked:
                for chunk in decoding.chunks_of(opener):
                    unpacked.write(chunk)
                unpacked.seek(0)
                yield unpacked
            return
        if read_through:
            deque(decoding.chunks_of(opener), maxlen=0)
        with opener() as file:
            yield file

    def _zip(self, file: IO[bytes], where: Where) -> Iterator[Found | Item]:
        """Yields the items of a zip, which may be a workbook or a Word file."""
        with self.allowance.open(file, where) as zipped:
            if "xl/workbook.xml" in zipped.namelist():
                from tiletune.engine.data.rows.sheets import read_workbook

                yield from read_workbook(file, self.options, where, self.findings)
            elif any(re.fullmatch(r"word/document\d?\.xml", name) for name in zipped.namelist()):
                from tiletune.engine.data.formats.word import read_word

                if self.wanted != "rows":
                    yield from read_word(file, where, self.findings)
            elif self.in_zip:
                raise where.error("this is a zip inside a zip. Unpack it, and zip everything once.")
            else:
                yield from self.members(zipped, where)

    def _text(self, opener: Opener, encoding: str, where: Where) -> Iterator[Found]:
        options, findings = self.options, self.findings
        with open_text(opener, encoding) as text:
            head = text.read(HEAD_BYTES)
        if not head.strip() and len(head) < HEAD_BYTES:
            findings.skipped.add(where, "it is empty")
            return
        kind, delimiter = text_format(head, PurePosixPath(where.file).suffix.casefold(), options)
        if self.wanted == "rows" and kind in ("text", "html"):
            return
        findings.detect(encoding=encoding)
        with open_text(opener, encoding, keep_line_ends=kind in ("csv", "tsv")) as text:
            if kind == "text":
                findings.detect(format=kind)
                yield from read_text(text, where)
            elif kind == "html":
                from tiletune.engine.data.formats.web_page import read_web_page

                yield from read_web_page(text, where, findings)
            elif kind in ("json", "jsonl"):
                yield from read_json(text, options, where, findings)
            elif kind in ("fasttext", "conll", "rasa"):
                findings.detect(format=kind)
                read = read_fasttext if kind == "fasttext" else read_rasa
                records = read_conll(text, head, where) if kind == "conll" else read(text, where)
                yield from read_records(records, options, findings)
            else:
                findings.detect(format="tsv" if delimiter == "\t" else "csv", delimiter=delimiter)
                quoted = delimiter != "\t" or follows_quoting(opener, encoding, where)
                rows = delimited_rows(text, delimiter, where, quoted=quoted, spaced=is_spaced(head, delimiter))
                yield from read_table(rows, options, where, findings, delimited=True)
