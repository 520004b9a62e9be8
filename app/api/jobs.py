"""The routes that preview, create, list, rank, steer and delete jobs."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field
from sqlalchemy import exists, func, select
from starlette.concurrency import run_in_threadpool

from tiletune.app.api.creation import IdempotencyKey, hash_of, named_by_the_body
from tiletune.app.api.job_replies import job_reply
from tiletune.app.api.service import Service, ServiceOf
from tiletune.app.api.streaming import EVENT_STREAM, ClosingStream, event
from tiletune.app.errors import ErrorBody, Fault
from tiletune.app.models import catalog
from tiletune.app.planning import job_plan
from tiletune.app.planning.job_request import JobRequest
from tiletune.app.planning.job_settings import StoredSettings
from tiletune.app.schemas.common import Deleted, List
from tiletune.app.schemas.jobs import Job, JobPaging, metadata_key
from tiletune.app.schemas.previews import Preview
from tiletune.app.schemas.sweeps import RankedJob, RankingQuery
from tiletune.app.store import files, job_search, jobs, sweep_ranking, tables, work
from tiletune.app.store.database import page
from tiletune.app.store.presence import live_workers
from tiletune.app.store.records import Activity, Base, JobRecord, StopRequest
from tiletune.engine.errors import EngineError
from tiletune.engine.models.registry import read_config

router = APIRouter(prefix="/v1/fine_tuning", tags=["jobs"])

STOP_WAIT_SECONDS = 3.0  # within httpx's default timeout


def _check_files(body: JobRequest, service: Service) -> None:
    with named_by_the_body(), service.database.read() as db:
        for field in ("training_file", "validation_file"):
            if file_id := getattr(body, field):
                files.get(db, file_id, field)


def resolve(body: JobRequest, service: Service) -> tuple[StoredSettings, Base]:
    """Checks all of a request that can be checked without reading its files, and finds its base."""
    _check_files(body, service)
    if body.model == "auto":
        return job_plan.resolve_at_once(body, None), Base(origin="auto")
    body = body.model_copy(update={"model": catalog.unaliased(service.database, body.model)})
    with named_by_the_body():
        base, folder = catalog.inspect(service.database, body.model)
        adapter = catalog.adapter_of(service.database, body.model)
    settings = job_plan.resolve_at_once(body, read_config(folder), adapter)
    return settings, base.model_copy(update={"adapter_apart": settings.continue_adapter})


class PreviewRequest(JobRequest):
    """A job's request, which may also ask for the progress of its preview."""

    stream: bool = Field(default=False, exclude=True, description="Send progress, and then the preview, as events.")


@router.post("/previews", response_model=Preview, responses={200: {"content": EVENT_STREAM}})
async def create_preview(body: PreviewRequest, request: Request, service: ServiceOf) -> Preview | Response:
    """Show what a job with this body would train on, and estimate its cost on this machine. No job is created.

    With `stream`, the reply comes as server-sent events. While large files are read, each has the `bytes` that are
    done and an estimate of the `total_bytes`. The last is the preview, or an `error`.
    """
    reports = _preview_reports(body, request, service)
    if not body.stream:
        (preview,) = [report async for report in reports if isinstance(report, Preview)]
        return preview
    stream = _as_events(reports)
    await anext(stream)  # a fault before the first event is raised here, while it can still be the response
    return ClosingStream(stream, "text/event-stream")


async def _preview_reports(body: JobRequest, request: Request, service: Service) -> AsyncGenerator[Activity | Preview]:
    """Yields how far the reading has come, and at last the preview."""
    resolved = await run_in_threadpool(resolve, body, service)
    try:
        async with service.preview_process() as process:
            # The body has been read, so all that can still come from the client is its leaving.
            gone = asyncio.ensure_future(request.receive())
            gone.add_done_callback(lambda _: process.end())
            try:
                report = await run_in_threadpool(process.ask, resolved)
                while isinstance(report, Activity):
                    yield report
                    report = await run_in_threadpool(process.next)
            finally:
                gone.cancel()
    finally:
        await run_in_threadpool(service.caretaker.prune_datasets)
        await run_in_threadpool(_check_files, body, service)  # one that was deleted meanwhile explains any error
    yield report


async def _as_events(reports: AsyncGenerator[Activity | Preview]) -> AsyncGenerator[bytes]:
    """Yields nothing once the first report has come, and then each report as an event."""
    async with aclosing(reports):
        first = await anext(reports)
        yield b""
        yield event(first.model_dump(mode="json"))
        try:
            async for report in reports:
                yield event(report.model_dump(mode="json"))
        except EngineError as error:
            yield event(ErrorBody(error=Fault.of(error)).model_dump())


@router.post("/jobs")
def create_job(body: JobRequest, service: ServiceOf, idempotency_key: IdempotencyKey = None) -> Job:
    """Queue a job. The same `Idempotency-Key` gives the same job, for as long as that job exists."""
    request_hash = hash_of(body.model_dump(exclude_defaults=True))
    with service.database.read() as db:
        if job := work.repeated(db, JobRecord, idempotency_key, request_hash):
            return job_reply(db, service.database.data, job)
    settings, base = resolve(body, service)
    with named_by_the_body():
        job = jobs.create(service.database, settings, base, idempotency_key or None, request_hash)
    return _reply(job, service)


@router.get("/jobs")
def list_jobs(query: Annotated[JobPaging, Query()], request: Request, service: ServiceOf) -> List[Job]:
    """List the jobs, newest first or by their scores. `metadata[KEY]=VALUE` keeps only the jobs that have it."""
    chosen = select(tables.jobs).filter_by(**({"status": query.status} if query.status else {}))
    if query.sweep:
        chosen = chosen.filter_by(sweep_id=query.sweep)
    for parameter, value in request.query_params.items():
        if key := metadata_key(parameter):
            pairs = func.json_each(tables.jobs.c.settings, "$.metadata").table_valued("key", "value")
            chosen = chosen.where(exists().where(pairs.c.key == key, pairs.c.value == value))
    if query.search:
        chosen = chosen.where(*job_search.mentioning(query.search.split(), live_workers(service.database.data)))
    order = job_search.SCORE if query.sort == "score" else None
    with service.database.read() as db:
        rows, has_more = page(db, tables.jobs, chosen, query.after, query.limit, by=order)
        found = [job_reply(db, service.database.data, JobRecord.of(row)) for row in rows]
    return List[Job](data=found, has_more=has_more)


@router.get("/ranking")
def rank_jobs(query: Annotated[RankingQuery, Query()], service: ServiceOf) -> List[RankedJob]:
    """Rank any jobs as a sweep ranks its own. If their figures cannot be compared, none has a `rank`."""
    chosen = select(tables.jobs).where(tables.jobs.c.id.in_(query.jobs.split(","))).order_by(tables.jobs.c.number)
    with service.database.read() as db:
        found = [JobRecord.of(row) for row in db.execute(chosen)]
    return List[RankedJob](data=RankedJob.all_of(sweep_ranking.rank_any(found)), has_more=False)


@router.get("/jobs/{job_id}")
def get_job(job_id: str, service: ServiceOf) -> Job:
    """Get a job, with its settings, its progress and its results so far."""
    with service.database.read() as db:
        return job_reply(db, service.database.data, jobs.get(db, job_id))


@router.get("/jobs/{job_id}/request")
def get_job_request(job_id: str, service: ServiceOf) -> dict[str, Any]:
    """Get the body that a job was created with, to change it and send it again.

    It holds only the fields that were given. A job of release 0.1.0 has all its resolved settings instead."""
    settings = jobs.read(service.database, job_id).settings
    return settings.request or settings.shown().model_dump(mode="json")


@router.delete("/jobs/{job_id}")
def delete_job(job_id: str, service: ServiceOf) -> Deleted:
    """Delete a job and its checkpoints. This is refused while it runs, or while other work needs its model."""
    jobs.remove(service.database, job_id)
    service.caretaker.after_deletion()
    return Deleted(id=job_id, object="fine_tuning.job")


@router.post("/jobs/{job_id}/cancel")
def cancel_job(job_id: str, service: ServiceOf) -> Job:
    """End a job, within 10 s. What it has trained can still be downloaded.

    If saving takes over 3 s, the reply has `progress.stopping` set."""
    return _stop(job_id, "cancelled", service)


@router.post("/jobs/{job_id}/pause")
def pause_job(job_id: str, service: ServiceOf) -> Job:
    """Save a job and set it aside, which frees its memory and lets the next job run.

    If saving takes over 3 s, the reply has `progress.stopping` set."""
    return _stop(job_id, "paused", service)


@router.post("/jobs/{job_id}/resume")
def resume_job(job_id: str, service: ServiceOf) -> Job:
    """Put a job back in its old place in the queue, if it is paused or has failed with a checkpoint."""
    return _reply(jobs.resume(service.database, job_id), service)


def _reply(job: JobRecord, service: Service) -> Job:
    with service.database.read() as db:
        return job_reply(db, service.database.data, job)


def _stop(job_id: str, wanted: StopRequest, service: Service) -> Job:
    deadline = time.monotonic() + STOP_WAIT_SECONDS
    jobs.stop(service.database, job_id, wanted)
    while (job := get_job(job_id, service)).progress.stopping and time.monotonic() < deadline:
        time.sleep(0.05)
    if job.status == "cancelled":
        service.caretaker.drop_moments(job_id)
    return job
