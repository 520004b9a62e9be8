"""Hands all requests for text to one process, and hands each request its own pieces back."""

import asyncio
from collections.abc import AsyncGenerator
from itertools import count

from tiletune.app.answering.orders import AnyOrder, Progress
from tiletune.app.child.generation_messages import Round, Stepped
from tiletune.app.child.process import ChildProcess
from tiletune.app.errors import ApiError
from tiletune.app.limits import LIMITS
from tiletune.app.settings import Settings


class _Inbox:
    """Keeps what has been written for a request until its client takes it, so that no step waits for a client."""

    def __init__(self) -> None:
        self._items: asyncio.Queue[Progress | Exception] = asyncio.Queue()
        self.unread_tokens = 0

    def put(self, item: Progress | Exception) -> None:
        if isinstance(item, Progress):
            self.unread_tokens += _tokens_in(item)
        self._items.put_nowait(item)

    async def take(self) -> Progress:
        item = await self._items.get()
        if isinstance(item, Exception):
            raise item
        self.unread_tokens -= _tokens_in(item)
        return item


class GenerationQueue:
    """Steps the generation process while it has orders. The process is ended when idle, which frees all its memory."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._process: ChildProcess | None = None
        self._stepping: asyncio.Task[None] | None = None
        self._idle: asyncio.TimerHandle | None = None
        self._numbers = count()
        self._requests = 0
        self._inboxes: dict[int, _Inbox] = {}  # of the orders that are unfinished
        self._round = Round()
        self._is_fetching = False

    async def progress(self, order: AnyOrder) -> AsyncGenerator[Progress]:
        """Yields what each step writes for an order. Work starts when this is first read, and stops if it is closed."""
        if self._requests >= LIMITS.generation_requests:
            message = f"{LIMITS.generation_requests} requests for text are open, which is the limit. Let some end."
            raise ApiError(429, "too_many_requests", message)
        number, inbox = next(self._numbers), _Inbox()
        self._requests += 1
        self._inboxes[number], self._round.new[number] = inbox, order
        if not self._stepping:
            self._stepping = asyncio.create_task(self._step_until_idle())
        try:
            while not (progress := await inbox.take()).is_last:
                yield progress
            yield progress
        finally:
            self._requests -= 1
            self._withdraw(number)

    def end(self) -> None:
        if self._process:
            self._process.end()
        self._process, self._is_fetching = None, False

    def _withdraw(self, number: int) -> None:
        if self._inboxes.pop(number, None) and not self._round.new.pop(number, None):
            self._round.left.append(number)

    async def _step_until_idle(self) -> None:
        if self._idle:
            self._idle.cancel()
        try:
            while self._inboxes or self._round.left or self._is_fetching:
                await self._step()
        finally:
            self._stepping = None
            self._idle = asyncio.get_running_loop().call_later(self._settings.idle_seconds, self.end)

    async def _step(self) -> None:
        current, self._round = self._round, Round()
        numbers = list(self._inboxes)
        try:
            # A process that died with orders is asked all the same, so that they fail with the cause of its death.
            if not self._process or (len(numbers) == len(current.new) and not self._process.alive):
                self._process = ChildProcess("tiletune.app.child.generation", "generation", self._settings)
            process = self._process
            stepped: Stepped = await asyncio.to_thread(process.ask, current)
        except Exception as error:
            self.end()
            self._round.left.clear()
            for number in numbers:
                self._fail(number, error)
            return
        self._is_fetching = stepped.is_fetching and process is self._process
        for number, report in stepped.reports.items():
            if isinstance(report, Progress):
                self._deliver(number, report)
            else:
                self._fail(number, process.error_of(report))

    def _deliver(self, number: int, progress: Progress) -> None:
        if not (inbox := self._inboxes.get(number)):
            return
        inbox.put(progress)
        if progress.is_last:
            del self._inboxes[number]
        elif inbox.unread_tokens > LIMITS.unread_tokens:
            message = f"The client fell {LIMITS.unread_tokens:,} tokens behind its stream. Read it as it comes."
            inbox.put(ApiError(400, "client_too_slow", message))
            self._withdraw(number)

    def _fail(self, number: int, error: Exception) -> None:
        if inbox := self._inboxes.pop(number, None):
            inbox.put(error)


def _tokens_in(progress: Progress) -> int:
    return sum(1 + len(piece.top_logprobs) for piece in progress.pieces)
