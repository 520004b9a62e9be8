"""What a worker knows of its cluster. It keeps that in a file beside its lock, for the other processes to read."""

from contextlib import suppress

from pydantic import Field

from tiletune.app.data_dir import DataDir
from tiletune.app.store.presence import live_workers, report_file
from tiletune.engine import durable
from tiletune.engine.energy.report import EnergySource
from tiletune.engine.record import Record


class Node(Record):
    """A node is a machine of the Ray cluster. A node with no cores, or with a `refusal`, is given no work."""

    id: str = Field(description="This is Ray's id, which is new each time that the node starts.")
    name: str = Field(description="A job's or an evaluation's `node` is this name.")
    address: str
    cores: int = Field(description="The node offers Ray this many.")
    memory_bytes: int = Field(description="The node offers Ray this much.")
    version: str | None = Field(default=None, description="This is its tiletune's, once the node has been checked.")
    cpu: str | None = None
    kernel: str | None = None
    energy_source: EnergySource | None = None
    refusal: str | None = Field(default=None, description="This says why the node cannot be used, and the cure.")
    running: tuple[str, ...] = Field(default=(), description="These are the ids of its jobs and evaluations.")


class ClusterReport(Record):
    """Lists the live nodes, and whatever keeps work from them."""

    nodes: tuple[Node, ...] = ()
    warnings: tuple[str, ...] = ()


def write(data: DataDir, worker_id: str, report: ClusterReport) -> None:
    with durable.new_file(report_file(data, worker_id)) as path:
        path.write_text(report.model_dump_json(), encoding="utf-8")


def read(data: DataDir) -> ClusterReport:
    """Returns the reports of all live workers as one."""
    nodes: dict[str, Node] = {}
    warnings: list[str] = []
    for worker in live_workers(data):
        with suppress(FileNotFoundError):
            report = ClusterReport.model_validate_json(report_file(data, worker.id).read_bytes())
            warnings += [warning for warning in report.warnings if warning not in warnings]
            for node in report.nodes:
                others = nodes[node.id].running if node.id in nodes else ()
                nodes[node.id] = node.model_copy(update={"running": others + node.running})
    return ClusterReport(nodes=tuple(nodes.values()), warnings=tuple(warnings))
