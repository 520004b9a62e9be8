import json
import re
import subprocess
import sys

import pytest

from tests import runs, tiny
from tests.files import table
from tests.runs import jsonl
from tiletune.engine.data.detection import json_shape
from tiletune.engine.generation.grammar import JsonGuide
from tiletune.engine.text.tokenizer import load_tokenizer

EXAMPLES = tiny.SUPPORT.parent
STRING, NUMBER = {"type": "string"}, {"type": "number"}


def closed(properties, optional=()):
    required = [key for key in properties if key not in optional]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


@pytest.fixture(scope="module")
def tokenizer(models):
    return load_tokenizer(models["gpt2"])


@pytest.fixture
def prepared(tmp_path, models):
    def prepared(replies, name="a.jsonl", **options):
        records = ({"prompt": f"Row {n}", "completion": reply} for n, reply in enumerate(replies))
        (tmp_path / name).write_text(replies if isinstance(replies, str) else jsonl(records))
        options = {"validation_fraction": 0} | options
        return runs.dataset(tmp_path / name, models["gpt2"], tmp_path / "cache", **options)

    return prepared


def reply_tokens(data):
    return [
        example.targets[example.targets >= 0].tolist()
        for example in map(data.train.__getitem__, range(len(data.train)))
    ]


def replies(data, tokenizer):
    return [tokenizer.decode(tokens[:-1]) for tokens in reply_tokens(data)]


def can_write(schema, tokens, tokenizer):
    guide = JsonGuide(tokenizer, schema)
    for token in tokens:
        if not guide.allowed()[token]:
            return False
        guide.accept(token)
    return True


SHAPES = {
    "types": (
        [{"s": "é", "n": 1, "x": 1, "b": True, "m": None}, {"s": "b", "n": -2, "x": 1e-9, "b": False, "m": "a"}],
        closed(
            {
                "s": STRING,
                "n": NUMBER,
                "x": {"type": "number"},
                "b": {"type": "boolean"},
                "m": {"type": ["string", "null"]},
            }
        ),
    ),
    "optional keys": (
        [{"a": 1, "d": 1}, {"c": 1, "d": 1}, {"a": 1, "b": 1, "c": 1, "d": 1}],
        closed(dict.fromkeys("abcd", NUMBER), optional="abc"),
    ),
    "nested": (
        [{"to": {"town": "A"}, "rows": [{"n": 1}], "tags": []}, {"to": None, "rows": [], "tags": []}],
        closed(
            {
                "to": closed({"town": STRING}) | {"type": ["object", "null"]},
                "rows": {"type": "array", "items": closed({"n": NUMBER})},
                "tags": {"type": "array"},
            }
        ),
    ),
    "free keys": ([{"stock": {f"loaf {n}": n}} for n in range(9)], closed({"stock": {"type": "object"}})),
    "odd keys": (['{"a": {"\\ud83d\\ude00%s": 1}}' % ("x" * 100)], closed({"a": {"type": "object"}})),
    "as typed": (['{"a":1.50}', '{\n  "a": 2\n}'], closed({"a": {"type": "number"}})),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_schema_lets_a_decoder_write_every_training_reply_as_it_stands(prepared, tokenizer, shape):
    given, schema = SHAPES[shape]
    data = prepared(given)
    assert data.task.name == data.summary.task == "json"
    assert (data.task.json_schema, list(data.task.json_schema["properties"])) == (schema, list(schema["properties"]))
    assert replies(data, tokenizer) == [x if isinstance(x, str) else json.dumps(x, ensure_ascii=False) for x in given]
    assert all(can_write(data.task.json_schema, tokens, tokenizer) for tokens in reply_tokens(data))
    assert not can_write(data.task.json_schema, tokenizer.encode('{"other": 1}'), tokenizer)


def test_new_rows_may_have_a_fraction_and_a_value_where_training_had_none(prepared, tokenizer):
    schema = prepared([{"price": n, "coupon": None} for n in range(9)]).task.json_schema
    assert can_write(schema, tokenizer.encode('{"price": 12.5, "coupon": "SPRING"}'), tokenizer)


def test_keys_in_orders_that_disagree_are_written_in_one(prepared, tokenizer):
    data = prepared(['{"b":2.0,"a":[{"y":1,"x":2}]}', *['{"a":[{"x":2,"y":1}],"b":2.0}'] * 2])
    assert replies(data, tokenizer) == ['{"a": [{"x": 2, "y": 1}], "b": 2.0}'] * 3
    assert can_write(data.task.json_schema, reply_tokens(data)[0], tokenizer)
    assert "one order" in data.summary.notes[0]


@pytest.mark.parametrize(("limit", "value"), [("MAX_SCHEMA_DEPTH", 1), ("MAX_KEYS", 2), ("MAX_FIELDS", 4)])
def test_an_object_past_a_limit_stays_open(prepared, monkeypatch, limit, value):
    monkeypatch.setattr(json_shape, limit, value)
    data = prepared([{"a": {"x": 1, "y": 2}, "b": 1}, {"a": {"x": 1, "z": 2}, "b": 1}])
    assert data.task.json_schema == closed({"a": {"type": "object"}, "b": NUMBER})


@pytest.mark.parametrize(
    ("broken", "options", "task", "examples", "warning"),
    [
        (2, {}, "json", 18, "not a JSON object are skipped"),
        (3, {}, "reply", 21, "only 18 of the 21"),
        (3, {"task": "json"}, "json", 18, "not a JSON object are skipped"),
        (0, {"task": "reply"}, "reply", 18, None),
    ],
)
def test_a_few_broken_replies_are_skipped(prepared, broken, options, task, examples, warning):
    summary = prepared([*[{"n": 1}] * 18, *['{"n": 1', '{"n": 1, "n": 2}', "[1]"][:broken]], **options).summary
    assert (summary.task, summary.examples) == (task, examples)
    assert [warning in text for text in summary.warnings] == [True] * bool(warning)


def test_a_table_of_texts_and_objects_is_read_as_pandas_prints_it(prepared, tokenizer):
    data = prepared(table([("id", "email", "facts"), (1, "Rye?", str({"ok": True, "n": None}))]), "a.csv")
    assert (data.summary.prompt_column, replies(data, tokenizer)) == ("email", ['{"ok": true, "n": null}'])


def test_a_conversation_with_two_replies_is_not_taken_for_json(prepared):
    turn = [{"role": "user", "content": "Rye?"}, {"role": "assistant", "content": '{"n": 1}'}]
    assert [prepared(jsonl([{"messages": turn * n}]), f"{n}.jsonl").task.name for n in (1, 2)] == ["json", "reply"]


def test_a_reply_is_never_cut(prepared, tokenizer):
    data = prepared([{"a": "x"}, {"a": "far " * 40}], length=40)
    assert (replies(data, tokenizer), data.summary.skipped.count) == (['{"a": "x"}'], 1)


def test_the_held_out_rows_are_limited(prepared):
    assert len(prepared([{"n": n} for n in range(20)], validation_fraction=0.5, max_held_out=3).validation) == 3


def test_the_extraction_sample_has_no_test_value_in_its_training_rows(tmp_path):
    subprocess.run([sys.executable, EXAMPLES / "extraction.py", tmp_path], check=True, capture_output=True)
    seen = set(re.findall(r"\w+", (tmp_path / "train.jsonl").read_text()))
    for row in map(json.loads, (tmp_path / "test.jsonl").read_text().splitlines()):
        facts = row["completion"]
        assert all(str(value) in row["prompt"] for value in facts.values())
        assert seen.isdisjoint(
            [*facts["name"].split(), facts["town"].split()[-1], str(facts["order"]), str(facts["boxes"])]
        )
