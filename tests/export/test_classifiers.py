"""What an encoder's download holds. tests/peers runs it in transformers."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests import classifiers, tiny
from tests.exporting import CARD, export
from tiletune.engine.errors import SettingError
from tiletune.engine.export.folder import write_model
from tiletune.engine.export.options import ExportRecord
from tiletune.engine.export.tuned import TunedModel
from tiletune.engine.models.calibration import Calibration
from tiletune.engine.models.lora import Lora
from tiletune.engine.models.weights import Weights
from tiletune.engine.text.task import Columns, read_task
from tiletune.engine.training.events import Results


def tuned(tmp_path, family="bert", lora=None):
    return classifiers.tune(classifiers.write_base(tmp_path / "base", family), tmp_path, lora)


@pytest.mark.parametrize("family", tiny.ENCODERS)
def test_an_export_of_an_export_has_one_pooling_block_and_its_own_labels(tmp_path, family):
    first = export(*tuned(tmp_path, family), "transformers", tmp_path / "first")
    weights, config_folder = classifiers.tune(first, tmp_path / "again", labels=("yes", "no"))
    second = export(weights, config_folder, "transformers", tmp_path / "second")
    assert load_file(first / "model.safetensors").keys() == load_file(second / "model.safetensors").keys()
    config = json.loads((second / "config.json").read_text())
    assert (config["id2label"], config["label2id"]) == ({"0": "yes", "1": "no"}, {"yes": 0, "no": 1})
    assert config[weights.config.depth_key] == (2 if family == "modernbert" else 3)
    np.testing.assert_equal(classifiers.logits(Weights(second), second), classifiers.logits(weights, config_folder))


def test_a_model_that_is_written_as_a_base_keeps_its_head(tmp_path):
    weights, config_folder = tuned(tmp_path, lora=Lora(rank=2))
    write_model(weights, config_folder, folder := tmp_path / "whole")
    expected = classifiers.logits(weights, config_folder)
    np.testing.assert_allclose(classifiers.logits(Weights(folder), folder), expected, atol=1e-5)


def test_distilbert_is_refused_in_bfloat16(tmp_path):
    with pytest.raises(SettingError, match="Choose float32"):
        export(*tuned(tmp_path, "distilbert"), "transformers", tmp_path / "export", "bfloat16")


@pytest.mark.parametrize("step", [1, 9])
def test_the_card_says_how_the_score_was_taken_and_calls_no_head_the_base(tmp_path, step):
    _, config_folder = tuned(tmp_path)
    task = read_task(config_folder).model_copy(update={"columns": Columns(prompt_template="{subject}: {body}")})
    results = Results(initial_step=1, initial_score=0.5, score_name="accuracy", score_rows=40, out_of_fold=True)
    checkpoint = CARD.checkpoint.model_copy(update={"step": step, "valid_score": 0.75})
    card = CARD.model_copy(update={"results": results, "checkpoint": checkpoint})
    record = ExportRecord(job_id="", step=step, format="transformers", dtype="float32")
    text = card.markdown(TunedModel(config_folder, task), record, Calibration.plain())
    assert 'pipeline_tag: "text-classification"' in text
    assert "(measured on 40 rows, each by a model that was trained without it) | 75.0%" in text
    assert ("Accuracy of the frozen encoder" in text) == (step > 1)
    assert all(words in text for words in ("    {subject}: {body}\n", "one window, of 64 tokens", "not calibrated"))
    assert not any(words in text for words in ("of the base model", "held-out", "chat template", "CausalLM"))
