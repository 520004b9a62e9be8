"""What a cluster cannot do is refused, with the cause."""

import os

import pytest

from tests import evaluating
from tests.cluster.conftest import LEASE_SECONDS
from tests.cluster.machines import DISK, ServiceOnMachine
from tests.live import TILETUNE, wait_for


def test_a_node_with_another_version_is_refused_by_name(cluster):
    service, old = cluster.service, cluster.network.add("old")
    cluster.with_nodes(2)
    release = old.folder / "site/tiletune-0.1.0.dist-info"
    release.mkdir(parents=True)
    (release / "METADATA").write_text("Metadata-Version: 2.1\nName: tiletune\nVersion: 0.1.0\n")
    paths = [str(DISK / "site"), *filter(None, [os.environ.get("PYTHONPATH")])]
    old.start_ray(cluster.head, cores=2, PYTHONPATH=os.pathsep.join(paths))
    refusal = wait_for(lambda: service.nodes().get("old", {}).get("refusal"))
    assert refusal.startswith("The node old has tiletune 0.1.0, and the service has ")
    assert service.get("/v1/system")["warnings"] == [refusal]
    assert service.train()["node"] in ("north", "south")
    assert not (old.folder / "data").exists()
    old.power_off()


def test_the_wrong_token_is_refused(cluster):
    variables = {"RAY_AUTH_TOKEN": "another", "TILETUNE_DATA_DIR": str(DISK / "other")}
    refused = cluster.head.run(*TILETUNE, "worker", "--ray", cluster.head.ray_address, **variables)
    assert refused.returncode == 1
    assert "this machine lacks its token" in " ".join(refused.stderr.split())


def test_the_service_starts_while_the_head_is_away(network):
    machine = network.add("alone")
    with ServiceOnMachine(machine, "--ray", machine.ray_address) as service:
        (warning,) = wait_for(lambda: service.get("/v1/system")["warnings"])
        assert warning.startswith(f"The Ray cluster at {machine.ray_address} cannot be reached")
    machine.power_off()


@pytest.fixture(scope="module")
def small_open_head(network):
    """A cluster of one machine, with no token and too little memory for any work."""
    machine = network.add("open")
    machine.start_ray(machine, cores=1, memory_bytes=100_000_000, RAY_AUTH_MODE="disabled")
    yield machine
    machine.power_off()


def test_a_cluster_without_a_token_is_refused(small_open_head):
    refused = small_open_head.run(*TILETUNE, "serve", "--ray", small_open_head.ray_address, RAY_AUTH_MODE="disabled")
    assert refused.returncode == 1
    assert "has no token authentication" in " ".join(refused.stderr.split())


def test_a_worker_can_waive_the_token_and_work_that_no_node_can_hold_says_so(small_open_head):
    with ServiceOnMachine(small_open_head, "--no-worker", TILETUNE_LEASE_SECONDS=LEASE_SECONDS) as service:
        worker = service.launch("worker", "--ray", small_open_head.ray_address, "--ray-without-token")
        service.wait_for_nodes(small_open_head)
        error = service.until(service.submit(), "paused")["error"]
        assert error["code"] == "insufficient_memory"
        assert "the cluster's largest node, open, has 0.10 GB" in error["message"]
        evaluation = evaluating.submit(service, "local:gpt2", evaluating.as_csv(evaluating.tickets(9)))
        error = evaluating.until(service, evaluation, "failed")["error"]
        assert error["code"] == "no_node_fits"
        assert "The nearest is open, with 1 core and 0.10 GB" in error["message"]
        (supervisor,) = worker.children()  # of nsenter
        supervisor.terminate()
        assert worker.wait() == 0
        assert service.get("/v1/system")["workers"] == []
