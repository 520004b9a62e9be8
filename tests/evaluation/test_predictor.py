"""How many questions a predictor asks together."""

import tracemalloc

import numpy as np

from tests import tiny
from tiletune.engine.data.tokens.question import Question
from tiletune.engine.evaluation import causal
from tiletune.engine.models.weights import Weights, load_model
from tiletune.engine.text.chat import LABEL_TEMPLATE
from tiletune.engine.text.task import Task
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.spec import Host


def ask(folder, prompts):
    """Returns the predictions, and the products that they took."""
    backend, task = choose_backend(Host(threads=1), "npu"), Task(name="label", labels=("x", "y"))
    model, tokenizer = load_model(Weights(folder), backend)[0], load_tokenizer(folder, LABEL_TEMPLATE)
    questions = [Question(prompt, [], None) for prompt in prompts]
    with backend.recording() as calls:
        return causal.LabelChooser(model, backend, tokenizer, task.labels).predict(questions), calls


def test_the_cache_keeps_within_its_bytes_and_the_answers_stay_the_same(tmp_path, monkeypatch):
    folder = tiny.write_model(tmp_path / "model", "llama", head_dim=256, num_key_value_heads=4)  # 16 kB a token
    prompts = np.random.default_rng(0).integers(3, 400, (40, 50)).tolist()
    expected, _ = ask(folder, prompts)
    monkeypatch.setattr(causal, "CACHE_BYTES", 2_000_000)
    tracemalloc.start()
    try:
        found, _ = ask(folder, prompts)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 40 * 50 * 16_384 / 2
    assert found == expected


def test_an_opening_that_all_questions_share_takes_room_and_time_only_once(models):
    prompts = [[7] * 200 + [10 + number, 5] for number in range(40)]
    _, calls = ask(models["llama"], prompts)
    assert sum(call.m for call in calls) < 2 * 7 * 2 * 200
