"""Tuned encoders in transformers' pipeline and in peft, against the engine's logits."""

import csv

import numpy as np
import pytest
import transformers

from tests import classifiers, tiny
from tests.classifiers import LABELS, TEXTS
from tests.exporting import export
from tests.live import Service
from tests.peers.cards import run_the_card
from tiletune.engine.export.adapter import AdapterStack
from tiletune.engine.models.lora import Lora
from tiletune.engine.models.weights import Weights
from tiletune.engine.text.task import read_task

families = pytest.mark.parametrize("family", tiny.ENCODERS)
poolings = pytest.mark.parametrize(("pooling", "prompt"), [("mean", "query: "), ("cls", "")], ids=["mean", "cls"])
TOLERANCE = 3e-5  # of logits that are about 2


def pipeline_logits(folder, texts=TEXTS):
    """Returns the logits of one padded batch, in the order of the task's labels."""
    _, loading = transformers.AutoModelForSequenceClassification.from_pretrained(folder, output_loading_info=True)
    assert not any(loading.values())
    classify = transformers.pipeline("text-classification", str(folder))
    assert len(classify("the order " * 600, truncation=True)) == 1
    answers = classify(texts, batch_size=len(texts), top_k=None, function_to_apply="none")
    scores = [{entry["label"]: entry["score"] for entry in answer} for answer in answers]
    return np.array([[row[label] for label in read_task(folder).labels] for row in scores])


@families
@poolings
@pytest.mark.parametrize("lora", [None, Lora(rank=3)], ids=["full", "lora"])
def test_the_pipeline_gives_our_logits(tmp_path, family, pooling, prompt, lora):
    tuned = classifiers.tune(classifiers.write_base(tmp_path / "base", family, pooling, prompt), tmp_path, lora)
    folder, expected = export(*tuned, "transformers", tmp_path / "export"), classifiers.logits(*tuned)
    np.testing.assert_allclose(pipeline_logits(folder), expected, atol=TOLERANCE, rtol=0)
    answers = run_the_card(folder, texts=TEXTS)["answers"]
    assert [answer["label"] for answer in answers] == [LABELS[best] for best in expected.argmax(axis=1)]


@pytest.mark.parametrize("family", ["bert", "roberta", "modernbert"])
def test_bfloat16_costs_only_its_rounding(tmp_path, family):
    tuned = classifiers.tune(classifiers.write_base(tmp_path / "base", family), tmp_path)
    folder = export(*tuned, "transformers", tmp_path / "export", "bfloat16")
    np.testing.assert_allclose(pipeline_logits(folder), classifiers.logits(*tuned), atol=0.08, rtol=0)


@families
@poolings
@pytest.mark.parametrize("base_is_an_export", [False, True], ids=["base", "export"])
def test_an_adapter_and_its_merged_model_give_our_logits(tmp_path, family, pooling, prompt, base_is_an_export):
    base = classifiers.write_base(tmp_path / "base", family, pooling, prompt)
    if base_is_an_export:
        base = export(*classifiers.tune(base, tmp_path / "first", labels=("a", "b")), "transformers", tmp_path / "one")
    weights, config_folder = classifiers.tune(base, tmp_path, Lora(rank=3, layers=1 if pooling == "cls" else None))
    expected = classifiers.logits(weights, config_folder)
    stack = AdapterStack([weights.adapter], str(base), own_files=weights.own_files)
    found = run_the_card(export(stack, config_folder, "adapter", tmp_path / "adapter"), text=TEXTS[0])
    np.testing.assert_allclose(found["logits"].detach(), expected[0], atol=TOLERANCE, rtol=0)
    assert found["label"] == LABELS[expected[0].argmax()]
    if base_is_an_export:
        merged = export(weights, config_folder, "transformers", tmp_path / "merged")
        np.testing.assert_allclose(pipeline_logits(merged), expected, atol=TOLERANCE, rtol=0)


def test_a_job_on_the_real_minilm_gives_its_logits_in_the_pipeline(tmp_path):
    lines = (tiny.ROOT / "examples/tickets.csv").read_text("utf-8").splitlines(keepends=True)[:41]
    with Service(tmp_path / "data", HF_HUB_OFFLINE="0") as service:
        file = service.upload("".join(lines).encode(), "tickets.csv")
        body = {"model": "sentence-transformers/all-MiniLM-L6-v2", "training_file": file}
        job = service.until(service.post("/v1/fine_tuning/jobs", body)["id"], "succeeded")
        service.download(job["id"]).extractall(folder := tmp_path / "export")
    texts = [*(max(row, key=len) for row in csv.reader(lines[1:6])), "Grüße aus Köln – 你好! 😀 [SEP]"]
    expected = classifiers.logits(Weights(folder), folder, texts)
    np.testing.assert_allclose(pipeline_logits(folder, texts), expected, atol=1e-4, rtol=0)
