"""Follows Ray's list of nodes, checks each new one, and reports them all."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError

from tiletune.app.cluster.connection import connect
from tiletune.app.cluster.node_facts import own_version
from tiletune.app.data_dir import DataDir
from tiletune.app.settings import Settings
from tiletune.app.stopwatch import Stopwatch
from tiletune.app.store import cluster_report
from tiletune.app.store.cluster_report import ClusterReport, Node
from tiletune.engine.errors import EngineError, TemporaryError

_LOOK_SECONDS = 1.0
_RECONNECT_SECONDS = 2.0
_RECHECK_SECONDS = 60.0  # after which a refused node, or a refused cluster, may have been put right

log = logging.getLogger("tiletune")


def on_nodes(node_ids: list[str]) -> dict[str, str]:
    """Returns the label selector by which Ray places a task or an actor on one of these nodes."""
    return {"ray.io/node-id": f"in({','.join(node_ids)})"}


def live_nodes() -> list[dict[str, Any]]:
    """Asks the head for its entry of each node that is alive."""
    return [entry for entry in ray.nodes() if entry["Alive"]]  # type: ignore[no-untyped-call]


class NodeWatch:
    """Connects to the cluster and watches it, in a thread of its own, since Ray's calls hang while the head is away."""

    def __init__(self, settings: Settings, data: DataDir, worker_id: str) -> None:
        self.version = own_version()
        self.nodes: list[Node] = []  # that are alive
        self.placements: dict[object, tuple[str, str]] = {}  # the ids of a node and of its work, for each attempt
        self.has_reported = threading.Event()
        self._settings, self._data, self._worker_id = settings, data, worker_id
        self._facts: dict[str, dict[str, Any]] = {}  # by the node's id, as are the next two
        self._checks: dict[str, Any] = {}
        self._next_checks: dict[str, float] = {}
        self._report, self._changing = ClusterReport(), threading.Lock()
        self._looks, self._silence = 0, Stopwatch()
        self._check = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(_standalone_check())
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def usable_nodes(self) -> list[Node]:
        return [node for node in self.nodes if node.version and not node.refusal]

    def is_lost(self) -> bool:
        """Tells whether the connection has ended. A process can have only one."""
        is_silent = self._looks > 0 and self._silence.seconds_in(self._looks) > self._settings.lease_seconds
        return is_silent or not self._thread.is_alive()

    def check_again(self, node_id: str) -> None:
        """Takes a node out of use until it has passed a new check."""
        with self._changing:
            self._facts.pop(node_id, None)
            self._next_checks.pop(node_id, None)
            self.nodes = [
                node.model_copy(update={"version": None}) if node.id == node_id else node for node in self.nodes
            ]

    def _run(self) -> None:
        try:
            self._connect()
            own_id = ray.get_runtime_context().get_node_id()
            while True:
                self._looks += 1
                entries = live_nodes()
                for entry in entries:
                    if entry["Resources"].get("CPU", 0) >= 1:
                        self._follow_check(entry["NodeID"], _name_of(entry))
                with self._changing:
                    self.nodes = list(map(self._describe, entries))
                if all(node.id != own_id for node in self.nodes):
                    return
                self._publish(ClusterReport(nodes=tuple(self.nodes), warnings=tuple(self._warnings())))
                time.sleep(_LOOK_SECONDS)
        except EngineError as error:
            self._publish(ClusterReport(warnings=(error.message,)))
            time.sleep(_RECHECK_SECONDS)
        except RayError as error:
            log.warning("The connection to the Ray cluster has ended: %s", error)

    def _connect(self) -> None:
        while True:
            try:
                return connect(self._settings)
            except TemporaryError as error:
                self._publish(ClusterReport(warnings=(error.message,)))
                time.sleep(_RECONNECT_SECONDS)

    def _describe(self, entry: dict[str, Any]) -> Node:
        node_id, resources = entry["NodeID"], entry["Resources"]
        return Node(
            id=node_id,
            name=_name_of(entry),
            address=entry["NodeManagerAddress"],
            cores=int(resources.get("CPU", 0)),
            memory_bytes=int(resources.get("memory", 0)),
            running=tuple(work_id for place, work_id in list(self.placements.values()) if place == node_id),
            **self._facts.get(node_id, {}),
        )

    def _follow_check(self, node_id: str, name: str) -> None:
        """Starts a node's check if it is due, and takes its result if it has come."""
        if node_id not in self._checks:
            if time.monotonic() >= self._next_checks.get(node_id, -math.inf):
                check = self._check.options(label_selector=on_nodes([node_id]))
                self._checks[node_id] = check.remote(self.version.partition("+")[0], self._settings.kernel)
            return
        facts: dict[str, Any]
        try:
            facts = ray.get(self._checks[node_id], timeout=0)
            if facts["version"] != self.version:
                facts["refusal"] = (
                    f"The node {name} has tiletune {facts['version']}, and the service has {self.version}. "
                    "Install the same on both."
                )
        except GetTimeoutError:
            return
        except RayTaskError as error:
            cause = " ".join(str(error.cause).split())[:300]
            facts = {"refusal": f"The node {name} cannot run tiletune {self.version}: {cause}"}
        except RayError:
            facts = {"refusal": f"The node {name} could not be checked. See Ray's logs there."}
        del self._checks[node_id]
        self._facts[node_id] = facts
        self._next_checks[node_id] = time.monotonic() + _RECHECK_SECONDS if "refusal" in facts else math.inf

    def _warnings(self) -> list[str]:
        if not any(node.cores for node in self.nodes):
            return ["No node of the Ray cluster offers a core, so jobs wait. Add one with `ray start`."]
        return [node.refusal for node in self.nodes if node.refusal]

    def _publish(self, latest: ClusterReport) -> None:
        if latest != self._report:
            with suppress(TemporaryError, OSError):  # it is tried again at the next look
                cluster_report.write(self._data, self._worker_id, latest)
                for warning in latest.warnings:
                    if warning not in self._report.warnings:
                        log.warning(warning)
                self._report = latest
        self.has_reported.set()


def _name_of(entry: dict[str, Any]) -> str:
    """Returns a node's --node-name, or else its host's name."""
    is_unnamed = entry["NodeName"] == entry["NodeManagerAddress"]
    return str(entry["NodeManagerHostname" if is_unnamed else "NodeName"])


def _standalone_check() -> Callable[[str, str | None], dict[str, Any]]:
    """Returns the task that checks a node. Ray sends an inner function's code, so any release can run it."""

    def check_node(release: str, kernel: str | None) -> dict[str, Any]:
        from importlib.metadata import version

        if version("tiletune") != release:
            return {"version": version("tiletune")}
        from tiletune.app.cluster.node_facts import inspect_node

        return inspect_node(kernel)

    return check_node
