"""The routes that create, list, cancel and delete sweeps."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from fastapi import APIRouter, Query
from sqlalchemy import select

from tiletune.app.api.creation import IdempotencyKey, hash_of, named_by_the_body
from tiletune.app.api.jobs import STOP_WAIT_SECONDS, resolve
from tiletune.app.api.service import Service, ServiceOf
from tiletune.app.errors import ApiError, status_of
from tiletune.app.models import catalog
from tiletune.app.planning import model_choice, overruled, sweep_grid
from tiletune.app.planning.job_request import JobRequest
from tiletune.app.planning.job_settings import Choice
from tiletune.app.planning.request_faults import parsed
from tiletune.app.planning.sweep_grid import Json
from tiletune.app.schemas.common import Deleted, List, Paging
from tiletune.app.schemas.sweeps import Sweep, SweepRequest
from tiletune.app.store import sweeps, tables, work
from tiletune.app.store.database import page
from tiletune.app.store.records import ENDED, SweepRecord, SweepSettings
from tiletune.engine.dotted import with_fields
from tiletune.engine.errors import EngineError

router = APIRouter(prefix="/v1/fine_tuning/sweeps", tags=["sweeps"])


@router.post("")
def create_sweep(body: SweepRequest, service: ServiceOf, idempotency_key: IdempotencyKey = None) -> Sweep:
    """Queue one job for each combination of the grid's values. If any of them is refused, no job is made.

    The same `Idempotency-Key` gives the same sweep, for as long as that sweep exists."""
    settings = SweepSettings.model_validate(body.model_dump())
    request_hash = hash_of(settings.model_dump())
    with service.database.read() as db:
        sweep = work.repeated(db, SweepRecord, idempotency_key, request_hash)
    if not sweep:
        if isinstance(model := settings.job.get("model"), str):  # once, so that all its jobs have one base
            settings.job["model"] = catalog.unaliased(service.database, model)
        planned = _plan(settings, service)
        if choices := _check_files(planned, service):
            planned = [_with_choice(job, model_choice.for_all(choices), service) for job in planned]
        with named_by_the_body():
            sweep = sweeps.create(service.database, settings, planned, idempotency_key or None, request_hash)
    return get_sweep(sweep.id, service)


@router.get("")
def list_sweeps(query: Annotated[Paging, Query()], service: ServiceOf) -> List[Sweep]:
    """List the sweeps, newest first."""
    with service.database.read() as db:
        rows, has_more = page(db, tables.sweeps, select(tables.sweeps), query.after, query.limit)
        data = [Sweep.of(SweepRecord.of(row), sweeps.jobs_of(db, row.id)) for row in rows]
    return List[Sweep](data=data, has_more=has_more)


@router.get("/{sweep_id}")
def get_sweep(sweep_id: str, service: ServiceOf) -> Sweep:
    """Get a sweep, with the ranking of its jobs so far."""
    with service.database.read() as db:
        return Sweep.of(sweeps.get(db, sweep_id), sweeps.jobs_of(db, sweep_id))


@router.post("/{sweep_id}/cancel")
def cancel_sweep(sweep_id: str, service: ServiceOf) -> Sweep:
    """Cancel a sweep's unfinished jobs, within 10 s. Those that have succeeded keep their models and their ranks.

    If saving takes over 3 s, the reply still has the status `running`."""
    deadline = time.monotonic() + STOP_WAIT_SECONDS
    sweeps.cancel(service.database, sweep_id)
    while (sweep := get_sweep(sweep_id, service)).status not in ENDED and time.monotonic() < deadline:
        time.sleep(0.1)
    service.caretaker.review_sweeps()
    return sweep


@router.delete("/{sweep_id}")
def delete_sweep(sweep_id: str, service: ServiceOf) -> Deleted:
    """Delete a sweep with all its jobs and their models, the best one too.

    This is refused while one of them runs, or while other work needs its model."""
    sweeps.remove(service.database, sweep_id)
    service.caretaker.after_deletion()
    return Deleted(id=sweep_id, object="fine_tuning.sweep")


def _plan(sweep: SweepSettings, service: Service) -> list[sweeps.PlannedJob]:
    """Gives each combination the checks that a job's own request gets."""
    combinations, requests, planned = sweep_grid.combinations_of(sweep.grid), [], []
    for combination in combinations:
        with _blaming(combination):
            requests.append(parsed(JobRequest, with_fields(sweep.job, combination)))
    for combination, request in zip(combinations, sweep_grid.with_same_held_out(requests), strict=True):
        with _blaming(combination):
            overruled.check_fields(request, combination)
            settings, base = resolve(request, service)
            if sweep.early_stopping:
                settings = sweep_grid.with_rungs(settings, sweep.early_stopping.parts)
        planned.append(sweeps.PlannedJob(combination, settings, base))
    return planned


def _check_files(planned: list[sweeps.PlannedJob], service: Service) -> list[Choice]:
    """Tries each different way in which the jobs read their files. Returns what `auto` would choose for them."""
    replies = {}
    with service.file_check_process() as process:
        for job in planned:
            if (reading := sweep_grid.reading_of(job.settings)) not in replies:
                with _blaming(job.combination), named_by_the_body():
                    replies[reading] = process.ask((job.settings, job.base))
    return list(filter(None, replies.values()))


def _with_choice(job: sweeps.PlannedJob, choice: Choice, service: Service) -> sweeps.PlannedJob:
    if job.settings.model != "auto":
        return job
    with _blaming(job.combination), named_by_the_body():
        return sweeps.PlannedJob(job.combination, *catalog.with_choice(service.database, job.settings, choice))


@contextmanager
def _blaming(combination: Json) -> Iterator[None]:
    """Makes a job's error name its combination, and the place in the sweep's request that is at fault."""
    try:
        yield
    except EngineError as error:
        param = f"{error.param}."
        varied = [field for field in combination if param.startswith(f"{field}.") or field.startswith(param)]
        place = f"grid.{varied[0]}" if varied else ".".join(filter(None, ["job", error.param]))
        message = f"With {sweep_grid.in_words(combination)}: {error.message}"
        blamed = ApiError(status_of(error), error.code, message, place)
        blamed.choices = error.choices
        raise blamed from error
