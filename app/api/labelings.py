"""The routes under /v1/labelings, which ask a person for a file's labels, the most useful rows first."""

import secrets
from contextlib import suppress
from itertools import islice
from pathlib import PurePosixPath
from typing import Annotated, Any

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse
from sqlalchemy import select

from tiletune.app.answering.texts import TUNED
from tiletune.app.api.creation import IdempotencyKey, hash_of, named_by_the_body
from tiletune.app.api.evaluations import attachment
from tiletune.app.api.files import BINARY
from tiletune.app.api.labeling_view import View
from tiletune.app.api.service import ServiceOf
from tiletune.app.errors import ApiError, conflict
from tiletune.app.models import catalog, local_models
from tiletune.app.models.trained_task import task_of, trained_options
from tiletune.app.planning.survey import AnyColumns
from tiletune.app.schemas.common import Deleted, File, List, Paging
from tiletune.app.schemas.labelings import (
    AnswerRequest,
    LabelChange,
    Labeling,
    LabelingPaging,
    LabelingRequest,
    LabelingRow,
    NextRows,
    StoredAnswer,
)
from tiletune.app.store import evaluations, files, jobs, labelings, tables, work
from tiletune.app.store.database import Database, page, unknown_cursor
from tiletune.app.store.labeling_folder import Offered
from tiletune.app.store.records import Label, LabelingRecord, LabelingSettings, LabelingSurvey
from tiletune.engine import durable
from tiletune.engine.errors import SettingError
from tiletune.engine.text.task import read_task

router = APIRouter(prefix="/v1/labelings", tags=["labelings"])

_STEM_CHARS = 60


def _of_job(database: Database, job_id: str) -> tuple[str, dict[str, Any]]:
    """Returns a job's training file, and the settings that check it. An encoder that it started from does that."""
    job = jobs.read(database, job_id)
    if not job.data_summary or job.data_summary.task not in ("label", "tags"):
        raise SettingError("Only a job that has read labels or tags can have them checked.", param="job")
    fields = {"kind": "check", "task": job.data_summary.task, "data": dict(trained_options(job))}
    if not job.base.job_id and task_of(database.data, job).encoder:
        fields["model"] = job.settings.model
    return job.settings.training_file, fields | {"job_model": job.settings.model}


def _of_evaluation(database: Database, evaluation_id: str) -> tuple[str, dict[str, Any]]:
    """Returns an evaluation's file, and the settings that review it. Its model is the one to train further."""
    with database.read() as db:
        evaluation = evaluations.get(db, evaluation_id)
        job = jobs.find(db, evaluation.job_id) if evaluation.job_id else None
    if not evaluation.data:
        raise evaluations.rows_deleted()
    if evaluation.status != "succeeded" or not evaluation.review or evaluation.task not in ("label", "tags"):
        message = "Only an evaluation of labels or tags that has succeeded with a min_precision has rows to review."
        raise SettingError(message, param="evaluation")
    return evaluation.file_id, {
        "kind": "review",
        "task": evaluation.task,
        "data": dict((evaluation.survey and evaluation.survey.read_as) or evaluation.data),
        "labels": task_of(database.data, job).labels if job else (),
        "job_model": evaluation.model,
        "evaluation_id": evaluation.id,
    }


def _resolve(database: Database, body: LabelingRequest) -> tuple[str, LabelingSettings]:
    """Returns the file and the settings of a request, and checks what can be checked without reading that file."""
    model = None if body.model == "auto" else catalog.unaliased(database, body.model)
    if model and not local_models.is_encoder(catalog.inspect(database, model)[1]):
        message = "This model is causal, and gives no vectors. Leave model out, or name an encoder."
        raise SettingError(message, param="model", code="unsupported_model")
    fields: dict[str, Any] = {
        "kind": "check" if body.check else "label",
        "task": None,
        "data": body.data.model_dump() if body.data else AnyColumns(),
        "labels": tuple(label.name for label in body.described),
        "job_model": model or "auto",
        "evaluation_id": None,
        "seed": secrets.randbits(31),
    }
    file_id, own = body.file or "", dict[str, Any]()
    if body.job:
        file_id, own = _of_job(database, body.job)
    elif body.evaluation:
        file_id, own = _of_evaluation(database, body.evaluation)
    with database.read() as db:
        files.get(db, file_id, "file")
    return file_id, LabelingSettings.model_validate(fields | own | {"model": model or own.get("model")})


def _is_tuned(database: Database, model: str) -> bool:
    base, folder = catalog.inspect(database, model)
    return bool(base.job_id or read_task(folder))


@router.post("")
def create_labeling(body: LabelingRequest, service: ServiceOf, idempotency_key: IdempotencyKey = None) -> Labeling:
    """Read a file, and begin to suggest or to check its labels. The same `Idempotency-Key` gives the same labeling."""
    database, request_hash = service.database, hash_of(body.model_dump(exclude_unset=True))
    with database.read() as db:
        earlier = work.repeated(db, LabelingRecord, idempotency_key, request_hash)
    if earlier:
        return View(service, earlier.id).awake().shown()
    with named_by_the_body(), durable.workspace_in(database.data.labelings) as workspace:
        file_id, settings = _resolve(database, body)
        with durable.storage_errors(database.data.labelings):
            (folder := workspace.path / "labeling").mkdir()
        with service.file_check_process("labeling_rows") as process:
            survey: LabelingSurvey = process.ask((folder, file_id, settings))
        if settings.model and _is_tuned(database, settings.model):
            survey = survey.model_copy(update={"warnings": (*survey.warnings, TUNED)})
        described = {label.name: label for label in body.described}
        found = settings, survey, [described.get(name) or Label(name=name) for name in survey.labels]
        labeling_id = labelings.create(database, folder, file_id, found, idempotency_key or None, request_hash)
    return View(service, labeling_id).awake().shown()


@router.get("")
def list_labelings(query: Annotated[LabelingPaging, Query()], service: ServiceOf) -> List[Labeling]:
    """List the labelings, newest first."""
    chosen = select(tables.labelings.c.id).filter_by(**({"file_id": query.file} if query.file else {}))
    with service.database.read() as db:
        rows, has_more = page(db, tables.labelings, chosen, query.after, query.limit)
    found = []
    for row in rows:
        with suppress(ApiError):  # it has been deleted meanwhile
            found.append(View(service, row.id).shown())
    return List[Labeling](data=found, has_more=has_more)


@router.get("/{labeling_id}")
def get_labeling(labeling_id: str, service: ServiceOf) -> Labeling:
    """Get a labeling, with its labels, its counts and its measured accuracy."""
    return View(service, labeling_id).awake().shown()


@router.delete("/{labeling_id}")
def delete_labeling(labeling_id: str, service: ServiceOf) -> Deleted:
    """Delete a labeling, with its answers, its text and its vectors. Its file stays."""
    labelings.remove(service.database, labeling_id)
    service.learning.forget_deleted()
    service.caretaker.after_deletion()
    return Deleted(id=labeling_id, object="labeling")


@router.get("/{labeling_id}/next")
def list_next_rows(labeling_id: str, service: ServiceOf, limit: Annotated[int, Query(ge=1, le=100)] = 10) -> NextRows:
    """List the rows that are most worth a person's time, each with its suggestions.

    This never waits for a fit. While `labeling.is_learning` is true, the suggestions may lack the latest answers."""
    view = View(service, labeling_id).awake()
    rows, labeling = [view.shown_row(each) for each in islice(view.next_rows(), limit)], view.shown()
    return NextRows(data=rows, has_more=labeling.left > len(rows), labeling=labeling)


@router.get("/{labeling_id}/rows")
def list_answered_rows(labeling_id: str, query: Annotated[Paging, Query()], service: ServiceOf) -> List[LabelingRow]:
    """List the rows that have been answered or skipped, the latest first."""
    view = View(service, labeling_id)
    rows = view.as_offered(list(reversed(view.answers)))
    if query.after is not None:
        if query.after not in (ids := [str(each.row) for each in rows]):
            raise unknown_cursor(query.after)
        rows = rows[ids.index(query.after) + 1 :]
    return List[LabelingRow](data=list(map(view.shown_row, rows[: query.limit])), has_more=len(rows) > query.limit)


@router.get("/{labeling_id}/rows/{row}")
def get_labeling_row(labeling_id: str, row: int, service: ServiceOf) -> LabelingRow:
    """Get any row, with its answer if it has one."""
    view = View(service, labeling_id)
    (offered,) = view.as_offered([first := view.row(row).first])
    return view.shown_row(offered if offered.row == row else Offered(row, first))


@router.put("/{labeling_id}/rows/{row}")
def answer_row(labeling_id: str, row: int, body: AnswerRequest, service: ServiceOf) -> StoredAnswer:
    """Store a row's answer, in place of any earlier one. It is on the disk when this replies."""
    view, answer = View(service, labeling_id), body.answer
    stored, are_tags = view.row(row), view.record.survey.task == "tags"
    if answer is not None and isinstance(answer, list) != are_tags:
        wanted = "a list of tags" if are_tags else "one label"
        raise SettingError(f"This labeling's answer is {wanted}. Give that, or null to skip the row.", param="answer")
    if not stored.text:
        raise conflict("blank_row", f"The row {row} has no text, so it takes no answer. Answer another.", "row")
    names = [answer] if isinstance(answer, str) else answer
    revision = labelings.answer(service.database, labeling_id, stored.first, names)
    if view.record.settings.kind == "label":
        service.learning.wake(labeling_id)
    return StoredAnswer(row=row, answer=answer, revision=revision)


@router.delete("/{labeling_id}/rows/{row}")
def take_back_answer(labeling_id: str, row: int, service: ServiceOf) -> StoredAnswer:
    """Take a row's answer back, or its skip, so that it can be asked again."""
    first = View(service, labeling_id).row(row).first
    return StoredAnswer(row=row, answer=None, revision=labelings.take_back(service.database, labeling_id, first))


@router.put("/{labeling_id}/labels")
def change_label(labeling_id: str, body: LabelChange, service: ServiceOf) -> Labeling:
    """Add a label, or describe, rename or merge one. Every row that has it follows, also those of the file."""
    labelings.change_label(service.database, labeling_id, body.name, body.description, body.rename_to, body.merge_into)
    return View(service, labeling_id).awake().shown()


@router.get("/{labeling_id}/file", response_class=StreamingResponse, responses={200: {"content": {"text/csv": BINARY}}})
def download_labeled_file(labeling_id: str, service: ServiceOf) -> StreamingResponse:
    """Download every row as CSV, with its answer if it has one. A cell that a spreadsheet could run is guarded."""
    view = View(service, labeling_id)
    view.whole_order()
    headers = {"content-disposition": attachment(_name_of(view))}
    return StreamingResponse(view.as_csv(for_training=False), headers=headers, media_type="text/csv")


@router.post("/{labeling_id}/file")
def upload_labeled_file(labeling_id: str, service: ServiceOf) -> File:
    """Make a new upload of the rows that have an answer, from a person or from the file. `job` says how to train it."""
    view, folder = View(service, labeling_id), service.database.data.files
    if not view.record.survey.labelled_rows and all(labels is None for labels in view.answers.values()):
        raise conflict("no_answers", "No row has an answer yet. Answer some first.")
    with durable.workspace_in(folder) as workspace, durable.storage_errors(folder):
        with (path := workspace.path / "upload").open("wb") as file:
            file.writelines(view.as_csv(for_training=True))
        return File(**files.add(service.database, path, _name_of(view), "fine-tune").model_dump())


def _name_of(view: View) -> str:
    return f"{PurePosixPath(view.filename).stem.removesuffix('.labelled')[:_STEM_CHARS]}.labelled.csv"
