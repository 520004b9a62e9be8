"""Scores a model on a file, or fills the file in, in the caller's own process."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field

from tiletune.app.answering.encoding import search_task
from tiletune.app.answering.opened import Loaded, Opened
from tiletune.app.answering.reading import KeptRows, Reading, read_file
from tiletune.app.answering.result import EvaluationResult, EvaluationRow, result_fields
from tiletune.app.answering.rows import AnsweredRow, Scored, answers, predictor_for, score
from tiletune.app.library import progress
from tiletune.app.library.names import StrPath
from tiletune.app.library.passages import passages_of
from tiletune.app.library.row_file import RowFile
from tiletune.app.library.rows import Rows, source_of
from tiletune.app.library.turns import turn
from tiletune.app.planning import evaluation_plan
from tiletune.app.planning.formulas import could_run
from tiletune.app.planning.request_faults import parsed
from tiletune.app.planning.survey import AnyColumns
from tiletune.app.prediction_files.formats import check_output, nothing_to_predict
from tiletune.app.prediction_files.table import Table
from tiletune.app.prediction_files.writing import save_table
from tiletune.engine import durable
from tiletune.engine.backends.protocol import Backend
from tiletune.engine.data.asking import AskedRow, find_task, read_rows
from tiletune.engine.data.items import Findings
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.reading import Source
from tiletune.engine.errors import DataError
from tiletune.engine.export.saved import read_record
from tiletune.engine.models.model import Model
from tiletune.engine.record import Record
from tiletune.engine.tasks.registry import type_of
from tiletune.engine.tasks.spans import redaction_note
from tiletune.engine.text.task import Precision, Task

MOST_MISTAKES = 1000
_OTHER_COLUMNS = "The model reads only a row's text. Its other cells lose only what repeats something hidden there."


class Evaluation(EvaluationResult):
    """An evaluation has the fields of one in the API that say how its file was read and how it scored."""

    total_rows: int
    mistakes: list[EvaluationRow] = Field(description=f"These are the first {MOST_MISTAKES:,}.")

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        shown = ("model", "scored_rows", "scores", "interval", "coverage", "precision", "warnings")
        return ((name, value) for name in shown if (value := getattr(self, name)))


class Asker(NamedTuple):
    """Holds a model that is in memory."""

    name: str
    opened: Opened
    model: Model[Any]
    backend: Backend


class _Request(Record):
    data: AnyColumns
    min_precision: Precision | None


class Sitting:
    """Takes a model through one file, which is read to its end before any row is answered."""

    def __init__(
        self,
        asker: Asker,
        source: Source,
        min_precision: float | None,
        data: Mapping[str, Any],
        passages: list[str] | None,
    ) -> None:
        fields = {name: value for name, value in data.items() if name != "data"} | dict(data.get("data") or {})
        request, opened = parsed(_Request, {"data": fields, "min_precision": min_precision}), asker.opened
        if passages is not None:
            opened = opened._replace(task=search_task(Loaded(asker.model, opened.tokenizer, opened.task)))
        trained = evaluation_plan.with_columns(DataOptions(), opened.task.columns) if opened.task else None
        self.options = evaluation_plan.options_of(trained, evaluation_plan.given_options(request.data))
        if not opened.task and read_record(opened.folder):  # release 0.1.0 trained only these two, and recorded neither
            name = "reply" if type_of(find_task(source, self.options)).has_prompts else "text"
            opened = opened._replace(task=Task.model_validate({"name": name}))
        self._asker, self._trained_task, self.source, self._kept = asker, opened.task, source, KeptRows()
        self.reading: Reading = read_file(
            opened, source, self.options, request.min_precision, kept=self._kept, has_passages=passages is not None
        )
        self.passages, self._seconds, self._guarded = passages, 0.0, 0
        self._mistakes: list[AnsweredRow] = []

    def answers(self, done: int = 0) -> Iterator[list[AnsweredRow]]:
        """Yields the rows after the first `done`, in groups. Other threads can use the model between those."""
        (_, _, model, backend), reading = self._asker, self.reading

        def rows() -> Iterable[AskedRow]:
            return self._kept.rows or read_rows(
                self.source, self.options, self._trained_task, reading.tokenizer, model.body.context_length, Findings()
            )

        with turn():
            predictor = predictor_for(reading.task, (model, backend, reading.tokenizer), rows, passages=self.passages)
        with progress.bar("row", reading.survey.rows, done) as bar:
            groups = answers(predictor, islice(rows(), done, None), self.source.name, on_finished=bar.update)
            while True:
                with turn():
                    if not (group := next(groups, None)):
                        return
                self._seconds += group.seconds
                yield group.rows

    def rows(self) -> Iterator[AnsweredRow]:
        return (row for group in self.answers() for row in group)

    def result(self, rows: Iterable[AnsweredRow]) -> Evaluation:
        reading = self.reading
        report, review = self._score(rows)
        survey = reading.survey.model_copy(update={"guarded_predictions": self._guarded})
        return Evaluation(
            **result_fields(survey, report, review),
            model=self._asker.name,
            seconds=self._seconds,
            data=self.options,
            task=reading.task.name,
            total_rows=survey.rows,
            mistakes=[EvaluationRow.of(row, review) for row in self._mistakes],
        )

    def _score(self, rows: Iterable[AnsweredRow]) -> Scored:
        def noted(row: AnsweredRow) -> AnsweredRow:
            self._guarded += could_run(row.prediction.predicted)
            if row.prediction.right is False and len(self._mistakes) < MOST_MISTAKES:
                self._mistakes.append(row)
            return row

        return score(map(noted, rows), self.reading.task, self.reading.threshold)


@contextmanager
def sitting(
    asker: Asker, file: Rows, min_precision: float | None, data: Mapping[str, Any], passages: list[str] | None = None
) -> Iterator[Sitting]:
    with tempfile.TemporaryDirectory() as scratch:
        yield Sitting(asker, source_of(file, Path(scratch))[0], min_precision, data, passages)


def evaluate(
    asker: Asker, file: Rows, min_precision: float | None, data: Mapping[str, Any], passages: list[str] | None
) -> Evaluation:
    with sitting(asker, file, min_precision, data, passages) as own:
        result = own.result(own.rows())
    if not result.scores:
        raise evaluation_plan.no_answers(own.source.name, dict(result), as_flag=False)
    return result


def predict_file(
    asker: Asker,
    file: StrPath,
    output: Path,
    min_precision: float | None,
    data: Mapping[str, Any],
    passages: Rows | None,
    passage_column: str | None,
    *,
    redact: bool,
) -> Evaluation:
    note = redaction_note(asker.opened.task if passages is None else None, asker.model.calibration) if redact else None
    if not isinstance(file, str | os.PathLike):
        raise DataError("predict_file takes a file's path. For rows that are in memory, use predict.")
    if not (file := Path(file).expanduser()).is_file():
        raise DataError(f"There is no file {file}.", code="file_not_found")
    others = [Path(passages).expanduser()] if isinstance(passages, str | os.PathLike) else []
    file_format = check_output(output, file, *others, redact=redact)
    texts = passages_of(passages, passage_column, asker.opened.task)
    with sitting(asker, file, min_precision, data, texts) as own, durable.storage_errors(output.absolute().parent):
        task = own.reading.task
        if not type_of(task).has_prompts:
            raise nothing_to_predict()
        with RowFile(output, _key(asker, own)) as rows:
            for group in own.answers(rows.count):
                rows.append(group)
            survey, threshold, parts = own.reading.survey, own.reading.threshold, own.options.answer_columns or ()
            table = Table(own.source, survey, task.name, threshold, rows.read, answer_columns=parts, redact=redact)
            guarded = save_table(table, file_format, output)
            result = own.result(rows.read())
    warnings = (*result.warnings, note, _OTHER_COLUMNS) if note else result.warnings
    return result.model_copy(update={"guarded_cells": guarded, "warnings": warnings})


def _key(asker: Asker, own: Sitting) -> str:
    """Returns a digest of all that decides the answers."""
    with own.source.path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    folder = asker.opened.weights.checkpoint or asker.opened.weights.folder
    stamps = sorted((path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in folder.glob("*tensors"))
    digest.update(json.dumps([asker.name, stamps, own.options.model_dump(), own.reading.survey.rows]).encode())
    for passage in own.passages or ():
        digest.update(json.dumps(passage).encode())
    return digest.hexdigest()
