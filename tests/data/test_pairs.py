"""How files of preference pairs are found, read, trimmed and stored."""

import pytest

from tests import pairs, runs
from tests.data.test_shapes import as_csv, bot, user
from tiletune.engine.data.earlier_rules import prepare_again
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.plan import Inputs
from tiletune.engine.data.reading import Source
from tiletune.engine.data.tokens.pairs import halves
from tiletune.engine.errors import DataError
from tiletune.engine.text.rules import TokenRules
from tiletune.engine.text.task import Task
from tiletune.engine.text.tokenizer import load_tokenizer

ASK, YES, NO = user("Rye?"), bot("Yes."), bot("No.")
PLAIN = {"prompt": "Rye?", "chosen": "Yes.", "rejected": "No."}
SHAPES = {
    "plain": PLAIN,
    "lists": {"prompt": [ASK], "chosen": [YES], "rejected": [NO]},
    "prompt in both": {"chosen": [ASK, YES], "rejected": [ASK, NO]},
    "prompt thrice": {"prompt": "Rye?", "chosen": [ASK, YES], "rejected": [ASK, NO]},
    "ultrafeedback": {"prompt": "Rye?", "chosen": [ASK, YES], "rejected": [ASK, NO], "messages": [ASK, YES]},
    "sharegpt": {"conversations": [ASK], "chosen": YES, "rejected": NO},
    "chosen over last": {"messages": [ASK, NO], "chosen": "Yes.", "rejected": "No."},
    "rejected response": {"messages": [ASK, YES], "rejected_response": "No."},
    "rejected messages": {"messages": [ASK, YES], "rejected_messages": [ASK, NO]},
    "beside a response": {"query": "Rye?", "response": "Yes.", "rejected_response": "No."},
    "openai": {"input": {"messages": [ASK], "tools": []}, "preferred_output": [YES], "non_preferred_output": [NO]},
    "transcripts": {
        "chosen": "\n\nHuman: Rye?\n\nAssistant: Yes.",
        "rejected": "\n\nHuman: Rye?\n\nAssistant: No.",
    },
}


def tokens(example):
    return [each.tolist() for each in example]


def as_replies(folder, model, records, length=None):
    return [
        tokens(each) for each in list_of(pairs.dataset(folder, model, records, length, validation_fraction=0).train)
    ]


def list_of(split):
    return [split[index] for index in range(len(split))]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_every_shape_gives_the_two_conversations(models, tmp_path, shape, name):
    (tmp_path / name).write_text((as_csv if name == "a.csv" else runs.jsonl)([SHAPES[shape]]))
    data = runs.dataset(tmp_path / name, models["llama"], tmp_path)
    assert (data.task.name, data.summary.warnings) == ("preference", ())
    both = as_replies(tmp_path, models["llama"], [{"messages": [ASK, YES]}, {"messages": [ASK, NO]}])
    assert list(map(tokens, halves(data.train[0]))) == both


@pytest.mark.parametrize("family", ["gpt2", "qwen3", "gemma3"])
def test_only_the_last_replies_are_trained_in_every_template(models, tmp_path, family):
    prompt = [user("Hi"), bot("Yo"), user("So"), ASK]
    data = pairs.dataset(tmp_path, models[family], [{"chosen": [*prompt, YES], "rejected": [*prompt, NO]}])
    both = as_replies(tmp_path, models[family], [{"prompt": prompt, "completion": [each]} for each in (YES, NO)])
    assert list(map(tokens, halves(data.train[0]))) == both
    assert [segment.trained for segment in data.examples[0].segments] == [False, True, False, True]
    assert "rejected reply" in data.examples[0].segments[2].text


def test_a_call_may_be_preferred_to_another(models, tmp_path):
    schema = {"type": "object", "properties": {"item": {"type": "string"}}}
    tools = [{"type": "function", "function": {"name": "stock", "parameters": schema}}]
    right, wrong = (
        [bot(None, tool_calls=[{"type": "function", "function": {"name": "stock", "arguments": {"item": item}}}])]
        for item in ("rye", "oats")
    )
    record = {"input": {"messages": [ASK], "tools": tools}, "preferred_output": right, "non_preferred_output": wrong}
    rows = [{"messages": [ASK, *reply], "tools": tools} for reply in (right, wrong)]
    data = pairs.dataset(tmp_path, models["gpt2"], [record], context_length=1024)
    both = pairs.dataset(tmp_path, models["gpt2"], rows, context_length=1024, validation_fraction=0).train
    assert list(map(tokens, halves(data.train[0]))) == list(map(tokens, list_of(both)))


def test_two_texts_take_their_shared_words_for_a_prompt(models, tmp_path):
    records = [{"chosen": "Rye is dark.", "rejected": "Rye is dull."}]
    segments = pairs.dataset(tmp_path, models["gpt2"], records, template="raw").examples[0].segments
    texts = [segments[place].text.removesuffix("<|endoftext|>") for place in (0, 1, 3)]
    assert texts == ["Rye is", " dark.", " dull."]


def test_rows_that_make_no_pair_are_skipped_and_counted(models, tmp_path):
    faulty = {
        "the same": PLAIN | {"rejected": "Yes."},
        "no rejected": PLAIN | {"rejected": ""},
        "has no rejected": {"prompt": "Rye?", "completion": "Yes."},
        "differ before": {"chosen": [ASK, YES], "rejected": [user("Oats?"), NO]},
        "no prompt": {"chosen": "Yes.", "rejected": "No."},
    }
    summary = pairs.dataset(tmp_path, models["llama"], [*pairs.pairs(6), *faulty.values()]).summary
    assert (summary.task, summary.examples) == ("preference", 6)
    assert all(reason in place.reason for reason, place in zip(faulty, summary.skipped.places, strict=True))


def test_long_pairs_are_trimmed_alike_or_skipped(models, tmp_path):
    long, early = "wind and rain " * 40, [user("stone " * 20), bot("Yo")]
    records = [
        {"prompt": [*early, ASK], "chosen": "Yes.", "rejected": long},
        PLAIN | {"prompt": long},
        PLAIN | {"chosen": f"{long}yes", "rejected": f"{long}no"},
    ]
    data = pairs.dataset(tmp_path, models["llama"], records, 64, validation_fraction=0)
    both = as_replies(
        tmp_path, models["llama"], [{"prompt": "Rye?", "completion": each} for each in ("Yes.", long)], 64
    )
    assert [list(map(tokens, halves(each))) for each in list_of(data.train)] == [both]
    first, second = (place.reason for place in data.summary.skipped.places)
    assert "no room" in first
    assert "as far as they fit" in second


def test_pairs_of_one_prompt_stay_on_one_side(models, tmp_path):
    records = [row | {"rejected": other} for row in pairs.pairs(30) for other in ("No.", "Never.")]
    data = pairs.dataset(tmp_path, models["llama"], records)
    train, held_out = (
        {each.inputs[: each.untrained_opening].tobytes() for each in list_of(split)}
        for split in (data.train, data.validation)
    )
    assert (len(train), len(held_out), len(train | held_out)) == (27, 3, 30)


def test_the_task_reply_and_earlier_jobs_train_the_chosen_replies_alone(models, tmp_path):
    records, model = pairs.pairs(20), models["llama"]
    alone = [{"prompt": row["prompt"], "completion": row["chosen"]} for row in records]
    expected = pairs.dataset(tmp_path, model, alone).summary.fingerprint
    summary = pairs.dataset(tmp_path, model, records, task="reply").summary
    assert (summary.task, summary.fingerprint) == ("reply", expected)
    assert "set task to 'preference'" in summary.warnings[0]
    inputs = Inputs(Source(tmp_path / "pairs.jsonl", "pairs.jsonl"), None, DataOptions(), None, 256)
    for version in (3, 4):
        tokenizer = load_tokenizer(model, rules=TokenRules(version=version))
        again = prepare_again(inputs, tokenizer, Task(name="reply"), tmp_path / str(version))
        assert (again.task.name, again.summary.fingerprint) == ("reply", expected)


def test_a_mark_named_rejected_is_no_reply(models, tmp_path):
    records = [{"prompt": f"Rye {row}?", "completion": "Yes.", "rejected": row == 1} for row in range(4)]
    assert pairs.dataset(tmp_path, models["llama"], records).task.name == "reply"
    with pytest.raises(DataError, match="needs pairs of replies"):
        pairs.dataset(tmp_path, models["llama"], records, task="preference")
