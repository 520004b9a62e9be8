"""Token ids and loss masks against transformers, on SmolLM2's own tokenizer and chat template."""

import pytest
from transformers import AutoTokenizer

from tests import runs, templates
from tiletune.engine import hub
from tiletune.engine.errors import SettingError
from tiletune.engine.text.chat import Message
from tiletune.engine.text.system import template_with_system
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.training.base_warnings import base_warnings
from tiletune.engine.training.spec import Lora, RunSpec

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = ["Any rye?", "Yes, 12 loaves.\n\nGrüße!", "And spelt? ", "No."]
TALK = [{"role": role, "content": text} for role, text in zip(["user", "assistant"] * 2, TEXTS, strict=True)]


@pytest.fixture(scope="module")
def folder():
    return hub.describe(SMOL, with_tokenizer=True)


@pytest.fixture(scope="module")
def theirs(folder):
    return AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("system", [None, "", 'Answer for "Rye & Co".'])
@pytest.mark.parametrize("messages", [TALK, [{"role": "system", "content": "Be kind."}, *TALK]])
def test_ids_and_mask_equal_transformers(folder, theirs, system, messages):
    ours = load_tokenizer(folder)
    if system is not None:
        ours = ours.with_template(template_with_system(ours, system))

    def their_ids(count, **options):
        return theirs.apply_chat_template(messages[:count], chat_template=ours.chat_template, **options).input_ids

    expected = their_ids(len(messages))
    mask = [False] * len(expected)
    for index in (len(messages) - 3, len(messages) - 1):
        start, end = len(their_ids(index, add_generation_prompt=True)), len(their_ids(index + 1)) - 1  # a line end
        mask[start:end] = [True] * (end - start)
    assert ours.encode_conversation([Message(**message) for message in messages]) == (expected, mask)
    assert ("SmolLM" in ours.decode(expected)) == (system is None and messages is TALK)


@pytest.mark.parametrize("name", ["ALWAYS_SYSTEM", "FOLDED_SYSTEM", "THINKING"])
def test_other_kinds_of_template_give_transformers_ids(folder, theirs, name):
    template = getattr(templates, name)
    given = [message | {"reasoning_content": "Hm."} for message in TALK]
    ids, _ = load_tokenizer(folder, template).encode_conversation([Message(**each, reasoning="Hm.") for each in TALK])
    assert ids == theirs.apply_chat_template(given, chat_template=template).input_ids


def test_preformatted_text_gives_transformers_16_ids(folder, theirs, tmp_path):
    text = "<|im_start|>user\nAny rye?<|im_end|>\n<|im_start|>assistant\nYes.<|im_end|>\n"
    (tmp_path / "a.jsonl").write_text(runs.jsonl([{"text": text}]))
    data = runs.dataset(tmp_path / "a.jsonl", folder, tmp_path, special_tokens=True)
    assert [*data.train[0].inputs, data.train[0].targets[-1]] == theirs(text).input_ids
    assert data.summary.tokens == 16


def test_only_the_base_model_never_learnt_chatmls_end_token(folder, tmp_path):
    (tmp_path / "a.jsonl").write_text(runs.jsonl([{"messages": TALK}]))
    data = runs.dataset(tmp_path / "a.jsonl", folder, tmp_path)
    fields = {"hyperparameters": runs.hyperparameters(), "eval_every": 1, "lora": Lora()}
    tuned, base = (
        RunSpec(model_folder=hub.fetch(name), dataset_folder=data.folder, **fields)
        for name in (SMOL, SMOL.removesuffix("-Instruct"))
    )
    assert not base_warnings(tuned)
    with pytest.raises(SettingError, match="im_end"):
        base_warnings(base)
