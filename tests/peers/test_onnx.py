"""Tuned encoders in ONNX Runtime, against the engine's answers. Each is run by the code on its own card."""

import csv
import json
import re
import textwrap
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from safetensors.numpy import save_file

from tests import classifiers, tiny
from tests.classifiers import LABELS
from tests.exporting import export
from tests.live import Service
from tiletune.engine.evaluation.pooled import PooledLabeller
from tiletune.engine.export import onnx_graph
from tiletune.engine.models.calibration import Calibration
from tiletune.engine.models.lora import Lora
from tiletune.engine.models.weights import CALIBRATION_FILE, Weights, load_model
from tiletune.engine.text.task import TASK_FILE, read_task
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.spec import Host

TEXTS = [*classifiers.TEXTS, "the order " * 25]  # the last is longer than several of ModernBERT's windows
TOLERANCE = 1e-5  # of logits that are about 2


def run_the_card(folder, texts=TEXTS):
    """Runs the code under the card's "Loading", and returns the names that it sets."""
    code = re.search(r"## Loading.*?\n\n((?:    [^\n]*\n)+)", (folder / "README.md").read_text("utf-8"), re.DOTALL)[1]
    exec(textwrap.dedent(code), names := {"folder": str(folder), "texts": texts})
    return names


def our_answers(weights, config_folder, texts=TEXTS):
    """Returns the engine's vectors and predictions, in float32."""
    backend, tokenizer = choose_backend(Host(), "cpu"), load_tokenizer(config_folder)
    labeller = PooledLabeller(load_model(weights, backend)[0], backend, read_task(config_folder))
    vectors = labeller.vectors(list(map(tokenizer.encode, texts)))
    return vectors, labeller.predict_from(vectors, [None] * len(texts))


def check_logits(folder, tuned):
    expected, found = classifiers.logits(*tuned, TEXTS), run_the_card(folder)
    np.testing.assert_allclose(found["logits"], expected, atol=TOLERANCE, rtol=0)
    assert found["predictions"] == [LABELS[best] for best in expected.argmax(axis=1)]
    return found


@pytest.mark.parametrize("family", tiny.ENCODERS)
@pytest.mark.parametrize(("pooling", "prompt"), [("mean", "query: "), ("cls", "")], ids=["mean", "cls"])
@pytest.mark.parametrize("lora", [None, Lora(rank=3)], ids=["full", "lora"])
def test_a_padded_batch_gives_our_logits_and_so_does_a_text_alone(tmp_path, family, pooling, prompt, lora):
    tuned = classifiers.tune(classifiers.write_base(tmp_path / "base", family, pooling, prompt), tmp_path, lora)
    found = check_logits(folder := export(*tuned, "onnx", tmp_path / "export"), tuned)
    np.testing.assert_allclose(run_the_card(folder, TEXTS[1:2])["logits"], found["logits"][1:2], atol=TOLERANCE, rtol=0)
    np.testing.assert_allclose(found["confidence"], [each.confidence for each in our_answers(*tuned)[1]], atol=1e-5)
    assert list(found["inputs"]) == ["input_ids", "attention_mask", *["token_type_ids"] * (family == "bert")]
    assert len(run_the_card(folder, ["the order " * 600])["rows"][0]) == 64


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("bert", {"hidden_act": "gelu_new"}),
        ("modernbert", {"hidden_activation": "gelu_new", "norm_bias": True, "attention_bias": True, "mlp_bias": True}),
    ],
)
def test_a_configs_options_reach_the_graph(tmp_path, family, options):
    tuned = classifiers.tune(tiny.write_model(tmp_path / "base", family, **options), tmp_path)
    check_logits(export(*tuned, "onnx", tmp_path / "export"), tuned)


def test_weights_that_are_too_large_for_protobuf_lie_in_a_second_file(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_graph, "MOST_BYTES", 50_000)
    tuned = classifiers.tune(classifiers.write_base(tmp_path / "base", "bert"), tmp_path)
    check_logits(folder := export(*tuned, "onnx", tmp_path / "export"), tuned)
    assert (folder / "model.onnx").stat().st_size < 50_000 < (folder / "model.onnx_data").stat().st_size


def test_the_confidence_is_ours_near_and_far_and_the_card_knows_the_threshold(tmp_path):
    weights, config_folder = classifiers.tune(classifiers.write_base(tmp_path / "base", "bert"), tmp_path)
    texts = [line[:50] for line in (tiny.ROOT / "examples/tickets.csv").read_text("utf-8").splitlines()[:60]]
    vectors, _ = our_answers(weights, config_folder, texts)
    around = Calibration.around(vectors[:30], np.arange(30) % 3)
    reach = np.quantile(around.distances(vectors), [0.3, 0.8])  # so some are near, some far, and some between
    fitted = {"line": [0.7, 0.4], "reach": reach, "confidences": np.linspace(0.9, 0.4, 50), "right": np.ones(50)}
    calibration = replace(around, **{name: np.array(values, np.float32) for name, values in fitted.items()})
    save_file(calibration.tensors(), weights.checkpoint / CALIBRATION_FILE)
    task = read_task(config_folder).model_copy(update={"min_precision": 0.9})
    (config_folder / TASK_FILE).write_text(json.dumps(task.model_dump()))
    tuned = Weights(weights.folder, weights.checkpoint), config_folder

    found = run_the_card(export(*tuned, "onnx", tmp_path / "export"), texts)
    expected = [each.confidence for each in our_answers(*tuned, texts)[1]]
    np.testing.assert_allclose(found["confidence"], expected, atol=2e-5, rtol=0)
    assert found["needs_review"].tolist() == list(map(calibration.threshold(0.9).needs_review, expected))
    assert 0 < found["needs_review"].sum() < len(texts)


def test_the_optimiser_fuses_a_bert_block(tmp_path):
    tuned = classifiers.tune(classifiers.write_base(tmp_path / "base", "bert"), tmp_path)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(export(*tuned, "onnx", tmp_path / "export") / "model.onnx", options)
    kinds = [node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node]
    assert (kinds.count("BiasGelu"), kinds.count("FusedMatMul"), kinds.count("Erf")) == (2, 2, 0)


def test_a_job_on_the_real_minilm_gives_its_labels_and_confidences(tmp_path):
    lines = (tiny.ROOT / "examples/tickets.csv").read_text("utf-8").splitlines(keepends=True)
    with Service(tmp_path / "data", HF_HUB_OFFLINE="0") as service:
        file = service.upload("".join(lines[:81]).encode(), "tickets.csv")
        body = {"model": "sentence-transformers/all-MiniLM-L6-v2", "training_file": file}
        job = service.until(service.post("/v1/fine_tuning/jobs", body)["id"], "succeeded")
        service.download(job["id"]).extractall(ours := tmp_path / "ours")
        service.download(job["id"], format="onnx").extractall(folder := tmp_path / "export")
    texts = [*(max(row, key=len) for row in csv.reader(lines[81:101])), "Grüße aus Köln – 你好! 😀 [SEP]"]
    found, (_, expected) = run_the_card(folder, texts), our_answers(Weights(ours), ours, texts)
    np.testing.assert_allclose(found["logits"], classifiers.logits(Weights(ours), ours, texts), atol=1e-4, rtol=0)
    np.testing.assert_allclose(found["confidence"], [each.confidence for each in expected], atol=1e-4, rtol=0)
    assert found["predictions"] == [each.predicted for each in expected]
    assert "the calibrated chance" in (folder / "README.md").read_text("utf-8")
