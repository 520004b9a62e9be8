import json
import subprocess

import pytest

from tests import tiny
from tests.evaluating import as_csv, tickets
from tests.live import ENDLESS, JOBS, TILETUNE, environment, refusal
from tests.sweeping import RATE, SWEEPS, ended


def everything(service):
    return service.get(SWEEPS, limit=1), [job["id"] for job in service.get(JOBS, limit=1)["data"]]


@pytest.mark.parametrize(
    ("grid", "changes", "param", "words"),
    [
        ({RATE: [1e-3, -1]}, {}, f"grid.{RATE}", f"With {RATE}=-1: `{RATE}` is wrong"),
        ({"learning_rate": [1e-3]}, {}, "grid.learning_rate", f"Did you mean `{RATE}`?"),
        ({"model": ["local:gpt2", "local:absent"]}, {}, "grid.model", 'With model="local:absent"'),
        ({"seed": [0], "hyperparameters.sequence_length": [8, 999]}, {}, "grid.hyperparameters.sequence_length", "256"),
        ({"lora": [None, {"rank": 0}]}, {}, "grid.lora", "`lora.rank` is wrong"),
        ({"seed.x": [1]}, {}, "grid.seed.x", "`seed` is wrong"),
        ({"seed": [0]}, {"training_file": "file-absent"}, "job.training_file", "There is no file"),
        ({"seed": [0]}, {"data": {"validation_fraction": 0}}, "job.data.validation_fraction", "early_stopping needs"),
        ({"seed": list(range(51)), RATE: [1, 2]}, {}, "grid", "102 combinations, and the limit is 100"),
        ({"seed": list(range(100_000)), RATE: []}, {}, f"grid.{RATE}", "no value"),
        ({"seed": [1, 2, 1]}, {}, "grid.seed", "seed=1 twice"),
        ({"lora": [None], "lora.rank": [2]}, {}, "grid.lora.rank", "both lora and lora.rank"),
        ({"seed": 1}, {}, "grid", "list"),
        ({}, {}, "grid", "at least 1"),
    ],
)
def test_one_wrong_combination_makes_no_job(service, grid, changes, param, words):
    before, body = everything(service), {"job": service.body() | changes, "grid": grid, "early_stopping": True}
    error = refusal(service.http.post(SWEEPS, json=body), 400)
    assert error["param"] == param
    assert words in error["message"]
    assert everything(service) == before


def test_a_column_that_one_file_lacks_makes_no_job(service):
    tables = as_csv(tickets(30)), as_csv(tickets(9), ("text", "team"))
    train, other = (service.upload(table, "a.csv") for table in tables)
    before, job = everything(service), service.body(training_file=train)
    body = {"job": job, "grid": {"seed": [0, 1], "data.label_column": ["category", "team"]}}
    error = refusal(service.http.post(SWEEPS, json=body), 400)
    assert (error["param"], error["choices"]) == ("grid.data.label_column", ["text", "category"])
    assert error["message"].startswith('With seed=0, data.label_column="team": a.csv')
    body = {"job": job | {"validation_data": {"label_column": "category"}}, "grid": {"validation_file": [train, other]}}
    assert f'With validation_file="{other}"' in refusal(service.http.post(SWEEPS, json=body), 400)["message"]
    assert everything(service) == before


def test_the_command_ranks_two_tokenizers_by_their_scores_on_the_same_rows(service):
    command = [*TILETUNE, "sweep", tiny.ROOT / "examples/new_tickets.csv", "--grid", "model=local:gpt2,local:llama"]
    command += ["--set", "hyperparameters.max_steps=2", "--set", "sample_prompts=[]", "--url", service.url]
    printed = subprocess.check_output(command, env=environment(), text=True)
    sweep = service.get(SWEEPS, limit=1)["data"][0]
    first, second = sweep["ranking"]
    assert (sweep["ranked_by"], sweep["best_job"], second["rank"]) == ("accuracy", first["job"], 2)
    assert first["score"] >= second["score"]
    assert sweep["best_within_interval"] is True
    assert sweep["summary"] in printed
    assert first["fine_tuned_model"] in printed
    assert printed.index(first["job"]) < printed.index(second["job"])
    watch = [*TILETUNE, "watch", sweep["id"], "--json", "--url", service.url]
    assert json.loads(subprocess.check_output(watch, env=environment())) == sweep


def test_a_sweep_is_made_once_cancelled_and_deleted_with_its_jobs(service):
    body, key = {"job": service.body(ENDLESS), "grid": {"seed": [0, 1, 2]}}, {"Idempotency-Key": "sweep"}
    sweep = service.http.post(SWEEPS, json=body, headers=key).json()
    path = f"{SWEEPS}/{sweep['id']}"
    assert service.http.post(SWEEPS, json=body, headers=key).json()["jobs"] == sweep["jobs"]
    other = body | {"grid": {"seed": [0]}}
    assert refusal(service.http.post(SWEEPS, json=other, headers=key), 409)["code"] == "idempotency_key_reused"
    assert [job["seed"] for job in service.get(JOBS, sweep=sweep["id"])["data"]] == [2, 1, 0]
    service.until(sweep["jobs"][0], "running", step=1)
    assert refusal(service.http.delete(path), 409)["code"] == "sweep_running"

    service.post(f"{path}/cancel")
    sweep = ended(service, sweep)
    assert {sweep["status"], *(row["status"] for row in sweep["ranking"])} == {"cancelled"}
    assert (sweep["best_job"], sweep["summary"]) == (None, "No job succeeded.")
    assert service.post(f"{path}/cancel") == sweep

    assert service.http.delete(path).json() == {"id": sweep["id"], "object": "fine_tuning.sweep", "deleted": True}
    assert refusal(service.http.get(path), 404)["code"] == "sweep_not_found"
    assert not service.get(JOBS, sweep=sweep["id"])["data"]
    assert not (service.data_dir / "jobs" / sweep["jobs"][0]).exists()
