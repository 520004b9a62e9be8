"""Whether a model whose template has Qwen3's switch is trained to think."""

import pytest

from tests import evaluating, runs
from tiletune.engine.errors import DataError
from tiletune.engine.tasks.registry import TASKS
from tiletune.engine.text.chat import Message
from tiletune.engine.text.system import template_with_system
from tiletune.engine.text.thinking import chosen_thinking
from tiletune.engine.text.tokenizer import load_tokenizer

EMPTY = "<think>\n\n</think>\n\n"
THOUGHT = "<think>\nHalf\n</think>\n\n"
PLAIN, APART, INLINE = {"content": "Nine"}, {"content": "Nine", "reasoning": "Half"}, {"content": THOUGHT + "Nine"}


def prepared(model, tmp_path, reply, **options):
    messages = [{"role": "user", "content": "Sum?"}, {"role": "assistant", **reply}]
    (tmp_path / "a.jsonl").write_text(runs.jsonl([{"messages": messages}]))
    return runs.dataset(tmp_path / "a.jsonl", model, tmp_path, **options)


@pytest.mark.parametrize(
    ("reply", "thinking", "prompted", "trained", "is_warned"),
    [
        (PLAIN, None, EMPTY, "Nine", False),
        ({"content": EMPTY + "Nine"}, None, EMPTY, "Nine", False),
        (APART, None, "", THOUGHT + "Nine", False),
        (INLINE, None, "", THOUGHT + "Nine", False),
        (PLAIN, True, "", EMPTY + "Nine", False),
        (APART, False, EMPTY, "Nine", True),
        (INLINE, False, EMPTY, "Nine", True),
        ({"content": '{"a": 9}', "reasoning": "Half"}, None, EMPTY, '{"a": 9}', True),
    ],
)
def test_the_option_or_else_the_file_decides(models, tmp_path, reply, thinking, prompted, trained, is_warned):
    data = prepared(models["qwen3"], tmp_path, reply, thinking=thinking)
    tokenizer, example = load_tokenizer(models["qwen3"], data.chat_template), data.train[0]
    prompt = example.inputs[: len(example.inputs) - example.trained_tokens + 1].tolist()
    assert tokenizer.decode(prompt) == f"<|im_start|>user\nSum?<|im_end|>\n<|im_start|>assistant\n{prompted}"
    assert prompt == tokenizer.encode_prompt([Message("user", "Sum?")])
    assert tokenizer.decode(example.targets[example.targets >= 0]) == f"{trained}<|im_end|>"
    assert any("leaves reasoning out" in warning for warning in data.summary.warnings) == is_warned


@pytest.mark.parametrize(
    ("family", "reply", "cause"), [("llama", APART, "no switch"), ("qwen3", {"content": '{"a": 9}'}, "answers at once")]
)
def test_thinking_is_refused_where_it_cannot_be_had(models, tmp_path, family, reply, cause):
    with pytest.raises(DataError, match=cause) as refused:
        prepared(models[family], tmp_path, reply, thinking=True)
    assert refused.value.param == "data.thinking"


def test_a_later_job_replaces_the_choice(models):
    first = load_tokenizer(models["qwen3"]).with_thinking(False)
    later = first.with_template(template_with_system(first, "Be kind")).with_thinking(True)
    assert chosen_thinking(later.chat_template) is True
    assert later.decode(later.encode_prompt([Message("user", "Sum?")])).endswith(
        "Sum?<|im_end|>\n<|im_start|>assistant\n"
    )


def test_a_reply_is_scored_by_what_follows_its_reasoning():
    assert TASKS["reply"].is_right("Nine", THOUGHT + "Nine")
    assert not TASKS["reply"].is_right("Half", THOUGHT + "Nine")


def test_a_request_turns_a_base_models_thinking_off(service):
    def prompt_tokens(**options):
        request = {"model": "local:qwen3", "messages": [{"role": "user", "content": "Sum?"}], "max_tokens": 1}
        return service.post("/v1/chat/completions", request | options)["usage"]["prompt_tokens"]

    without = prompt_tokens() + len(load_tokenizer(service.data_dir / "models/qwen3").encode(EMPTY))
    assert prompt_tokens(reasoning_effort="none") == prompt_tokens(response_format={"type": "json_object"}) == without


def test_an_evaluation_prompts_a_model_as_its_job_did(service):
    """The job's first loss is the base model's, and its last is the tuned model's."""
    rows = runs.jsonl({"prompt": f"Sum {number}?", "completion": f'{{"a": {number % 2 == 0}}}'} for number in range(4))
    file = service.upload(rows.encode(), "rows.jsonl")
    h = {"max_steps": 3, "sequence_length": 64}
    job = service.train(h, model="local:qwen3", lora={}, training_file=file, validation_file=file)
    for model, loss in ((job["model"], "initial_valid_loss"), (job["fine_tuned_model"], "valid_loss")):
        done = evaluating.until(service, service.post(evaluating.EVALUATIONS, {"model": model, "file": file}))
        assert done["scores"]["loss"] == pytest.approx(job["results"][loss], abs=1e-3)
