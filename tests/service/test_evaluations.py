"""The routes under /v1/evaluations, and the commands that use them."""

import json
import re
import shutil

import pytest

from tests import tiny
from tests.evaluating import EVALUATIONS, as_csv, from_csv, rows_of, submit, tickets, until
from tests.live import ENDLESS, JOBS, Service, refusal, wait_for
from tests.service.test_cli import tiletune
from tests.service.test_privacy import holders
from tiletune.app.cli.client import Api
from tiletune.app.cli.evaluation_report import print_report
from tiletune.app.cli.evaluation_run import _reason_to_wait
from tiletune.app.cli.model_names import model_name
from tiletune.engine.errors import EngineError

TEST_ROWS = [*tickets(120)[:7], *tickets(143, seed=1, first=1000)]


@pytest.fixture(scope="module")
def trained(service, tmp_path_factory):
    """The folder that `tiletune train` saved, and what it printed."""
    root = tmp_path_factory.mktemp("trained")
    (root / "train.csv").write_bytes(as_csv(tickets(120)))
    options = "--model", "local:gpt2", "--max-steps", 40, "--batch-size", 8, "--learning-rate", 3e-3, "--seed", 0
    options += "--set", "sample_prompts=[]", "--output", root / "my router", "--url", service.url
    return root / "my router", tiletune("train", root / "train.csv", *options)


@pytest.fixture(scope="module")
def job(service, trained):
    return service.job(f"ftjob-{re.search('ft:.*:([0-9a-f]{24})', trained[1])[1]}")


@pytest.fixture(scope="module")
def model(job):
    return job["fine_tuned_model"]


@pytest.fixture(scope="module")
def scored(service, model):
    return until(service, submit(service, model, as_csv(TEST_ROWS)))


@pytest.fixture
def trainer(service):
    """The suspended process of a job that holds the turn, and so cannot make way. The job is cancelled afterwards."""
    job_id = service.until(service.submit(ENDLESS), step=1)["id"]
    process = service.process("worker.job_process")
    process.suspend()
    yield job_id, process
    service.cancel(job_id)


def test_the_scores_are_those_of_asking_the_model_again(service, model, scored):
    body = {"model": model, "prompt": [text for text, _ in TEST_ROWS[:60]], "temperature": 0}
    again = [choice["text"] for choice in service.post("/v1/completions", body)["choices"]]
    rows = rows_of(service, scored)
    assert [row["predicted"] for row in rows[:60]] == again
    assert [[row["prompt"], row["expected"]] for row in rows] == TEST_ROWS
    assert scored["progress"].items() >= {"rows": 150, "total_rows": 150}.items()
    accuracy = sum(row["predicted"] == row["expected"] for row in rows) / 150
    assert scored["interval"][0] < accuracy == scored["scores"]["accuracy"] < scored["interval"][1]
    assert sum(pair["rows"] for pair in scored["confusions"]) == round(150 * (1 - accuracy)) > 0
    assert (scored["task"], scored["data"]["label_column"], scored["rows_in_training"]) == ("label", "category", 7)
    assert "7 of the 150 rows" in scored["warnings"][-1]


def test_rows_come_in_pages_and_can_be_only_the_mistakes(service, scored):
    rows = rows_of(service, scored)
    assert [row["row"] for row in rows] == list(range(1, 151))
    assert rows_of(service, scored, limit=7) == rows
    assert rows_of(service, scored, limit=7, right=False) == [row for row in rows if not row["right"]]
    path = f"{EVALUATIONS}/{scored['id']}/rows"
    assert service.get(path, after=150) == {"object": "list", "data": [], "has_more": False}
    assert refusal(service.http.get(path, params={"after": "x"}), 400)["code"] == "invalid_cursor"


def test_a_file_without_answers_gets_predictions_as_a_csv_with_no_formula(service, model):
    header = ["=sum", "text ", "Prediction"]
    rows = [["-5", "=1+1", "@x"], ["-1.5e3", 'a "gale",\r\né', "+44 20"], ["7", "", "-A1"]]
    evaluation = until(service, submit(service, model, as_csv(rows, header, ";")))
    assert (evaluation["scores"], evaluation["interval"], evaluation["rows_in_training"]) == (None, None, None)
    assert "1 skipped" in evaluation["warnings"][-1]
    lines = from_csv(service.http.get(f"{EVALUATIONS}/{evaluation['id']}/rows", params={"format": "csv"}).content)
    assert [line[:3] for line in lines] == [
        ["'=sum", "text ", "Prediction"],
        ["-5", "'=1+1", "@x"],
        ["-1.5e3", 'a "gale",\r\né', "+44 20"],
        ["7", "", "'-A1"],
    ]
    first = rows_of(service, evaluation)[0]
    assert (lines[0][3:], lines[3][3:]) == (["prediction_2", "confidence_2"], ["", ""])
    assert (lines[1][3], float(lines[1][4])) == (first["predicted"], round(first["confidence"], 6))


def test_a_base_model_takes_its_task_from_the_file(service, capsys):
    labels = until(service, submit(service, "local:gpt2", as_csv(TEST_ROWS[:40])))
    assert (labels["task"], labels["rows_in_training"], len(labels["labels"])) == ("label", None, 3)
    pairs = [[f"order {n}", json.dumps({"id": n, "paid": n > 1})] for n in range(4)]
    objects = until(service, submit(service, "local:llama", as_csv(pairs, ("prompt", "completion"))))
    assert (objects["task"], {field["field"] for field in objects["fields"]}) == ("json", {"id", "paid"})
    print_report(
        objects
        | {"fields": [{"field": name, "rows": 4, "accuracy": share} for name, share in (("id", 0.75), ("paid", 0.25))]},
        [],
    )
    table = capsys.readouterr().out.partition("Fields, weakest first")[2]
    assert table.split()[:9] == ["Field", "Rows", "Right", "paid", "4", "25.0%", "id", "4", "75.0%"]
    text = until(service, submit(service, "local:llama", tiny.SAMPLE.read_bytes(), "sample.txt"))
    assert (text["task"], list(text["scores"]), text["interval"]) == ("text", ["loss", "perplexity"], None)


def test_a_bad_request_is_refused_and_a_bad_file_fails(service, model, scored):
    def refused(status=400, **fields):
        error = refusal(service.http.post(EVALUATIONS, json={"model": model, "file": scored["file"]} | fields), status)
        return error["code"], error["param"]

    assert refused(file="file-none") == ("file_not_found", "file")
    assert refused(model="local:none") == ("model_not_found", "model")
    assert refused(model=f"{model}:ckpt-step-999")[0] == "checkpoint_not_found"
    assert refused(data={"lable_column": "a"}) == ("unknown_field", "data.lable_column")
    assert refused(data={"text_column": "category"}) == ("invalid_value", "data")
    assert refused(data={"max_examples": 5}) == ("invalid_setting", "data.max_examples")
    assert refusal(service.http.get(f"{EVALUATIONS}/eval-none"), 404)["code"] == "evaluation_not_found"
    failed = until(service, submit(service, model, as_csv(TEST_ROWS) + b'"open,quote\n'), "failed")
    assert "test.csv, row 152" in failed["error"]["message"]
    assert (failed["error"]["param"], failed["progress"]["rows"], failed["resumable"]) == ("file", 0, False)
    for verb in ("cancel", "resume"):
        assert refusal(service.http.post(f"{EVALUATIONS}/{failed['id']}/{verb}"), 409)["code"] == "evaluation_ended"


def test_evaluations_go_before_running_jobs_and_waiting_ones(service, job, model, trainer):
    (running, process), waiting = trainer, service.submit()
    file_id = service.upload(as_csv(TEST_ROWS[:3], ("body", "team")), "other.csv")
    body, key = {"model": model, "file": file_id, "data": {"prompt_column": "body"}}, {"idempotency-key": "once"}
    evaluation = service.http.post(EVALUATIONS, json=body, headers=key).json()
    assert (evaluation["data"]["text_column"], evaluation["data"]["label_column"]) == ("body", "category")
    assert service.http.post(EVALUATIONS, json=body, headers=key).json() == evaluation
    refusal(service.http.post(EVALUATIONS, json=body | {"data": {}}, headers=key), 409)
    assert service.get(EVALUATIONS, model=model, status="queued", file=file_id)["data"] == [evaluation]
    assert service.get(EVALUATIONS, model="gpt2")["data"] == []
    for path in (f"/v1/files/{file_id}", f"{JOBS}/{job['id']}"):
        assert evaluation["id"] in refusal(service.http.delete(path), 409)["message"]
    refusal(service.http.get(f"{EVALUATIONS}/{evaluation['id']}/rows", params={"format": "csv"}), 409)
    assert "a job to save and make way" in _reason_to_wait(Api(service.url, None), evaluation)
    process.resume()
    assert until(service, evaluation)["scored_rows"] == 3
    wait_for(lambda: service.job(running)["progress"]["starts"] == 2)
    assert "Made way for an evaluation. The job goes on from its last checkpoint." in service.messages(running)
    assert service.job(waiting)["progress"]["starts"] == 0
    service.cancel(waiting)


def test_a_job_that_makes_way_ends_on_the_same_bits_and_its_pruned_checkpoint_is_still_evaluated(service):
    body = service.body({"max_steps": 150}, checkpoint_every=5, lora={}, data={"validation_fraction": 0})
    expected = service.outcome(service.until(service.post(JOBS, body)["id"], "succeeded")["id"])
    job_id, file_id = service.post(JOBS, body)["id"], service.upload(b"Wind and rain.")
    service.until(job_id, step=12)
    (process := service.process("worker.job_process")).suspend()
    (checkpoint,) = service.get(f"{JOBS}/{job_id}/checkpoints", limit=1)["data"]
    name = checkpoint["fine_tuned_model_checkpoint"]
    first, second = (service.post(EVALUATIONS, {"model": name, "file": file_id}) for _ in range(2))
    service.post(f"{EVALUATIONS}/{second['id']}/cancel")
    process.resume()
    assert service.until(job_id, "succeeded")["progress"]["starts"] == 2
    assert service.outcome(job_id) == expected
    refusal(service.http.get(f"{JOBS}/{job_id}/download", params={"checkpoint": checkpoint["step_number"]}), 404)
    service.post(f"{EVALUATIONS}/{second['id']}/resume")
    last = service.post(EVALUATIONS, {"model": service.job(job_id)["fine_tuned_model"], "file": file_id})
    assert until(service, first)["scores"] == until(service, second)["scores"] != until(service, last)["scores"]
    wait_for(lambda: not list(service.data_dir.glob("jobs/*/held-*")))


def test_deleting_an_evaluation_or_its_file_leaves_no_text(service, model):
    content = as_csv([["Timbuktu", "Timbuktu", "1"], ["rain", "rain", "2"]], ("text", "category", "Timbuktu id"))
    first = until(service, submit(service, model, content, "Timbuktu.csv", data={"system": "Timbuktu"}))
    assert holders(service, b"Timbuktu")
    assert service.http.delete(f"/v1/files/{first['file']}").json()["deleted"]
    assert holders(service, b"Timbuktu") == []
    assert service.get(f"{EVALUATIONS}/{first['id']}")["scores"] == first["scores"]
    assert refusal(service.http.get(f"{EVALUATIONS}/{first['id']}/rows"), 409)["code"] == "rows_deleted"

    second = until(service, submit(service, model, content))
    assert service.http.delete(f"{EVALUATIONS}/{second['id']}").json()["deleted"]
    assert holders(service, b"Timbuktu") == [second["file"]]


def test_eval_takes_a_saved_folder_and_uploads_a_file_once(service, trained, job, scored, tmp_path):
    url, file = ("--url", service.url), tmp_path / "held out.csv"
    file.write_bytes(as_csv(TEST_ROWS))
    assert f"tiletune eval '{trained[0]}' FILE --url {service.url}\n" in trained[1]
    assert f"tiletune predict '{trained[0]}' FILE --output OUT.csv --url {service.url}\n" in trained[1]
    printed = tiletune("eval", trained[0], file, *url)
    mistake = rows_of(service, scored, right=False)[0]
    low, high = scored["interval"]
    for words in (
        f"{job['fine_tuned_model']}: scores measured on 150 rows",
        f"Accuracy: {scored['scores']['accuracy']:.1%} (95% interval: {low:.1%} to {high:.1%})",
        f"commonest label: {scored['majority_score']:.1%}",
        "Most confused labels",
        f"At row {mistake['row'] + 1}: {mistake['prompt']}",
        "Warning: 7 of the 150 rows",
    ):
        assert words in printed
    again = tiletune("eval", job["id"], file, *url, "--json")
    assert (again["scores"], again["mistakes"][0]) == (scored["scores"], mistake)
    assert [each["filename"] for each in service.get("/v1/files")["data"]].count(file.name) == 1
    assert [each["id"] for each in service.get(EVALUATIONS, file=again["file"])["data"]] == [again["id"]]


def test_a_name_outranks_a_folder_that_is_called_the_same(service, trained, job, model, tmp_path, monkeypatch):
    api = Api(service.url, None)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gpt2").symlink_to(trained[0])
    assert (model_name(api, "gpt2"), model_name(api, "./gpt2")) == ("gpt2", model)
    for name in ("distilgpt2", job["id"]):
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text("{}")
    assert (model_name(api, "distilgpt2"), model_name(api, job["id"])) == ("distilgpt2", model)
    with pytest.raises(EngineError, match="does not hold the model"):
        model_name(api, "./distilgpt2")


def test_a_folder_names_its_job_by_its_record_or_else_by_its_card(service, trained, model, tmp_path):
    api, record = Api(service.url, None), tmp_path / "tiletune_export.json"
    shutil.copytree(trained[0], tmp_path, dirs_exist_ok=True)
    assert model_name(api, str(tmp_path)) == model
    record.write_text('{"format_version": 2}')
    with pytest.raises(EngineError, match="a newer tiletune wrote it"):
        model_name(api, str(tmp_path))
    record.unlink()  # release 0.1.0 wrote none
    (tmp_path / "README.md").write_text(re.sub(r"\| Task .*\n", "", (trained[0] / "README.md").read_text()))
    assert model_name(api, str(tmp_path)) == model


def test_predict_starts_its_own_service_which_leaves_the_jobs_alone(tmp_path):
    with Service(tmp_path / "data", "--no-worker") as service:
        job_id = service.submit(ENDLESS)
        records = [
            {"id": 1, "text": "=wind", "category": "a", "tags": ["x", {"y": 1.5}], "zip": "01234"},
            {"id": "2", "text": "rain", "category": "b", "tags": None},
        ]
        (file := tmp_path / "in.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        arguments = "local:gpt2", file, "--set", "data.label_column=category", "--data-dir", service.data_dir
        tiletune("predict", *arguments, "--output", tmp_path / "out.jsonl")
        written = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
        assert all(record.pop("prediction") in "ab" and 0.5 <= record.pop("confidence") <= 1 for record in written)
        assert written == records
        assert service.job(job_id)["status"] == "validating_files"
