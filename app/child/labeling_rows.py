"""The process that reads a new labeling's upload into its folder. It needs no model."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, count
from pathlib import Path
from random import Random

from tiletune.app.answering.rows import AnsweredRow
from tiletune.app.answering.texts import FileTexts, about_rare_labels, read_texts
from tiletune.app.child.channel import Channel
from tiletune.app.errors import conflict
from tiletune.app.models.job_data import source_of
from tiletune.app.store import evaluation_rows, evaluations, files, work
from tiletune.app.store.database import Database
from tiletune.app.store.labeling_folder import Folder, Offer, Offered, StoredRow
from tiletune.app.store.records import EvaluationRecord, LabelingSettings, LabelingSurvey
from tiletune.engine.data.formats.values import comparable, encodable
from tiletune.engine.data.plan import blaming
from tiletune.engine.data.rows.names import among
from tiletune.engine.errors import DataError
from tiletune.engine.labelling.learner import is_random_due
from tiletune.engine.text.answers import tags_in

_MOST_ANSWERS = 6000  # for which rows are kept apart


def read_into(
    database: Database, folder: Path, file_id: str, settings: LabelingSettings, earlier: LabelingSurvey | None = None
) -> LabelingSurvey:
    """Writes the rows and their order. If they are read again, they must be those of the `earlier` reading."""
    with database.read() as db:
        source = source_of(database, files.get(db, file_id, "file"))
    predicted, doubtful = _predictions(database, settings, earlier)
    with blaming("file"):
        try:
            found = read_texts(source, settings.data, [*dict.fromkeys([*settings.labels, *predicted])], settings.task)
        except DataError as error:
            if settings.kind == "label" and not settings.labels:
                error.message += " If the file has no labels yet, give their names."
            raise
    survey = _survey(found, settings)
    if earlier and (survey.rows, survey.labels) != (earlier.rows, earlier.labels):
        message = "The labeling's rows are lost, and this release reads its file otherwise. Restore its folder."
        raise conflict("rows_lost", message)

    numbers = {label: number for number, label in enumerate(found.labels)}
    texts: dict[str, int] = {}
    firsts = [texts.setdefault(comparable(row.text), row.number) if row.text else row.number for row in found.rows]
    given = {firsts[row.number - 1]: row.labels for row in reversed(found.rows) if row.labels is not None}
    has_columns = _has_text_column(found)

    def stored() -> Iterator[StoredRow]:
        for row, first in zip(found.rows, firsts, strict=True):
            labels = given.get(first) if row.labels is None and settings.kind == "label" else row.labels
            yield StoredRow(
                number=row.number,
                first=first,
                text=row.text,
                labels=None if labels is None else tuple(sorted(numbers[label] for label in labels)),
                cells=row.cells if has_columns else {"text": row.text},
                location=encodable(str(row.where)),
                is_hidden=row.is_hidden,
            )

    order = list(texts.values())
    Random(settings.seed).shuffle(order)
    unlabelled, apart = [row for row in order if row not in given], 0
    for answered in range(min(len(unlabelled), _MOST_ANSWERS) if settings.kind == "label" else 0):
        apart += is_random_due(answered, apart)
    labelled = [row for row in order if row in given]
    Folder(folder).write_rows(stored(), labelled=labelled, kept_apart=unlabelled[:apart], unlabelled=unlabelled[apart:])
    if settings.kind == "review":
        Folder(folder).write_offer(_for_review(doubtful, settings, numbers, firsts))
    return survey


def _labels_in(row: AnsweredRow, settings: LabelingSettings) -> list[str]:
    return tags_in(row.prediction.predicted) if settings.task == "tags" else [row.prediction.predicted]


def _predictions(
    database: Database, settings: LabelingSettings, earlier: LabelingSurvey | None
) -> tuple[list[str], list[AnsweredRow]]:
    """Returns the labels that an evaluation predicted, and its rows that need review, the least confident first.

    If it was deleted after an `earlier` reading, no row is left to review, and the answers can still be written.
    """
    if not settings.evaluation_id:
        return [], []
    with database.read() as db:
        if earlier and not work.find(db, EvaluationRecord, settings.evaluation_id):
            return list(earlier.labels), []
        evaluation = evaluations.get(db, settings.evaluation_id)
    assert evaluation.review
    labels, doubtful = set(), []
    for row in evaluation_rows.read(database.data, evaluation):
        if row.prediction.is_answered:
            labels.update(_labels_in(row, settings))
            if evaluation.review.promised.needs_review(row.prediction.confidence):
                doubtful.append(row)
    return sorted(labels), sorted(doubtful, key=lambda row: row.prediction.confidence or 0)


def _for_review(
    rows: Sequence[AnsweredRow], settings: LabelingSettings, numbers: Mapping[str, int], firsts: Sequence[int]
) -> Offer:
    offered: dict[int, Offered] = {}
    for row in rows:
        first, labels = firsts[row.number - 1], tuple(numbers[label] for label in _labels_in(row, settings))
        offered.setdefault(first, Offered(row.number, first, ((labels, row.prediction.confidence),)))
    return Offer(rows=list(offered.values()), is_complete=True)


def _has_text_column(found: FileTexts) -> bool:
    """Tells whether columns hold the texts. A file of documents or of conversations has none."""
    options = found.options
    return bool(options.prompt_template or options.text_column or options.prompt_column)


def _survey(found: FileTexts, settings: LabelingSettings) -> LabelingSurvey:
    labelled, options = sum(row.labels is not None for row in found.rows), found.options
    if settings.kind == "label" and found.task == "tags":
        raise DataError("This file has tags, which can be checked but not labelled anew. Set `check`.", param="file")
    if settings.kind == "label" and len(found.labels) < 2:
        raise DataError("There must be at least two labels. Name them.", param="labels")
    if settings.kind == "check" and not (labelled and found.labels):
        raise DataError("No row has a label, so there is nothing to check. Label some first.", param="file")
    columns, column, data = found.columns, found.answer_column, {"text_column": "text"}
    if not _has_text_column(found):
        columns, column = {"text": "text"}, None
    elif options.prompt_template:
        data = {"prompt_template": options.prompt_template}
    else:
        data = {"text_column": options.text_column or options.prompt_column or ""}
    if not column:
        names = chain([found.task], (f"{found.task}_{number}" for number in count(2)))
        column = next(name for name in names if not among(columns, [name]))
    if options.prompt_column and column == options.completion_column:
        data = {"prompt_column": options.prompt_column, "completion_column": column}
    else:
        data["label_column"] = column
    findings, rare = found.findings, about_rare_labels(found) if settings.kind == "check" else []
    return LabelingSurvey(
        task=found.task,
        rows=len(found.rows),
        labelled_rows=labelled,
        labels=found.labels,
        encoder=settings.model or found.encoder.model,
        columns=columns | {column: columns.get(column, column)},
        answer_column=column,
        separator=findings.label_separator,
        delimiter=findings.delimiter if findings.format == "csv" and findings.delimiter else ",",
        job_data=data,
        notes=tuple(map(encodable, findings.notes)),
        warnings=tuple(map(encodable, [*findings.warnings, *rare])),
    )


if __name__ == "__main__":
    gc.disable()  # which would go through all rows again and again, in a process that reads one file and ends
    own_channel = Channel()
    own_channel.serve(lambda request: own_channel.send(read_into(own_channel.database, *request)))
