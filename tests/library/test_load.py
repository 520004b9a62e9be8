"""`tiletune.load`, and the commands on a saved folder with no data directory."""

import json
import os
import pickle
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import tiletune
from tests.commands import run
from tests.evaluating import as_csv, from_csv, submit, tickets, until
from tests.live import environment
from tests.released.records import FIRST, SECOND, local_copy
from tests.service.test_cli import tiletune as command
from tests.service.test_released import VARIABLES, assert_scores
from tiletune.app.library import evaluating
from tiletune.app.library.names import database_holding
from tiletune.engine.errors import NotFiniteOutputError

TEST_ROWS = tickets(150, seed=1, first=1000)
TEXTS = [text for text, _ in TEST_ROWS]


@pytest.fixture
def file(tmp_path):
    (tmp_path / "test.csv").write_bytes(as_csv(TEST_ROWS))
    return tmp_path / "test.csv"


@pytest.fixture
def alone(tmp_path):
    return {"TILETUNE_DATA_DIR": str(tmp_path / "no data")}


def python(program, **variables):
    return run(sys.executable, "-c", program, env=environment(**variables), timeout=300)


def test_importing_loads_nothing_and_predicting_no_server_or_database(router):
    python(f"""
import sys, tiletune
assert not {{"numpy", "pydantic"}} & sys.modules.keys()
assert tiletune.load({str(router)!r}).predict(["the rain"])[0].prediction
assert not {{"fastapi", "sqlalchemy", "sqlite3", "huggingface_hub", "httpx", "multiprocessing"}} & sys.modules.keys()
""")


def test_a_folder_is_scored_and_filled_in_as_the_service_does_it(router, service, file, tmp_path, alone):
    served = until(service, submit(service, local_copy(service, router), file.read_bytes(), min_precision=0.5))
    for own in (
        tiletune.load(router).evaluate(file, min_precision=0.5).model_dump(mode="json"),
        command("eval", router, file, "--min-precision", 0.5, "--json", **alone),
    ):
        shared = own.keys() & served.keys() - {"model", "seconds", "progress"}
        assert {"scores", "labels", "coverage", "threshold"} < shared
        assert {name: own[name] for name in shared} == {name: served[name] for name in shared}
        assert own["mistakes"][0] == service.get(f"/v1/evaluations/{served['id']}/rows", right=False)["data"][0]
    printed = command("predict", router, file, "--min-precision", 0.5, "-o", tmp_path / "out.csv", **alone)
    assert "Wrote 150 rows" in printed
    assert (tmp_path / "out.csv").read_bytes() == service.http.get(f"/v1/evaluations/{served['id']}/file").content
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.csv", "test.csv"]


def test_a_file_that_was_cut_off_goes_on_after_its_last_whole_row(router, file, tmp_path, monkeypatch):
    model, answers, asked = tiletune.load(router), evaluating.answers, []
    model.predict_file(file, tmp_path / "whole.csv")

    def in_fifties(predictor, rows, name, **others):
        predictor.least_tokens = 0
        for group in answers(predictor, rows, name, **others):
            asked.extend(group.rows)
            yield group
            if len(asked) == 64:
                raise KeyboardInterrupt

    monkeypatch.setattr(evaluating, "answers", in_fifties)
    with pytest.raises(KeyboardInterrupt):
        model.predict_file(file, tmp_path / "out.csv")
    with (tmp_path / "out.csv.unfinished").open("ab") as rows:
        rows.write(b'{"number": 65, "ce')
    assert model.predict_file(file, tmp_path / "out.csv").total_rows == len(asked) == 150
    assert (tmp_path / "out.csv").read_bytes() == (tmp_path / "whole.csv").read_bytes()


def test_any_number_of_inputs_is_answered_in_order_and_a_bad_one_by_itself(router):
    model = tiletune.load(router)
    answers = model.predict(text for text in [*TEXTS * 14, None, float("nan"), 7])
    assert [each.index for each in answers] == list(range(2103))
    assert answers[2099].confidence == model.predict(TEXTS[-1])[0].confidence
    assert [each.error.code for each in answers[2100:]] == ["blank_input", "blank_input", "invalid_data"]
    assert model.predict([]) == []
    with pytest.raises(tiletune.EngineError, match="`min_precision` is wrong"):
        model.predict(TEXTS, min_precision=98)
    with pytest.warns(UserWarning, match="Every row needs review"):
        assert model.predict(TEXTS[0], min_precision=0.9999)[0].needs_review


def test_threads_get_the_answers_that_one_gets(router):
    model = tiletune.load(router)
    expected = [(each.prediction, each.confidence) for each in model.predict(TEXTS)]
    with ThreadPoolExecutor(8) as threads:
        found = list(threads.map(lambda at: model.predict(TEXTS[at : at + 5])[0], range(150)))
    assert [(each.prediction, each.confidence) for each in found] == expected


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_the_child_of_a_fork_answers_on_threads_of_its_own_while_the_parent_is_busy(router):
    printed = python(f"""
import os, signal, threading, psutil, tiletune
model, texts = tiletune.load({str(router)!r}, threads=3), {TEXTS!r}
expected = model.predict(texts)
def busy():
    while True:
        assert model.predict(texts) == expected
threading.Thread(target=busy, daemon=True).start()
for _ in range(10):
    if not (child := os.fork()):
        signal.alarm(100)
        os._exit(model.predict(texts) != expected or psutil.Process().num_threads() < 3)
    print(os.waitpid(child, 0)[1], flush=True)
os._exit(0)
""")
    assert printed.split() == ["0"] * 10


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-9] ^= 1
    path.write_bytes(content)


def newer(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("model.safetensors", flip_a_bit, "model.safetensors is damaged"),
        ("tiletune_head.tensors", lambda path: path.write_bytes(b""), "tiletune_head.tensors is damaged"),
        ("tiletune_calibration.tensors", lambda path: path.unlink(), "lacks its file tiletune_calibration"),
        ("tiletune_task.json", lambda path: path.unlink(), "lacks its file tiletune_task.json"),
        ("tiletune_task.json", newer, "a newer tiletune"),
        ("tiletune_export.json", newer, "a newer tiletune"),
    ],
)
def test_a_damaged_or_newer_folder_is_refused(router, tmp_path, name, change, words):
    change(shutil.copytree(router, tmp_path / "copy") / name)
    with pytest.raises(tiletune.EngineError, match=words):
        tiletune.load(tmp_path / "copy")


def test_a_folder_with_windows_line_ends_and_code_in_it_answers_and_runs_none(router, tmp_path):
    copy = shutil.copytree(router, tmp_path / "copy")
    for path in copy.glob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    (copy / "modeling.py").write_text("raise SystemExit(1)")
    assert tiletune.load(copy).predict(TEXTS) == tiletune.load(router).predict(TEXTS)
    (copy / "tiletune_export.json").unlink()
    config = json.loads((copy / "config.json").read_text()) | {"auto_map": {"AutoModel": "modeling.Model"}}
    (copy / "config.json").write_text(json.dumps(config))
    assert tiletune.load(copy).predict(TEXTS) == tiletune.load(router).predict(TEXTS)


def test_a_folder_is_written_again_and_one_for_another_program_says_so(router, tmp_path, alone):
    tiletune.load(router).save(tmp_path / "again")
    assert {path.name: path.read_bytes() for path in (tmp_path / "again").iterdir()} == {
        path.name: path.read_bytes() for path in router.iterdir()
    }
    command("download", router, "--format", "onnx", "-o", tmp_path / "onnx", **alone)
    assert (tmp_path / "onnx/model.onnx").is_file()
    with pytest.raises(tiletune.EngineError, match="has the format onnx"):
        tiletune.load(tmp_path / "onnx")


def test_a_label_folder_of_the_second_release_answers_as_it_did(tmp_path, alone):
    folders, expected = SECOND.unpack("folders", tmp_path / "folders"), SECOND.record["folders"]["router"]
    evaluation = command("eval", folders / "router", folders / "router.csv", "--json", **alone | VARIABLES)
    assert_scores(evaluation["scores"], expected["eval"]["scores"])
    command("predict", folders / "router", folders / "router.csv", "-o", tmp_path / "out.csv", **alone | VARIABLES)
    assert [row[:-1] for row in from_csv((tmp_path / "out.csv").read_bytes())] == expected["predict"]


def test_a_folder_of_the_second_release_gets_its_template_from_its_card(tmp_path, alone):
    folders, recorded = SECOND.unpack("folders", tmp_path / "folders"), SECOND.record["completions"]["writer"]
    evaluation = command("eval", folders / "writer", folders / "writer.csv", "--json", **alone | VARIABLES)
    # The folder's adapter is merged before it is rounded to bfloat16. Without the template, the loss is 0.024 off.
    assert evaluation["scores"]["loss"] == pytest.approx(
        SECOND.record["folders"]["writer"]["eval"]["scores"]["loss"], abs=2**-8
    )
    flags = "--temperature", 0.5, "--seed", 1, "--max-tokens", 8, "--json"
    reply = command("generate", folders / "writer", "3: the gale", *flags, **alone | VARIABLES)
    assert (reply["choices"][0]["text"], reply["usage"]) == (
        recorded["choices"][0]["message"]["content"],
        recorded["usage"],
    )


def test_a_folder_of_the_first_release_writes_as_its_job_did(tmp_path, alone):
    """That release saved a job's description/, its weights, and a card with these two lines."""
    job, expected = (
        FIRST.unpack("data", tmp_path / "old") / "jobs" / FIRST.record["jobs"]["full"],
        FIRST.record["completions"]["full"],
    )
    folder, body = shutil.copytree(job / "description", tmp_path / "saved"), expected["body"]
    last = max((job / "checkpoints").iterdir(), key=lambda path: int(path.name.removeprefix("step-")))
    shutil.copy(last / "model.safetensors", folder)
    (folder / "README.md").write_text(f"# `{body['model']}`\n\n| Step of these weights | 1 |\n")
    flags = "--temperature", body["temperature"], "--seed", body["seed"], "--max-tokens", body["max_tokens"]
    reply = command("generate", folder, body["prompt"], *flags, "--json", **alone)
    assert (reply["model"], reply["usage"]) == (body["model"], expected["usage"])
    assert reply["choices"][0]["text"] == expected["choices"][0]["text"]
    assert command("generate", folder, body["prompt"], *flags, **alone).startswith(
        expected["choices"][0]["text"] + "\n"
    )
    assert tiletune.load(folder).evaluate([{"text": "Wind west, and rain."}]).task == "text"


def test_a_refusal_can_cross_to_another_process(router):
    """A pool whose worker sends an error that cannot be unpickled waits for ever."""
    with pytest.raises(tiletune.EngineError) as caught:
        tiletune.load(router).predict(TEXTS, min_precision=98)
    for error in (caught.value, NotFiniteOutputError()):
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_a_model_keeps_its_folder_when_the_program_changes_directory(router, tmp_path, monkeypatch):
    monkeypatch.chdir(router.parent)
    model = tiletune.load("router")
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    assert model.results == tiletune.load(router).results
    assert model.save("~/again") == tmp_path / "home/again"
    assert tiletune.load("~/again").predict(TEXTS) == model.predict(TEXTS)


def test_a_dict_of_columns_is_answered_row_by_row(router):
    model = tiletune.load(router)
    assert model.predict({"text": TEXTS}) == model.predict(TEXTS)
    assert model.predict({"text": TEXTS[0]}) == model.predict(TEXTS[:1])
    assert len(model.predict({"messages": [{"role": "system", "content": "a"}, {"role": "user", "content": "b"}]})) == 1


@pytest.mark.skipif(os.name == "nt", reason="it has no umask")
def test_finding_a_model_in_a_data_directory_leaves_the_programs_umask(service):
    """Two threads that each saved and restored it could leave it changed for good."""
    before = os.umask(0o022)
    try:
        with ThreadPoolExecutor(4) as threads:
            assert all(threads.map(database_holding, ["local:any"] * 20, [service.data_dir] * 20))
        assert os.umask(0o022) == 0o022
    finally:
        os.umask(before)
