"""Aliases and comparisons, over HTTP and on the command line."""

import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.commands import run
from tests.evaluating import EVALUATIONS, as_csv, rows_of, tickets, until
from tests.live import ENDLESS, JOBS, TILETUNE, Service, refusal
from tiletune.app.models.switching import switch_warnings
from tiletune.engine.text.task import Columns, Task

ALIASES, SWEEPS = "/v1/aliases", "/v1/fine_tuning/sweeps"
ASKED = {"input": ["7: the gale"]}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("data")) as running:
        yield running


@pytest.fixture(scope="module")
def good(service):
    h = {"max_steps": 80, "batch_size": 16, "word_dropout": 0}
    return service.train(h, training_file=service.upload(as_csv(tickets(200)), "train.csv"))


@pytest.fixture(scope="module")
def poor(service):
    """Its model has taken one step, and lacks the label `sun`."""
    rows = [row for row in tickets(120) if row[1] != "sun"]
    return service.train({"max_steps": 1}, training_file=service.upload(as_csv(rows), "few.csv"))


def put(service, name, model):
    response = service.http.put(f"{ALIASES}/{name}", json={"model": model})
    assert response.status_code == 200, response.text
    return response.json()


def tiletune(service, *arguments, status=0):
    return run(*TILETUNE, *arguments, status=status, env=service.environment)


def test_an_alias_works_wherever_a_model_is_named_and_what_is_stored_is_its_model(service, good):
    model = good["fine_tuned_model"]
    assert put(service, "router", good["id"])["model"] == put(service, "copy", "router")["model"] == model
    assert put(service, "router", model)["history"] == []
    predictions = service.post("/v1/predictions", ASKED | {"model": "router"})
    assert predictions == service.post("/v1/predictions", ASKED | {"model": model})
    assert service.post("/v1/completions", {"model": "router", "prompt": "gale"})["model"] == model
    chat = {"model": "router", "messages": [{"role": "user", "content": "gale"}], "stream": True}
    first = service.http.post("/v1/chat/completions", json=chat).text.partition("\n")[0]
    assert json.loads(first.removeprefix("data: "))["model"] == model
    described = service.get("/v1/models/router")
    assert described == service.get(f"/v1/models/{model}") | {"id": "router", "kind": "alias", "alias_of": model}
    assert described in service.get("/v1/models")["data"]
    assert service.get("/v1/models", after="copy", limit=1)["data"] == [described]

    evaluation = service.post(EVALUATIONS, {"model": "router", "file": good["training_file"]})
    assert until(service, evaluation)["model"] == model
    body = service.body({"max_steps": 1}, model="router", training_file=good["training_file"])
    assert service.post("/v1/fine_tuning/previews", body)["settings"]["model"] == model
    assert service.until(service.post(JOBS, body)["id"], "succeeded")["model"] == model
    sweep = service.post(SWEEPS, {"job": body, "grid": {"seed": [1, 2]}})
    assert sweep["job"]["model"] == service.until(sweep["jobs"][0], "succeeded")["model"] == model
    service.until(sweep["jobs"][1], "succeeded")
    put(service, "copy", sweep["jobs"][1])
    assert "'copy'" in refusal(service.http.delete(f"{SWEEPS}/{sweep['id']}"), 409)["message"]
    assert service.job(sweep["jobs"][0])


@pytest.mark.parametrize("name", ["gpt2", "auto", "ftjob-1", "local:gpt2", "a/b", "a@b", "-a", "a" * 65])
def test_a_name_that_could_mean_something_else_is_refused(service, name):
    error = refusal(service.http.put(f"{ALIASES}/{name}", json={"model": "local:gpt2"}), 400)
    assert (error["code"], error["param"]) == ("invalid_alias", "name")


def test_a_checkpoint_can_be_named_once_its_job_prunes_no_more(service):
    job_id = service.submit(ENDLESS)
    service.pause_after(job_id, 2)
    checkpoint = service.get(f"{JOBS}/{job_id}/checkpoints")["data"][0]["fine_tuned_model_checkpoint"]
    assert refusal(service.http.put(f"{ALIASES}/early", json={"model": checkpoint}), 409)["code"] == "job_not_ended"
    assert refusal(service.http.get(f"{ALIASES}/early"), 404)["code"] == "alias_not_found"
    service.cancel(job_id)
    put(service, "early", checkpoint)
    assert service.post("/v1/completions", {"model": "early", "prompt": "a", "max_tokens": 1})["model"] == checkpoint
    assert refusal(service.http.delete(f"{JOBS}/{job_id}"), 409)["code"] == "job_in_use"
    assert "Deleted" in tiletune(service, "delete", "early")
    service.http.delete(f"{JOBS}/{job_id}").raise_for_status()


def test_rollbacks_walk_back_and_stop_at_a_model_that_is_gone(service, good, poor):
    shutil.copytree(service.data_dir / "models/gpt2", gone := service.data_dir / "models/gone")
    put(service, "walk", "local:gpt2")
    assert refusal(service.http.post(f"{ALIASES}/walk/rollback"), 409)["code"] == "no_earlier_model"
    assert put(service, "walk", "local:gone")["warnings"] == []
    assert "the one before is a base model" in put(service, "walk", good["id"])["warnings"][0]
    assert "Warning: This model lacks 1 label of the one before, and never gives: 'sun'" in tiletune(
        service, "alias", "walk", poor["id"]
    )
    shutil.rmtree(gone)
    service.kill(service.server)
    service.start()
    assert good["fine_tuned_model"] in tiletune(service, "alias", "walk")
    back = json.loads(tiletune(service, "alias", "walk", "--back", "--json"))
    assert (back["model"], back["previous_model"]) == (good["fine_tuned_model"], poor["fine_tuned_model"])
    message = refusal(service.http.post(f"{ALIASES}/walk/rollback"), 409)["message"]
    assert "local:gone, has been deleted" in message
    assert "move it to local:gpt2" in message
    assert good["fine_tuned_model"] in tiletune(service, "alias")


def test_other_input_columns_are_warned_of():
    one = Task(name="label", columns=Columns(text_column="text"))
    assert switch_warnings(one, one) == []
    (warning,) = switch_warnings(one, Task(name="label", columns=Columns(prompt_template="{subject}: {body}")))
    assert "takes the columns 'subject', 'body'" in warning


def test_under_load_each_request_is_answered_by_one_model_and_the_next_by_the_new_one(service, good, poor):
    models = [job["fine_tuned_model"] for job in (good, poor)]
    own = {model: service.post("/v1/predictions", ASKED | {"model": model}) for model in models}
    put(service, "busy", models[0])
    done = threading.Event()

    def ask():
        replies = []
        while not done.is_set():
            replies.append(service.post("/v1/predictions", ASKED | {"model": "busy"}))
        return replies

    with ThreadPoolExecutor(3) as threads:
        asking = [threads.submit(ask) for _ in range(3)]
        try:
            for model in models * 5:
                put(service, "busy", model)
                assert service.post("/v1/predictions", ASKED | {"model": "busy"})["model"] == model
        finally:
            done.set()
    replies = [reply for each in asking for reply in each.result()]
    assert {reply["model"] for reply in replies} == set(models)
    for reply in replies:
        assert reply["data"][0]["confidence"] == pytest.approx(own[reply["model"]]["data"][0]["confidence"], rel=1e-4)


def test_a_request_that_waits_for_a_job_which_is_then_deleted_gets_the_new_model(service, good):
    old = service.train({"max_steps": 1})
    put(service, "moving", old["id"])
    service.post("/v1/completions", {"model": good["fine_tuned_model"], "prompt": "gale"})
    (process := service.process("child.generation")).suspend()
    with ThreadPoolExecutor(1) as threads:
        asking = threads.submit(service.post, "/v1/completions", {"model": "moving", "prompt": "gale"})
        try:
            time.sleep(0.3)  # in which the request resolves the alias
            put(service, "moving", good["id"])
            service.http.delete(f"{JOBS}/{old['id']}").raise_for_status()
        finally:
            process.resume()
        assert asking.result()["model"] == good["fine_tuned_model"]
    assert service.get(f"{ALIASES}/moving")["history"][0]["deleted"]
    assert refusal(service.http.post(f"{ALIASES}/moving/rollback"), 409)["code"] == "earlier_model_deleted"


def test_compare_gives_the_rows_that_changed_and_refuses_what_has_no_meaning(service, good, poor, tmp_path):
    (file := tmp_path / "test.csv").write_bytes(as_csv(tickets(2) + tickets(80, seed=1, first=500)))
    put(service, "live", poor["id"])
    found = json.loads(tiletune(service, "compare", "live", good["id"], file, "--rows", 1000, "--json"))
    old, new = (service.get(f"{EVALUATIONS}/{found[name]}") for name in ("old_evaluation", "new_evaluation"))
    pairs = list(zip(rows_of(service, old), rows_of(service, new), strict=True))
    for change, right in (("fixed", True), ("broken", False)):
        rows = [b | {"old_predicted": a["predicted"]} for a, b in pairs if a["right"] != b["right"] == right]
        assert (found[change], found[f"{change}_rows"]) == (len(rows), rows)
        assert rows_of(service, new, limit=7, change=change, **{"with": old["id"]}) == rows
    assert found["difference"] == pytest.approx(new["scores"]["accuracy"] - old["scores"]["accuracy"])
    assert (found["verdict"], found["old_model"]) == ("better", poor["fine_tuned_model"])
    assert "new model's training file has 2 of these rows" in found["warnings"][-1]

    def refused(older, status=400):
        return refusal(service.http.get(f"{EVALUATIONS}/{new['id']}/comparison", params={"with": older}), status)[
            "code"
        ]

    other = service.post(EVALUATIONS, {"model": "live", "file": good["training_file"]})
    assert refused(until(service, other)["id"]) == "different_files"
    failed = service.post(EVALUATIONS, {"model": "live", "file": new["file"], "data": {"format": "xlsx"}})
    assert refused(until(service, failed, "failed")["id"], 409) == "evaluation_not_succeeded"
    assert refusal(service.http.get(f"{EVALUATIONS}/{new['id']}/rows?change=fixed"), 400)["param"] == "with"
    service.http.delete(f"/v1/files/{new['file']}").raise_for_status()
    assert refused(old["id"], 409) == "rows_deleted"

    printed = tiletune(service, "compare", good["id"], "live", file)
    assert f"It fixed {found['broken']} row" in printed
    assert all(words in printed for words in ("is worse than", "Labels that got worse", "First broken rows"))
    assert "Give two models" in tiletune(service, "compare", "live", poor["id"], file, status=1)
