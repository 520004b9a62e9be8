"""Sends a job as server-sent events. They are read from the database, so a stream resumes across restarts too."""

import asyncio
import time
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Header, Query, Response
from fastapi.responses import StreamingResponse
from fastapi.sse import format_sse_event
from starlette.concurrency import run_in_threadpool

from tiletune.app.api.job_replies import job_reply
from tiletune.app.api.jobs import get_job
from tiletune.app.api.service import Service, ServiceOf
from tiletune.app.api.streaming import EVENT_STREAM, ClosingStream, event
from tiletune.app.errors import ErrorBody, Fault, not_found
from tiletune.app.schemas.jobs import Job, JobEvent
from tiletune.app.store import history, jobs
from tiletune.app.store.database import Database
from tiletune.app.store.records import ENDED

router = APIRouter(prefix="/v1/fine_tuning/jobs/{job_id}", tags=["reports"])

_LOOK_SECONDS, _KEEP_ALIVE_SECONDS, _ROWS_AT_ONCE = 0.2, 2.0, 200
_FIRST_LOOK_SECONDS, _LOOK_SHARE = 0.03, 0.01  # a new stream looks more often, since its job may take seconds
_END = ":end"  # marks the id of a stream's last event


@dataclass
class _Follower:
    """How far one client has read a job. It is `behind` while more steps wait than one read returns."""

    job_id: str
    step: int
    event_number: int
    job: Job | None = None
    behind: bool = False
    done: bool = False

    def news(self, database: Database) -> bytes:
        """Returns the events that the client has not had yet, and moves past them."""
        with database.read() as db:
            row = jobs.find(db, self.job_id)
            if not row:
                self.done = True
                return event(ErrorBody(error=Fault.of(not_found("job", self.job_id))).model_dump(), "error")
            steps = history.steps_after(db, row.number, self.step, _ROWS_AT_ONCE)
            self.behind = len(steps) == _ROWS_AT_ONCE
            messages = [] if self.behind else history.events_after(db, row.number, self.event_number)
            job = job_reply(db, database.data, row)
        out = []
        for step in steps:
            self.step = step["step"]
            out.append(self._event(step, "metrics"))
        for message in messages:
            self.event_number = message.number
            out.append(self._event(JobEvent.of(message).model_dump(), "event"))
        if not self.behind and job != self.job:
            self.job, self.done = job, job.status in ENDED
            out.append(self._event(job.model_dump(mode="json"), "job"))
        return b"".join(out)

    def _event(self, data: object, name: str) -> bytes:
        position = f"{self.step}:{self.event_number}"
        return event(data, name, position + _END if self.done else position)


@router.get(
    "/stream",
    response_class=StreamingResponse,
    responses={200: {"content": EVENT_STREAM}, 204: {"description": "The stream was read to its end before."}},
)
def stream_job(
    job_id: str,
    service: ServiceOf,
    after_step: Annotated[int, Query(ge=-1, le=2**40)] = -1,
    last_event_id: Annotated[str | None, Header(pattern=r"^((-1|[0-9]{1,12})(:[0-9]{1,15}(:end)?)?)?$")] = None,
) -> Response:
    """Follow a job as server-sent events.

    A `metrics` event holds one step's row, an `event` event holds a message, and a `job` event holds the job whenever
    it changes. The stream starts from the beginning, after `after_step`, or after the `Last-Event-ID`.

    The stream ends after the `job` event of a job that has ended. A request with that event's id gets a 204, which
    tells an `EventSource` not to connect again.
    """
    position = last_event_id or str(after_step)
    if get_job(job_id, service).status in ENDED and position.endswith(_END):
        return Response(status_code=204)
    step, _, number = position.removesuffix(_END).partition(":")
    return ClosingStream(_follow(_Follower(job_id, int(step), int(number or 0)), service), "text/event-stream")


async def _follow(follower: _Follower, service: Service) -> AsyncGenerator[bytes]:
    """Yields a job's events whenever the database changes, and a keep-alive while it does not."""
    seen, opened = None, time.monotonic()
    last_sent = opened
    while not follower.done and not service.closing:
        version = service.database.version()
        if version != seen or follower.behind:
            seen = version
            async with service.stream_reads:
                start = time.monotonic()
                news = await run_in_threadpool(follower.news, service.database)
                if follower.behind:  # replays take a third of the server's time at most
                    await asyncio.sleep(2 * (time.monotonic() - start))
            if news:
                last_sent = time.monotonic()
                yield news
        if time.monotonic() - last_sent > _KEEP_ALIVE_SECONDS - _LOOK_SECONDS:
            last_sent = time.monotonic()
            yield format_sse_event(comment="keep-alive")
        if not (follower.behind or follower.done):
            await asyncio.sleep(min(_LOOK_SECONDS, _LOOK_SHARE * (time.monotonic() - opened) + _FIRST_LOOK_SECONDS))
