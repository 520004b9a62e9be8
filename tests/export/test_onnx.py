"""What an ONNX download holds. tests/peers runs it in ONNX Runtime."""

import json
import tracemalloc

import onnx
import pytest

from tests import classifiers, tiny
from tests.exporting import CARD, export
from tiletune.engine.errors import SettingError
from tiletune.engine.export.archive import contents
from tiletune.engine.models.weights import Weights
from tiletune.engine.text.task import read_task


@pytest.mark.parametrize("family", tiny.ENCODERS)
def test_the_model_is_valid_and_names_its_labels(tmp_path, family):
    tuned = classifiers.tune(classifiers.write_base(tmp_path / "base", family), tmp_path)
    folder = export(*tuned, "onnx", tmp_path / "export")
    onnx.checker.check_model(model := onnx.load(folder / "model.onnx"), full_check=True)
    assert [output.name for output in model.graph.output] == ["logits", "confidence"]
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 17)]
    assert tuple(json.loads((folder / "config.json").read_text())["id2label"].values()) == classifiers.LABELS
    checked = json.loads((folder / "tiletune_export.json").read_text())["checksums"]
    assert checked.keys() == {"model.onnx", "tokenizer.json", "config.json", "tiletune_task.json"}


def test_a_model_that_was_tuned_from_an_export_has_no_pooling_block_in_its_config(tmp_path):
    tuned = classifiers.tune(classifiers.write_base(tmp_path / "base", "bert"), tmp_path)
    base = export(*tuned, "transformers", tmp_path / "first")
    folder = export(*classifiers.tune(base, tmp_path / "again", labels=("yes", "no")), "onnx", tmp_path / "second")
    config = json.loads((folder / "config.json").read_text())
    assert (config["num_hidden_layers"], config["id2label"]) == (2, {"0": "yes", "1": "no"})


def test_the_weights_are_never_held_together(tmp_path):
    base = tiny.write_model(tmp_path / "base", "bert", hidden_size=256, intermediate_size=512, num_hidden_layers=8)
    weights, config_folder = classifiers.tune(base, tmp_path)
    tracemalloc.start()
    try:
        content = contents(weights, config_folder, read_task(config_folder), "onnx", CARD)["model.onnx"]
        written_bytes, peak_bytes = sum(map(len, content)), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 4 * peak_bytes < written_bytes == content.size_bytes


def test_a_causal_model_and_a_narrow_dtype_are_refused_with_the_cure(models, tmp_path):
    with pytest.raises(SettingError, match="Choose the format transformers or gguf"):
        export(Weights(models["gpt2"]), models["gpt2"], "onnx", tmp_path / "causal", task="label")
    tuned = classifiers.tune(classifiers.write_base(tmp_path / "base", "bert"), tmp_path)
    with pytest.raises(SettingError, match="Choose the dtype float32"):
        export(*tuned, "onnx", tmp_path / "export", "bfloat16")
