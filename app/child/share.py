"""The threads and the memory that one job or evaluation may use."""

import sys

from tiletune.app.data_dir import DataDir
from tiletune.app.settings import Settings
from tiletune.app.store import cluster_report
from tiletune.engine import machine
from tiletune.engine.training.spec import Host, MemoryShare


def host_for_work(settings: Settings) -> Host:
    """Returns one job's share of this machine. With a cluster, the memory is that of its largest node."""
    if settings.ray:
        return settings.machine.model_copy(update={"memory": _largest_node(DataDir(settings.data_dir))})
    if settings.jobs_at_once == 1:
        return settings.machine
    threads = max(1, (settings.threads or machine.usable_cores()) // settings.jobs_at_once)
    memory = MemoryShare(
        bytes=machine.total_memory_bytes() // settings.jobs_at_once,
        holder=f"each of the {settings.jobs_at_once} jobs that may run at once",
        cure="For a larger share, start the service with a lower --jobs-at-once.",
    )
    energy = settings.machine.energy.model_copy(update={"shared": True})
    return settings.machine.model_copy(update={"threads": threads, "memory": memory, "energy": energy})


def _largest_node(data: DataDir) -> MemoryShare:
    """Returns the most memory that a node offers. While there is no node, nothing can be said to be too large."""
    nodes = [node for node in cluster_report.read(data).nodes if node.cores and not node.refusal]
    largest = max(nodes, key=lambda node: node.memory_bytes, default=None)
    return MemoryShare(
        bytes=largest.memory_bytes if largest else sys.maxsize,
        holder=f"the cluster's largest node, {largest.name}," if largest else "the cluster",
        cure="No node can hold it as it is, unless a larger one is added.",
    )
