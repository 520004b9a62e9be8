"""Tiny tuned encoders for tags, a number, spans and search, and the engine's answers from them."""

import json
from dataclasses import replace

import numpy as np
from safetensors.numpy import load_file, save_file

from tests import classifiers
from tiletune.engine.data.tokens.question import Question
from tiletune.engine.models.calibration import Calibration
from tiletune.engine.models.weights import CALIBRATION_FILE, HEAD_FILE, Weights, load_model
from tiletune.engine.objectives.token_tags import token_vectors
from tiletune.engine.tasks.registry import type_of
from tiletune.engine.tasks.search import embeddings
from tiletune.engine.text.task import TASK_FILE, NumberScale, read_task
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.config_folder import json_bytes
from tiletune.engine.training.spec import Host

TASKS = ("tags", "number", "spans", "search")
TEXTS = ["Ask Zoë Li, in Qom", "no", "😀 Bo Al"]
SPANS = [[(4, 10, "first-name"), (15, 18, "city")], [], [(2, 4, "first-name"), (5, 7, "first-name")]]
SCALE = NumberScale(mean=250, spread=40, mean_error=30)
_LABELS = {"tags": tuple("abcdefgh"), "number": (), "spans": ("first-name", "city"), "search": ()}
_OUTPUTS = {"tags": 8, "number": 1, "spans": 5, "search": 0}


def tune(name, base, folder, lora=None):
    """Does what `classifiers.tune` does for a task. The head is random, but that of spans is fitted to `SPANS`."""
    weights, config_folder = classifiers.tune(base, folder, lora, labels=tuple("abcdefgh"[: _OUTPUTS[name]]))
    changes = {"name": name, "labels": _LABELS[name], "scale": SCALE if name == "number" else None}
    (config_folder / TASK_FILE).write_bytes(
        json_bytes(read_task(config_folder).model_copy(update=changes).model_dump())
    )
    head = load_file(weights.checkpoint / HEAD_FILE)
    if name == "spans":
        head = _span_head(weights, config_folder)
    if name == "tags":
        head["bias"][-3:] -= 8  # so some are too unlikely to count in the confidence
    (weights.checkpoint / HEAD_FILE).unlink()
    if name != "search":
        save_file(head, weights.checkpoint / HEAD_FILE)
        calibration = Calibration.around(np.random.default_rng(0).normal(size=(12, 48)), np.arange(12) % 3)
        fitted = {"line": np.array([0.7, 0.4], np.float32), "fitted": np.array([1.5, 2], np.float32)}
        save_file(replace(calibration, **fitted).tensors(), weights.checkpoint / CALIBRATION_FILE)
    return Weights(base, weights.checkpoint), config_folder


def _loaded(weights, config_folder):
    backend = choose_backend(Host(), "cpu")
    return load_model(weights, backend)[0], backend, load_tokenizer(config_folder), read_task(config_folder)


def _span_head(weights, config_folder):
    model, backend, tokenizer, task = _loaded(weights, config_folder)
    all_words, classes = list(map(tokenizer.words, TEXTS)), []
    for words, spans in zip(all_words, SPANS, strict=True):
        own, bounds = np.zeros(len(words.tokens), int), [*words.firsts, len(words.tokens)]
        for start, end, kind in spans:
            first = bounds[words.starts.index(start)]
            own[first : bounds[words.ends.index(end) + 1]] = 2 * task.labels.index(kind) + 2
            own[first] -= 1
        classes += own.tolist()
    passes = token_vectors(model.body, backend, [words.tokens for words in all_words], task.encoder, lambda: False)
    weight = np.linalg.lstsq(np.concatenate(list(passes)), np.eye(5)[classes] - 0.2)[0]
    return {"weight": np.ascontiguousarray(weight.T, np.float32), "bias": np.full(5, 0.2, np.float32)}


def predictions(weights, config_folder):
    model, backend, tokenizer, task = _loaded(weights, config_folder)
    questions = [Question(tokenizer.encode(text), text=text) for text in TEXTS]
    return type_of(task).predictor(task, model, backend, tokenizer).predict(questions)


def answers(weights, config_folder):
    """Returns the answers to `TEXTS` in the form that the code on a card gives."""
    model, backend, tokenizer, task = _loaded(weights, config_folder)
    if task.name == "search":
        return embeddings(model, backend, task.encoder, list(map(tokenizer.encode, TEXTS))).tolist()
    values = [json.loads(each.predicted) for each in predictions(weights, config_folder)]
    if task.name == "spans":
        return [[{key: span[key] for key in ("start", "end", "label")} for span in spans] for spans in values]
    return values
