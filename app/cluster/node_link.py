"""This machine's end of one actor: calls to it, files to and from it, and the cause when it stops answering."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import ray
from huggingface_hub.constants import HF_HUB_CACHE
from ray.exceptions import ActorUnavailableError, GetTimeoutError, RayActorError, RayError, RayTaskError

from tiletune.app.child.messages import Failure
from tiletune.app.child.process import ChildCrashedError, ChildFailedError
from tiletune.app.cluster.node_watch import live_nodes, on_nodes
from tiletune.app.cluster.node_worker import NodeWorker
from tiletune.app.cluster.shipment import PIECE_BYTES, Stamp
from tiletune.app.processes.place import InterruptionError
from tiletune.app.store.cluster_report import Node
from tiletune.engine import durable

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_PATIENCE_LEASES = 4  # for which a node keeps work that nobody asks after
_RETRY_SECONDS = 0.5

_ACTOR: Any = ray.remote(NodeWorker)

log = logging.getLogger("tiletune")


class NodeLostError(InterruptionError):
    """The actor's node has died, or has been cut off."""


class NodeLink:
    """Asks Ray for an actor on one of some nodes. Once `wait_for_node` has given one, the other methods may be used."""

    def __init__(self, name: str, nodes: list[Node], cores: int, memory_bytes: int, lease_seconds: float) -> None:
        self.cores, self.nodes = cores, {node.id: node for node in nodes}
        self._name, self._lease_seconds = name, lease_seconds
        self._is_closed = False
        actor = _ACTOR.options(
            num_cpus=cores, memory=memory_bytes, label_selector=on_nodes(list(self.nodes)), enable_task_events=False
        )
        self._actor = actor.remote(_PATIENCE_LEASES * lease_seconds)
        self._identity = self._actor.call.remote(NodeWorker.identify)

    def wait_for_node(self, seconds: float) -> tuple[Node, str] | None:
        """Returns the node that the actor has started on, with its version of tiletune, or None if it has not yet."""
        try:
            node_id, version = ray.get(self._identity, timeout=seconds)
        except GetTimeoutError:
            return None
        except RayError as error:
            if isinstance(error, RayTaskError) or (isinstance(error, RayActorError) and error.actor_init_failed):
                raise self._crash(error, "could not start on its node") from error
            raise InterruptionError("The node was lost before the job began on it.") from error
        self._node = self.nodes[node_id]
        return self._node, version

    def call(
        self,
        method: Callable[Concatenate[NodeWorker, Arguments], Result],
        *arguments: Arguments.args,
        **_: Arguments.kwargs,
    ) -> Result:
        """Calls a method of the actor's, and raises its fault, its crash or the loss of its node."""
        name = self._node.name
        try:
            answer: Result = ray.get(self._actor.call.remote(method, *arguments), timeout=self._lease_seconds)
        except GetTimeoutError as error:
            raise NodeLostError(f"The node {name} has stopped answering.") from error
        except RayTaskError as error:
            raise self._crash(error, f"failed on the node {name} with {type(error.cause).__name__}") from error
        except RayError as error:
            if self._has_died_alone():
                raise self._crash(error, f"died on the node {name}, perhaps for lack of memory") from error
            raise NodeLostError(f"The node {name} was lost.") from error
        if isinstance(answer, Failure):
            failed = ChildFailedError(answer)
            failed.message = f"On the node {name}: {failed.message}" if failed.can_pass else failed.message
            raise failed
        return answer

    def send(self, source: Path, stamp: Stamp, target: Path) -> None:
        """Copies a file to the node, unless it is a hub model's and the node has it in its own cache."""
        cache = Path(HF_HUB_CACHE)
        if source.is_relative_to(cache):
            cached = source.relative_to(cache)
            if self.call(NodeWorker.link_from_hub_cache, target, cached, stamp.size_bytes):
                return
        with durable.storage_errors(source.parent), suppress(FileNotFoundError), source.open("rb") as file:
            for _ in range(0, max(1, stamp.size_bytes), PIECE_BYTES):
                self.call(NodeWorker.append, target, file.read(PIECE_BYTES))
            if Stamp.of(source) == stamp:
                return
        raise InterruptionError(f"{source.parent.name}/{source.name} changed before it had been sent to the node.")

    def fetch(self, source: Path, target: Path) -> None:
        """Copies a file from the node."""
        with target.open("wb") as file:
            while file.write(self.call(NodeWorker.read, source, file.tell())) == PIECE_BYTES:
                pass

    def close(self) -> None:
        """Has Ray end the actor. This does not wait, since the head may be away."""
        self._is_closed = True
        threading.Thread(target=ray.kill, args=(self._actor,), daemon=True).start()

    def _has_died_alone(self) -> bool:
        """Tells whether the actor has died on a node that lives. It takes Ray a while to know which it is."""
        deadline = time.monotonic() + self._lease_seconds
        while time.monotonic() < deadline and not self._is_closed:
            try:
                ray.get(self._actor.call.remote(NodeWorker.identify), timeout=self._lease_seconds)
                break
            except ActorUnavailableError:
                time.sleep(_RETRY_SECONDS)
            except GetTimeoutError:
                break
            except RayError:
                return any(entry["NodeID"] == self._node.id for entry in live_nodes())
        return False

    def _crash(self, error: RayError, cause: str) -> ChildCrashedError:
        log.error("The %s process %s.\n%s", self._name, cause, error)
        return ChildCrashedError(self._name, f"{cause}. The service's log has the details")
