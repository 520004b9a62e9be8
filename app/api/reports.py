"""What a job has produced: metrics, events, samples, checkpoints, the NPU's ledger and the weights."""

import csv
import io
import re
from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse
from pydantic_core import to_json
from starlette.concurrency import run_in_threadpool

from tiletune.app.api.files import BINARY
from tiletune.app.api.service import ServiceOf
from tiletune.app.api.streaming import ClosingStream
from tiletune.app.errors import conflict
from tiletune.app.models import catalog
from tiletune.app.schemas.common import List, Paging
from tiletune.app.schemas.jobs import (
    DownloadQuery,
    JobCheckpoint,
    JobEvent,
    JobScores,
    JobThreshold,
    Metrics,
    MetricsQuery,
    Sample,
)
from tiletune.app.store import history, jobs
from tiletune.app.store.database import Database, unknown_cursor
from tiletune.engine.errors import SettingError
from tiletune.engine.export.options import check_dtype
from tiletune.engine.npu.ledger import Ledger
from tiletune.engine.npu.report import OffloadReport

router = APIRouter(prefix="/v1/fine_tuning/jobs/{job_id}", tags=["reports"])


@router.get(
    "/metrics",
    response_model=List[Metrics],
    responses={200: {"content": {"text/csv": {"schema": {"type": "string"}}}}},
)
def get_metrics(job_id: str, query: Annotated[MetricsQuery, Query()], service: ServiceOf) -> Response:
    """List a job's figures for each step, oldest first.

    `seconds` is measured, `projected_*` is modelled, and `joules` is as the job's `results.energy` says."""
    with service.database.read() as db:
        job = jobs.get(db, job_id)
        if query.format == "csv":
            headers = {"content-disposition": f'attachment; filename="{job.id}.csv"'}
            return StreamingResponse(_csv(service.database, job.number, query.after_step), 200, headers, "text/csv")
        if query.points:
            rows, has_more = history.thinned_steps(db, job.number, query.after_step, query.points), False
        else:
            rows = history.steps_after(db, job.number, query.after_step, query.limit + 1)
            rows, has_more = rows[: query.limit], len(rows) > query.limit
    return Response(to_json({"object": "list", "data": rows, "has_more": has_more}), media_type="application/json")


@router.get("/events")
def list_events(job_id: str, query: Annotated[Paging, Query()], service: ServiceOf) -> List[JobEvent]:
    """List a job's messages, newest first."""
    cursor = re.fullmatch(r"ftevent-([0-9]{1,15})", query.after or "")
    if query.after and not cursor:
        raise unknown_cursor(query.after)
    with service.database.read() as db:
        rows = history.events_before(
            db, jobs.get(db, job_id).number, int(cursor[1]) if cursor else None, query.limit + 1
        )
    return List[JobEvent](data=list(map(JobEvent.of, rows[: query.limit])), has_more=len(rows) > query.limit)


@router.get("/checkpoints")
def list_checkpoints(job_id: str, query: Annotated[Paging, Query()], service: ServiceOf) -> List[JobCheckpoint]:
    """List the checkpoints that a job keeps, newest first. Each can be downloaded, or used as a `model`."""
    checkpoints = JobCheckpoint.all_of(jobs.read(service.database, job_id))
    if query.after:
        if not (cursor := re.fullmatch(r"ftckpt-\w+-([0-9]{1,9})", query.after)):
            raise unknown_cursor(query.after)
        checkpoints = [checkpoint for checkpoint in checkpoints if checkpoint.step_number < int(cursor[1])]
    return List[JobCheckpoint](data=checkpoints[: query.limit], has_more=len(checkpoints) > query.limit)


@router.get("/samples")
def list_samples(job_id: str, service: ServiceOf) -> List[Sample]:
    """List what the model wrote for the job's `sample_prompts` before, during and after training, oldest first."""
    with service.database.read() as db:
        rows = history.samples_of(db, jobs.get(db, job_id).number)
    return List[Sample](data=[Sample(**row.model_dump()) for row in rows])


@router.get("/scores")
def get_scores(job_id: str, service: ServiceOf) -> JobScores:
    """Get a job's scores on its held-out rows, by label or field, and its mistakes.

    They are those of its model once it has succeeded, and the latest until then."""
    with service.database.read() as db:
        scored = history.scores_of(db, jobs.get(db, job_id).number)
    if not scored:
        raise conflict("not_scored", "The job has no score yet. All tasks but text and reply get one, as they train.")
    report = dict(scored.report)
    report["thresholds"] = scored.report.thresholds and tuple(map(JobThreshold.of, scored.report.thresholds))
    return JobScores(**report, step=scored.step, mistakes=scored.mistakes)


@router.get("/offload")
def get_offload(job_id: str, service: ServiceOf) -> OffloadReport:
    """Get the ledger of the job's weight matmuls, and their modelled time on the NPU."""
    with service.database.read() as db:
        job = jobs.get(db, job_id)
        if job.settings.backend != "npu":
            raise conflict("not_offloaded", "The job's backend is cpu, so it has no NPU ledger. Use the backend npu.")
        return history.offload_of(db, job.number) or Ledger(job.settings.npu).report()


@router.get("/download", response_class=StreamingResponse, responses={200: {"content": {"application/zip": BINARY}}})
async def download_weights(
    job_id: str, query: Annotated[DownloadQuery, Query()], service: ServiceOf
) -> StreamingResponse:
    """Download a job's model as a zip, with a model card.

    For a job that is paused or did not succeed, `chosen` and `final` are its last checkpoint."""

    def check() -> None:
        job = jobs.read(service.database, job_id)
        check_dtype(query.format, query.dtype)
        catalog.choose_checkpoint(job, query.checkpoint)
        if query.format == "adapter" and not job.settings.lora:
            message = (
                "This job trained every weight, so it has no adapter. Use format=transformers, or train with lora."
            )
            raise SettingError(message, param="format")

    await run_in_threadpool(check)  # so that a plain refusal waits for no turn and no process
    step, chunks = await service.download("download", (job_id, query))
    form = query.format if query.dtype == "float32" else f"{query.format}-{query.dtype}"
    headers = {"content-disposition": f'attachment; filename="{job_id}-step-{step}-{form}.zip"'}
    return ClosingStream(chunks, "application/zip", headers)


def _csv(database: Database, job: int, after_step: int) -> Iterator[str]:
    yield ",".join(history.METRIC_NAMES) + "\r\n"
    while True:
        with database.read() as db:
            rows = history.steps_after(db, job, after_step, 500)
        if not rows:
            return
        csv.writer(text := io.StringIO()).writerows(row.values() for row in rows)
        after_step = rows[-1]["step"]
        yield text.getvalue()
