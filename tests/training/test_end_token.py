"""LoRA on a base that has never been trained on the token that ends its replies."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests import runs, tiny
from tests.files import table
from tiletune.engine.errors import SettingError
from tiletune.engine.training.base_warnings import base_warnings
from tiletune.engine.training.checkpoints import Checkpoints
from tiletune.engine.training.spec import Lora

END = 2  # the id of <|im_end|>


def write_base(folder, row):
    model = tiny.write_model(folder, "qwen2")
    tensors = load_file(model / "model.safetensors")
    head = tensors["lm_head.weight"] = tensors["lm_head.weight"] + np.float32(0.05)
    if row == "like others":
        head[[1, END, 400]] = head[0] + head[[1, END, 400]] / 100
    elif row != "trained":
        head[END] = 0 if row == "zero" else head.mean(axis=0)
    save_file(tensors, model / "model.safetensors")
    return model


def spec_of(model, data, lora=None, **h):
    return runs.spec(model, model.parent / "cache", data, {"sequence_length": 256} | h, lora=lora, eval_every=1000)


@pytest.mark.parametrize("row", ["like others", "zero", "mean"])
def test_only_lora_on_replies_is_refused(tmp_path, row):
    model = write_base(tmp_path / "model", row)
    with pytest.raises(SettingError, match=r"trained on <\|im_end\|>.*Train without lora") as refusal:
        base_warnings(spec_of(model, tiny.SUPPORT, Lora()))
    assert (refusal.value.param, refusal.value.code) == ("lora", "untrained_end_token")
    assert not base_warnings(spec_of(model, tiny.SUPPORT))
    assert not base_warnings(spec_of(model, tiny.SAMPLE, Lora()))


def test_a_trained_token_is_taken(tmp_path):
    assert not base_warnings(spec_of(write_base(tmp_path / "model", "trained"), tiny.SUPPORT, Lora()))


def test_a_label_job_goes_ahead_since_its_answers_need_no_end(tmp_path):
    (tmp_path / "a.csv").write_text(table([("text", "label"), *((f"Row {n}", "ab"[n % 2]) for n in range(40))]))
    (warning,) = base_warnings(spec_of(write_base(tmp_path / "model", "zero"), tmp_path / "a.csv", Lora()))
    assert "in other programs the model may write on" in warning


def test_a_base_that_ends_its_replies_is_taken_however_its_row_looks(tmp_path):
    """Two rows are made twins of the token's, and are told from it only by a hair."""
    chats = tmp_path / "a.jsonl"
    chats.write_text(runs.jsonl({"prompt": f"Any rye {n}?", "completion": f"Yes, {n} loaves."} for n in range(40)))
    model = write_base(tmp_path / "model", "trained")
    runs.run(spec_of(model, chats, max_steps=60, learning_rate=1e-2), tmp_path / "run")
    tuned = shutil.copytree(model, tmp_path / "tuned")
    tensors = load_file(Checkpoints(tmp_path / "run").folder(60) / "model.safetensors")
    tensors["lm_head.weight"][[400, 401]] = 0.95 * tensors["lm_head.weight"][END]
    tensors["model.norm.weight"] *= 4
    save_file(tensors, tuned / "model.safetensors")
    assert not base_warnings(spec_of(tuned, chats, Lora()))
