"""Reads a zip's members as one file, without those that are damaged or set aside."""

import copy
import lzma
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePosixPath
from typing import Literal

from tiletune.engine.data.formats import archive
from tiletune.engine.data.formats.decoding import Opener
from tiletune.engine.data.items import Document, Entry, Findings, Item, Where, raise_if_the_machine_failed
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.rows.set_aside import IN_TEST_FILE, SetAside, held_out_members
from tiletune.engine.errors import DataError

_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, NotImplementedError, OSError, ValueError)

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

    @abstractmethod
    def file(self, opener: Opener, where: Where) -> Iterator[Item | Entry]:
        """Yields a file's items or its entries, whatever its format."""

    def members(self, zipped: zipfile.ZipFile, where: Where) -> Iterator[Item | Entry]:
        """Yields the items of the members that can be read to their ends, and warns of the others.

        If that leaves nothing, the first member's error is raised, since it names the option or the cure.
        """
        findings, reader = self.findings, replace(self, in_zip=True)
        findings.detect(format="zip")
        first_error, has_conversations = None, False
        read: dict[str, Where] = {}  # the members that gave something, by their names
        members = archive.members(zipped)
        tests = held_out_members([name for name, member in members if not archive.reason_to_skip(name, member)])
        for name, member in members:
            at = Where(f"{where.file}/{name}")
            if reason := archive.reason_to_skip(name, member):
                findings.skipped.add(at, reason)
            elif self.aside and name in tests:
                for place in self._places_in(zipped, member, at) if self.wanted == "items" else ():
                    self.aside.add(place, IN_TEST_FILE)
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
        if self.wanted == "items" and has_conversations and not self.options.label_column:  # which skips documents
            _warn_of_strays(read, findings)

    def _places_in(self, zipped: zipfile.ZipFile, member: zipfile.ZipInfo, where: Where) -> Iterator[Where]:
        """Yields the place of each row of a member that is not trained. What cannot be read counts as one row."""
        reader = replace(self, findings=Findings(), wanted="entries", aside=None, in_zip=True)
        try:
            if error := _encrypted(member, where):
                raise error
            with blaming_the_zip(where):
                yield from (found.where for found in reader.file(partial(zipped.open, member), where))
        except archive.UploadLimitError:
            raise
        except DataError:
            yield where

    def _fault_of(self, zipped: zipfile.ZipFile, member: zipfile.ZipInfo, where: Where) -> DataError | None:
        """Reads a member to its end on trial, and returns its error if it has one, so that none is half trained."""
        if encrypted := _encrypted(member, where):
            return encrypted
        allowance = copy.copy(self.allowance)
        trial = replace(self, findings=Findings(), allowance=allowance, aside=None, in_zip=True)
        try:
            with blaming_the_zip(where):
                for item in trial.file(partial(zipped.open, member), where):
                    if isinstance(item, Document):
                        deque(item.chunks, maxlen=0)
        except archive.UploadLimitError:
            raise
        except DataError as error:
            vars(self.allowance).update(vars(allowance))  # what it unpacked counts, though it is not read again
            return error
        return None


def _encrypted(member: zipfile.ZipInfo, where: Where) -> DataError | None:
    return where.error("it is encrypted. Zip the files without a password.") if member.flag_bits & 1 else None


def _warn_of_strays(read: Mapping[str, Where], findings: Findings) -> None:
    """Warns of the members that come with a published data set, but are not meant to be trained."""
    for name, where in read.items():
        if PurePosixPath(name).stem.casefold() in ("readme", "license", "licence"):
            findings.warn(where, "this is read as data too. If it only describes the data, leave it out of the upload.")


@contextmanager
def blaming_the_zip(where: Where) -> Iterator[None]:
    """Turns the errors of a damaged zip into one that names a cure."""
    try:
        yield
    except _ZIP_ERRORS as error:
        raise_if_the_machine_failed(error)
        raise where.error(f"the zip cannot be read ({error}). Zip the files again.") from error
