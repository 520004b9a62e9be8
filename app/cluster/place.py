"""A Ray cluster as the place where a worker's jobs and evaluations run."""

import threading
from collections import defaultdict

from tiletune.app.child.process import ChildProcess
from tiletune.app.cluster.node_watch import NodeWatch
from tiletune.app.cluster.process import ClusterProcess
from tiletune.app.settings import Settings
from tiletune.app.store import claims
from tiletune.app.store.claims import Claim
from tiletune.app.store.cluster_report import Node
from tiletune.app.store.database import Database
from tiletune.app.store.queue import Turns


class Cluster:
    """Claims as much work as the nodes have cores for. Ray decides where each piece runs, and when there is room."""

    def __init__(self, settings: Settings, database: Database, worker_id: str) -> None:
        self.settings, self.database, self._worker_id = settings, database, worker_id
        self.lock = threading.Lock()  # held while a child passes between an attempt and the idle ones
        self.watch = NodeWatch(settings, database.data, worker_id)
        self._processes: dict[ClusterProcess, Claim] = {}
        self._idle_children: defaultdict[str, list[ChildProcess]] = defaultdict(list)  # by their modules
        self.watch.has_reported.wait(settings.lease_seconds)  # a job is validated against the largest node

    def turns(self) -> Turns:
        cores = self.cores_for_each()
        return Turns(max(1, sum(node.cores // cores for node in self.watch.usable_nodes)), on_cluster=True)

    def claim_next(self) -> Claim | None:
        """Claims work while no other is being prepared here. With no node, one job is claimed, to say why it waits."""
        with self.lock:
            if any(process.is_preparing and claim.purpose != "check" for process, claim in self._processes.items()):
                return None
        only_evaluations = self.settings.only_evaluations
        return claims.claim_next(self.database, self._worker_id, self.turns(), only_evaluations=only_evaluations)

    def start(self, module: str, name: str, claim: Claim) -> ClusterProcess:
        with self.lock:
            process = ClusterProcess(self, module, name, claim)
            self._processes[process] = claim
        return process

    def rest(self) -> None:
        with self.lock:
            while self._idle_children:
                for child in self._idle_children.popitem()[1]:
                    child.end()

    def is_lost(self) -> bool:
        return self.watch.is_lost()

    def cores_for_each(self) -> int:
        """Returns the cores that each job or evaluation asks for. By default, every node can hold at least one."""
        return self.settings.ray_cores or min((node.cores for node in self.watch.usable_nodes), default=1)

    def nodes_that_hold(self, memory_bytes: int) -> list[Node]:
        cores = self.cores_for_each()
        return [node for node in self.watch.usable_nodes if node.cores >= cores and node.memory_bytes >= memory_bytes]

    def why_nowhere(self, memory_bytes: int) -> str | None:
        """Says why no node can take some work. Returns None while a node has yet to be checked."""
        nodes, usable = self.watch.nodes, self.watch.usable_nodes
        if any(node.cores and not node.version and not node.refusal for node in nodes):
            return None
        if not usable:
            return " ".join(["Waiting for a node of the cluster.", *(node.refusal for node in nodes if node.refusal)])
        largest = max(usable, key=lambda node: (node.cores >= self.cores_for_each(), node.memory_bytes, node.cores))
        return (
            f"No node can hold this work, which asks for {_cores(self.cores_for_each())} and about "
            f"{memory_bytes / 1e9:.2f} GB of memory (estimated). The nearest is {largest.name}, with "
            f"{_cores(largest.cores)} and {largest.memory_bytes / 1e9:.2f} GB. Add a larger node, or ask for less."
        )

    def take_child(self, module: str, name: str) -> ChildProcess:
        """Returns a child that prepares work. Children are used again, since their start is most of their cost."""
        while self._idle_children[module]:
            if (child := self._idle_children[module].pop()).alive:
                return child
            child.end()
        return ChildProcess(module, name, self.settings)

    def keep_child(self, module: str, child: ChildProcess) -> None:
        self._idle_children[module].append(child)

    def forget(self, process: ClusterProcess) -> None:
        self._processes.pop(process, None)
        self.watch.placements.pop(process, None)


def _cores(count: int) -> str:
    return f"{count} core{'s' * (count != 1)}"
