"""Reads a zip's members as one file, without those that are damaged or set aside."""

import copy
import lzma
import zlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePosixPath
from typing import Literal
from zipfile import BadZipFile, ZipFile, ZipInfo

from tiletune.engine.data.formats import archive
from tiletune.engine.data.formats.decoding import Opener
from tiletune.engine.data.items import Document, Entry, Findings, Item, Where, blaming_the_file
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.rows.names import FOLDER
from tiletune.engine.data.rows.set_aside import IN_TEST_FILE, TABLES, SetAside, held_out_members
from tiletune.engine.errors import DataError

_ZIP_ERRORS = (BadZipFile, zlib.error, lzma.LZMAError, EOFError, NotImplementedError, OSError, ValueError)
_DAMAGED = "the zip cannot be read ({}). Zip the files again."
blaming_the_zip = partial(blaming_the_file, cause=_DAMAGED, errors=_ZIP_ERRORS)

Wanted = Literal["items", "entries", "rows"]  # the last are entries, without the files that hold only documents


@dataclass(frozen=True)
class Reader(ABC):
    """Reads an upload or a member of it. `allowance` and `aside` are shared by all that is unpacked from one upload."""

    options: DataOptions
    findings: Findings
    allowance: archive.Allowance
    wanted: Wanted
    aside: SetAside | None
    in_zip: bool = False
    folder: str | None = None  # the label of a member's documents, if they are labelled by their folders

    @abstractmethod
    def file(self, opener: Opener, where: Where) -> Iterator[Item | Entry]:
        """Yields a file's items or its entries, whatever its format."""

    def members(self, zipped: ZipFile, where: Where) -> Iterator[Item | Entry]:
        """Yields the items of the members that can be read to their ends, and warns of the others.

        If that leaves nothing, the first member's error is raised, since it names the option or the cure.
        """
        findings, reader = self.findings, replace(self, in_zip=True)
        findings.detect(format="zip")
        first_error, has_conversations = None, False
        read: dict[str, Where] = {}  # the members that gave something, by their names
        members = archive.members(zipped)
        tests = held_out_members([name for name, member in members if not archive.reason_to_skip(name, member)])
        folders = archive.folders(members) if self.options.label_column == FOLDER else None
        for name, member in members:
            at = Where(f"{where.file}/{name}")
            if reason := archive.reason_to_skip(name, member):
                findings.skipped.add(at, reason)
            elif self.aside and name in tests:
                for place in self._places_in(zipped, member, at) if self.wanted == "items" else ():
                    self.aside.add(place, IN_TEST_FILE)
            elif error := self._fault_of(zipped, member, at):
                first_error = first_error or error
                findings.unreadable[at.file] = error
                cause = error.message.removeprefix(at.file).lstrip(",: ")
                findings.skipped.add(at, cause.removesuffix("."))
                findings.warn(at, f"the whole file is skipped: {cause}")
            else:
                own = reader if folders is None else replace(reader, folder=folders.get(name, ""))
                for item in own.file(partial(zipped.open, member), at):
                    read[name] = at
                    has_conversations = has_conversations or not isinstance(item, Document)
                    yield item
                if self.wanted == "items" and name not in read and name.casefold().endswith(TABLES):
                    findings.warn(at, "no row of this file is used. Check that it is whole, and its columns filled.")
        if first_error and not read:
            raise first_error
        if self.wanted == "items" and has_conversations and not self.options.labelling:  # which skips documents
            _warn_of_strays(read, findings)

    def _places_in(self, zipped: ZipFile, member: ZipInfo, where: Where) -> Iterator[Where]:
        """Yields the place of each row of a member that is not trained. What cannot be read counts as one row."""
        try:
            yield from replace(self, wanted="entries")._trial(zipped, member, where)
        except archive.UploadLimitError:
            raise
        except DataError:
            yield where

    def _fault_of(self, zipped: ZipFile, member: ZipInfo, where: Where) -> DataError | None:
        """Reads a member to its end on trial, and returns its error if it has one, so that none is half trained."""
        allowance = copy.copy(self.allowance)
        try:
            deque(replace(self, allowance=allowance)._trial(zipped, member, where, whole=True), maxlen=0)
        except archive.UploadLimitError:
            raise
        except DataError as error:
            vars(self.allowance).update(vars(allowance))  # what it unpacked counts, though it is not read again
            return error
        return None

    def _trial(self, zipped: ZipFile, member: ZipInfo, where: Where, *, whole: bool = False) -> Iterator[Where]:
        """Yields the places of what a member holds, and reports nothing. `whole` reads each document to its end."""
        if member.flag_bits & 1:
            raise where.error("it is encrypted. Zip the files without a password.")
        reader = replace(self, findings=Findings(), aside=None, in_zip=True)
        with blaming_the_zip(where):
            for found in reader.file(partial(zipped.open, member), where):
                if whole and isinstance(found, Document):
                    deque(found.chunks, maxlen=0)
                yield found.where


def _warn_of_strays(read: Mapping[str, Where], findings: Findings) -> None:
    """Warns of the members that come with a published data set, but are not meant to be trained."""
    for name, where in read.items():
        if PurePosixPath(name).stem.casefold() in ("readme", "license", "licence"):
            findings.warn(where, "this is read as data too. If it only describes the data, leave it out of the upload.")
