"""Reads a file for a model once before any row is answered: its task, its tokenizer, and what is in it."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from tiletune.app.answering.opened import Opened
from tiletune.app.answering.rows import tokens_of
from tiletune.app.planning import evaluation_file
from tiletune.app.planning.evaluation_file import TrainingFile
from tiletune.app.planning.survey import Survey
from tiletune.engine.data.asking import AskedRow, find_task, read_rows
from tiletune.engine.data.items import Findings
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.reading import Source
from tiletune.engine.errors import DataError
from tiletune.engine.evaluation.review import promise_of
from tiletune.engine.models.calibration import Calibration, Threshold
from tiletune.engine.tasks.registry import check_has_head, type_of
from tiletune.engine.text.task import Task
from tiletune.engine.text.tokenizer import Tokenizer

_KEPT_BYTES = 64 << 20
_ROW_BYTES, _CELL_BYTES, _TOKEN_BYTES = 600, 100, 40  # as Python holds them, roughly


class KeptRows:
    """Keeps the rows that a survey reads, so that they are not read and tokenized again, unless they are too many."""

    def __init__(self) -> None:
        self.rows: list[AskedRow] | None = []

    def passing(self, rows: Iterable[AskedRow]) -> Iterator[AskedRow]:
        room = _KEPT_BYTES
        for row in rows:
            if self.rows is not None:
                self.rows.append(row)
                room -= _ROW_BYTES + _TOKEN_BYTES * tokens_of(row) + len(row.prompt)
                room -= sum(_CELL_BYTES + len(cell) for cell in row.cells.values())
                self.rows = self.rows if room > 0 else None
            yield row


class Origin(NamedTuple):
    """Holds what the service knows of a model besides its files."""

    options: DataOptions  # with which it was trained
    file: TrainingFile | None
    base_folder: Callable[[], Path]


class Reading(NamedTuple):
    task: Task
    tokenizer: Tokenizer
    tokenizer_folder: Path
    survey: Survey
    threshold: Threshold | None  # the model's, if there is a `min_precision`


def read_file(
    opened: Opened,
    source: Source,
    options: DataOptions,
    min_precision: float | None,
    origin: Origin | None = None,
    kept: KeptRows | None = None,
    *,
    has_passages: bool = False,
) -> Reading:
    """Reads a file to its end. A search is among its own passages, unless the caller `has_passages`."""
    weights, origin = opened.weights, origin or Origin(DataOptions(), None, lambda: opened.folder)
    check_has_head(weights.config.build(), opened.task)
    calibration = Calibration.read(weights.calibration_file) if weights.calibration_file else None
    threshold, warning = promise_of(opened.task, calibration, min_precision) or (None, None)
    task, folder, tokenizer = opened.task or find_task(source, options), opened.folder, opened.tokenizer
    if not (opened.task and evaluation_file.has_same_layout(options, origin.options)):
        folder = origin.base_folder()
        tokenizer = evaluation_file.tokenizer_for(options, task, tokenizer, folder)
    findings = Findings()
    rows = read_rows(source, options, opened.task, tokenizer, weights.config.context_length, findings)
    if type_of(task).has_passages and not has_passages:
        rows = _with_a_passage(rows, source)
    found = evaluation_file.survey(source, kept.passing(rows) if kept else rows, findings, origin.file)
    if warning:
        found = found.model_copy(update={"warnings": (*found.warnings, warning)})
    return Reading(task, tokenizer, folder, found, threshold)


def _with_a_passage(rows: Iterable[AskedRow], source: Source) -> Iterator[AskedRow]:
    has_one = False
    for row in rows:
        has_one = has_one or bool(row.question.expected)
        yield row
    if not has_one:
        cure = (
            "Give a file of them, as in `tiletune predict MODEL QUERIES --passages FILE`, or put one beside each query."
        )
        raise DataError(f"{source.name} has no passages to search. {cure}", param="file", code="no_passages")
