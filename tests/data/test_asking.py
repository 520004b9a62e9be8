import json
import tracemalloc
from unittest.mock import ANY

import pytest

from tests import runs
from tests.files import parquet, table, workbook, zipped
from tests.runs import jsonl
from tiletune.engine.data.asking import find_task, read_rows
from tiletune.engine.data.items import Findings
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.reading import Source
from tiletune.engine.data.tokens.question import Passage
from tiletune.engine.errors import DataError
from tiletune.engine.text.chat import LABEL_TEMPLATE, Message
from tiletune.engine.text.task import Task, reply_tokens
from tiletune.engine.text.tokenizer import load_tokenizer

LABEL, REPLY = Task(name="label", labels=("rye", "rolled oats")), Task(name="reply")
TRAINED = {"text_column": "body", "label_column": "queue"}
ROWS = [("Is the dark loaf in the oven yet?", "rye"), ("Have you any porridge left today?", "rolled oats")]
TEXTS = [text for text, _ in ROWS]
UNANSWERED = [(text, None) for text in TEXTS]


@pytest.fixture(scope="module")
def tokenizer(models):
    return load_tokenizer(models["llama"], LABEL_TEMPLATE)


@pytest.fixture
def ask(tmp_path, tokenizer):
    def source(content, name="a.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return Source(tmp_path / name, name)

    def ask(content, name="a.csv", task=LABEL, context=256, **options):
        ask.findings = Findings()
        return list(read_rows(source(content, name), DataOptions(**options), task, tokenizer, context, ask.findings))

    ask.source = source
    return ask


def pairs(rows):
    return [(row.prompt, row.question.expected) for row in rows]


def user(text):
    return {"role": "user", "content": text}


def bot(text):
    return {"role": "assistant", "content": text}


def test_every_row_comes_back_with_all_its_cells(ask, tokenizer):
    header = ("", "body", "note", "note", "", "queue", "skip")
    rows = [("1", "Rye?", "a", "b", "c", "rye", ""), ("2", "", "=1+1", "", "", "rye", ""), header]
    rows += [
        ("3", "Oats?", "", "", "", "", ""),
        ("4", "Hm", "", "", "", "rye", "yes"),
        ("5", "Ah", "", "", "", "rye ", ""),
    ]
    found = ask(table([header, *rows]), **TRAINED)
    assert [(row.number, tuple(row.cells.values())) for row in found] == list(enumerate(rows, 1))
    assert list(found[0].cells) == ["", "body", "note", "note (column 4)", "column 5", "queue", "skip"]
    asked = [("Rye?", "rye"), ("Oats?", None), ("Hm", "rye"), ("Ah", "rye")]
    assert pairs(row for row in found if row.question.prompt) == asked
    assert [place.location for place in ask.findings.skipped.places] == ["row 3", "row 4"]
    assert found[0].question.prompt == tokenizer.encode_prompt([Message("user", "Rye?")])
    assert [tuple(found[at].question.answer) for at in (0, 3)] == [reply_tokens(tokenizer, "rye"), ()]


@pytest.mark.parametrize("end", ["\r\n", "\n", "\r"])
def test_cells_and_headings_are_kept_as_typed_while_the_model_reads_plain_line_ends(ask, end):
    lines = ["sep=;", " body ;note;note", '"Rye\r\n\r\nor\noats?";a;"b\rc"', ";;", 'Bran?;"d\ne";', ""]
    found = ask(end.join(lines), **TRAINED)
    assert [list(row.cells.values()) for row in found] == [["Rye\r\n\r\nor\noats?", "a", "b\rc"], ["Bran?", "d\ne", ""]]
    assert [row.prompt for row in found] == ["Rye\n\nor\noats?", "Bran?"]
    assert found[0].headings == {"body": " body ", "note": "note", "note (column 3)": "note"}


def test_records_give_their_values_as_json(ask):
    lines = '{"body": "Rye?", "n": 1.50, "x": {"a": [true, null]}, "y": "\\ud83d"}\n{}\n{"id": 7}\n"Oats?"\n'
    found = ask(lines, "a.jsonl", **TRAINED)
    first = {"body": "Rye?", "n": "1.50", "x": '{"a": [true, null]}', "y": "\ufffd"}
    assert [row.cells for row in found] == [first, {}, {"id": "7"}, {"text": "Oats?"}]
    assert ([row.prompt for row in found], ask.findings.skipped.count) == (["Rye?", "", "", "Oats?"], 2)


def test_a_workbook_keeps_its_errors_and_the_cells_beyond_its_header(ask):
    found = ask(workbook(S=[("body", "queue"), ("Rye?", "#N/A"), ("#REF!", "rye", "late")]), "a.xlsx", **TRAINED)
    assert [list(row.cells.values()) for row in found] == [["Rye?", "#N/A"], ["#REF!", "rye", "late"]]
    assert pairs(found) == [("Rye?", None), ("", None)]


OTHER_FILES = {
    "other names": ("a.csv", table([("id", "Text", "Category"), *((7, *row) for row in ROWS)]), ROWS),
    "unusual names": ("a.csv", table([("bin", "said"), *(row[::-1] for row in ROWS)]), ROWS),
    "no header": ("a.csv", table(ROWS), ROWS),
    "a title, no header": ("a.csv", "Questions in March\n\n" + table(ROWS), ROWS),
    "a title's row, no header": ("a.xlsx", workbook(S=[("March",), *ROWS]), ROWS),
    "no header, some labels": (
        "a.csv",
        table([UNANSWERED[0], *ROWS, UNANSWERED[1]]),
        [UNANSWERED[0], *ROWS, UNANSWERED[1]],
    ),
    "notes beside": ("a.csv", table([("Notes", "Message"), *(("late", text) for text in TEXTS)]), UNANSWERED),
    "an author beside": ("a.csv", table([("user", "message"), *(("ann", text) for text in TEXTS)]), UNANSWERED),
    "one column": ("a.csv", table([("message",), *zip(TEXTS, strict=True)]), UNANSWERED),
    "one column, no header": ("a.csv", "\n".join(TEXTS), UNANSWERED),
    "earlier predictions": ("a.csv", table([("body", "predicted"), *ROWS]), UNANSWERED),
    "pairs": ("a.jsonl", jsonl({"prompt": text, "completion": label} for text, label in ROWS), ROWS),
    "chats": ("a.jsonl", jsonl({"messages": [user(text), bot(label)]} for text, label in ROWS), ROWS),
    "wrapped": ("a.json", json.dumps({"data": [{"body": text} for text in TEXTS]}), UNANSWERED),
    "parquet": ("a", parquet(text=TEXTS), UNANSWERED),
    "zip": ("a", zipped({f"{n}.csv": table([("body", "queue"), row]) for n, row in enumerate(ROWS)}), ROWS),
}


@pytest.mark.parametrize("trained", [TRAINED, {"text_column": "column 1", "label_column": "column 2"}])
@pytest.mark.parametrize("file", OTHER_FILES)
def test_columns_that_are_named_otherwise_are_found(ask, file, trained):
    name, content, expected = OTHER_FILES[file]
    assert pairs(ask(content, name, **trained)) == expected


def test_a_guess_gets_a_note_and_an_unsafe_one_is_refused(ask):
    assert pairs(ask("said\nRye?\n", prompt_template="{{Q}} {body}", label_column="queue")) == [("{Q} Rye?", None)]
    assert ask.findings.notes == [
        "a.csv: there is no column 'body', so 'said' is read in its place.",
        "a.csv: there is no column 'queue', so the rows have no answers to be scored by.",
    ]
    with pytest.raises(DataError, match=r"no column 'body'. The columns are 'left', 'right'. Rename"):
        ask("left,right\nRye?,Oats?\n", **TRAINED)
    with pytest.raises(DataError, match="built from 'subject', which this file lacks"):
        ask("body\nRye?\n", prompt_template="{subject}\n{body}", label_column="queue")
    with pytest.raises(DataError, match="no column 'body'"):
        ask("queue\nrye\n", **TRAINED)


def test_a_chat_asks_for_its_last_reply(ask, tokenizer):
    earlier = [user("Hi"), bot("Hello"), user("Rye?")]
    chats = [[*earlier, bot("Yes."), user("Thanks")], [*earlier, bot("")], [user("Oats?")]]
    records = [*({"messages": chat} for chat in chats), {"prompt": "Spelt?", "completion": "No."}, {"prompt": "Bran?"}]
    expected = [("Rye?", "Yes."), ("Rye?", None), ("Oats?", None), ("Spelt?", "No."), ("Bran?", None)]
    for options in ({}, {"prompt_column": "prompt", "completion_column": "completion"}):
        found = ask(jsonl(records), "a.jsonl", REPLY, **options)
        assert pairs(found) == expected
    assert found[0].question.prompt == tokenizer.encode_prompt([Message(**each) for each in earlier])
    assert tuple(found[0].question.answer) == reply_tokens(tokenizer, "Yes.")


@pytest.mark.parametrize("header", [("text", "label"), ("question", "answer"), ("text", "id")])
def test_a_row_has_the_tokens_that_it_is_trained_by(ask, models, tmp_path, header):
    source = ask.source(table([header, *ROWS]))
    data = runs.dataset(source.path, models["llama"], tmp_path / "cache", validation_fraction=0)
    tokenizer = load_tokenizer(models["llama"], data.chat_template)
    assert find_task(source, DataOptions()).model_dump() == data.task.model_dump() | {"columns": ANY}
    for task in (data.task, None):
        first, second = (row.question for row in read_rows(source, DataOptions(), task, tokenizer, 256, Findings()))
        tokens = [*first.answer, *second.answer] if isinstance(first, Passage) else [*first.prompt, *first.answer]
        assert [*data.train[0].inputs, data.train[0].targets[-1]] == tokens


def test_a_long_prompt_is_trimmed_alike_whatever_its_answer(ask, tokenizer):
    text = "Start " + "far " * 90
    found = ask(table([("body", "queue"), *((text, label) for label in ("rye", "rolled oats", ""))]), context=32)
    (prompt,) = {tuple(row.question.prompt) for row in found}
    assert "Start far" in tokenizer.decode(prompt)
    assert 28 < len(prompt) + len(reply_tokens(tokenizer, "rolled oats")) <= 32
    chats = [[user(text), bot("Hm"), user("Rye?"), bot(text)], [user(text), bot("No.")]]
    kept, skipped = (row.question for row in ask(jsonl(chats), "a.jsonl", REPLY, context=32, format="jsonl"))
    assert kept.prompt == tokenizer.encode_prompt([Message("user", "Rye?")])
    assert (len(kept.prompt) + len(kept.answer), skipped.prompt, ask.findings.skipped.count) == (32, (), 1)


def test_an_object_is_expected_in_the_order_that_was_trained(ask):
    task = Task(name="json", json_schema={"type": "object", "properties": {"a": {}, "b": {}}})
    records = [{"text": "A", "output": {"b": 1, "a": 2}}, {"text": "B", "output": "{oops"}]
    assert pairs(ask(jsonl(records), "a.jsonl", task)) == [("A", '{"a": 2, "b": 1}'), ("B", None)]
    assert "not scored" in ask.findings.warnings[0]


@pytest.mark.parametrize(
    ("labels", "typed", "expected"),
    [
        (("True", "False"), ("TRUE", "false", "1", "no"), ("True", "False", "True", "False")),
        (("1", "2"), ("1.0", "2.00", "1.5"), ("1", "2", "1.5")),
        (("1.0", "2.0"), ("1", "2"), ("1.0", "2.0")),
        (("rye", "a", "A"), ("Rye", "a", "A"), ("rye", "a", "A")),
        (("-1", "1"), ("-1", "1"), ("-1", "1")),
    ],
)
def test_a_label_matches_however_it_is_spelled(ask, labels, typed, expected):
    found = ask(table([("body", "queue"), *(("Rye?", x) for x in typed)]), task=Task(name="label", labels=labels))
    assert tuple(row.question.expected for row in found) == expected


@pytest.mark.parametrize("placeholder", ["-1", "-1.0", "?", "N/A", "0", "to be decided"])
def test_rows_whose_labels_are_a_placeholder_get_no_score_and_the_reason(ask, placeholder):
    found = ask(table([("body", "queue"), *((f"Loaf {n}?", placeholder) for n in range(6))]), **TRAINED)
    assert pairs(found) == [(f"Loaf {n}?", None) for n in range(6)]
    (note,) = ask.findings.notes
    assert (f"{placeholder!r} is no label of the model" in note, ask.findings.warnings) == (True, [])


def test_a_marked_row_is_filled_in_and_a_rejected_reply_is_not_scored(ask):
    records = [
        {"prompt": "Rye?", "completion": "No.", "label": False},
        {"prompt": "Oats?", "completion": "Yes.", "train": False},
        {"messages": [user("Bran?"), bot("No.") | {"weight": 0}]},
    ]
    assert pairs(ask(jsonl(records), "a.jsonl", REPLY)) == [("Rye?", None), ("Oats?", "Yes."), ("Bran?", None)]
    assert (ask.findings.skipped.count, ask.findings.warnings) == (0, [])


def test_rows_are_not_kept(ask, tokenizer):
    source = ask.source(table([("body", "queue", "note"), *((f"Loaf {n}", "rye", "x" * 30_000) for n in range(600))]))
    rows = read_rows(source, DataOptions(**TRAINED), LABEL, tokenizer, 256, Findings())
    tracemalloc.start()
    try:
        assert sum(1 for _ in rows) == 600
        assert tracemalloc.get_traced_memory()[1] < source.path.stat().st_size / 2
    finally:
        tracemalloc.stop()
