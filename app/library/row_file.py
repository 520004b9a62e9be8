"""Keeps answered rows beside the file that they will become, so that an interruption loses none."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout
from pydantic import ValidationError

from tiletune.app.answering.rows import AnsweredRow
from tiletune.engine.errors import EngineError


class RowFile:
    """Holds a line with its version and a key, and then a line of JSON for each row. It goes once the work is done."""

    def __init__(self, output: Path, key: str) -> None:
        self._path, self._opening = output.with_name(f"{output.name}.unfinished"), f"1 {key}\n".encode()
        self._lock = FileLock(output.with_name(f"{output.name}.lock"), blocking=False)
        self.count = 0

    def __enter__(self) -> Self:
        """Keeps the whole rows of an earlier attempt at the same work."""
        try:
            self._lock.acquire()
        except Timeout:
            message = f"Another process is writing {self._path.stem}. Wait for it, or choose another output."
            raise EngineError(message, code="invalid_output") from None
        self._file = file = os.fdopen(
            os.open(self._path, os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o600), "r+b"
        )
        end = 0
        if file.readline() == self._opening:
            end = file.tell()
            with suppress(ValidationError):
                while (line := file.readline()).endswith(b"\n"):
                    AnsweredRow.model_validate_json(line)
                    self.count, end = self.count + 1, file.tell()
        file.seek(end)
        file.truncate()
        file.write(b"" if end else self._opening)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with suppress(OSError):  # a full disk, which is the error that is on its way
            self._file.close()
        if not kind or not self.count:
            self._path.unlink()
        self._lock.release()
        with suppress(OSError):
            Path(self._lock.lock_file).unlink()

    def append(self, rows: Sequence[AnsweredRow]) -> None:
        self._file.writelines(row.model_dump_json().encode() + b"\n" for row in rows)
        self._file.flush()
        self.count += len(rows)

    def read(self) -> Iterator[AnsweredRow]:
        with self._path.open("rb") as file:
            file.readline()
            yield from map(AnsweredRow.model_validate_json, file)
