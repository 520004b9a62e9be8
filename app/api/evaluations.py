"""The routes under /v1/evaluations, which have a model answer a file's rows and score its answers."""

import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse
from sqlalchemy import select
from starlette.concurrency import run_in_threadpool

from tiletune.app.answering.opened import saved_task
from tiletune.app.api.comparisons import compared_rows
from tiletune.app.api.creation import IdempotencyKey, hash_of, named_by_the_body
from tiletune.app.api.files import BINARY
from tiletune.app.api.service import Service, ServiceOf
from tiletune.app.api.streaming import ClosingStream
from tiletune.app.errors import conflict
from tiletune.app.models import catalog
from tiletune.app.models.trained_task import task_of, trained_options
from tiletune.app.planning import evaluation_plan
from tiletune.app.prediction_files.formats import MEDIA_TYPES, download_name
from tiletune.app.prediction_files.request import FileRequest, write_predictions
from tiletune.app.schemas.common import Deleted, List
from tiletune.app.schemas.comparisons import ComparedRow, ComparedRowsQuery
from tiletune.app.schemas.evaluations import (
    Evaluation,
    EvaluationPaging,
    EvaluationRequest,
    FileQuery,
)
from tiletune.app.store import evaluation_rows, evaluations, files, tables, work
from tiletune.app.store.database import Database, page, unknown_cursor
from tiletune.app.store.records import ENDED, EvaluationRecord, EvaluationSettings
from tiletune.engine.data.options import DataOptions
from tiletune.engine.evaluation.review import check_can_promise
from tiletune.engine.models.weights import CALIBRATION_FILE
from tiletune.engine.tasks.spans import redaction_note
from tiletune.engine.text.task import Task
from tiletune.engine.training.checkpoints import Checkpoints

router = APIRouter(prefix="/v1/evaluations", tags=["evaluations"])

_PAGE_CHARS = 4 << 20  # a page of long rows ends early
_QUICK_BYTES = 8 << 20  # of stored rows


def _resolve(database: Database, request: EvaluationRequest) -> EvaluationSettings:
    """Checks what can be checked without reading the file or downloading the model."""
    given, base = evaluation_plan.given_options(request.data), None
    if tuned := catalog.find_tuned(database, request.model):
        task: Task | None = task_of(database.data, tuned.job)
        trained: DataOptions | None = trained_options(tuned.job)
        folder = Checkpoints(database.data.jobs / tuned.job.id).folder(tuned.checkpoint.step)
    else:
        base, folder = catalog.inspect(database, request.model)
        task = saved_task(folder)  # a folder that a job saved has one
        trained = evaluation_plan.with_columns(DataOptions(), task.columns) if task else None
    if request.min_precision:
        check_can_promise(task, is_calibrated=(folder / CALIBRATION_FILE).is_file())
    return EvaluationSettings(
        model=tuned.job.model_name if tuned and request.model == tuned.job.id else request.model,
        job_id=tuned.job.id if tuned else None,
        base=base,
        file_id=request.file,
        data=evaluation_plan.options_of(trained, given),
        task=task.name if task else None,
        min_precision=request.min_precision,
    )


@router.post("")
def create_evaluation(
    body: EvaluationRequest, service: ServiceOf, idempotency_key: IdempotencyKey = None
) -> Evaluation:
    """Queue an evaluation. The same `Idempotency-Key` gives the same evaluation, for as long as that exists."""
    database, request_hash = service.database, hash_of(body.model_dump(exclude_unset=True))
    with named_by_the_body():
        with database.read() as db:
            if evaluation := work.repeated(db, EvaluationRecord, idempotency_key, request_hash):
                return Evaluation.of(evaluation)
            files.get(db, body.file, "file")
        settings = _resolve(database, body.model_copy(update={"model": catalog.unaliased(database, body.model)}))
        return Evaluation.of(evaluations.create(database, settings, idempotency_key or None, request_hash))


@router.get("")
def list_evaluations(query: Annotated[EvaluationPaging, Query()], service: ServiceOf) -> List[Evaluation]:
    """List the evaluations, newest first."""
    model = query.model and catalog.unaliased(service.database, query.model)
    filters = {"status": query.status, "model": model, "file_id": query.file, "job_id": query.job}
    chosen = select(tables.evaluations).filter_by(**{name: value for name, value in filters.items() if value})
    with service.database.read() as db:
        rows, has_more = page(db, tables.evaluations, chosen, query.after, query.limit)
    return List[Evaluation](data=[Evaluation.of(EvaluationRecord.of(row)) for row in rows], has_more=has_more)


@router.get("/{evaluation_id}")
def get_evaluation(evaluation_id: str, service: ServiceOf) -> Evaluation:
    """Get an evaluation, with its progress and, once it has succeeded, its scores."""
    with service.database.read() as db:
        return Evaluation.of(evaluations.get(db, evaluation_id))


@router.delete("/{evaluation_id}")
def delete_evaluation(evaluation_id: str, service: ServiceOf) -> Deleted:
    """Delete an evaluation and its rows. This is refused while it runs."""
    evaluations.remove(service.database, evaluation_id)
    service.caretaker.after_deletion()
    return Deleted(id=evaluation_id, object="evaluation")


@router.post("/{evaluation_id}/cancel")
def cancel_evaluation(evaluation_id: str, service: ServiceOf) -> Evaluation:
    """End an evaluation at once. The rows that it has answered can still be read."""
    return Evaluation.of(evaluations.cancel(service.database, evaluation_id))


@router.post("/{evaluation_id}/resume")
def resume_evaluation(evaluation_id: str, service: ServiceOf) -> Evaluation:
    """Put a `resumable` evaluation back in the queue. It goes on after the rows that it has answered."""
    return Evaluation.of(evaluations.resume(service.database, evaluation_id))


@router.get(
    "/{evaluation_id}/rows",
    response_model=List[ComparedRow],
    responses={200: {"content": {"text/csv": {"schema": {"type": "string"}}}}},
)
async def list_evaluation_rows(
    evaluation_id: str, query: Annotated[ComparedRowsQuery, Query()], service: ServiceOf
) -> List[ComparedRow] | Response:
    """List the rows that have been answered, in the file's order.

    Once the evaluation has ended, `format=csv` gives the file's own columns, with a prediction and its confidence.
    `with` and `change` keep the rows that were fixed or broken since an old model's evaluation."""
    if query.after is not None and not re.fullmatch(r"[0-9]{1,15}", query.after):
        raise unknown_cursor(query.after)
    after = int(query.after) if query.after else None
    evaluation, filename = await run_in_threadpool(_with_its_file, service.database, evaluation_id)
    if query.format == "csv":
        return await _download(service, FileRequest(evaluation, filename, "csv", ",", after, query.right))
    if query.older:
        rows = compared_rows(service.database, query.older, evaluation_id, after, query.change)
        rows = (row for row in rows if query.right in (None, row.right))
    else:
        stored = evaluation_rows.read(service.database.data, evaluation, after)
        rows = (ComparedRow.of(row, evaluation.review) for row in stored if query.right in (None, row.prediction.right))
    return await run_in_threadpool(_page, rows, query.limit)


@router.get(
    "/{evaluation_id}/file",
    response_class=StreamingResponse,
    responses={200: {"content": dict.fromkeys(MEDIA_TYPES.values(), BINARY)}},
)
async def download_evaluation_file(
    evaluation_id: str, query: Annotated[FileQuery, Query()], service: ServiceOf
) -> Response:
    """Download the evaluation's file, with a prediction on each row. It must have ended.

    In its own format, a workbook or a Parquet file comes back as it was, with those columns added. A
    `min_precision` adds `needs_review` too."""
    evaluation, filename = await run_in_threadpool(_with_its_file, service.database, evaluation_id)
    if evaluation.status in ENDED and not evaluation.rows:
        raise conflict("no_rows", "The evaluation ended before it had answered a row. Resume it, or create a new one.")
    if query.redact:
        redaction_note(evaluation.task and Task(name=evaluation.task), None)  # which refuses any other task
    own = evaluation.survey and evaluation.survey.format
    chosen = query.format or next((name for name in MEDIA_TYPES if name == own), "csv")
    return await _download(service, FileRequest(evaluation, filename, chosen, redact=query.redact))


def _with_its_file(database: Database, evaluation_id: str) -> tuple[EvaluationRecord, str]:
    """Returns an evaluation and its file's name, or refuses if that file is deleted."""
    with database.read() as db:
        evaluation = evaluations.get(db, evaluation_id)
        if not evaluation.data:
            raise evaluations.rows_deleted()
        return evaluation, files.get(db, evaluation.file_id).filename


def _page(rows: Iterator[ComparedRow], limit: int) -> List[ComparedRow]:
    taken, chars = [], 0
    for row in islice(rows, limit):
        taken.append(row)
        chars += len(row.prompt) + sum(map(len, row.cells.values()))
        if chars > _PAGE_CHARS:
            break
    return List[ComparedRow](data=taken, has_more=next(rows, None) is not None)


async def _download(service: Service, request: FileRequest) -> Response:
    if (status := request.evaluation.status) not in ENDED:
        message = f"The evaluation is {status}, so the file would lack rows. Wait for it, or cancel it."
        raise conflict("evaluation_not_ended", message, "format")
    headers = {
        "content-disposition": attachment(download_name(request.filename, request.format, redact=request.redact))
    }
    if _is_quick(request):
        await run_in_threadpool(write_predictions, service.database.data, request, file := io.BytesIO())
        return Response(file.getvalue(), headers=headers, media_type=MEDIA_TYPES[request.format])
    size_bytes, chunks = await service.download("prediction_file", request)
    return ClosingStream(chunks, MEDIA_TYPES[request.format], headers | {"content-length": str(size_bytes)})


def _is_quick(request: FileRequest) -> bool:
    """Tells whether a file is written sooner than a process starts: it is small, and needs only the stored rows."""
    evaluation = request.evaluation
    formats = {request.format, evaluation.survey and evaluation.survey.format}
    return formats <= {"csv", "tsv"} and evaluation.rows_bytes <= _QUICK_BYTES


def attachment(name: str) -> str:
    """Returns the header that names a download. A client that knows only ASCII gets `_` for any other character."""
    plain = re.sub(r"[^A-Za-z0-9 ._()-]", "_", name)
    return f'attachment; filename="{plain}"' + ("" if plain == name else f"; filename*=UTF-8''{quote(name, safe='')}")
