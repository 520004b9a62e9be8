import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests import tiny
from tests.cluster.machines import Network, ServiceOnMachine
from tests.live import Service, wait_for
from tests.runs import final_weights
from tiletune.engine.training.checkpoints import Checkpoints

# Ray gives a silent node up after about 35 s, and not 65. The service gives its jobs up after 12, and not 30.
HEALTH_CHECKS = {"RAY_health_check_period_ms": "1000", "RAY_health_check_timeout_ms": "5000"}
HEALTH_CHECKS["RAY_health_check_failure_threshold"] = "6"
LEASE_SECONDS = "12"
NODE_WATTS = 700


def add_wide_model(service):
    """Its weights take two pieces to send."""
    tiny.write_model(service.data_dir / "models/wide", n_embd=240)


class Cluster:
    """A head with no cores, which has the service, and two nodes of one core each."""

    def __init__(self, network):
        self.network, self.head = network, network.add("head", **HEALTH_CHECKS)
        self.nodes = {name: network.add(name, TILETUNE_BASE_WATTS=str(NODE_WATTS)) for name in ("north", "south")}
        self.head.start_ray(self.head, cores=0)
        self.service = ServiceOnMachine(self.head, "--ray", self.head.ray_address, TILETUNE_LEASE_SECONDS=LEASE_SECONDS)
        add_wide_model(self.service)

    def wait_for_checkpoint(self, job_id, step):
        """Looks at the disk, which is quick enough to catch a job long before its end."""
        wait_for(lambda: any(saved >= step for saved in Checkpoints(self.service.data_dir / "jobs" / job_id).steps()))

    def with_nodes(self, count):
        """Makes sure that just so many nodes are up, and returns them."""
        machines = sorted(self.nodes.values(), key=lambda machine: machine.ray is None)
        for machine in machines[count:]:
            if machine.ray:
                machine.restart()
        for machine in machines[:count]:
            if not machine.ray:
                machine.start_ray(self.head)
        self.service.wait_for_nodes(*machines[:count])
        return machines[:count]


@pytest.fixture(scope="session")
def network(tmp_path_factory):
    with Network(tmp_path_factory.mktemp("machines")) as network:
        yield network


@pytest.fixture(scope="session")
def cluster(network):
    """Shared: a test leaves no job running."""
    cluster = Cluster(network)
    with cluster.service:
        yield cluster


@pytest.fixture(scope="session")
def hub_model(cluster):
    """A model in the head's cache of the hub. Only the node `north` has its weights in its own."""
    snapshot = Path("hub/models--us--llama/snapshots", "a" * 40)
    folder = tiny.write_model(cluster.head.folder / snapshot, "llama")
    (folder / "README.md").touch()
    (cluster.nodes["north"].folder / snapshot).mkdir(parents=True)
    shutil.copy(folder / "model.safetensors", cluster.nodes["north"].folder / snapshot)
    return f"us/llama@{snapshot.name}"


@pytest.fixture(scope="session")
def local(tmp_path_factory):
    """A service with no cluster, whose results the cluster's must equal."""
    with Service(tmp_path_factory.mktemp("data")) as service:
        add_wide_model(service)
        yield service


@pytest.fixture(scope="session")
def long_job(local):
    """A job that lasts long enough to be disturbed, with the outcome that it has when it is not."""

    def submit(service):
        h = {"max_steps": 240, "batch_size": 1, "sequence_length": 16}
        return service.submit(h, checkpoint_every=20, eval_every=90, eval_tokens=64)

    def outcome(service, job_id):
        rows = [(row["step"], row["train_loss"], row["valid_loss"]) for row in service.metrics(job_id)]
        return rows, final_weights(service.data_dir / "jobs" / job_id)

    job_id = submit(local)
    local.until(job_id, "succeeded", seconds=600)
    return SimpleNamespace(submit=submit, outcome_of=outcome, outcome=outcome(local, job_id))
