"""Runs the examples in docs/python.md as they stand on the page."""

import re
import shutil

import numpy as np
from safetensors.numpy import load_file

from tests import tiny
from tiletune.app.library import bases


def run_example(capsys, number=1):
    page = (tiny.ROOT / "docs/python.md").read_text(encoding="utf-8")
    example = re.findall(r"^```python\n(.*?)^```$", page, re.DOTALL | re.MULTILINE)[number]
    exec(compile(example, "docs/python.md", "exec"), {})
    return capsys.readouterr().out.splitlines()


def test_the_example_trains_a_model_and_does_not_train_it_twice(models, tmp_path, monkeypatch, capsys):
    shutil.copytree(models["gpt2"], tmp_path / "base-model")
    shutil.copy(tiny.SAMPLE, tmp_path / "notes.txt")
    monkeypatch.chdir(tmp_path)

    *evaluations, last_line = run_example(capsys)

    losses = dict(re.fullmatch(r"Step (\d+): validation loss ([\d.]+)", line).groups() for line in evaluations)
    assert list(losses) == ["0", "10", "20"]
    assert float(losses["0"]) > float(losses["10"]) > float(losses["20"])
    assert last_line == "The weights are in run/checkpoints/step-20"
    base, trained = load_file("base-model/model.safetensors"), load_file("run/checkpoints/step-20/model.safetensors")
    assert trained.keys() == base.keys()
    assert not any(np.array_equal(trained[name], base[name]) for name in base)

    assert run_example(capsys) == [last_line]


def test_the_opening_lines_choose_a_model_train_it_and_predict(tmp_path, monkeypatch, capsys):
    base, asked = tiny.write_model(tmp_path / "bert", "bert"), []
    monkeypatch.setattr(bases, "hub_folder", lambda name, **_: asked.append(name) or base)
    shutil.copy(tiny.ROOT / "examples/tickets.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    (label,) = run_example(capsys, 0)
    assert f",{label}\n" in (tmp_path / "tickets.csv").read_text(encoding="utf-8")
    assert asked[0] == "sentence-transformers/all-MiniLM-L6-v2"
