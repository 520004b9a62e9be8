"""Finds the encoding of a text file, and names the kind of a binary file in order to refuse it."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from typing import IO

import charset_normalizer
from charset_normalizer.utils import identify_sig_or_bom

from tiletune.engine.data.items import Findings, Where
from tiletune.engine.errors import DataError

Opener = Callable[[], IO[bytes]]

HEAD_BYTES = 1 << 16
_CHUNK_BYTES = 1 << 20

_AS_TEXT = "Save or export it as plain text, and upload that."
_UNPACK = "Unpack it, or pack its files as a zip."
_SIGNATURES = [
    (rb"\{\\rtf", "a Rich Text file", _AS_TEXT),
    (rb"\xd0\xcf\x11\xe0", "an old or encrypted Word or Excel file", "Save it as docx or xlsx, with no password."),
    (rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a", "a compressed file", _UNPACK),
    (rb"(?s).{257}ustar[\0 ]", "a tar archive", _UNPACK),
    (rb"SQLite format 3\0", "an SQLite database", "Export a table as JSONL or CSV."),
]
_IMAGE = re.compile(rb"(?s)\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF.{4}WEBP|\0...ftyp(heic|avif|mif1)")
# What Polish, Czech, Turkish and Mac Roman text look like in Windows-1252.
_NOT_WESTERN = re.compile(r"[a-z][³¹¼¾¿£¥¯][a-z]|[a-z][ìýþ][a-z]|[a-z][À-ÖØ-ÞŽ]")
_META_CHARSET = re.compile(rb"""(?i)<meta\s[^<>]{0,200}?charset=["']?([\w-]{1,40})""")
_CONTROL = re.compile("[\x00-\x08\x0e-\x19\x1c-\x1f]")


def is_image(head: bytes) -> bool:
    """Tells whether a file's first bytes are those of an image."""
    return _IMAGE.match(head) is not None


def refuse_binary(head: bytes, where: Where) -> None:
    """Raises an error that names the format and a cure, if a file starts as a known binary format does."""
    if is_image(head):
        raise where.error("this is an image. Type its text or run OCR on it, and upload the text.")
    for signature, kind, cure in _SIGNATURES:
        if re.match(signature, head):
            raise where.error(f"this is {kind}. {cure}")


def check_encoding(asked: str) -> None:
    """Raises an error if no text encoding has the name that the user gave."""
    if not _is_encoding(asked):
        cause = f"There is no encoding {asked!r}. Use a name such as utf-8, utf-16 or windows-1252."
        raise DataError(cause, param="data.encoding")


def _is_encoding(name: str) -> bool:
    try:
        b"text".decode(name, errors="ignore")
        codecs.getincrementaldecoder(name)
    except (LookupError, ValueError):
        return False
    return True


def find_encoding(opener: Opener, head: bytes, asked: str | None, where: Where, findings: Findings) -> str:
    """Returns an encoding in which the whole file is text, or raises an error that names the first bad line.

    A byte order mark decides first, and then the encoding that the user asked for. With neither, the file is tried as
    UTF-16, as UTF-8, and as what its HTML declares or else Windows-1252. `head` is the file's first bytes.
    """
    # charset_normalizer's guess cannot replace these rules. It reads "£20" in a cp1252 table as "Ł20". Limited to the
    # UTFs and cp1252, it misreads Turkish and UTF-8 with one bad byte, and refuses Markdown in unmarked UTF-16.
    marked = {"utf_8": None, "utf_16": "utf-16", "utf_32": "utf-32"}  # marked UTF-8 is checked as any UTF-8 is
    encoding = marked.get(identify_sig_or_bom(head)[0] or "", asked) or _unmarked_utf16(head)
    if not encoding:
        if b"\0" in head or len(_CONTROL.findall(head.decode("latin-1"))) > 1 + len(head) / 50:
            raise where.error(f"this is binary data, not text. {_AS_TEXT}")
        encoding = "utf-8"
        if (line := _first_fault(opener, encoding, where)) is None:
            return encoding
        encoding = _html_charset(head) or _legacy_encoding(opener, where.at("line", line))
        findings.note(where, f"not UTF-8, so read as {encoding}. If letters look wrong, set data.encoding.")
    if (line := _first_fault(opener, encoding, where)) is not None:
        cause = f"this is not valid {encoding}. Save the file as UTF-8, or set data.encoding."
        raise where.at("line", line).error(cause, "data.encoding")
    return encoding


def open_text(opener: Opener, encoding: str, *, keep_line_ends: bool = False) -> IO[str]:
    """Opens a file as text, past any byte order mark, with CRLF and CR read as LF unless they are to be kept.

    Only those end a line. Unicode's other separators, such as U+2028, stay within theirs.
    """
    text = io.TextIOWrapper(opener(), encoding, newline="" if keep_line_ends else None)
    if text.read(1) != "\ufeff":
        text.seek(0)
    return text


def _html_charset(head: bytes) -> str | None:
    """Returns the encoding that a <meta> tag declares, unless it is a UTF, which the file has been found not to be."""
    found = _META_CHARSET.search(head) if head.lstrip().startswith(b"<") else None
    if not found or not _is_encoding(found[1].decode()):
        return None
    name = codecs.lookup(found[1].decode()).name
    if name in ("ascii", "iso8859-1", "cp1252"):  # browsers read these alike
        return "windows-1252"
    return None if name.startswith("utf") else name


def _unmarked_utf16(head: bytes) -> str | None:
    """Returns the kind of UTF-16 that a file with no byte order mark is in, or None if it is in neither.

    In any script, spaces, digits and line ends put their zero bytes all at even offsets or all at odd ones.
    """
    even, odd = head[0::2].count(0), head[1::2].count(0)
    encoding = "utf-16-le" if odd > even else "utf-16-be"
    if max(even, odd) <= len(head) / 40 or min(even, odd) > max(even, odd) / 10:
        return None
    return None if _CONTROL.search(head.decode(encoding, errors="ignore")) else encoding


def chunks_of(opener: Opener) -> Iterator[bytes]:
    """Yields a file's bytes in pieces of a bounded size."""
    with opener() as file:
        yield from iter(lambda: file.read(_CHUNK_BYTES), b"")


def _first_fault(opener: Opener, encoding: str, where: Where) -> int | None:
    """Returns the first line that is not valid in an encoding, or None. Raises an error at a zero byte."""
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    try:
        for chunk in chunks_of(opener):
            text = decoder.decode(chunk)
            if "\0" in text:
                at = where.at("line", line + text.count("\n", 0, text.index("\0")))
                raise at.error(f"this holds a zero byte, so it is binary data or damaged. {_AS_TEXT}")
            line += text.count("\n")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return line + error.object[: error.start].decode(encoding, errors="ignore").count("\n")
    except UnicodeError:
        return line
    return None


def _legacy_encoding(opener: Opener, fault: Where) -> str:
    """Returns Windows-1252 if a file that is not UTF-8 reads as a Western language in it, or raises an error.

    A guess at any other encoding could be silently wrong, so it is only offered in the error's message.
    """
    sample = b""
    for chunk in chunks_of(opener):
        if len(sample) < HEAD_BYTES and not chunk.isascii():
            sample += b"\n".join(line[:2000] for line in chunk.splitlines() if not line.isascii()) + b"\n"
    sample = sample[:HEAD_BYTES]
    high_bytes = sum(byte > 0x7F for byte in sample)
    high_bytes_in_utf8 = sum(byte > 0x7F for byte in sample.decode(errors="ignore").encode())
    if high_bytes_in_utf8 > high_bytes / 2:
        cause = "the file is UTF-8, but this line is not. Mend it, or save the whole file as UTF-8."
        raise fault.error(cause, "data.encoding")
    text = sample.decode("windows-1252", errors="replace")
    in_runs = sum(map(len, re.findall(r"[¿-ÿ]{4,}", text)))  # other scripts come out as runs of accented letters
    if "\ufffd" not in text and in_runs <= high_bytes / 3 and not _NOT_WESTERN.search(text):
        return "windows-1252"
    guess = charset_normalizer.from_bytes(sample).best()
    hint = f": it may be {guess.encoding}" if guess else ""
    cause = f"this is neither UTF-8 nor Windows-1252. Save the file as UTF-8, or set data.encoding{hint}."
    raise fault.error(cause, "data.encoding")
