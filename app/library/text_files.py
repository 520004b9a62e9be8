"""Reads a file's texts, embeds them and writes them again, for the commands that work on a frozen encoder."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tiletune.app.answering.rows import AnsweredRow, answered_place
from tiletune.app.answering.texts import TUNED, FileTexts, TextRow, read_texts
from tiletune.app.library import progress
from tiletune.app.library.model import Model
from tiletune.app.planning import evaluation_plan
from tiletune.app.planning.evaluation_file import is_unmarked_utf8
from tiletune.app.planning.request_faults import parsed
from tiletune.app.planning.survey import AnyColumns, Survey
from tiletune.engine.data.reading import Source
from tiletune.engine.evaluation.scores import Prediction
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.record import Record

_ROWS_AT_ONCE = 512

Loader = Callable[[str], Model]  # which is given the encoder that suits the texts, and may load another


class _Request(Record):
    data: AnyColumns


class TextFile:
    def __init__(self, file: Path, data: Mapping[str, Any], labels: Sequence[str] = ()) -> None:
        options = evaluation_plan.options_of(None, evaluation_plan.given_options(parsed(_Request, {"data": data}).data))
        self.source = Source(file, file.name)
        self.texts: FileTexts = read_texts(self.source, options, labels)

    @property
    def survey(self) -> Survey:
        texts, findings = self.texts, self.texts.findings
        return Survey(
            **{
                name: getattr(findings, name)
                for name in ("format", "encoding", "delimiter", "sheet", "notes", "warnings")
            },
            rows=len(texts.rows),
            read_as=AnyColumns(**dict(texts.options)),
            byte_order_mark=not is_unmarked_utf8(self.source, findings),
            columns=tuple(texts.columns),
            header=tuple(texts.columns.values()),
            rows_in_training=None,
        )

    def answered(self, predictions: Mapping[int, Prediction]) -> list[AnsweredRow]:
        """Returns every row, each with its prediction by its number, if it has one."""
        return [
            AnsweredRow(
                number=row.number,
                cells=row.cells,
                prompt=row.text,
                expected=None,
                prediction=predictions.get(row.number, Prediction()),
                **answered_place(row.where, row.number, self.source.name),
            )
            for row in self.texts.rows
        ]


def about_model(model: Model) -> list[str]:
    """Warns of an encoder that has been tuned."""
    return [TUNED] if model.task else []


def embedded(model: Model, rows: Sequence[TextRow]) -> Floats:
    parts = []
    with progress.bar("row", len(rows)) as bar:
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            parts.append(model.embed([row.text for row in rows[first : first + _ROWS_AT_ONCE]]))
            bar.update(len(parts[-1]))
    return np.concatenate(parts)
