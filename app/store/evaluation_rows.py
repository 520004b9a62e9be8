"""Keeps an evaluation's answered rows in a file of its own, one line of JSON for each.

In the database they would make every scrub rebuild them, and deleting them would take room that a full disk lacks. The
evaluation's record says how many of the file's bytes count. Any beyond those are from a write that was cut off.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import IO

from pydantic import ValidationError

from tiletune.app.answering.rows import AnsweredRow
from tiletune.app.data_dir import DataDir
from tiletune.app.planning.formulas import could_run
from tiletune.app.store.records import EvaluationRecord
from tiletune.engine import durable
from tiletune.engine.errors import EngineError
from tiletune.engine.operating_system import sync


def append(data: DataDir, evaluation: EvaluationRecord, rows: Sequence[AnsweredRow]) -> None:
    """Adds rows, and counts them in the record. Call this only in the transaction that holds the claim and saves it."""
    path = data.rows_of(evaluation.id)
    with durable.storage_errors(data.evaluations):
        with path.open("ab") as file:
            _check_size(evaluation, file.tell())
            file.truncate(evaluation.rows_bytes)
            written = file.write(b"".join(row.model_dump_json().encode() + b"\n" for row in rows))
        sync(path)
        if not evaluation.rows:
            sync(data.evaluations)
    evaluation.rows += len(rows)
    evaluation.rows_bytes += written
    if survey := evaluation.survey:
        guarded = survey.guarded_predictions + sum(could_run(row.prediction.predicted) for row in rows)
        evaluation.survey = survey.model_copy(update={"guarded_predictions": guarded})


def read(data: DataDir, evaluation: EvaluationRecord, after: int | None = None) -> Iterator[AnsweredRow]:
    """Yields the rows that the record counts, in order, from the first whose number is greater than `after`."""
    path, end = data.rows_of(evaluation.id), evaluation.rows_bytes
    if not end:
        return
    with durable.storage_errors(data.evaluations), path.open("rb") as file:
        _check_size(evaluation, path.stat().st_size)

        def is_past(offset: int) -> bool:
            return _seek_line(file, offset) >= end or _parse(evaluation, file.readline()).number > (after or 0)

        if after is not None:
            _seek_line(file, bisect_left(range(end), True, key=is_past))
        while file.tell() < end:
            yield _parse(evaluation, file.readline())


def _seek_line(file: IO[bytes], offset: int) -> int:
    """Goes to the first line that starts at or after an offset, and returns where that is."""
    file.seek(max(0, offset - 1))
    if offset:
        file.readline()
    return file.tell()


def _parse(evaluation: EvaluationRecord, line: bytes) -> AnsweredRow:
    with suppress(ValidationError):  # its message would put the user's text in the log
        return AnsweredRow.model_validate_json(line)
    raise _damaged(evaluation)


def _check_size(evaluation: EvaluationRecord, size_bytes: int) -> None:
    if size_bytes < evaluation.rows_bytes:
        raise _damaged(evaluation)


def _damaged(evaluation: EvaluationRecord) -> EngineError:
    message = f"The stored rows of {evaluation.id} are damaged. Delete the evaluation, and create it again."
    return EngineError(message, code="damaged_rows")
