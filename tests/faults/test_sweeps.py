"""Early stopping across a kill of the service."""

from tests.live import wait_for
from tests.service.test_cli import tiletune
from tests.sweeping import RATE, SWEEPS, ended


def test_halving_survives_a_kill_and_leaves_the_best_job_as_it_would_be_alone(own_service):
    """The jobs run one at a time until the kill, and all at once after it."""
    service = own_service
    job = service.body({"max_steps": 16})
    sweep = service.post(SWEEPS, {"job": job, "grid": {RATE: [1e-6, 1e-4, 3e-3]}, "early_stopping": {}})
    worst, middle, best = sweep["jobs"]
    waiting = service.until(worst, "queued", step=4)
    assert waiting["sweep"] == sweep["id"]
    service.kill(service.server)
    service.environment["TILETUNE_JOBS_AT_ONCE"] = "3"
    service.start()

    sweep = ended(service, sweep)
    assert (sweep["status"], sweep["best_job"], sweep["ranked_by"]) == ("succeeded", best, "valid_loss")
    assert sweep["best_within_interval"] is None
    assert sweep["summary"].startswith(f"The best is {RATE}=0.003, with validation loss")
    rows = [(row["job"], row["rank"], row["status"], row["stopped_early"]) for row in sweep["ranking"]]
    assert rows == [(best, 1, "succeeded", False), (middle, None, "cancelled", True), (worst, None, "cancelled", True)]
    reason = service.job(worst)["stop_reason"]
    assert reason.startswith("Stopped early at step 4 of 16")
    assert reason.endswith("trailed 2 other jobs of the sweep, and only the best 2 go on.")
    assert reason == sweep["ranking"][2]["note"]
    assert reason in service.messages(worst)
    assert reason in tiletune("watch", worst, "--url", service.url, status=1)
    assert service.job(middle)["stop_reason"].startswith("Stopped early at step 8 of 16")
    assert len(list(service.data_dir.glob("datasets/*/*"))) == 1
    wait_for(lambda: not any(service.data_dir.glob(f"jobs/{worst}/**/optimizer*")))

    alone = service.train({"max_steps": 16}, training_file=job["training_file"], eval_every=4)
    assert service.outcome(alone["id"]) == service.outcome(best)
