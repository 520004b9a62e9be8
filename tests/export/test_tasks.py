"""What a download of tags, a number, spans or search holds. tests/peers runs it in other programs."""

import json

import numpy as np
import onnx
import pytest

from tests import classifiers, tuned_tasks
from tests.exporting import CARD, export
from tests.tuned_tasks import TASKS
from tiletune.app.answering.opened import open_folder
from tiletune.app.library.saving import save_again
from tiletune.engine.errors import SettingError
from tiletune.engine.export.options import ExportRecord
from tiletune.engine.export.tuned import TunedModel
from tiletune.engine.models.weights import Weights
from tiletune.engine.text.task import NumberScale, read_task
from tiletune.engine.training.config_folder import json_bytes
from tiletune.engine.training.events import Results

OUTPUTS = {
    "tags": ["logits", "confidence"],
    "number": ["number", "interval"],
    "spans": ["logits"],
    "search": ["embedding"],
}


def tuned(name, tmp_path, family="bert"):
    return tuned_tasks.tune(name, classifiers.write_base(tmp_path / "base", family, prompt="query: "), tmp_path)


@pytest.mark.parametrize("family", ["bert", "distilbert", "modernbert"])
@pytest.mark.parametrize("name", TASKS)
def test_a_folder_gives_the_same_answers_and_is_written_again(tmp_path, name, family):
    model = tuned(name, tmp_path, family)
    opened = open_folder(first := export(*model, "transformers", tmp_path / "first"))
    assert tuned_tasks.answers(opened.weights, first) == tuned_tasks.answers(*model)
    second = save_again(opened, tmp_path / "second", "transformers", "float32")
    assert (second / "model.safetensors").read_bytes() == (first / "model.safetensors").read_bytes()
    assert tuned_tasks.answers(open_folder(second).weights, second) == tuned_tasks.answers(*model)
    graph = onnx.load(save_again(opened, tmp_path / "onnx", "onnx", "float32") / "model.onnx")
    onnx.checker.check_model(graph, full_check=True)
    assert [output.name for output in graph.graph.output] == OUTPUTS[name]


@pytest.mark.parametrize(("earlier", "later"), list(zip(TASKS, (*TASKS[1:], TASKS[0]), strict=True)))
def test_a_folder_is_a_base_that_leaves_nothing_of_its_task(tmp_path, earlier, later):
    base = export(*tuned(earlier, tmp_path / "one"), "transformers", tmp_path / "first")
    model = tuned_tasks.tune(later, base, tmp_path / "two")
    second = export(*model, "transformers", tmp_path / "second")
    direct = export(*tuned(later, tmp_path / "three"), "transformers", tmp_path / "direct")
    assert json.loads((second / "config.json").read_text()) == json.loads((direct / "config.json").read_text())
    assert {path.name for path in second.iterdir()} == {path.name for path in direct.iterdir()}
    np.testing.assert_equal(tuned_tasks.answers(Weights(second), second), tuned_tasks.answers(*model))


def test_numbers_that_bfloat16_could_not_tell_apart_are_refused_in_it(tmp_path):
    weights, config_folder = tuned("number", tmp_path)
    export(weights, config_folder, "transformers", tmp_path / "prices", "bfloat16")
    years = read_task(config_folder).model_copy(update={"scale": NumberScale(mean=2000, spread=9, mean_error=7)})
    (config_folder / "tiletune_task.json").write_bytes(json_bytes(years.model_dump()))
    with pytest.raises(SettingError, match="Choose float32"):
        export(weights, config_folder, "transformers", tmp_path / "years", "bfloat16")


@pytest.mark.parametrize(
    ("name", "score_name", "title", "shown", "tag"),
    [
        ("number", "pearson", "Correlation", "0.750", "text-classification"),
        ("spans", "span_f1", "Span F1", "75.0%", "token-classification"),
        ("search", "recall_at_1", "Recall at 1", "75.0%", "sentence-similarity"),
    ],
)
def test_the_card_has_the_tasks_score_and_tag(tmp_path, name, score_name, title, shown, tag):
    _, config_folder = tuned(name, tmp_path)
    results = Results(initial_step=1, initial_score=0.75, score_name=score_name, score_rows=40)
    checkpoint = CARD.checkpoint.model_copy(update={"step": 9, "valid_score": 0.75})
    card = CARD.model_copy(update={"results": results, "checkpoint": checkpoint})
    record = ExportRecord(job_id="", step=9, format="transformers", dtype="float32")
    text = card.markdown(TunedModel(config_folder, read_task(config_folder)), record)
    assert f'pipeline_tag: "{tag}"' in text
    for which in ("at that step", "of the frozen encoder"):
        assert f"| {title} {which} (measured on 40 held-out rows) | {shown} |" in text
