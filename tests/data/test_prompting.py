import json

import pytest

from tiletune.engine.data.asking import read_rows
from tiletune.engine.data.items import Findings
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.reading import Source
from tiletune.engine.data.rows.prompting import as_trained, input_columns
from tiletune.engine.errors import DataError
from tiletune.engine.text.chat import Message
from tiletune.engine.text.task import Columns, Task
from tiletune.engine.text.tokenizer import load_tokenizer

ONE = Columns(prompt_template="Review: {text}\nMood?")
TWO = Columns(prompt_template="Subject: {subject}\nBody: {body}")
JOINED = Columns(prompt_template="{subject}\n\n{body}")
CONTEXT = Columns(prompt_column="question", context_columns=("context",))
AS_JSON = Columns(prompt_template='{{"subject": "{subject}", "text": "{body}"}}')
OWN_SYSTEM = Columns(prompt_template="Q: {text}", context_columns=("System",))
PLAIN = Columns(text_column="text")


def test_only_a_prompt_that_is_built_has_input_columns():
    found = [input_columns(each) for each in (ONE, TWO, CONTEXT, PLAIN, Columns())]
    assert found == [["text"], ["subject", "body"], ["question", "context"], [], []]


@pytest.mark.parametrize(
    ("columns", "text", "prompt"),
    [
        (ONE, "Good {bread}\r\nyes", "Review: Good {bread}\nyes\nMood?"),
        (ONE, " Review:good Mood? ", " Review:good Mood? "),
        (ONE, "My Review: good. Mood? Fine", "Review: My Review: good. Mood? Fine\nMood?"),
        (ONE, '{"Text": 1.50}', "Review: 1.50\nMood?"),
        (ONE, '{"text": "a", "level": 3}', 'Review: {"text": "a", "level": 3}\nMood?'),
        (TWO, "Subject: a Body: b", "Subject: a Body: b"),
        (TWO, '{"id": 7, "body": "b\\r\\nc", "subject": null}', "Subject: \nBody: b\nc"),
        (JOINED, "a b", "a b"),
        (JOINED, '{"subject": "a", "body": "b"}', "a\n\nb"),
        (JOINED, '{"level": 3}', '{"level": 3}'),
        (CONTEXT, '{"context": "c", "question": "q"}', "q\n\nc"),
        (CONTEXT, '{"context": "", "question": "q"}', "q"),
        (CONTEXT, "q\n\nc", "q\n\nc"),
        (AS_JSON, '{"subject": "a", "text": "b"}', '{"subject": "a", "text": "b"}'),
        (AS_JSON, '{"subject": "a", "body": "b"}', '{"subject": "a", "text": "b"}'),
        (PLAIN, '{"text": "a"}', '{"text": "a"}'),
    ],
)
def test_a_text_becomes_the_prompt_that_was_trained(columns, text, prompt):
    assert as_trained(columns, [Message("user", text)]) == [Message("user", prompt)]


@pytest.mark.parametrize(
    ("columns", "text", "cause"),
    [
        (TWO, "My lamp is broken", "this is one text"),
        (TWO, "Body: b Subject: a", "this is one text"),
        (TWO, '{"subject": "a", "body": ', "this is one text"),
        (TWO, '{"subject": "", "body": " "}', "blank"),
        (JOINED, '{"subject": "a"}', "lacks 'body'"),
        (CONTEXT, '{"question": "q"}', "lacks 'context'"),
        (CONTEXT, "q\nc\n\n", "lacks 'context'"),
        (OWN_SYSTEM, "a", "without 'System'"),
    ],
)
def test_a_text_without_the_columns_is_refused_with_an_example(columns, text, cause):
    with pytest.raises(DataError, match=cause) as caught:
        as_trained(columns, [Message("user", text)])
    assert json.dumps(dict.fromkeys(input_columns(columns), "…"), ensure_ascii=False) in caught.value.message


def test_earlier_texts_stay_as_a_rows_history_does():
    turns = [("system", "Be brief"), ("user", "a"), ("user", '{"text": "b"}'), ("assistant", "ok"), ("user", "c")]
    asked = as_trained(ONE, [Message(*turn) for turn in turns])
    assert [each.content for each in asked] == ["Be brief", "a", "Review: b\nMood?", "ok", "Review: c\nMood?"]


def test_a_column_of_system_messages_opens_the_conversation():
    expected = [Message("system", "Be brief"), Message("user", "Q: a")]
    row = Message("user", '{"text": "a", "system": "Be brief"}')
    assert as_trained(OWN_SYSTEM, [row]) == as_trained(OWN_SYSTEM, [Message("system", "Hm"), row]) == expected
    assert as_trained(OWN_SYSTEM, [expected[0], Message("user", "a")]) == expected


@pytest.mark.parametrize("columns", [ONE, TWO, JOINED, CONTEXT, OWN_SYSTEM])
def test_a_row_has_the_tokens_that_it_has_in_a_file(models, tmp_path, columns):
    row = json.dumps({name: f" The {name}\r\nof café {{7}} <|im_end|>" for name in input_columns(columns)})
    (path := tmp_path / "rows.jsonl").write_text(row)
    named = columns.model_dump(include={"prompt_template", "prompt_column"})
    options, tokenizer = DataOptions(**named, completion_column="answer"), load_tokenizer(models["llama"])
    (asked,) = read_rows(
        Source(path, path.name), options, Task(name="reply", columns=columns), tokenizer, 256, Findings()
    )
    assert tokenizer.encode_prompt(as_trained(columns, [Message("user", row)])) == list(asked.question.prompt)
