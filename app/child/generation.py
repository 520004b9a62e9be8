"""The process that holds models in memory, and decodes all orders for them a step at a time."""

import gc
import json
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

from tiletune.app.answering.orders import AnyOrder, Order, Progress
from tiletune.app.answering.served_model import ServedModel
from tiletune.app.child.channel import Channel
from tiletune.app.child.generation_messages import Reports, Round, Stepped
from tiletune.app.child.messages import Crash, Done, Failure
from tiletune.app.child.model_lookup import Found, lack_of_memory, look_up
from tiletune.app.limits import LIMITS
from tiletune.app.models import catalog
from tiletune.engine.backends.protocol import Backend
from tiletune.engine.errors import EngineError
from tiletune.engine.generation.calls import check_tools
from tiletune.engine.generation.grammar import check_schema
from tiletune.engine.text.tools import Tools
from tiletune.engine.training.backend_choice import choose_backend

_MODELS_HELD = 2  # a base model and a tuned one, side by side
_TRIALS_AT_ONCE, _TRIALS_KEPT = 2, 64  # of schemas
_PATIENCE_SECONDS = 0.05  # for which a round with nothing to decode waits for the threads, and new orders wait for it


class _Waiting(NamedTuple):
    """Holds an order that has not reached its model."""

    order: AnyOrder
    found: Future[Found]
    trial: Future[None] | None  # of its schema and its tools


class _Loading(NamedTuple):
    """Holds the one model that is being read."""

    exact_name: str
    served: Future[ServedModel]


def _try(schema: str | None, tools: Tools) -> None:
    if schema:
        check_schema(json.loads(schema))
    if tools:
        check_tools(tools)


class Generator:
    """Gives each order to its model. An order waits while two other models are busy.

    Models are found, downloaded and read in other threads, and schemas are tried there, so that no step waits for that.
    """

    def __init__(self, channel: Channel) -> None:
        self._channel, self._database = channel, channel.database
        self._threads = ThreadPoolExecutor(LIMITS.generation_requests)
        trials = ThreadPoolExecutor(_TRIALS_AT_ONCE)
        self._trial_of = lru_cache(_TRIALS_KEPT)(lambda schema, tools: trials.submit(_try, schema, tools))
        self._lookups: dict[str, Future[Found]] = {}  # those that are under way, by the names that orders give
        self._loading: _Loading | None = None
        self._held: dict[str, ServedModel] = {}  # by their exact names, the one that was last asked for last
        self._waiting: dict[int, _Waiting] = {}
        self._reports: Reports = {}

    def work(self, news: Round) -> None:
        self._reports = {}
        self._lookups = {name: found for name, found in self._lookups.items() if not found.done()}
        for number in news.left:
            self._waiting.pop(number, None)
            for name in self._held:
                self._held[name].remove(number)
        for number, order in news.new.items():
            self._report(number, self._channel.attempt(partial(self._accept, number, order)))
        self._finish_loading()
        self._start_waiting()
        self._step_models()
        self._wait_if_idle()
        self._channel.send(Stepped(self._reports, is_fetching=bool(self._lookups)))

    def _accept(self, number: int, order: AnyOrder) -> None:
        if order.model not in self._lookups:
            self._lookups[order.model] = self._threads.submit(look_up, self._database, order.model, self._held)
        schema = json.dumps(order.schema) if isinstance(order, Order) and order.schema is not None else None
        tools = order.calling.tools if isinstance(order, Order) and order.calling else ()
        trial = self._trial_of(schema, tools) if schema or tools else None
        self._waiting[number] = _Waiting(order, self._lookups[order.model], trial)

    def _wait_if_idle(self) -> None:
        """Waits a little for the threads if there is nothing to decode or to report, so that the rounds do not spin."""
        if self._reports or any(served.numbers for served in self._held.values()):
            return
        futures: list[Future[Any]] = [*self._lookups.values(), *([self._loading.served] if self._loading else [])]
        futures += [each.trial for each in self._waiting.values() if each.trial and not each.trial.done()]
        wait(futures, _PATIENCE_SECONDS, FIRST_COMPLETED)

    def _finish_loading(self) -> None:
        """Holds the model that has been read, or fails the orders that wait for it."""
        if not self._loading or not self._loading.served.done():
            return
        (name, served), self._loading = self._loading, None
        ending = self._channel.attempt(lambda: self._held.update({name: served.result()}))
        if not isinstance(ending, Done):
            for number, each in list(self._waiting.items()):
                if each.found.done() and not each.found.exception() and each.found.result().exact_name == name:
                    self._report(number, ending)

    def _start_waiting(self) -> None:
        """Starts orders as they came, and then loads the model of the first that is left, if there is room.

        While an order waits for room, only the latest model takes more of them, and only if another is held too.
        """
        due: tuple[int, Found] | None = None
        for number, each in list(self._waiting.items()):
            if not self._is_prepared(number, each):
                continue
            found = each.found.result()
            if found.exact_name not in self._held:
                due = due or (number, found)
            elif not due or self._loading or (len(self._held) > 1 and found.exact_name == next(reversed(self._held))):
                self._report(number, self._channel.attempt(partial(self._start, number, found)))
        if due and not self._loading:
            self._report(due[0], self._channel.attempt(partial(self._load_if_room, due[1])))

    def _is_prepared(self, number: int, waiting: _Waiting) -> bool:
        """Tells whether an order needs nothing more but its model in memory. One that has met a fault is ended."""
        futures: list[Future[Any] | None] = [waiting.trial, waiting.found]
        for future in filter(None, futures):
            if not future.done():
                return False
            if future.exception():
                self._report(number, self._channel.attempt(future.result))
                return False
        return True

    def _load_if_room(self, found: Found) -> None:
        """Drops idle models until there is room for another. Refuses it if there is none with no model left."""
        while (lack := lack_of_memory(found)) or len(self._held) == _MODELS_HELD:
            if lack and not self._held:
                raise lack
            if not (idle := [name for name, served in self._held.items() if not served.numbers]):
                return
            del self._held[idle[0]]
            gc.collect()
        # A backend keeps its memory and serves one thread at a time, so each model has its own.
        backend = choose_backend(self._channel.settings.machine)
        self._loading = _Loading(found.exact_name, self._threads.submit(self._load, found.exact_name, backend))

    def _load(self, name: str, backend: Backend) -> ServedModel:
        return ServedModel(catalog.open_model(self._database, name).load(backend), backend)

    def _start(self, number: int, found: Found) -> None:
        self._held[found.exact_name] = served = self._held.pop(found.exact_name)
        served.add(number, replace(self._waiting.pop(number).order, model=found.name))

    def _step_models(self) -> None:
        for name, served in list(self._held.items()):
            ending = self._channel.attempt(partial(self._step, served))
            if not isinstance(ending, Done):  # the model itself has failed, and not one order
                self._reports |= dict.fromkeys(served.numbers, ending)
                del self._held[name]

    def _step(self, served: ServedModel) -> None:
        for number, report in served.step().items():
            if isinstance(report, EngineError):
                self._reports[number] = Failure.of(report)
            elif isinstance(report, Progress):
                self._reports[number] = report
            else:
                self._reports[number] = Progress([], 0, is_last=True, reply=report.model_dump_json())

    def _report(self, number: int, ending: Done | Failure | Crash) -> None:
        if not isinstance(ending, Done):
            self._reports[number] = ending
            self._waiting.pop(number, None)


if __name__ == "__main__":
    own_channel = Channel()
    own_channel.serve(Generator(own_channel).work)
