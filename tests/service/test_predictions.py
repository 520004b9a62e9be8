"""/v1/predictions, and `min_precision` from a job to its model's files."""

import io
import json
import math
import subprocess

import arro3.io
import openpyxl
import pytest

from tests import tiny
from tests.evaluating import EVALUATIONS, as_csv, from_csv, rows_of, submit, tickets, until
from tests.live import JOBS, TILETUNE, refusal
from tests.runs import jsonl
from tiletune.engine.data.detection.matching import matched
from tiletune.engine.data.items import Findings
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.reading import Source
from tiletune.engine.tasks.registry import type_of
from tiletune.engine.text.task import Task

PREDICTIONS, COMPLETIONS, CHAT = "/v1/predictions", "/v1/completions", "/v1/chat/completions"
WANTED = 0.8
# Half of the texts give their label away, and the others say nothing of it.
ROWS = [[f"{at}: {'my lamp' if at % 2 else label}", label] for at, (_, label) in enumerate(tickets(332))]
TRAINING, NEW = ROWS[:150] + ROWS[182:], ROWS[150:182]
TEXTS = [text for text, _ in NEW]


@pytest.fixture(scope="module")
def job(service):
    if not (folder := service.data_dir / "models/bert").exists():
        tiny.write_model(folder, "bert")
    body = {"model": "local:bert", "training_file": service.upload(as_csv(TRAINING), "train.csv")}
    return service.until(service.post(JOBS, body | {"min_precision": WANTED})["id"], "succeeded")


@pytest.fixture(scope="module")
def evaluation(service, job):
    return until(service, submit(service, job["id"], as_csv([*NEW, ["", "sun"]])))


def predict(service, model, inputs, **fields):
    return service.post(PREDICTIONS, {"model": model, "input": inputs, **fields})


def test_a_job_says_what_its_model_would_answer(service, job):
    promised = job["results"]["threshold"]
    assert job["min_precision"] == promised["min_precision"] == WANTED < promised["precision"]
    assert any(f"answers {promised['coverage']:.1%} of rows" in message for message in service.messages(job["id"]))
    assert json.loads(service.download(job["id"]).read("tiletune_task.json"))["min_precision"] == WANTED


def test_predictions_are_those_of_an_evaluation(service, job, evaluation):
    reply, rows = predict(service, job["id"], [*TEXTS, ""]), rows_of(service, evaluation)
    assert reply["model"] == evaluation["model"] == job["fine_tuned_model"]
    assert reply["threshold"] == evaluation["threshold"] == job["results"]["threshold"]["threshold"]
    assert reply["min_precision"] == evaluation["min_precision"] == WANTED
    for each, row in zip(reply["data"], rows, strict=True):
        assert (each["prediction"] or "", each["confidence"]) == (row["predicted"], row["confidence"])
        assert each["needs_review"] == row["needs_review"] == ((row["confidence"] or 0) < reply["threshold"])
    passed = [row["right"] for row in rows if not row["needs_review"]]
    assert 0 < len(passed) < len(NEW)
    assert (evaluation["coverage"], evaluation["precision"]) == (len(passed) / len(rows), sum(passed) / len(passed))


def test_an_input_that_cannot_be_read_fails_alone(service, job):
    inputs = [" ", TEXTS[0], None, {"Text": TEXTS[0], "id": 1}, 7, {"id": 1, "note": "a"}, {"text": ""}, ["a"]]
    data = predict(service, job["id"], inputs)["data"]
    assert [each["index"] for each in data] == list(range(8))
    assert data[1] == data[3] | {"index": 1} and data[1]["probabilities"][data[1]["prediction"]] > 0
    failed = {each["error"]["param"]: each for each in data if each["error"]}
    assert list(failed) == [f"input.{index}" for index in (0, 2, 4, 5, 6, 7)]
    assert all(each["prediction"] is None and each["needs_review"] for each in failed.values())
    assert predict(service, job["id"], [""])["data"][0]["error"]["code"] == "blank_input"
    assert predict(service, job["id"], [])["data"] == []


@pytest.mark.parametrize(("wanted", "cause"), [(0.999, "only 300 rows"), (0.99, "wrong too often")])
def test_a_precision_that_cannot_be_promised_sends_every_row_to_review(service, job, wanted, cause):
    reply = predict(service, job["id"], TEXTS, min_precision=wanted)
    assert all(each["needs_review"] for each in reply["data"]) and reply["threshold"] is None
    assert cause in reply["warnings"][0]
    scored = until(service, submit(service, job["id"], as_csv(NEW), min_precision=wanted))
    assert (scored["coverage"], scored["precision"], scored["warnings"]) == (0, None, reply["warnings"])


def test_every_format_says_which_rows_need_review(service, job, evaluation):
    def file(of, file_format):
        return service.http.get(f"{EVALUATIONS}/{of['id']}/file", params={"format": file_format}).content

    def columns(of):
        yield arro3.io.read_parquet(io.BytesIO(file(of, "parquet"))).read_all().columns[-1].to_pylist()
        yield [line[-1] for line in openpyxl.load_workbook(io.BytesIO(file(of, "xlsx"))).active.values][1:]

    marks, lines = [row["needs_review"] for row in rows_of(service, evaluation)], from_csv(file(evaluation, "csv"))
    assert [line[-1] for line in lines] == ["needs_review", *map(json.dumps, marks)]
    assert [json.loads(line)["needs_review"] for line in file(evaluation, "jsonl").splitlines()] == marks
    assert list(columns(evaluation)) == [marks, marks]
    for own, place in (("parquet", 0), ("xlsx", 1)):  # which are extended, and not written anew
        again = until(service, submit(service, job["id"], file(evaluation, own), f"again.{own}"))
        assert list(columns(again))[place] == marks
        assert from_csv(file(again, "csv").removeprefix(b"\xef\xbb\xbf"))[0][-1] == "needs_review_2"


def test_a_column_that_predict_wrote_is_not_taken_for_the_answers(tmp_path):
    header = ("text", "prediction", "confidence", "needs_review")
    (path := tmp_path / "a.csv").write_bytes(
        as_csv([[text, "true", 0.5, at % 2] for at, text in enumerate(TEXTS)], header)
    )
    task, options = Task(name="label", labels=("0", "1")), DataOptions(text_column="text", label_column="urgent")
    assert matched(Source(path, "a.csv"), options, task, type_of(task), Findings()).label_column == "urgent"


def test_rows_that_are_too_many_to_keep_are_read_again(service, job, evaluation):
    wide = as_csv([[*row, *["x" * 130_000] * 17] for row in NEW], ["text", "category", *"abcdefghijklmnopq"])
    again = until(service, submit(service, job["id"], wide))
    assert again["scores"] == evaluation["scores"]


def test_an_encoder_answers_the_generation_routes(service, job):
    body, expected = {"model": job["fine_tuned_model"], "n": 2}, predict(service, job["id"], TEXTS[:2])["data"]
    choices = service.post(COMPLETIONS, body | {"prompt": TEXTS[:2], "logprobs": 2})["choices"]
    for index, choice in enumerate(choices):
        own = expected[index // 2]
        assert (choice["index"], choice["label_probabilities"]) == (index, own["probabilities"])
        assert math.exp(*choice["logprobs"]["token_logprobs"]) == pytest.approx(own["confidence"])
    asked = body | {"messages": [{"role": "user", "content": TEXTS[0]}], "stream": True}
    *events, done = service.http.post(CHAT, json=asked).text.strip().split("\n\n")
    deltas = [json.loads(event.removeprefix("data: "))["choices"][0]["delta"] for event in events]
    assert (len(choices), done) == (4, "data: [DONE]")
    assert deltas == [{"role": "assistant", "content": expected[0]["prediction"]}] * 2


@pytest.mark.parametrize("task", ["label", "json", "reply"])
def test_a_causal_model_predicts_what_it_is_scored_on(service, task):
    answers = {"label": ["oven", "van"], "json": ['{"late": true}', '{"late": false}'], "reply": ["Soon.", "No."]}
    rows = [{"question": f"Loaf {at}?", "context": f"Shelf {at}", "answer": answers[task][at % 2]} for at in range(12)]
    fields = {"model": "local:llama", "training_file": service.upload(jsonl(rows).encode(), "rows.jsonl"), "task": task}
    data = {"prompt_template": "{question} At {context}", "completion_column": "answer", "validation_fraction": 0}
    own = service.train({"sequence_length": 96, "max_steps": 30, "learning_rate": 0.01}, data=data, **fields)
    scored = rows_of(service, until(service, submit(service, own["id"], jsonl(rows[:2]).encode(), "new.jsonl")))
    long = rows[0] | {"context": "Where? " * 300}
    *given, lacking, too_long = predict(service, own["id"], [*rows[:2], {"question": "a"}, long])["data"]
    for each, row in zip(given, scored, strict=True):
        assert each["prediction"] == (json.loads(row["predicted"]) if task == "json" else row["predicted"])
        assert (each["confidence"], each["needs_review"]) == (row["confidence"], None)
    assert lacking["error"]["code"] == "missing_columns"
    assert (too_long["error"] or {}).get("code") == (None if task == "label" else "context_length_exceeded")

    asked, cause = {"model": own["id"], "min_precision": 0.9}, "no calibration" if task == "label" else "of labels"
    for path, rest in ((PREDICTIONS, {"input": ["a"]}), (EVALUATIONS, {"file": fields["training_file"]})):
        assert cause in refusal(service.http.post(path, json=asked | rest), 400)["message"]


def test_refusals_name_their_field(service, job):
    def refused(status, **fields):
        body = {"model": job["id"], "input": ["a"]} | fields
        return refusal(service.http.post(PREDICTIONS, json=body), status)["param"]

    assert refused(400, input=["a"] * 2049) == "input"
    assert refused(400, min_precision=1) == refused(400, min_precision=0) == "min_precision"
    assert refused(404, model="ftjob-none") == refused(400, model="local:bert") == "model"
    asked = service.http.post(JOBS, json=service.body(task="text", min_precision=0.9))
    assert refusal(asked, 400)["param"] == "min_precision"
    none_scored = {"training_file": job["training_file"], "data": {"validation_fraction": 0}, "min_precision": 0.9}
    assert "holds none out" in service.until(service.submit(**none_scored), "failed")["error"]["message"]


def test_the_commands_take_a_precision(service, tmp_path, job):
    def tiletune(*arguments):
        command = [*TILETUNE, *map(str, arguments), "--min-precision", "0.75", "--url", service.url]
        return subprocess.run(command, env=service.environment, capture_output=True, text=True, check=True).stdout

    (file := tmp_path / "train.csv").write_bytes(as_csv(TRAINING))
    assert "To be right 75% of the time" in tiletune("train", file, "--model", "local:bert", "-o", tmp_path / "model")
    (new := tmp_path / "new.csv").write_bytes(as_csv([[text] for text in TEXTS], ["text"]))
    assert "At a min_precision of 75%" in tiletune("predict", job["id"], new, "-o", tmp_path / "out.csv")
    assert from_csv((tmp_path / "out.csv").read_bytes())[0] == ["text", "prediction", "confidence", "needs_review"]
