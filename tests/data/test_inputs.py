"""Takes files that release 0.1.0 misread or refused all the way to a dataset. «…» is what is trained."""

import re
from pathlib import Path

import pytest

from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.prepare import prepare
from tiletune.engine.data.reading import Source

INPUTS = Path(__file__).parent / "inputs"
BAKERY = "s:You answer for a bakery.|"
SHOP = ["u:When does it shut?\n\nThe shop shuts at four.|a:«At four.|»"]

# The file's name -> (its examples, rows skipped, a part of each warning). A bar stands for the end-of-turn token.
WHOLE = {
    "alpaca-history.json": (
        [f"{BAKERY}u:When do you open on Saturday?|a:«Eight to four.|»u:And on Sunday?|a:«Ten to two.|»"],
        0,
        None,
    ),
    "context.csv": (SHOP, 0, None),
    "eos-in-completion.jsonl": (["u:Any rye?|a:«Yes.|»"], 0, None),
    "kto-label.jsonl": (["u:Any rye?|a:«Yes, two loaves.|»"], 1, "'label' is false"),
    "loss-false.jsonl": (["u:When do you open?|a:No idea, go away.|u:Please check.|a:«We open at nine.|»"], 0, None),
    "nested-instances.jsonl": (
        ["u:Translate to French.\n\nTwo loaves|a:«Deux pains|»", "u:Name a dark bread.|a:«Pumpernickel|»"],
        0,
        None,
    ),
    "object-output.json": (
        ['u:Extract the order.\n\nTwo rye loaves for Friday|a:«{"item": "rye", "count": 2, "day": "Friday"}|»'],
        0,
        None,
    ),
    "pandas-columns.json": (["u:Any rye?|a:«Yes.|»", "u:Open today?|a:«Until four.|»"], 0, None),
    "post-comments.jsonl": (["«My long post about rye bread.|»", "«My long post about spelt.|»"], 0, "'title'"),
    "preformatted-chatml.jsonl": (["«u:Any rye?|a:Yes.|»"], 0, "data.special_tokens"),
    "prompt-completion-lists.jsonl": (["s:Be brief.|u:Is the rye vegan?|a:«Yes.|»"], 0, None),
    "reasoning.jsonl": (["u:Three trays of 12 buns?|a:«36|»", "u:Half of 18?|a:«9|»"], 0, "leaves reasoning out"),
    "telegram.json": (["u:Lunch?|a:«Yes, at one|»"], 0, None),
    "tool-call-role.jsonl": (["u:Open today?|a:«Until four.|»"], 1, "List it under 'tools'"),
}


@pytest.fixture
def prepared(tmp_path, models):
    def prepared(name, length=None, **options):
        source, options = Source(INPUTS / name, name), DataOptions(validation_fraction=0, **options)
        return prepare(source, None, models["llama"], options, length, 256, tmp_path / "cache")

    return prepared


def shown(data):
    texts = ["".join(f"«{s.text}»" if s.trained else s.text for s in example.segments) for example in data.examples]
    texts = [re.sub(r"<\|im_start\|>(\w)\w+\n", r"\1:", text) for text in texts]
    return [re.sub(r"<\|im_end\|>(»?)\n?", r"|\1", text) for text in texts]


@pytest.mark.parametrize("name", WHOLE)
def test_each_file_trains_what_it_means(prepared, name):
    examples, skipped, warning = WHOLE[name]
    data = prepared(name)
    assert (shown(data), data.summary.skipped.count) == (examples, skipped)
    assert {warning in text for text in data.summary.warnings} == ({True} if warning else set())


def test_columns_that_are_set_keep_their_context(prepared):
    assert shown(prepared("context.csv", prompt_column="question", completion_column="answer")) == SHOP


def test_markers_are_tokens_only_when_asked_for(prepared):
    start = 1  # the id of <|im_start|>
    assert start not in prepared("preformatted-chatml.jsonl").train[0].inputs
    data = prepared("preformatted-chatml.jsonl", special_tokens=True)
    assert (data.train[0].inputs.tolist().count(start), data.summary.warnings) == (2, ())


def test_a_long_reply_keeps_its_question_and_gets_no_end_token(prepared):
    (text,) = shown(prepared("long-reply.jsonl", 64))
    assert re.fullmatch(r"u:How is rye bread made\?\|a:«Step 0[^|]*»", text)


def test_a_long_chat_loses_whole_turns_and_keeps_its_system_message(prepared):
    (text,) = shown(prepared("long-chat.jsonl"))
    assert re.fullmatch(rf"{re.escape(BAKERY)}(u:Tell me[^|]*\|a:«Loaf[^|]*shelf\.\|»)+", text)
    assert "number 0," not in text
