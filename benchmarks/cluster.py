"""Times a sweep of eight jobs on one node and on two, of one core each, and compares its weights with a local run's.

With --costs, it measures instead what a node, a job, a step and a byte cost the API's machine. The machines are
namespaces of this one, with no route out, so this needs Linux, iproute2 and two cores.
"""

import argparse
import hashlib
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from huggingface_hub.constants import HF_HUB_CACHE

from tests import tiny
from tests.cluster.machines import Machine, Network, ServiceOnMachine
from tests.live import Service
from tiletune.engine import hub
from tiletune.engine.machine import cpu_name

SWEEPS = "/v1/fine_tuning/sweeps"
GRID = {"hyperparameters.learning_rate": [1e-4, 2e-4, 3e-4, 5e-4], "seed": [0, 1]}
IDLE_SECONDS = 30


class Cost(NamedTuple):
    """Holds what the API's machine has spent. The worker's CPU time is a part of the machine's."""

    cpu_seconds: float
    worker_cpu_seconds: float
    link_bytes: float

    def less(self, other: "Cost", times: float = 1) -> "Cost":
        return Cost(*(own - times * others for own, others in zip(self, other, strict=True)))

    def per(self, count: float) -> "Cost":
        return Cost(*(value / count for value in self))

    def __str__(self) -> str:
        cpu = f"{1000 * self.cpu_seconds:,.2f} ms of CPU ({1000 * self.worker_cpu_seconds:,.2f} in the worker)"
        return f"{cpu}, {self.link_bytes:,.0f} bytes"


def spent(head: Machine) -> Cost:
    total = worker = 0.0
    for process in (processes := head.processes()):
        with suppress(psutil.Error):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
            worker += times.user + times.system if "tiletune.app.worker.loop" in process.cmdline() else 0
    lines = Path(f"/proc/{processes[0].pid}/net/dev").read_text().splitlines()
    counters = next(line.partition(":")[2].split() for line in lines if line.strip().startswith("eth0:"))
    return Cost(total, worker, int(counters[0]) + int(counters[8]))


def measure(head: Machine, work: Callable[[], object]) -> tuple[float, Cost]:
    before, start = spent(head), time.monotonic()
    work()
    return time.monotonic() - start, spent(head).less(before)


def finished(service: Service, path: str, seconds_between: float = 0.3) -> dict[str, Any]:
    while (work := service.get(path))["status"] in ("validating_files", "queued", "running"):
        time.sleep(seconds_between)
    assert work["status"] == "succeeded", work
    return dict(work)


def run_sweep(service: Service, options: argparse.Namespace) -> tuple[float, list[dict[str, Any]]]:
    """Returns the seconds from the sweep's submission to its end, and its jobs."""
    job = {
        "model": options.model,
        "training_file": service.upload(),
        "lora": None if options.full else {},
        "hyperparameters": {"max_steps": options.steps, "batch_size": 4, "sequence_length": 64},
        "eval_every": options.steps,
        "eval_tokens": 128,
        "sample_prompts": [],
    }
    start = time.monotonic()
    sweep = finished(service, f"{SWEEPS}/{service.post(SWEEPS, {'job': job, 'grid': GRID})['id']}")
    return time.monotonic() - start, [service.job(job_id) for job_id in sweep["jobs"]]


def final_weights(service: Service, jobs: list[dict[str, Any]]) -> list[str]:
    """Returns a digest of each job's final weights."""
    digests = []
    for job in jobs:
        (path,) = service.data_dir.glob(f"jobs/{job['id']}/checkpoints/step-{job['progress']['step']}/*.safetensors")
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digests


@contextmanager
def cluster(folder: Path, *, cached: bool = False) -> Iterator[tuple[Machine, ServiceOnMachine, list[Machine]]]:
    """Yields a head with the service, and two machines for nodes. Each of those is kept to a core of its own."""
    with Network(folder) as network:
        cache = {"HF_HUB_CACHE": str(Path(HF_HUB_CACHE).absolute())}
        head = network.add("head", **cache)
        nodes = [network.add(name, **(cache if cached else {})) for name in ("north", "south")]
        for node, core in zip(nodes, sorted(os.sched_getaffinity(0)), strict=False):
            node.core = core
        head.start_ray(head, cores=0)
        with ServiceOnMachine(head, "--ray", head.ray_address) as service:
            service.pause_seconds = 0.2
            yield head, service, nodes


def join(head: Machine, service: ServiceOnMachine, nodes: list[Machine]) -> None:
    """Starts the last of the nodes, and waits until all can take work."""
    nodes[-1].start_ray(head, memory_bytes=8_000_000_000)
    service.wait_for_nodes(*nodes)


def compare(folder: Path, options: argparse.Namespace) -> bool:
    """Prints the sweep's times, and tells whether all weights are equal."""
    if not options.model.startswith("local:"):
        hub.fetch(hub.repository_of(options.model))
    with Service(folder / "local", "--jobs-at-once", "2", "--threads", "2") as local:
        seconds, jobs = run_sweep(local, options)
        expected = final_weights(local, jobs)
    print(f"No cluster, two jobs at once: {seconds:.1f} s", flush=True)
    times, all_equal = [], len(set(expected)) == len(expected)
    with cluster(folder / "machines", cached=options.cached) as (head, service, nodes):
        for count in (1, 2):
            join(head, service, nodes[:count])
            before = spent(head)
            seconds, jobs = run_sweep(service, options)
            cost = spent(head).less(before).per(len(jobs))
            equal = sum(own == other for own, other in zip(final_weights(service, jobs), expected, strict=True))
            places = " + ".join(str(sum(job["node"] == node.name for job in jobs)) for node in nodes[:count])
            print(f"Nodes: {count}. {seconds:.1f} s for {places} jobs. {equal} have the local run's weights.")
            print(f"  Each job cost the API's machine {cost}", flush=True)
            times.append(seconds)
            all_equal &= equal == len(jobs)
    print(f"Two nodes are {times[0] / times[1]:.2f} times as fast as one (measured).")
    return all_equal


def print_costs(folder: Path) -> None:
    with cluster(folder) as (head, service, nodes):
        tiny.write_model(service.data_dir / "models/wide", n_embd=768)
        file_id = service.upload()

        def idle() -> Cost:
            seconds, cost = measure(head, lambda: time.sleep(IDLE_SECONDS))
            return cost.per(seconds)

        def train(jobs: int, steps: int, **fields: object) -> Cost:
            """Returns the cost of some jobs, above that of an idle cluster."""

            def work() -> None:
                h = {"max_steps": steps, "batch_size": 1}
                ids = [service.submit(h, training_file=file_id, eval_every=steps, **fields) for _ in range(jobs)]
                for job_id in reversed(ids):
                    finished(service, f"/v1/fine_tuning/jobs/{job_id}", seconds_between=2)

            seconds, cost = measure(head, work)
            return cost.less(at_rest, seconds)

        join(head, service, nodes[:1])
        service.train(training_file=file_id)  # which prepares the tokens, and warms the caches
        with_one = idle()
        join(head, service, nodes)
        at_rest = idle()
        print(f"An idle second with two nodes: {at_rest}")
        print(f"Of that, for the second node: {at_rest.less(with_one)}")
        one_job = train(1, 1)
        print(f"A job by itself: {one_job}")
        print(f"Each further job in a queue: {train(5, 1).less(one_job).per(4)}")
        print(f"A step: {train(1, 1001).less(one_job).per(1000)}")
        large = train(1, 5, model="local:wide", checkpoint_every=1).less(one_job)
        print(f"A megabyte on the link, of {large.link_bytes / 1e6:,.0f}: {large.per(large.link_bytes / 1e6)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="local:gpt2 is a tiny one")
    parser.add_argument("--steps", type=int, default=6, help="of each job, with 4 × 64 tokens in each")
    parser.add_argument("--full", action="store_true", help="train every weight, and not LoRA")
    parser.add_argument("--cached", action="store_true", help="the nodes have the model, so that it is not sent")
    parser.add_argument("--costs", action="store_true")
    options = parser.parse_args()
    print(cpu_name(), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        if options.costs:
            print_costs(Path(folder))
        elif not compare(Path(folder), options):
            sys.exit("The weights differ.")


if __name__ == "__main__":
    main()
