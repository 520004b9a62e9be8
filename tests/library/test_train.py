"""`tiletune.train`, in the test's own process."""

import json
import os
import signal
import subprocess
import sys
import warnings

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import tiletune
from tests import tiny
from tests.evaluating import as_csv, tickets
from tests.live import environment, wait_for
from tiletune.engine.training import run

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ROWS = [{"text": text, "category": label} for text, label in tickets(120)]
QUICK = {"max_steps": 6, "sequence_length": 32, "learning_rate": 3e-3}


def tensors(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*tensors")}


@pytest.mark.parametrize("family", ["llama", "bert"])
def test_it_gives_the_weights_and_the_answers_that_the_service_gives(service, tmp_path, family):
    base = service.data_dir / "models" / f"{family}-for-python"
    tiny.write_model(base, family)
    (file := tmp_path / "train.csv").write_bytes(as_csv(tickets(120)))
    body = {"model": f"local:{base.name}", "training_file": service.upload(file.read_bytes(), file.name)}
    job = service.until(
        service.post("/v1/fine_tuning/jobs", body | {"hyperparameters": {"max_steps": 6}})["id"], "succeeded"
    )
    model = tiletune.train(file, output=tmp_path / "out", model=base, max_steps=6)
    download = service.download(job["id"])
    assert tensors(tmp_path / "out") == {name: download.read(name) for name in download.namelist() if "tensors" in name}
    inputs = ["the storm", "", {"text": "the heat"}]
    served = service.post("/v1/predictions", {"model": job["id"], "input": inputs})["data"]
    for loaded in (model, tiletune.load(job["id"], data_dir=service.data_dir)):
        assert [(each.prediction, each.confidence, each.probabilities) for each in loaded.predict(inputs)] == [
            (each["prediction"], each["confidence"], each["probabilities"]) for each in served
        ]
    assert model.results.chosen_score == job["results"]["chosen_score"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "train.csv"]
    assert str(service.data_dir) not in "".join(path.read_text() for path in (tmp_path / "out").glob("*.[jm]*"))


def test_dicts_and_several_files_train_as_one_file_does(bert, router, tmp_path):
    tiletune.train(ROWS, output=tmp_path / "dicts", model=bert)
    assert tensors(tmp_path / "dicts") == tensors(router)
    (tmp_path / "a.csv").write_bytes(as_csv(tickets(120)[:50]))
    (tmp_path / "b.csv").write_bytes(as_csv([row[::-1] for row in tickets(120)[50:]], ("Category", "text")))
    tiletune.train([tmp_path / "a.csv", str(tmp_path / "b.csv")], output=tmp_path / "files", model=bert)
    assert tensors(tmp_path / "files") == tensors(router)


@pytest.mark.parametrize("family", [*tiny.CONFIGS, *tiny.ENCODERS])
def test_every_family_trains_with_lora_and_answers(family, tmp_path):
    base = tiny.write_model(tmp_path / "base", family)
    model = tiletune.train(ROWS[:30], output=tmp_path / "out", model=base, lora={}, max_steps=2)
    assert (model.task, model.predict("the rain")[0].prediction in model.labels) == ("label", True)


def test_each_task_that_writes(models, tmp_path):
    text = tiletune.train(tiny.SAMPLE, output=tmp_path / "text", model=models["gpt2"], **QUICK)
    assert text.generate("Wind", max_tokens=5, seed=1) == text.generate("Wind", max_tokens=5, seed=1) != ""
    assert list(text.evaluate(tiny.SAMPLE).scores) == ["loss", "perplexity"]
    with pytest.raises(tiletune.EngineError, match="continues texts"):
        text.predict(["Wind"])
    rows = [{"prompt": f"Day {day}", "completion": json.dumps({"odd": bool(day % 2)})} for day in range(30)]
    objects = tiletune.train(rows, output=tmp_path / "json", model=models["llama"], task="json", **QUICK)
    assert objects.predict("Day 3")[0].prediction in ({"odd": True}, {"odd": False})
    reply = tiletune.train(rows, output=tmp_path / "reply", model=models["llama"], task="reply", **QUICK)
    options = {"temperature": 0, "max_tokens": 4}
    assert reply.generate([{"role": "user", "content": "Day 3"}], **options) == reply.generate("Day 3", **options)


def test_the_same_call_only_loads_its_model_and_another_call_leaves_it(bert, router, monkeypatch):
    before = tensors(router)
    monkeypatch.setattr(run, "train", None)
    assert tiletune.train(router.with_name("train.csv"), output=router, model=bert).task == "label"
    with pytest.raises(tiletune.EngineError, match="not an empty folder"):
        tiletune.train(router.with_name("train.csv"), output=router, model=bert, seed=1)
    assert tensors(router) == before


def test_a_saved_folder_is_trained_further_and_keeps_its_labels(router, tmp_path):
    rows = [{"text": f"{number}: the fog", "category": "fog"} for number in range(20)] + ROWS[:40]
    model = tiletune.train(rows, output=tmp_path / "next", model=router)
    assert set(model.labels) == {"fog", *tiletune.load(router).labels}
    assert f"Fine-tuned from `{tiletune.load(router).name}`" in (tmp_path / "next/README.md").read_text()


@pytest.mark.parametrize(
    ("rows", "fields", "words"),
    [
        (ROWS, {"label_column": "kind"}, "'kind', but there is no such column"),
        (ROWS, {"lr": 1}, "Did you mean `hyperparameters.learning_rate`"),
        (ROWS, {"batch_size": 0}, "`hyperparameters.batch_size` is wrong"),
        (ROWS, {"label_column": "a", "data": {"label_column": "b"}}, "Give it once"),
        (ROWS, {"model": "rooter"}, "no folder here, and no model or alias"),
        (ROWS, {"model": "./rooter"}, "There is no folder"),
        ([], {}, "There are no rows"),
        ("missing.csv", {}, "There is no file 'missing.csv'"),
        ([("the rain", "rain")], {}, "no columns' names"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_nothing(bert, tmp_path, rows, fields, words):
    with pytest.raises(tiletune.EngineError, match=words):
        tiletune.train(rows, **{"output": tmp_path / "out", "model": bert} | fields)
    assert not list(tmp_path.iterdir())


def test_warnings_reach_a_program_that_shows_no_progress(bert, tmp_path, capsys):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tiletune.train([*ROWS[:30], {"text": "no label", "category": None}], output=tmp_path / "a", model=bert)
    assert any("Skipped 1" in str(each.message) and each.filename == __file__ for each in caught)
    assert capsys.readouterr() == ("", "")
    tiletune.train(ROWS[:30], output=tmp_path / "b", model=bert, progress=True)
    shown = capsys.readouterr().err
    assert "1/1" in shown and "Saved the model" in shown


def test_the_callers_blas_keeps_its_threads(bert, tmp_path):
    with threadpool_limits(2, user_api="blas"):
        tiletune.train(ROWS[:30], output=tmp_path / "out", model=bert).predict("the rain")
        assert {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"} == {2}


@pytest.mark.skipif(os.name == "nt", reason="it sends signals")
@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGKILL])
def test_the_same_call_goes_on_after_an_interruption_to_the_same_bits(models, tmp_path, interruption, capsys):
    fields = QUICK | {"model": str(models["gpt2"]), "max_steps": 150, "checkpoint_every": 10}
    # The program waits at step 20, so that it cannot end before the signal comes.
    program = f"""
import signal, time, tiletune
from pathlib import Path
from tiletune.engine.training import run, events
signal.signal(signal.SIGINT, signal.default_int_handler)
def slow(spec, directory, host, should_stop, train=run.train):
    for event in train(spec, directory, host, should_stop):
        if isinstance(event, events.Stepped) and event.row.step == 25:
            Path("waiting").touch()
            while not should_stop():
                time.sleep(0.01)
        yield event
run.train = slow
tiletune.train({str(tiny.SAMPLE)!r}, output="out", **{fields!r})
"""
    with subprocess.Popen(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment(), stderr=subprocess.PIPE
    ) as first:
        wait_for(lambda: (tmp_path / "waiting").exists() or first.poll() is not None)
        with pytest.raises(tiletune.EngineError, match="Another process is training"):
            tiletune.train(tiny.SAMPLE, output=tmp_path / "out", **fields)
        first.send_signal(interruption)
        assert (b"KeyboardInterrupt" in first.communicate()[1]) == (interruption == signal.SIGINT)
    assert not (tmp_path / "out").exists()
    tiletune.train(tiny.SAMPLE, output=tmp_path / "out", progress=True, **fields)
    assert f" {25 if interruption == signal.SIGINT else 20}/150" in capsys.readouterr().err.split("\r")[1]
    tiletune.train(tiny.SAMPLE, output=tmp_path / "whole", **fields)
    assert tensors(tmp_path / "out") == tensors(tmp_path / "whole")
    assert not (tmp_path / "out.unfinished").exists()


def test_a_dict_of_columns_trains_as_its_rows_do_and_numpys_numbers_are_settings(bert, router, tmp_path):
    columns = {name: np.array([row[name] for row in ROWS]) for name in ROWS[0]}
    tiletune.train(columns, output=tmp_path / "out", model=bert, seed=np.int64(0))
    assert tensors(tmp_path / "out") == tensors(router)
    with pytest.raises(tiletune.EngineError, match="'text' has 120 values, and 'category' has 119"):
        tiletune.train(columns | {"category": columns["category"][1:]}, output=tmp_path / "short", model=bert)


def test_the_working_directory_is_never_replaced(bert, router, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for write in (lambda: tiletune.train(ROWS, output=".", model=bert), lambda: tiletune.load(router).save(".")):
        with pytest.raises(tiletune.EngineError, match="Give a new folder inside it"):
            write()
    assert tmp_path.samefile(".") and not list(tmp_path.iterdir())
