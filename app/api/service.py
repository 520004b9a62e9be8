"""What the routes share: the settings, the database, and the processes that work for them."""

import asyncio
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Annotated, Any

from fastapi import Depends, Request
from starlette.concurrency import run_in_threadpool

from tiletune.app.api.caretaker import Caretaker
from tiletune.app.api.generation_queue import GenerationQueue
from tiletune.app.api.learning import Learning
from tiletune.app.child.process import ChildProcess
from tiletune.app.errors import ApiError
from tiletune.app.limits import LIMITS
from tiletune.app.settings import Settings
from tiletune.app.store.database import Database

_DOWNLOAD_WAIT_SECONDS = 30


class Service:
    def __init__(self, settings: Settings, database: Database) -> None:
        self.settings = settings
        self.database = database
        self.generation = GenerationQueue(settings)
        self.learning = Learning(settings, database)
        self.caretaker = Caretaker(settings, database)
        self.stream_reads = asyncio.Semaphore(1)  # streams take turns, so that many of them slow no other request
        self.closing = False
        self._previews = asyncio.Semaphore(2)
        self._file_checks = threading.Semaphore(2)
        self._downloads = asyncio.Semaphore(LIMITS.downloads_at_once)

    @asynccontextmanager
    async def preview_process(self) -> AsyncIterator[ChildProcess]:
        async with self._previews:
            process = ChildProcess("tiletune.app.child.preview", "preview", self.settings)
            self.caretaker.previews += 1
            try:
                yield process
            finally:
                process.end()
                self.caretaker.previews -= 1

    @contextmanager
    def file_check_process(self, module: str = "file_check") -> Iterator[ChildProcess]:
        with self._file_checks:
            process = ChildProcess(f"tiletune.app.child.{module}", "file check's", self.settings)
            try:
                yield process
            finally:
                process.end()

    async def download(self, module: str, request: object) -> tuple[Any, AsyncGenerator[bytes]]:
        """Starts one of the programs that make a download. Returns its first event, and the bytes that follow it.

        A refusal is raised here, while it can still be the response.
        """
        first, patience = None, 2 * self.settings.lease_seconds

        async def content() -> AsyncGenerator[bytes]:
            nonlocal first
            async with AsyncExitStack() as turn:
                process = await self._download_process(module, turn)
                first = await run_in_threadpool(process.ask, request)
                yield b""
                while data := await run_in_threadpool(process.next):
                    # A client that stops reading gives up its turn, and finds its download broken if it reads on.
                    stall = asyncio.get_running_loop().call_later(
                        patience, lambda: asyncio.ensure_future(turn.aclose())
                    )
                    try:
                        yield data
                    finally:
                        stall.cancel()

        chunks = content()
        await anext(chunks)
        return first, chunks

    async def _download_process(self, module: str, turn: AsyncExitStack) -> ChildProcess:
        """Starts a process once it is this download's turn. Each may take the memory of a model's largest tensor."""
        try:
            await asyncio.wait_for(self._downloads.acquire(), _DOWNLOAD_WAIT_SECONDS)
        except TimeoutError:
            message = f"{LIMITS.downloads_at_once} downloads are running, which is the limit. Let one of them end."
            raise ApiError(429, "too_many_downloads", message) from None
        turn.callback(self._downloads.release)
        process = ChildProcess(f"tiletune.app.child.{module}", "download", self.settings)
        turn.callback(process.end)
        return process


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


ServiceOf = Annotated[Service, Depends(_service)]
