"""Has one model answer a request, even if the request names an alias that is being moved."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from starlette.concurrency import run_in_threadpool

from tiletune.app.answering.orders import AnyOrder, Progress
from tiletune.app.api.service import Service
from tiletune.app.models import catalog
from tiletune.engine.errors import EngineError


class Answering:
    """Follows one order. From its first step on, `model` names the model that answers it."""

    def __init__(self, service: Service, order: AnyOrder) -> None:
        self._service, self._order = service, order
        self.model = order.model

    async def steps(self) -> AsyncGenerator[Progress]:
        """Yields what each step writes.

        An alias may be moved, and its old job deleted, while the order waits for that job's model. So an order that
        fails before its first step starts again if the alias has moved. After that step, its model is in memory.
        """
        self.model = await self._named_now()
        while True:
            async with aclosing(self._service.generation.progress(replace(self._order, model=self.model))) as steps:
                try:
                    first = await anext(steps)
                except EngineError:
                    failed, self.model = self.model, await self._named_now()
                    if self.model == failed:
                        raise
                    continue
                yield first
                async for progress in steps:
                    yield progress
                return

    async def _named_now(self) -> str:
        return await run_in_threadpool(catalog.unaliased, self._service.database, self._order.model)
