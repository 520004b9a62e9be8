"""Tags, a number, spans and search, from a saved folder and from a service's job to an answered file."""

import json
import pickle
import random
import zipfile

import numpy as np
import openpyxl
import pytest
from openpyxl.comments import Comment

import tiletune
from tests.evaluating import as_csv, from_csv, submit, until
from tests.released.records import local_copy
from tests.service.test_cli import tiletune as command
from tiletune.app.cli.comparison_report import print_comparison
from tiletune.app.cli.evaluation_report import print_report
from tiletune.app.library.comparing import answers_of, compared

NAMES, WEATHER = ["Anna", "Bjorn", "Quincy"], ["rain", "sun", "wind", "snow"]
PASSAGES = [f"Here is all about the {word}." for word in WEATHER]


def rows_of(task, count=80, seed=0):
    chance, rows = random.Random(seed), []
    for number in range(count):
        name, words = chance.choice(NAMES), chance.sample(WEATHER, 2)
        answers = {
            "tags": words,
            "number": WEATHER.index(words[0]) - 2 + round(chance.random(), 2),
            "spans": [{"start": 5, "end": 5 + len(name), "label": "person"}],
            "search": PASSAGES[WEATHER.index(words[0])],
        }
        rows.append({"text": f"tell {name} of {words[0]}, then {words[1]} {seed}{number}", "answer": answers[task]})
    return rows


@pytest.fixture(scope="session")
def trained(bert, tmp_path_factory):
    root = tmp_path_factory.mktemp("tasks")

    def train(task):
        search = {"prompt_column": "text", "completion_column": "answer"}
        columns = search if task == "search" else {"text_column": "text", "label_column": "answer"}
        tiletune.train(rows_of(task), output=root / task, model=bert, task=task, max_steps=2, **columns)
        return root / task

    return train


@pytest.fixture
def queries(tmp_path):
    (tmp_path / "passages.csv").write_bytes(as_csv(list(enumerate(PASSAGES)), ("id", "passage")))
    (tmp_path / "queries.csv").write_bytes(as_csv([[PASSAGES[2]], ["what of the sun"]], ["text"]))
    return tmp_path / "queries.csv"


@pytest.mark.parametrize(
    ("task", "title", "words"),
    [
        ("tags", "Micro F1", "Weakest tags"),
        ("number", "Correlation", "always giving the mean"),
        ("spans", "Span F1", '"Anna" [person]'),
        ("search", "Recall at 1", "(ranked "),
    ],
)
def test_scores_and_mistakes_are_put_into_words(trained, task, title, words, capsys):
    model, rows = tiletune.load(trained(task)), rows_of(task, 30, seed=1)
    if task == "spans":
        rows.insert(0, {"text": "Anna", "answer": [{"start": 0, "end": 4, "label": "person"}]})
        rows.insert(0, {"text": "tell Anna of rain", "answer": []})
    evaluation = model.evaluate(rows).model_dump(mode="json")
    print_report(evaluation, evaluation["mistakes"])
    print_comparison(compared(*[answers_of(model.asker(), rows, {})] * 2, 5))
    printed = capsys.readouterr().out
    scores = [line for line in printed.splitlines() if line.startswith((f"{title}:", "Old:"))]
    assert ["%" in line.partition("(")[0] for line in scores] == [task != "number"] * 2
    assert words in printed
    assert '["' not in printed
    assert '"start"' not in printed


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "jsonl"])
@pytest.mark.parametrize(("task", "score"), [("tags", "exact_match"), ("spans", "exact_match"), ("number", "pearson")])
def test_an_answered_file_reads_back_as_the_same_answers(trained, task, score, suffix, tmp_path):
    model, output = tiletune.load(trained(task)), tmp_path / f"out.{suffix}"
    (tmp_path / "new.csv").write_bytes(as_csv([[row["text"]] for row in rows_of(task, 20, seed=2)], ["text"]))
    model.predict_file(tmp_path / "new.csv", output)
    assert model.evaluate(output, label_column="prediction").scores[score] == pytest.approx(1)


def test_a_redacted_workbook_holds_no_name_anywhere(trained, service, tmp_path):
    book = openpyxl.Workbook()
    for row in (["text", "note"], ["tell Quincy of rain, then sun 7", "QUINCY rang"], [None, "Quincy again"]):
        book.active.append(row)
    book.active["A2"].comment = Comment("Quincy", "Quincy")
    book.create_sheet("People").append(["Quincy"])
    book.save(tmp_path / "in.xlsx")
    folder, options = trained("spans"), ["--set", "data.sheet=Sheet", "--redact", "-o", tmp_path / "out.xlsx"]
    name = local_copy(service, folder)
    assert "the redaction missed" in command("predict", folder, tmp_path / "in.xlsx", *options)
    served = until(
        service, submit(service, name, (tmp_path / "in.xlsx").read_bytes(), "in.xlsx", data={"sheet": "Sheet"})
    )
    (tmp_path / "served.xlsx").write_bytes(service.http.get(f"/v1/evaluations/{served['id']}/file?redact=true").content)
    with pytest.warns(UserWarning, match="redaction missed"):
        wanted = tiletune.load(folder).predict("tell Quincy of rain, then sun 7", redact=True)[0].redacted
    for output in (tmp_path / "out.xlsx", tmp_path / "served.xlsx"):
        with zipfile.ZipFile(output) as parts:
            assert not any(b"quincy" in parts.read(part).lower() for part in parts.namelist())
        assert list(openpyxl.load_workbook(output).active.values)[1][:3] == (wanted, "[person] rang", wanted)


def test_only_spans_are_redacted(router, service, queries, tmp_path):
    with pytest.raises(tiletune.EngineError, match="'spans' can redact"):
        tiletune.load(router).predict_file(queries, tmp_path / "out.csv", redact=True)
    served = until(service, submit(service, local_copy(service, router), queries.read_bytes()))
    refusal = service.http.get(f"/v1/evaluations/{served['id']}/file?redact=true")
    assert (refusal.status_code, refusal.json()["error"]["param"]) == (400, "redact")


def test_any_encoder_searches_a_file_of_passages(trained, bert, router, queries, tmp_path):
    passages, output = tmp_path / "passages.csv", tmp_path / "out.csv"
    for folder in (bert, router, trained("search")):
        model = tiletune.load(folder)
        model.predict_file(queries, output, passages=passages)
        _, same, other = from_csv(output.read_bytes())
        assert (same[1], float(same[2])) == (PASSAGES[2], pytest.approx(1, abs=1e-2))
        assert other[1:9:2] == [found.text for found in model.predict(other[0], passages=PASSAGES)[0].passages]
    scores = model.evaluate([{"text": each, "answer": each} for each in PASSAGES[:2]], passages=PASSAGES[1:]).scores
    assert scores["recall_at_1"] == 0.5
    with pytest.raises(tiletune.EngineError, match=r"has no passages to search.*--passages"):
        model.predict_file(queries, output)
    with pytest.raises(tiletune.EngineError, match="has no column 'pasage'"):
        model.predict_file(queries, output, passages=passages, passage_column="pasage")
    with pytest.raises(tiletune.EngineError, match="never written over"):
        model.predict_file(queries, passages, passages=passages)


def test_a_job_of_a_service_is_trained_listed_and_searched(bert, service, queries, tmp_path):
    url, base = ["--url", service.url], local_copy(service, bert)
    printed = {}
    for task in ("number", "search"):
        (file := tmp_path / f"{task}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows_of(task, 120)))
        columns = ["--completion-column", "answer", "--prompt-column", "text"] if task == "search" else []
        options = ["--model", base, "--task", task, "--max-steps", 2, "-o", tmp_path / task, *columns]
        printed[task] = command("train", file, *options, *url)
    assert "always giving the mean is off by" in printed["number"]
    assert "intervals held" in printed["number"]
    assert "The base model: " in printed["search"]
    assert "head" not in printed["search"]
    assert " correlation" in command("list", *url)
    job = service.get("/v1/fine_tuning/jobs")["data"][0]
    assert service.get(f"/v1/models/{job['id']}")["template"] is None
    for place, where in enumerate((url, ["--data-dir", service.data_dir])):
        output = tmp_path / f"{place}.csv"
        command("predict", job["id"], queries, "--passages", tmp_path / "passages.csv", "-o", output, *where)
        assert from_csv(output.read_bytes())[1][1] == PASSAGES[2]


def test_embed_gives_the_services_vectors(router, service):
    served = service.post("/v1/embeddings", {"model": local_copy(service, router), "input": PASSAGES, "dimensions": 8})
    own = tiletune.load(router).embed(PASSAGES, dimensions=8)
    np.testing.assert_array_equal(own, np.float32([each["embedding"] for each in served["data"]]))
    np.testing.assert_allclose(np.linalg.norm(own, axis=1), 1, rtol=1e-5)


def test_a_pickled_model_loads_again_from_its_folder(router, tmp_path, monkeypatch):
    monkeypatch.chdir(router.parent)
    pickled = pickle.dumps(model := tiletune.load("router"))
    monkeypatch.chdir(tmp_path)
    assert len(pickled) < 1000
    assert pickle.loads(pickled).predict(PASSAGES) == model.predict(PASSAGES)
