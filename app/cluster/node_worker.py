"""The actor that carries out one order on a node. It only answers calls, and each answer comes within moments."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray

from tiletune.app.child.messages import Done, Failure
from tiletune.app.cluster.journal import Change, JournalWorkspace
from tiletune.app.cluster.node_facts import own_version
from tiletune.app.cluster.scratch import Scratch
from tiletune.app.cluster.shipment import PIECE_BYTES
from tiletune.app.data_dir import DataDir
from tiletune.app.processes.order import Order
from tiletune.app.settings import Settings
from tiletune.app.stopwatch import Stopwatch
from tiletune.engine import durable, machine
from tiletune.engine.errors import EngineError
from tiletune.engine.training.events import Stop

_ANSWER_SECONDS = 0.5  # after which a call for the next event is answered without one


@dataclass(frozen=True)
class Progress:
    """Carries the work's next event, and the changes to its files that came before it."""

    event: object
    changes: list[Change]


class NodeWorker:
    """Ends its own process, and so deletes its files, once it has had no call for `patience_seconds`."""

    def __init__(self, patience_seconds: float) -> None:
        os.umask(0o077)
        self._settings = Settings()  # the node's own, for its disk, its sensors and its watts
        self._calls = 0
        self._stop: Stop | None = None
        self._thread = ThreadPoolExecutor(1)
        self._coming: Future[Progress] | None = None
        threading.Thread(target=self._end_if_abandoned, args=(patience_seconds,), daemon=True).start()

    def call(self, method: Callable[..., Any], *arguments: object) -> Any:
        """Calls one of the methods below. An error that a user can cure is returned as a `Failure`."""
        self._calls += 1
        try:
            with durable.storage_errors(DataDir(self._settings.data_dir).scratch):
                return method(self, *arguments)
        except EngineError as error:
            return Failure.of(error)

    def identify(self) -> tuple[str, str]:
        """Returns the id of the node that Ray chose, and the version of its tiletune."""
        return ray.get_runtime_context().get_node_id(), own_version()

    def open(self) -> Path:
        """Makes the folder for the work's files, and returns it."""
        self._scratch = Scratch(DataDir(self._settings.data_dir).scratch)
        return self._scratch.path

    def link_from_hub_cache(self, path: Path, cached: Path, size_bytes: int) -> bool:
        """Takes a file from the node's own cache of hub models, and tells whether it was there."""
        from huggingface_hub.constants import HF_HUB_CACHE

        source = Path(HF_HUB_CACHE, cached).absolute()
        if not source.is_file() or source.stat().st_size != size_bytes:
            return False
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(source)
        return True

    def append(self, path: Path, piece: bytes) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(piece)

    def read(self, path: Path, offset: int) -> bytes:
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(PIECE_BYTES)

    def begin(self, order: Order, cores: int, offered_cores: int, kernel: str | None) -> None:
        """Takes the order. Ray counts hardware threads as cores, so the work gets that share of the physical ones."""
        threads = max(1, min(cores, machine.usable_cores() * cores // offered_cores))
        host = self._settings.machine
        energy = host.energy.model_copy(update={"shared": cores < offered_cores})
        host = host.model_copy(update={"threads": threads, "kernel": kernel or host.kernel, "energy": energy})
        self._workspace = JournalWorkspace(self._scratch.path / ".workspace")
        self._workspace.path.mkdir()

        def events() -> Iterator[object]:
            yield from order.run(host, lambda: self._stop, self._workspace)

        self._events = events()

    def advance(self, stop: Stop | None) -> Progress | None:
        """Lets the work go on to its next event. Returns None if that takes a while, and must then be called again."""
        self._stop = stop
        self._coming = self._coming or self._thread.submit(self._next_event)
        if wait([self._coming], _ANSWER_SECONDS).not_done:
            return None
        came, self._coming = self._coming, None
        return came.result()

    def _next_event(self) -> Progress:
        return Progress(next(self._events, Done()), self._workspace.take_changes())

    def _end_if_abandoned(self, patience_seconds: float) -> None:
        silence = Stopwatch()
        while silence.seconds_in(self._calls) < patience_seconds:
            time.sleep(1)
        os._exit(1)
