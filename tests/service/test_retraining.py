"""Runs the commands of docs/retraining.md as they stand on the page, and those that take a folder of no job's."""

import re
import shlex

import tiletune
from tests import tiny
from tests.evaluating import as_csv, from_csv, tickets
from tests.service.test_cli import tiletune as command


def test_the_manuals_commands_go_from_one_model_to_the_next_and_back(own_service, tmp_path, monkeypatch):
    tiny.write_model(own_service.data_dir / "models/bert", "bert")
    monkeypatch.chdir(tmp_path)
    files = {
        "jan": [row for row in tickets(60) if row[1] != "sun"],
        "feb": tickets(90, 1, 100),
        "test": tickets(200, 2, 200),
    }
    for name, rows in files.items():
        (tmp_path / f"{name}.csv").write_bytes(as_csv(rows))
    (tmp_path / "inbox.csv").write_text("text\n1: the sun\n")
    page = (tiny.ROOT / "docs/retraining.md").read_text(encoding="utf-8")
    printed, answering = [], []
    for line in re.findall(r"^tiletune (.*)$", page, re.MULTILINE):
        base = ["--model", "local:bert"] * line.startswith("train")
        printed.append(command(*shlex.split(line), *base, TILETUNE_DATA_DIR=str(own_service.data_dir)))
        if line.startswith("alias"):
            answering.append(own_service.post("/v1/predictions", {"model": "router", "input": ["rain"]})["model"])
    january, february = (tiletune.load(f"router-{month}").name for month in ("jan", "feb"))
    assert answering == [january, february, january, january]
    assert "The new model is better than the old one" in printed[3] and "training file" not in printed[3]
    (own,) = tiletune.load("router-feb").predict("1: the sun")
    assert from_csv((tmp_path / "routed.csv").read_bytes())[1][1:] == [own.prediction, str(round(own.confidence, 6))]
    assert "sun" in printed[6]  # which January's model lacks

    alone = command(
        "compare", "router-jan", "router-feb", "test.csv", "--json", TILETUNE_DATA_DIR=str(tmp_path / "none")
    )
    served = command("compare", "router-jan", "router-feb", "test.csv", "--json", "--url", own_service.url)
    assert {name: served[name] for name in alone} == alone | {"warnings": []}
    assert "It is not known whether the old model trained on these rows" in alone["warnings"][0]
    assert not (tmp_path / "none").exists()

    (tmp_path / "router-feb").rename("router")
    assert "is a folder here, and also an alias" in command(
        "eval", "router", "test.csv", "--url", own_service.url, status=1
    )
    command("download", "router", "--output", "copy", "--url", own_service.url)


def test_a_folder_that_python_saved_is_copied_once_to_be_named_and_trained_further(own_service, tmp_path):
    (file := tmp_path / "train.csv").write_bytes(as_csv(tickets(60)))
    model = tiletune.train(file, output=tmp_path / "my router", model=tiny.write_model(tmp_path / "bert", "bert"))
    (tmp_path / "my router/notes.txt").write_text("private")
    assert "Copy it into" in command(
        "alias",
        "router",
        tmp_path / "my router",
        "--url",
        own_service.url,
        status=1,
        TILETUNE_DATA_DIR=str(tmp_path / "none"),
    )
    data = "--data-dir", own_service.data_dir
    name = command("alias", "router", tmp_path / "my router", *data, "--json")["model"]
    answer = own_service.post("/v1/predictions", {"model": "router", "input": ["the rain"]})["data"][0]
    assert answer["confidence"] == model.predict("the rain")[0].confidence
    assert tiletune.load("router", data_dir=own_service.data_dir).name == name
    job = command("train", file, "--model", tmp_path / "my router", "--output", tmp_path / "next", *data, "--json")
    assert (job["model"], job["status"]) == (name, "succeeded")
    (copy,) = (own_service.data_dir / "models").glob("my-router-*")
    assert not (copy / "notes.txt").exists()


def test_a_folder_can_have_the_name_of_its_own_alias(own_service, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [{"text": text, "label": label} for text, label in tickets(60)]
    tiletune.train(rows, output="router", model=tiny.write_model(tmp_path / "bert", "bert"))
    data = "--data-dir", own_service.data_dir
    name = command("alias", "router", "router", *data, "--json")["model"]
    assert command("generate", "router", "the rain", *data, "--json")["model"] == name
    tiletune.train(rows, output="other", model=tmp_path / "bert", seed=1)
    command("alias", "router", "other", *data)
    assert "also an alias of another model" in command("generate", "router", "the rain", *data, status=1)
