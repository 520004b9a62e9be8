"""Lists a zip's members, and holds the zip to its limits on size.

No member's name ever becomes a path.
"""

import re
import stat
import unicodedata
import zipfile
from contextlib import suppress
from typing import IO

from tiletune.engine.data.items import Where
from tiletune.engine.errors import DataError

MAX_UNPACKED_BYTES = 1 << 30
MAX_MEMBERS = 100_000

_IMAGE_NAME = re.compile(r"\.(avif|bmp|gif|heic|ico|jpe?g|png|svg|tiff?|webp)\Z")
_OFFICE_FILES = {
    "ppt/presentation.xml": "a PowerPoint file",
    "xl/workbook.bin": "a binary Excel file",
    "META-INF/manifest.xml": "an OpenDocument file",
    "META-INF/container.xml": "an EPUB book",
    "Index/Document.iwa": "a Pages or Numbers file",
}


class UploadLimitError(DataError):
    """Says that the upload as a whole passes a limit, which skipping one of its members would only hide."""


class Allowance:
    """Counts what one upload unpacks to, in all its zips, workbooks and Parquet files, against the limits.

    The sizes that members declare can be trusted, since `zipfile` reads no further than those.
    """

    def __init__(self) -> None:
        self._bytes = self._members = 0

    def spend(self, size_bytes: int, where: Where) -> None:
        """Counts unpacked bytes, and refuses the upload once they pass the limit."""
        self._bytes += size_bytes
        if self._bytes > MAX_UNPACKED_BYTES:
            cause = f"it unpacks to {self._bytes:,} bytes or more, and the limit is 1 GiB. Use less data."
            raise UploadLimitError(f"{where}: {cause}")

    def open(self, file: IO[bytes], where: Where) -> zipfile.ZipFile:
        """Opens a zip. Refuses one that passes a limit, or that is an office document other than xlsx and docx."""
        cause = f"it holds over {MAX_MEMBERS:,} files. Join small files into one JSONL file."
        too_many = UploadLimitError(f"{where}: {cause}")
        if _declared_members(file) > MAX_MEMBERS:
            raise too_many
        archive = zipfile.ZipFile(file)
        self._members += len(archive.infolist())
        if self._members > MAX_MEMBERS:
            raise too_many
        self.spend(sum(member.file_size for member in archive.infolist()), where)
        for name in archive.namelist():
            if kind := _OFFICE_FILES.get(name):
                raise where.error(f"this is {kind}. Save it as plain text, docx, PDF, CSV or xlsx, and upload that.")
        return archive


def members(archive: zipfile.ZipFile) -> list[tuple[str, zipfile.ZipInfo]]:
    """Returns the zip's files with their names, sorted by name, so that the order of packing does not matter."""
    named = [(_name(member), member) for member in archive.infolist()]
    files = [(name, member) for name, member in named if not name.endswith("/")]
    return sorted(files, key=lambda file: (file[0], file[1].CRC))


def folders(files: list[tuple[str, zipfile.ZipInfo]]) -> dict[str, str]:
    """Returns the name of each file's folder, if the files lie in several. One that holds other folders has none."""
    parents = {name: name.rpartition("/")[0] for name, member in files if not reason_to_skip(name, member)}
    outer = {parent.rpartition("/")[0] for parent in parents.values()} | {""}
    found = {name: parent.rpartition("/")[2] for name, parent in parents.items() if parent not in outer}
    return found if len(set(found.values())) > 1 else {}


def reason_to_skip(name: str, member: zipfile.ZipInfo) -> str | None:
    """Returns why a member is not to be read, or None if it is to be read."""
    parts = [part for part in name.split("/") if part not in (".", "..")] or [""]
    if any(part.startswith(".") or part == "__MACOSX" for part in parts):
        return "it is a hidden file"
    if parts[-1].casefold() in ("thumbs.db", "desktop.ini") or parts[-1].startswith("~$"):
        return "it is a system file"
    if stat.S_ISLNK(member.external_attr >> 16):
        return "it is a link"
    return "it is an image" if _IMAGE_NAME.search(name.casefold()) else None


def _name(member: zipfile.ZipInfo) -> str:
    """Returns a member's name with forward slashes and composed accents, whichever system wrote it."""
    name = member.filename
    if not member.flag_bits & 0x800:  # many programs write UTF-8 without saying so
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return unicodedata.normalize("NFC", name.replace("\\", "/"))


def _declared_members(file: IO[bytes]) -> int:
    """Returns the number of members in the zip64 end record, or 0 if there is no such record.

    This lets a zip with millions of entries be refused before `zipfile` lists them all in memory.
    """
    file.seek(max(0, file.seek(0, 2) - (1 << 16) - 100))
    found = re.search(rb"(?s)PK\x06\x06.{28}(.{8}).{16}PK\x06\x07", file.read())
    return int.from_bytes(found[1], "little") if found else 0
