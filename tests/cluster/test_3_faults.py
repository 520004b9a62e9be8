"""Whatever is killed or cut off, a job goes on from its last checkpoint, to the same bits."""

import re

from tests import evaluating
from tests.live import JOBS, wait_for


def well_under_way(cluster, long_job):
    """Starts a job, and returns it once it has a checkpoint."""
    job_id = long_job.submit(cluster.service)
    cluster.wait_for_checkpoint(job_id, 20)
    return cluster.service.http.get(f"{JOBS}/{job_id}").json()


def assert_nothing_was_lost(service, job, long_job):
    ended = service.until(job["id"], "succeeded", seconds=600)
    resumed = [re.match(r"Going on from step (\d+)", message) for message in service.messages(job["id"])]
    assert min(int(found[1]) for found in resumed if found) >= 20
    assert long_job.outcome_of(service, job["id"]) == long_job.outcome
    return ended


def test_a_node_that_was_cut_off_and_comes_back_writes_nothing(cluster, long_job):
    service = cluster.service
    cluster.with_nodes(2)
    job = well_under_way(cluster, long_job)
    machine = cluster.nodes[job["node"]]
    machine.unplug()
    wait_for(lambda: service.job(job["id"])["node"] != machine.name)
    assert machine.kept_files()
    machine.plug_in()
    assert assert_nothing_was_lost(service, job, long_job)["node"] != machine.name
    folder = service.data_dir / "jobs" / job["id"]
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}, service.job(job["id"])
    wait_for(lambda: not machine.kept_files())
    assert ({path: path.stat().st_mtime_ns for path in folder.rglob("*")}, service.job(job["id"])) == before
    machine.restart()


def test_an_evaluation_outlives_its_node(cluster, local):
    service, content = cluster.service, evaluating.as_csv(evaluating.tickets(2500))
    cluster.with_nodes(2)
    evaluation = evaluating.submit(service, "local:gpt2", content)
    path = f"{evaluating.EVALUATIONS}/{evaluation['id']}"
    wait_for(lambda: service.http.get(path).json()["progress"]["rows"])
    machine = cluster.nodes[service.http.get(path).json()["node"]]
    machine.restart()
    ended = evaluating.until(service, evaluation)
    assert ended["node"] != machine.name
    expected = evaluating.until(local, evaluating.submit(local, "local:gpt2", content))
    assert ended["scores"] == expected["scores"]
    assert evaluating.rows_of(service, ended) == evaluating.rows_of(local, expected)


def test_a_job_outlives_its_process_and_its_node(cluster, long_job):
    service, (machine,) = cluster.service, cluster.with_nodes(1)
    job = well_under_way(cluster, long_job)
    machine.process("NodeWorker").kill()
    cluster.wait_for_checkpoint(job["id"], 120)
    machine.restart()
    assert any(f"died on the node {machine.name}" in message for message in service.messages(job["id"]))
    left = set(machine.kept_files())
    assert left
    wait_for(lambda: "Waiting for a node of the cluster." in service.messages(job["id"]))
    assert service.job(job["id"])["status"] == "queued"
    assert "No node of the Ray cluster offers a core" in service.get("/v1/system")["warnings"][0]
    machine.start_ray(cluster.head)
    service.wait_for_nodes(machine)
    assert not left & set(machine.kept_files())
    assert_nothing_was_lost(service, job, long_job)


def test_a_job_outlives_the_service(cluster, long_job):
    service, (machine,) = cluster.service, cluster.with_nodes(1)
    job = well_under_way(cluster, long_job)
    service.kill(service.server)
    wait_for(lambda: not machine.kept_files())
    service.start()
    assert_nothing_was_lost(service, job, long_job)


def test_a_job_outlives_the_head(cluster, long_job):
    service, (machine,) = cluster.service, cluster.with_nodes(1)
    job = well_under_way(cluster, long_job)
    cluster.head.kill_ray()
    service.until(job["id"], "queued")
    machine.restart()  # a node cannot join a new head
    cluster.head.start_ray(cluster.head, cores=0)
    wait_for(lambda: "Waiting for a node of the cluster." in service.messages(job["id"]))

    control = cluster.head.process("gcs_server")  # a head on another machine falls silent, and leaves this node up
    control.suspend()
    wait_for(lambda: service.messages(job["id"])[0].startswith("The cluster's head was lost."))
    control.resume()
    cluster.with_nodes(1)
    assert_nothing_was_lost(service, job, long_job)
