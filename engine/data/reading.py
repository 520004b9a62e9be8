"""Finds a file's format, by its content and its name, and hands the file to that format's reader."""

import copy
import json
import lzma
import re
import tempfile
import zipfile
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Literal, NamedTuple

from tiletune.engine.data.formats import archive
from tiletune.engine.data.formats.decoding import (
    HEAD_BYTES,
    Opener,
    check_encoding,
    chunks_of,
    find_encoding,
    is_image,
    open_text,
    refuse_binary,
)
from tiletune.engine.data.formats.json_records import read_json
from tiletune.engine.data.formats.plain_text import read_text
from tiletune.engine.data.items import (
    Document,
    Entry,
    Findings,
    Found,
    Header,
    Item,
    Where,
    raise_if_the_machine_failed,
)
from tiletune.engine.data.options import DataOptions, Format
from tiletune.engine.data.rows.set_aside import IN_TEST_FILE, SetAside, held_out_members, warn_of_marks
from tiletune.engine.data.rows.tables import (
    Row,
    delimited_rows,
    find_delimiter,
    is_plainly_a_table,
    is_spaced,
    read_table,
)
from tiletune.engine.errors import DataError

# The readers of xlsx, docx, PDF, Parquet and HTML are imported when a file needs them, as each loads a large library.

_BINARY_FORMATS = ("zip", "xlsx", "docx", "pdf", "parquet")
_SPOOL_BYTES = 16 << 20  # a member's copy that is larger than this goes to disk
_SUFFIXES: dict[str, Format] = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".htm": "html",
    ".html": "html",
    ".xhtml": "html",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
}
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, NotImplementedError, OSError, ValueError)
_HTML_START = re.compile(r"(?is)\s*(<\?xml[^>]*>\s*)?(?><!--.*?-->\s*)*+<(!doctype\s+html|html)[\s>]")
_PDF_START = re.compile(rb"(\xef\xbb\xbf)?\s*%PDF-\d")
_JSON_START = re.compile(r'\s*(\[\s*){0,2}\{\s*"([^"\\\n]|\\.)*"\s*:')

_Wanted = Literal["items", "entries", "rows"]  # the last are entries, without the files that hold only documents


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
    source: Source, options: DataOptions, findings: Findings, wanted: _Wanted, held_out: bool
) -> Iterator[Item | Entry]:
    if options.encoding:
        check_encoding(options.encoding)
    read_all = partial(read_entries, source, options, Findings(), documents=False)
    aside = None if held_out else SetAside(options, findings, read_all)
    reader, is_empty = _Reader(options, findings, archive.Allowance(), wanted, aside, in_zip=False), True
    for found in reader.file(lambda: source.path.open("rb"), Where(source.name)):
        is_empty = False
        yield found
    if aside:
        aside.report(is_all=is_empty)
    warn_of_marks(Where(source.name), findings)


class _Reader:
    """Reads an upload or a member of it. `allowance` and `aside` are shared by all that is unpacked from one upload."""

    def __init__(
        self,
        options: DataOptions,
        findings: Findings,
        allowance: archive.Allowance,
        wanted: _Wanted,
        aside: SetAside | None,
        *,
        in_zip: bool,
    ) -> None:
        self._wanted, self._aside = wanted, aside
        self._options, self._findings, self._allowance, self._in_zip = options, findings, allowance, in_zip

    def file(self, opener: Opener, where: Where) -> Iterator[Item | Entry]:
        """Yields a file's items or its entries, whatever its format."""
        for found in self._found(opener, where):
            if isinstance(found, Header):
                if self._wanted == "items":
                    found.check()
            elif isinstance(found, Entry) and self._aside and self._aside.takes(found):
                continue
            elif not isinstance(found, Entry) or self._wanted != "items":
                yield found
            elif found.fault:
                self._findings.skipped.add(found.where, found.fault)
            elif item := found.build():
                yield item

    def _found(self, opener: Opener, where: Where) -> Iterator[Found | Item]:
        with opener() as file:
            head = file.read(HEAD_BYTES)
        if self._in_zip and is_image(head):
            self._findings.skipped.add(where, "it is an image")
        elif head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            with self._seekable(opener) as file, _blaming_the_zip(where):
                yield from self._zip(file, where)
        elif _PDF_START.match(head):
            if self._wanted == "rows":
                return
            from tiletune.engine.data.formats.pdf import read_pdf

            with self._seekable(opener, read_through=True) as file:
                yield from read_pdf(file, where, self._findings)
        elif head.startswith(b"PAR1") and b"\0" in head:
            from tiletune.engine.data.formats.parquet import read_parquet

            with self._seekable(opener, read_through=True) as file:
                yield from read_parquet(file, self._options, self._allowance, where, self._findings)
        else:
            refuse_binary(head, where)
            if self._options.format in _BINARY_FORMATS and not self._in_zip:
                raise where.error(f"this is not a {self._options.format} file. Leave data.format out.", "data.format")
            encoding = find_encoding(opener, head, self._options.encoding, where, self._findings)
            yield from self._text(opener, encoding, where)

    @contextmanager
    def _seekable(self, opener: Opener, *, read_through: bool = False) -> Iterator[IO[bytes]]:
        """Opens a file that is read out of order. A zip's member is slow at that, so it is copied first.

        `read_through` brings out a fault of the disk beforehand, for a library that would blame it on the file.
        """
        if self._in_zip:
            with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as unpacked:
                for chunk in chunks_of(opener):
                    unpacked.write(chunk)
                unpacked.seek(0)
                yield unpacked
            return
        if read_through:
            deque(chunks_of(opener), maxlen=0)
        with opener() as file:
            yield file

    def _zip(self, file: IO[bytes], where: Where) -> Iterator[Found | Item]:
        """Yields the items of a zip, which may be a workbook or a Word file."""
        with self._allowance.open(file, where) as zipped:
            if "xl/workbook.xml" in zipped.namelist():
                from tiletune.engine.data.formats.workbook import read_workbook

                yield from read_workbook(file, self._options, where, self._findings)
            elif any(re.fullmatch(r"word/document\d?\.xml", name) for name in zipped.namelist()):
                from tiletune.engine.data.formats.word import read_word

                if self._wanted != "rows":
                    yield from read_word(file, where, self._findings)
            elif self._in_zip:
                raise where.error("this is a zip inside a zip. Unpack it, and zip everything once.")
            else:
                yield from self._members(zipped, where)

    def _members(self, zipped: zipfile.ZipFile, where: Where) -> Iterator[Item | Entry]:
        """Yields the items of the members that can be read to their ends, and warns of the others.

        If that leaves nothing, the first member's error is raised, since it names the option or the cure.
        """
        findings = self._findings
        findings.detect(format="zip")
        reader = _Reader(self._options, findings, self._allowance, self._wanted, self._aside, in_zip=True)
        first_error, has_conversations = None, False
        read: dict[str, Where] = {}  # the members that gave something, by their names
        members = archive.members(zipped)
        tests = held_out_members([name for name, member in members if not archive.reason_to_skip(name, member)])
        for name, member in members:
            at = Where(f"{where.file}/{name}")
            if reason := archive.reason_to_skip(name, member):
                findings.skipped.add(at, reason)
            elif self._aside and name in tests:
                for place in self._places_in(zipped, member, at) if self._wanted == "items" else ():
                    self._aside.add(place, IN_TEST_FILE)
            elif error := self._fault_of(zipped, member, at):
                first_error = first_error or error
                cause = error.message.removeprefix(at.file).lstrip(",: ")
                findings.skipped.add(at, cause.removesuffix("."))
                findings.warn(at, f"the whole file is skipped: {cause}")
            else:
                for item in reader.file(partial(zipped.open, member), at):
                    read[name] = at
                    has_conversations = has_conversations or not isinstance(item, Document)
                    yield item
        if first_error and not read:
            raise first_error
        if self._wanted == "items" and has_conversations and not self._options.label_column:  # which skips documents
            _warn_of_strays(read, findings)

    def _places_in(self, zipped: zipfile.ZipFile, member: zipfile.ZipInfo, where: Where) -> Iterator[Where]:
        """Yields the place of each row of a member that is not trained. What cannot be read counts as one row."""
        reader = _Reader(self._options, Findings(), self._allowance, "entries", None, in_zip=True)
        try:
            if error := _encrypted(member, where):
                raise error
            with _blaming_the_zip(where):
                yield from (found.where for found in reader.file(partial(zipped.open, member), where))
        except archive.UploadLimitError:
            raise
        except DataError:
            yield where

    def _fault_of(self, zipped: zipfile.ZipFile, member: zipfile.ZipInfo, where: Where) -> DataError | None:
        """Reads a member to its end on trial, and returns its error if it has one, so that none is half trained."""
        if encrypted := _encrypted(member, where):
            return encrypted
        allowance = copy.copy(self._allowance)
        trial = _Reader(self._options, Findings(), allowance, self._wanted, None, in_zip=True)
        try:
            with _blaming_the_zip(where):
                for item in trial.file(partial(zipped.open, member), where):
                    if isinstance(item, Document):
                        deque(item.chunks, maxlen=0)
        except archive.UploadLimitError:
            raise
        except DataError as error:
            vars(self._allowance).update(vars(allowance))  # what it unpacked counts, though it is not read again
            return error
        return None

    def _text(self, opener: Opener, encoding: str, where: Where) -> Iterator[Found]:
        options, findings = self._options, self._findings
        with open_text(opener, encoding) as text:
            head = text.read(HEAD_BYTES)
        if not head.strip() and len(head) < HEAD_BYTES:
            findings.skipped.add(where, "it is empty")
            return
        kind, delimiter = self._format(head, PurePosixPath(where.file).suffix.casefold())
        if self._wanted == "rows" and kind in ("text", "html"):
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
            else:
                findings.detect(format="tsv" if delimiter == "\t" else "csv", delimiter=delimiter)
                quoted = delimiter != "\t" or _follows_quoting(opener, encoding, where)
                rows = delimited_rows(text, delimiter, where, quoted=quoted, spaced=is_spaced(head, delimiter))
                yield from read_table(rows, options, where, findings, delimited=True)

    def _format(self, head: str, suffix: str) -> tuple[Format, str]:
        """Returns a text file's format, and the delimiter to use if it is a table."""
        asked = None if self._options.format in _BINARY_FORMATS else self._options.format
        kind = asked or _SUFFIXES.get(suffix)
        if asked in ("text", "json", "jsonl", "html") or (not asked and suffix in (".md", ".markdown")):
            return asked or "text", ""
        if kind == "html" or (not asked and _HTML_START.match(head)):
            return "html", ""
        if not asked and _JSON_START.match(head) and (kind or _starts_as_json(head)):
            return "json", ""
        delimiter = find_delimiter(head, self._options, "\t" if kind == "tsv" else ",")
        if is_plainly_a_table(head, delimiter, self._options) or (self._options.delimiter and not kind):
            return "csv", delimiter
        return kind or "text", delimiter


def _encrypted(member: zipfile.ZipInfo, where: Where) -> DataError | None:
    return where.error("it is encrypted. Zip the files without a password.") if member.flag_bits & 1 else None


def _warn_of_strays(read: Mapping[str, Where], findings: Findings) -> None:
    """Warns of the members that come with a published data set, but are not meant to be trained."""
    for name, where in read.items():
        if PurePosixPath(name).stem.casefold() in ("readme", "license", "licence"):
            findings.warn(where, "this is read as data too. If it only describes the data, leave it out of the upload.")


@contextmanager
def _blaming_the_zip(where: Where) -> Iterator[None]:
    """Turns the errors of a damaged zip into one that names a cure."""
    try:
        yield
    except _ZIP_ERRORS as error:
        raise_if_the_machine_failed(error)
        raise where.error(f"the zip cannot be read ({error}). Zip the files again.") from error


def _starts_as_json(head: str) -> bool:
    """Tells whether the text is JSON, rather than prose that opens with an example of JSON."""
    head = head.lstrip()
    try:
        rest = head[json.JSONDecoder().raw_decode(head)[1] :].lstrip()
    except (ValueError, RecursionError):
        return True  # cut off, or damaged, which the reader will say
    return not rest or rest[0] in "{["


def _follows_quoting(opener: Opener, encoding: str, where: Where) -> bool:
    """Tells whether the quotes in a TSV file enclose cells, as they do in CSV.

    Spreadsheets quote cells in that way. Other programs do not, and their quotes are plain text.
    """

    def rows(*, quoted: bool) -> Iterator[Row]:
        with open_text(opener, encoding) as text:
            yield from delimited_rows(text, "\t", where, quoted=quoted)

    try:
        multiline_cells = sum("\n" in cell for row in rows(quoted=True) for cell in row.cells.values())
        if not multiline_cells:
            return True
        widths = {row.width for row in rows(quoted=False)}
    except DataError:
        return False
    # Quotes that join lines which are each a whole row are stray ones.
    return not (len(widths) == 1 and min(widths) > 1)
