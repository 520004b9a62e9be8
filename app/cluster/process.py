"""One attempt's work with a cluster: a child process here prepares it, and an actor on a node carries it out."""

import time
from collections.abc import Generator, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tiletune.app.child.messages import Done
from tiletune.app.child.process import ChildProcess
from tiletune.app.cluster import journal
from tiletune.app.cluster.node_link import NodeLink, NodeLostError
from tiletune.app.cluster.node_worker import NodeWorker
from tiletune.app.cluster.shipment import Shipment, moved_under
from tiletune.app.processes.place import InterruptionError, Placed, Waiting
from tiletune.app.stopwatch import Stopwatch
from tiletune.app.store.claims import Claim
from tiletune.app.store.cluster_report import Node
from tiletune.engine.durable import Workspace
from tiletune.engine.errors import TemporaryError
from tiletune.engine.training.events import Stop

if TYPE_CHECKING:
    from tiletune.app.cluster.place import Cluster

_WAIT_SECONDS = 0.25
_START_SECONDS = 10.0  # for which an actor that may be starting is left alone, though the nodes have changed


class ClusterProcess:
    """Gives an attempt the same events as a local process would, and `Waiting` before them."""

    def __init__(self, cluster: "Cluster", module: str, name: str, claim: Claim) -> None:
        self._cluster, self._module, self._name, self._claim = cluster, module, name, claim
        self._child: ChildProcess | None = cluster.take_child(module, name)
        self._link: NodeLink | None = None
        self._stop: Stop | None = None
        self._is_ended = False

    @property
    def is_preparing(self) -> bool:
        return self._child is not None and not self._is_ended

    @property
    def suspended(self) -> bool:
        child = self._child
        return child is not None and child.suspended

    def ask(self, request: object) -> Any:
        self._events = self._run(request)
        return self.next()

    def next(self) -> Any:
        try:
            return next(self._events, None)
        except InterruptionError:
            if self._is_ended:
                return None
            raise

    def set_stop(self, stop: Stop | None) -> None:
        self._stop = stop

    def end(self) -> None:
        with self._cluster.lock:
            self._is_ended, child, link = True, self._child, self._link
            self._cluster.forget(self)
        if child:
            child.end()
        if link:
            link.close()

    def _run(self, request: object) -> Iterator[object]:
        if not (shipment := (yield from self._prepare(request))):
            return
        yield Waiting()
        link, node = yield from self._place(shipment.memory_bytes)
        self._cluster.watch.placements[self] = node.id, self._claim.work_id
        yield Placed(node.name)
        try:
            yield from self._carry_out(shipment, link, node)
        except NodeLostError:
            if not self._is_ended:  # Ray may take a minute to give the node up, and would send it work meanwhile
                self._cluster.watch.check_again(node.id)
            raise

    def _carry_out(self, shipment: Shipment, link: NodeLink, node: Node) -> Iterator[object]:
        """Sends the files and the order, and yields each event once the changes before it have been made here."""
        move = partial(moved_under, link.call(NodeWorker.open))
        for path, stamp in shipment.files.items():
            link.send(path, stamp, move(path))
        link.call(NodeWorker.begin, shipment.order.moved(move), link.cores, node.cores, self._cluster.settings.kernel)
        workspace = Workspace(self._claim.workspace(self._cluster.database.data))
        directory = workspace.path.parent

        def here(path: Path) -> Path:
            return directory / path.relative_to(move(directory))

        while not self._is_ended:
            if progress := link.call(NodeWorker.advance, self._stop):
                for change in progress.changes:
                    journal.replay(change, workspace, here, link.fetch)
                if isinstance(progress.event, Done):
                    return
                yield progress.event

    def _prepare(self, request: object) -> Generator[object, None, Shipment | None]:
        """Yields the child's events, and returns what it has packed, if it was to pack anything."""
        child, shipment = self._child, None
        assert child
        event = child.ask(request)
        while event is not None:
            if isinstance(event, Shipment):
                shipment = event
            else:
                yield event
            event = child.next()
        with self._cluster.lock:
            if self._is_ended:
                return None
            self._child = None
            self._cluster.keep_child(self._module, child)
        return shipment

    def _place(self, memory_bytes: int) -> Generator[Waiting, None, tuple[NodeLink, Node]]:
        """Waits until Ray has started an actor, on a node that has passed its check and is large enough."""
        link: NodeLink | None = None
        cluster, asked_at = self._cluster, 0.0
        too_large, last_warning = Stopwatch(), None
        while not self._is_ended:
            if link and (found := link.wait_for_node(_WAIT_SECONDS)):
                node, version = found
                if version != cluster.watch.version:
                    cluster.watch.check_again(node.id)
                    raise InterruptionError(f"The node {node.name} now has tiletune {version}.")
                return link, node
            cores, nodes = cluster.cores_for_each(), cluster.nodes_that_hold(memory_bytes)
            is_outdated = link and (link.cores, set(link.nodes)) != (cores, {node.id for node in nodes})
            if nodes and (not link or (is_outdated and time.monotonic() - asked_at > _START_SECONDS)):
                if link:
                    link.close()
                link = self._link = NodeLink(self._name, nodes, cores, memory_bytes, cluster.settings.lease_seconds)
                asked_at = time.monotonic()
            warning = None if nodes else cluster.why_nowhere(memory_bytes)
            if too_large.seconds_while(bool(warning and cluster.watch.usable_nodes)) > cluster.settings.lease_seconds:
                raise TemporaryError(str(warning), code="no_node_fits")
            if warning and warning != last_warning:
                yield Waiting(warning)
            last_warning = warning
            if not link:
                time.sleep(_WAIT_SECONDS)
        raise InterruptionError("The work was stopped while it waited for a node.")
