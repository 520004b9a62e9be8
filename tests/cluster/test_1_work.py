"""Jobs and evaluations on a real cluster give what they give locally."""

import pytest

from tests import evaluating, tiny
from tests.cluster.conftest import NODE_WATTS
from tests.live import ENDLESS, JOBS, wait_for
from tests.sweeping import RATE, SWEEPS, ended
from tiletune.app.cluster.shipment import PIECE_BYTES


def test_each_node_takes_a_job_and_keeps_it_only_while_it_runs(cluster, hub_model):
    service, machines = cluster.service, cluster.with_nodes(2)
    first, second = service.submit(ENDLESS, model=hub_model), service.submit(ENDLESS, model=hub_model)
    third = service.submit(ENDLESS, budget={"joules": 100})
    places = {service.until(job_id, "running", step=1)["node"]: (job_id,) for job_id in (first, second)}
    wait_for(lambda: {name: tuple(node["running"]) for name, node in service.nodes().items()} == places | {"head": ()})
    assert service.until(third, "queued")["node"] is None
    assert all(any(path.name == "train.tokens" for path in machine.kept_files()) for machine in machines)
    linked = [machine.name for machine in machines if any(path.is_symlink() for path in machine.kept_files())]
    assert linked == ["north"]
    assert not any(machine.run("ls", cluster.head.folder).returncode == 0 for machine in machines)

    cancelled = service.cancel(first)
    assert service.get(f"{JOBS}/{first}/checkpoints")["data"][0]["step_number"] == cancelled["progress"]["step"]
    service.cancel(second)
    results = service.until(third, "succeeded")["results"]
    assert results["end_reason"] == "budget_joules"
    assert not results["energy"]["shared"]
    if results["energy"]["source"] == "estimated":
        assert results["energy"]["joules"] / results["seconds"] == pytest.approx(NODE_WATTS, rel=0.02)
    wait_for(lambda: not any(machine.kept_files() for machine in machines))


@pytest.mark.parametrize("model", ["local:wide", "local:bert"])
def test_a_model_goes_from_job_to_job_and_to_an_evaluation(cluster, local, model):
    def chain(service):
        if not (service.data_dir / "models/bert").exists():
            tiny.write_model(service.data_dir / "models/bert", "bert")
        file_id = service.upload(evaluating.as_csv(evaluating.tickets(60)), "train.csv")
        first = service.train({"max_steps": 2}, model=model, training_file=file_id)
        second = service.train({"max_steps": 2}, model=first["fine_tuned_model"], training_file=file_id, lora={})
        rows = evaluating.as_csv(evaluating.tickets(70, seed=1, first=100))
        evaluation = evaluating.until(service, evaluating.submit(service, second["fine_tuned_model"], rows))
        answers = [(row["predicted"], row["confidence"]) for row in evaluating.rows_of(service, evaluation)]
        outcomes = [service.outcome(job["id"]) for job in (first, second)]
        return [work["node"] for work in (first, second, evaluation)], (outcomes, evaluation["scores"], answers)

    cluster.with_nodes(2)
    assert (local.data_dir / "models/wide/model.safetensors").stat().st_size > PIECE_BYTES
    nodes, results = chain(cluster.service)
    assert set(nodes) <= {"north", "south"}
    assert results == chain(local)[1]


def test_a_paused_job_goes_on_from_the_step_at_which_it_paused(cluster, long_job):
    service, machines = cluster.service, cluster.with_nodes(2)
    job_id = long_job.submit(service)
    cluster.wait_for_checkpoint(job_id, 20)
    service.post(f"{JOBS}/{job_id}/pause")
    step = service.until(job_id, "paused")["progress"]["step"]
    wait_for(lambda: not any(machine.kept_files() for machine in machines))
    service.post(f"{JOBS}/{job_id}/resume")
    service.until(job_id, "succeeded")
    assert any(message.startswith(f"Going on from step {step},") for message in service.messages(job_id))
    assert long_job.outcome_of(service, job_id) == long_job.outcome


def test_a_sweep_stops_its_trailing_jobs_and_its_best_equals_a_local_job(cluster, local):
    service, machines = cluster.service, cluster.with_nodes(2)
    body = {"job": service.body({"max_steps": 16}), "grid": {RATE: [3e-3, 1e-6, 1e-4]}, "early_stopping": {}}
    sweep = ended(service, service.post(SWEEPS, body))
    best, worst, middle = sweep["jobs"]
    rows = [(row["job"], row["stopped_early"]) for row in sweep["ranking"]]
    assert rows == [(best, False), (middle, True), (worst, True)]
    assert service.job(worst)["stop_reason"].startswith("Stopped early at step 4 of 16")
    assert "model.safetensors" in service.download(worst).namelist()
    assert service.outcome(best) == local.outcome(local.train({"max_steps": 16}, eval_every=4)["id"])
    wait_for(lambda: not any(machine.kept_files() for machine in machines))


def test_a_job_makes_way_for_an_evaluation_only_when_no_node_is_free(cluster):
    service = cluster.service
    cluster.with_nodes(2)
    job_ids = []
    for _ in range(2):
        job_ids.append(service.until(service.submit(ENDLESS), "running", step=1)["id"])
        evaluating.until(service, evaluating.submit(service, "local:gpt2", b"Wind and rain.", "a.txt"))
    wait_for(lambda: service.job(job_ids[1])["progress"]["starts"] == 2)
    starts = [service.cancel(job_id)["progress"]["starts"] for job_id in job_ids]
    assert starts == [1, 2], list(map(service.messages, job_ids))
