"""Stores labelings, their labels and a person's answers. All else about one is in its folder, and can be made again."""

import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, delete, insert, select, update

from tiletune.app.data_dir import DataDir
from tiletune.app.errors import ApiError, conflict, not_found
from tiletune.app.store import remains, tables, work
from tiletune.app.store.database import Database, mark_for_scrubbing
from tiletune.app.store.records import Label, LabelingRecord, LabelingSettings, LabelingSurvey
from tiletune.app.store.tables import answers, labelings
from tiletune.engine.data.formats.values import comparable
from tiletune.engine.data.rows.labels import MAX_LABELS
from tiletune.engine.text.counts import counted

Answers = dict[int, Sequence[int] | None]  # labels' numbers by row, the oldest first. A skipped row has None.


class _RepeatedError(Exception):
    """Leaves the transaction of a labeling that another request has just made."""


def find(db: Connection, labeling_id: str) -> LabelingRecord | None:
    row = db.execute(select(labelings).filter_by(id=labeling_id)).first()
    return LabelingRecord.of(row) if row else None


def get(db: Connection, labeling_id: str) -> LabelingRecord:
    if labeling := find(db, labeling_id):
        return labeling
    raise not_found("labeling", labeling_id)


def answers_of(db: Connection, labeling: LabelingRecord) -> Answers:
    query = select(answers.c.row, answers.c.labels).filter_by(labeling=labeling.number).order_by(answers.c.revision)
    return {row.row: row.labels for row in db.execute(query)}


def create(
    database: Database,
    folder: Path,
    file_id: str,
    found: tuple[LabelingSettings, LabelingSurvey, Sequence[Label]],
    idempotency_key: str | None,
    request_hash: str,
) -> str:
    """Moves the folder of a file that has been read into place, and records it. Returns the labeling's id."""
    labeling_id, (settings, survey, labels) = f"labeling-{secrets.token_hex(12)}", found
    values = {"id": labeling_id, "created_at": int(time.time()), "file_id": file_id}
    values |= {"idempotency_key": idempotency_key, "request_hash": request_hash}
    stored = {"settings": settings.model_dump(mode="json"), "survey": survey.model_dump(mode="json")}
    try:
        with remains.moving_in(database, folder, database.data.labelings / labeling_id) as db:
            if earlier := work.repeated(db, LabelingRecord, idempotency_key, request_hash):
                labeling_id = earlier.id
                raise _RepeatedError
            if not db.scalar(select(tables.files.c.id).filter_by(id=file_id)):
                raise not_found("file", file_id, "file")
            db.execute(insert(labelings), {**values, **stored, "labels": [label.model_dump() for label in labels]})
    except _RepeatedError:
        remains.clear(database)
    return labeling_id


def keep_folder(database: Database, labeling_id: str) -> None:
    """Makes a labeling's folder again if it is lost. Under the write lock, it cannot outlast a deletion."""
    if not (folder := database.data.labelings / labeling_id).is_dir():
        with database.write() as db:
            if find(db, labeling_id):
                folder.mkdir(parents=True, exist_ok=True)


def answer(database: Database, labeling_id: str, row: int, names: Sequence[str] | None) -> int:
    """Stores a row's labels, or that it is skipped. Returns the labeling's new revision."""
    with _changing(database, labeling_id) as (db, labeling):
        numbers = None if names is None else sorted({_number_of(labeling, name, "answer") for name in names})
        values = {"labeling": labeling.number, "row": row, "labels": numbers, "revision": labeling.revision}
        db.execute(insert(answers).prefix_with("OR REPLACE"), values)
    return labeling.revision


def take_back(database: Database, labeling_id: str, row: int) -> int:
    """Removes a row's answer, if it has one. Returns the labeling's new revision."""
    with _changing(database, labeling_id) as (db, labeling):
        db.execute(delete(answers).filter_by(labeling=labeling.number, row=row))
    return labeling.revision


def change_label(
    database: Database, labeling_id: str, name: str, description: str | None, rename_to: str | None, into: str | None
) -> None:
    """Adds a label, or describes, renames or merges one. Answers hold numbers, so none of them changes."""
    with _changing(database, labeling_id) as (db, labeling):
        labels = list(labeling.labels)
        is_new = name not in labeling.numbers and not rename_to and not into
        number = len(labels) if is_new else _number_of(labeling, name, "name")
        if is_new and len(labeling.numbers) >= MAX_LABELS:
            raise conflict("too_many_labels", f"{MAX_LABELS:,} labels are the limit. Merge some.", "name")
        if into:
            target = _number_of(labeling, into, "merge_into")
            for at in (at for at in range(len(labels)) if labeling.merged(at) == number != target):
                labels[at] = labels[at].model_copy(update={"merged_into": target})
        else:
            for other, at in labeling.numbers.items():
                if (is_new or rename_to) and at != number and comparable(other) == comparable(rename_to or name):
                    message = f"There is a label {other!r} already. Choose another name, or merge the two."
                    raise conflict("label_exists", message, "rename_to" if rename_to else "name")
            if description is None:
                description = "" if is_new else labels[number].description
            labels[number : number + 1] = [Label(name=rename_to or name, description=description)]
        db.execute(update(labelings).filter_by(id=labeling_id), {"labels": [label.model_dump() for label in labels]})


def remove(database: Database, labeling_id: str) -> None:
    def attempt() -> None:
        with database.write() as db:
            _remove(db, database.data, get(db, labeling_id).number, labeling_id)

    database.insist(attempt)
    remains.clear(database)


def remove_of_file(db: Connection, data: DataDir, file_id: str) -> None:
    """Deletes a file's labelings, in the transaction that deletes the file. Refuses if one has a person's answers."""
    for labeling in map(LabelingRecord.of, db.execute(select(labelings).filter_by(file_id=file_id)).all()):
        if given := sum(labels is not None for labels in answers_of(db, labeling).values()):
            cause = f"The labeling {labeling.id} needs this file for its {counted(given, 'answer')}."
            raise conflict("file_in_use", f"{cause} Download what you want to keep, and delete that labeling first.")
        _remove(db, data, labeling.number, labeling.id)


def _remove(db: Connection, data: DataDir, number: int, labeling_id: str) -> None:
    db.execute(delete(answers).filter_by(labeling=number))
    db.execute(delete(labelings).filter_by(number=number))
    remains.leave_paths(db, data, [data.labelings / labeling_id])
    mark_for_scrubbing(db)


@contextmanager
def _changing(database: Database, labeling_id: str) -> Iterator[tuple[Connection, LabelingRecord]]:
    """Yields a transaction, and the labeling with the revision that this change gives it."""
    with database.write() as db:
        db.execute(update(labelings).filter_by(id=labeling_id).values(revision=labelings.c.revision + 1))
        yield db, get(db, labeling_id)


def _number_of(labeling: LabelingRecord, name: str, param: str) -> int:
    if (number := labeling.numbers.get(name)) is None:
        message = f"There is no label {name!r}. It may have been renamed or merged. Choose another, or add it."
        raise ApiError(400, "unknown_label", message, param)
    return number
