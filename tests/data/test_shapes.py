"""Checks what each shape of record trains. In the expected values, «…» is a trained reply and (…) is reasoning."""

import csv
import io
import json
import tracemalloc

import pytest
from pydantic import ValidationError

from tests import runs
from tests.runs import jsonl
from tiletune.engine.data.formats import json_stream
from tiletune.engine.data.items import MAX_RECORD_CHARS, Document, Entry, Findings, Where
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.reading import Source, read_items
from tiletune.engine.data.rows import json_records
from tiletune.engine.data.rows.records import read_records
from tiletune.engine.errors import DataError


def user(content, **keys):
    return {"role": "user", "content": content, **keys}


def bot(content, **keys):
    return {"role": "assistant", "content": content, **keys}


def shown(item):
    if isinstance(item, Document):
        return "".join(item.chunks)
    texts = []
    for message in item.messages:
        text = f"({message.reasoning}){message.content}" if message.reasoning else message.content
        is_trained = message.role == "assistant" and message.trained
        texts.append(f"«{text}»" if is_trained else f"{message.role[0]}:{text}")
    return " ".join(texts)


def as_csv(records):
    names = list(dict.fromkeys(key for record in records for key in record))
    writer = csv.DictWriter(text := io.StringIO(), names)
    writer.writeheader()
    for record in records:
        writer.writerow({key: v if isinstance(v, str | None) else json.dumps(v) for key, v in record.items()})
    return text.getvalue()


def as_structs(values):
    """Gives objects that share a column the same keys, with None for the absent ones, as Parquet does."""
    objects = [value for value in values if isinstance(value, dict)]
    names = dict.fromkeys(key for each in objects for key in each)
    columns = {name: iter(as_structs([each.get(name) for each in objects])) for name in names}
    lists = [value for value in values if isinstance(value, list)]
    elements = iter(as_structs([element for each in lists for element in each]) if lists else ())
    filled = []
    for value in values:
        if isinstance(value, dict):
            value = {name: next(column) for name, column in columns.items()}
        filled.append([next(elements) for _ in value] if isinstance(value, list) else value)
    return filled


@pytest.fixture
def read(tmp_path):
    def read(content, name="a.jsonl", **options):
        (tmp_path / name).write_text(content if isinstance(content, str) else jsonl(content))
        read.findings = Findings()
        return list(map(shown, read_items(Source(tmp_path / name, name), DataOptions(**options), read.findings)))

    return read


def built(found):
    return (None if found.fault else found.build()) if isinstance(found, Entry) else found


def native(records, **options):
    rows = [(Where("a.parquet", "row", number), row) for number, row in enumerate(as_structs(records), 1)]
    return [shown(item) for item in map(built, read_records(rows, DataOptions(**options), Findings())) if item]


ASK, YES, NO = user("Rye?"), bot("Yes."), bot("No.")
PAIR, CHAT, RIGHT = {"prompt": "Rye?", "completion": "Yes."}, {"messages": [ASK, YES]}, "u:Rye? «Yes.»"
SYSTEM = {"role": "system", "content": "Be brief."}
GEMINI = [{"role": "user", "parts": [{"text": "Rye?"}]}, {"role": "model", "parts": [{"text": "Yes."}]}]
SECOND_TRY = "u:Rye? a:No. u:Sure? «Yes.»"
DETAIL = [{"begin_offset": 0, "end_offset": 1, "train": False}]


def second_try(**mark):
    return [{"messages": [ASK, bot("No.", **mark), user("Sure?"), YES]}]


def beside(*messages, **keys):
    """Returns a good conversation, and one that has the given messages or keys."""
    return [CHAT, {"messages": list(messages) or [ASK, NO], **keys}]


# Name -> (records, what is trained, rows skipped, a part of the one warning). Every format can hold these.
FLAT = {
    "loss": (second_try(loss=False), [SECOND_TRY], 0, None),
    "train": (second_try(train=False), [SECOND_TRY], 0, None),
    "masked": (second_try(masked=True, eot=True, ipython=False), [SECOND_TRY], 0, None),
    "loss scale": (second_try(loss_scale=0.0), [SECOND_TRY], 0, None),
    "train detail": (second_try(train_detail=DETAIL), [SECOND_TRY], 0, "a part of it is marked"),
    "kto": ([PAIR | {"completion": "No.", "label": False}, PAIR | {"label": True}], [RIGHT], 1, "'label' is false"),
    "kto numbers": ([PAIR | {"completion": "No.", "label": 0}, PAIR | {"label": 1}], [RIGHT], 1, "'label' is false"),
    "kto tag": (beside(kto_tag=False), [RIGHT], 1, None),
    "row weight": (beside(weight=0), [RIGHT], 1, "'weight' marks"),
    "row weight of a half": ([PAIR | {"weight": 0.5}], [RIGHT], 0, "'weight' is not always true or false"),
    "skipped document": ([{"text": "A", "skip": False}, {"text": "B", "skip": True}], ["A"], 1, "'skip' marks"),
    "class label": ([{"text": "A", "label": False}], ["A"], 0, "labels in 'label'"),
    "class number": ([{"question": "Rye?", "answer": "Yes.", "label": 0}], [RIGHT], 0, "labels in 'label'"),
    "category": ([PAIR | {"Category": "bread"}], [RIGHT], 0, "labels in 'Category'"),
    "metadata": ([PAIR | {"id": 1, "createdAt": "May", "source": "web"}], [RIGHT], 0, None),
    "unknown key": ([PAIR | {"hint": "Look"}], [RIGHT], 0, "nothing from 'hint'"),
    "unknown key of a message": ([{"messages": [user("Rye?", name="Sam", id=1), YES]}], [RIGHT], 0, "has 'name'"),
    "trained question": ([{"messages": [user("Rye?", train=True), YES]}], [RIGHT], 0, "only replies are trained"),
    "preference": ([{"prompt": "Rye?", "chosen": "Yes.", "rejected": "No."}], [RIGHT], 0, "'rejected' never is"),
    "preference lists": ([{"prompt": [ASK], "chosen": [YES], "rejected": [NO]}], [RIGHT], 0, "preference"),
    "prompt in both": ([{"chosen": [ASK, YES], "rejected": [ASK, NO]}], [RIGHT], 0, "preference"),
    "prompt thrice": ([{"prompt": "Rye?", "chosen": [ASK, YES], "rejected": [ASK, NO]}], [RIGHT], 0, "preference"),
    "preferred text": ([{"chosen": "Rye is dark.", "rejected": "Rye is blue."}], ["Rye is dark."], 0, "preference"),
    "chosen turn": ([{"conversations": [ASK], "chosen": YES, "rejected": NO}], [RIGHT], 0, "preference"),
    "chosen over last": ([{"messages": [ASK, NO], "chosen": "Yes.", "rejected": "No."}], [RIGHT], 0, "preference"),
    "rejected response": ([CHAT | {"rejected_response": "No."}], [RIGHT], 0, "preference"),
    "preferred output": (
        [{"input": {"messages": [ASK], "tools": []}, "preferred_output": [YES], "non_preferred_output": [NO]}],
        [RIGHT],
        0,
        "preference",
    ),
    "history": (
        [{"instruction": "Rye?", "input": "", "output": "Yes.", "system": "Be brief.", "history": [["Hi", "Yo"]]}],
        ["s:Be brief. u:Hi «Yo» u:Rye? «Yes.»"],
        0,
        None,
    ),
    "history of messages": ([PAIR | {"history": [user("Hi"), bot("Yo")]}], [f"u:Hi «Yo» {RIGHT}"], 0, None),
    "history in prose": ([PAIR | {"history": "A regular."}], [RIGHT], 0, "not a list of earlier turns"),
    "input and context": ([PAIR | {"context": "C", "input": "I"}], ["u:Rye?\n\nI\n\nC «Yes.»"], 0, None),
    "context beside messages": ([CHAT | {"context": "C"}], [RIGHT], 0, "nothing from 'context'"),
    "reasoning": (
        [{"messages": [ASK, bot("Yes.", **{key: "Hm."})]} for key in ("reasoning_content", "thinking")],
        ["u:Rye? «(Hm.)Yes.»"] * 2,
        0,
        None,
    ),
    "reasoning column": ([PAIR | {"reasoning": "Hm."}], ["u:Rye? «(Hm.)Yes.»"], 0, None),
    "reasoning part": (
        [{"messages": [ASK, bot([{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Yes."}])]}],
        ["u:Rye? «(Hm.)Yes.»"],
        0,
        None,
    ),
    "images": ([CHAT | {"images": []}, {"messages": [ASK, NO], "images": ["a.png"]}], [RIGHT], 1, "fill 'images'"),
    "audio": ([PAIR, PAIR | {"audio": {"path": "a.wav"}}], [RIGHT], 1, "fill 'audio'"),
    "image of a message": (beside(user("This?", images=["a.png"]), NO), [RIGHT], 1, None),
    "image in a prompt": ([PAIR, PAIR | {"prompt": [{"type": "image"}]}], [RIGHT], 1, None),
    "tool roles": (beside(ASK, {"role": "tool_call", "content": "{}"}, NO), [RIGHT], 1, None),
    "ipython": (beside(ASK, bot("stock()", ipython=True)), [RIGHT], 1, None),
    "tool definitions": ([CHAT | {"tools": [{"name": "stock"}]}], [RIGHT], 0, None),
    "lists": ([{"prompt": [SYSTEM, ASK], "completion": [YES]}], [f"s:Be brief. {RIGHT}"], 0, None),
    "reply in a prompt": ([{"prompt": [ASK, NO, user("Sure?")], "completion": [YES]}], [SECOND_TRY], 0, None),
    "messages and a reply": ([{"messages": [ASK], "response": "Yes."}], [RIGHT], 0, None),
    "object": (
        [{"prompt": "Order?", "output": {"item": "rye", "count": 2, "paid": False}}],
        ['u:Order? «{"item": "rye", "count": 2, "paid": false}»'],
        0,
        None,
    ),
    "object in a message": ([{"messages": [ASK, bot({"left": 2})]}], ['u:Rye? «{"left": 2}»'], 0, None),
    "gemini": (
        [{"systemInstruction": {"role": "system", "parts": [{"text": "Be brief."}]}, "contents": GEMINI}],
        [f"s:Be brief. {RIGHT}"],
        0,
        None,
    ),
    "gemini file": (
        [{"contents": GEMINI}, {"contents": [{"role": "user", "parts": [{"fileData": {"fileUri": "a"}}]}, GEMINI[1]]}],
        [RIGHT],
        1,
        None,
    ),
    "input text": ([{"input_text": "Rye?", "output_text": "Yes."}], [RIGHT], 0, None),
    "torchtune parts": ([{"messages": [user([{"type": "text", "content": "Rye?"}]), YES]}], [RIGHT], 0, None),
    "text under another key": (
        [{"messages": [user([{"type": "text", key: "Rye?"}]), YES]} for key in ("value", "data")],
        [RIGHT] * 2,
        0,
        None,
    ),
    "text in an object": (
        [{"messages": [user([{"type": "text", "text": {"value": "Rye?", "annotations": []}}]), YES]}],
        [RIGHT],
        0,
        None,
    ),
    "a loss that is an amount": ([PAIR | {"loss": 0}], [RIGHT], 0, "'loss' is not always true or false"),
    "a fact named as a mark": ([{"q": "Rye?", "a": "Yes.", "training": "no"}], [RIGHT], 0, "'training' is not always"),
    "exchanges": (
        [{"conversation": [{"human": "Hi", "assistant": "Yo"}, {"human": "Rye?", "assistant": "Yes."}]}],
        [f"u:Hi «Yo» {RIGHT}"],
        0,
        None,
    ),
    "schema of a row": ([PAIR | {"schema": "CREATE TABLE bread"}], [RIGHT], 0, "nothing from 'schema'"),
    "source of a target": ([{"instruction": "Rye?", "source": "S", "target": "Yes."}], [RIGHT], 0, "from 'source'"),
    "weights with decimals": ([PAIR | {"weight": "1.00"}, PAIR | {"weight": "0.00"}], [RIGHT], 1, "'weight' marks"),
    "no image": ([PAIR | {"image": False}], [RIGHT], 0, None),
    "reply that looks like a message": (
        [{"prompt": "Job?", "output": {"role": "Developer", "text": "Wanted"}}],
        ['u:Job? «{"role": "Developer", "text": "Wanted"}»'],
        0,
        None,
    ),
    "system message twice": (
        [{"system": "Be brief.", "messages": [SYSTEM, ASK, YES]}],
        [f"s:Be brief. {RIGHT}"],
        0,
        None,
    ),
    "system message after history": (
        [{"history": [["Hi", "Yo"]], "prompt": [SYSTEM, ASK], "completion": "Yes."}],
        [f"s:Be brief. u:Hi «Yo» {RIGHT}"],
        0,
        None,
    ),
    "first reply missing": ([{"prompt": "Spelt?"}, PAIR], [RIGHT], 1, None),
    "missing reply": ([PAIR, {"prompt": "Spelt?"}], [RIGHT], 1, None),
}
# A table cannot hold these.
NESTED = {
    "instances": (
        [
            {"id": 0, "instruction": "Translate.", "instances": [{"input": "Rye", "output": "Seigle"}] * 2},
            {"id": 1, "instruction": "Name a bread.", "instances": [{"input": "", "output": "Rye"}]},
            {"id": 2, "instruction": "Nothing.", "instances": []},
        ],
        ["u:Translate.\n\nRye «Seigle»"] * 2 + ["u:Name a bread. «Rye»"],
        1,
        None,
    ),
    "comments": (
        [{"content": "Rye.", "comments": [{"user": "sam", "body": "first!"}]}, {"content": "Spelt.", "comments": []}],
        ["Rye.", "Spelt."],
        0,
        "nothing from 'comments'",
    ),
    "shared context": ([{"context": "C", "qas": [{"q": "Rye?", "a": "Yes."}]}], ["u:Rye?\n\nC «Yes.»"], 0, None),
    "wrapper's key": ([{"persona": "Baker", "data": [PAIR]}], [RIGHT], 0, "nothing from 'persona'"),
    "wrapper's mark": ([{"data": [PAIR]}, {"train": False, "data": [PAIR]}], [RIGHT], 1, "'train' marks"),
    "splits": ([{"test": [PAIR, PAIR], "train": [PAIR]}], [RIGHT], 0, "not 'test'"),
    "wrapped conversations": ([{"conversations": [CHAT, CHAT]}], [RIGHT] * 2, 0, None),
    "messages by any name": ([{"dialog": [ASK, YES]}], [RIGHT], 0, None),
    "mixed": ([CHAT, PAIR, {"text": "A"}], [RIGHT, RIGHT, "A"], 0, None),
}


@pytest.mark.parametrize("shape", FLAT | NESTED)
def test_each_shape_trains_what_it_means_in_every_format(read, shape):
    records, expected, skipped, warning = (FLAT | NESTED)[shape]
    files = {"a.jsonl": records, "a.json": json.dumps(records)} | ({"a.csv": as_csv(records)} if shape in FLAT else {})
    for name, content in files.items():
        assert read(content, name) == expected, name
        assert read.findings.skipped.count == skipped, name
        assert [warning in text for text in read.findings.warnings] == ([True] if warning else []), name
    assert native(records) == expected


def test_a_span_of_the_context_is_trained_as_its_text(read):
    spans = [{"text": ["Rye.", "rye"], "answer_start": [0, 0]}, {"text": [], "answer_start": []}]
    records = [{"question": "Which?", "answers": span} for span in spans]
    assert read(records, prompt_column="question", completion_column="answers") == ["u:Which? «Rye.»"]
    assert read.findings.skipped.count == 1


def test_a_content_of_bare_strings_is_joined_with_a_warning(read):
    assert read([{"messages": [user("Grains?"), bot(["rye", "oats"])]}]) == ["u:Grains? «ryeoats»"]
    assert "joined" in read.findings.warnings[0]


def test_a_masked_reply_is_not_trained(read):
    assert read([{"messages": [user("Rye?"), bot("No.", mask=True), user("Sure?"), bot("Yes.")]}]) == [SECOND_TRY]


def test_messages_may_be_stored_as_a_list_for_each_key():
    assert native([{"conversations": {"from": ["human", "gpt"], "value": ["Rye?", "Yes."]}}]) == ["u:Rye? «Yes.»"]


def test_an_object_keeps_its_numbers_as_typed(read):
    reply = '{"price": 1.50, "mass": 1e3, "code": "007", "name": "Pão", "size": null, "parts": [2]}'
    assert read(f'{{"prompt": "Order?", "completion": {reply}}}') == [f"u:Order? «{reply}»"]


def test_native_values_are_text_and_binary_data_is_skipped():
    rows = [{"prompt": 7, "completion": b"Yes."}, {"prompt": 1.5, "completion": b"\xff\xd8"}]
    assert native([*rows, {"prompt": float("nan"), "completion": b"No."}]) == ["u:7 «Yes.»"]


def test_a_cell_may_hold_messages_as_pandas_prints_them(read):
    assert read(f'messages\n"{[ASK, YES]}"\n', "a.csv") == [RIGHT]


def test_a_cell_may_hold_messages_as_numpy_prints_them(read):
    def printed(*messages):
        return "[" + "\n ".join(map(repr, messages)) + "]"

    assert read(as_csv([{"messages": printed(ASK, YES)}]), "a.csv") == [RIGHT]
    pair = {"prompt": printed(ASK, NO, user("Sure?")), "completion": printed(YES)}
    assert read(as_csv([pair]), "a.csv") == [SECOND_TRY]


ROWS = [{"question": "Rye?", "answer": "Yes."}, {"question": "Spelt?", "answer": "No."}]
FRAMES = {
    "columns": {"question": {"0": "Rye?", "1": "Spelt?"}, "answer": {"0": "Yes.", "1": "No."}},
    "columns and an id": {"id": 1, "question": {"0": "Rye?", "1": "Spelt?"}, "answer": {"0": "Yes.", "1": "No."}},
    "named index": {"question": {"x": "Rye?", "y": "Spelt?"}, "answer": {"x": "Yes.", "y": "No."}},
    "index": dict(enumerate(ROWS)),
    "split": {"columns": ["question", "answer"], "index": [0, 1], "data": [["Rye?", "Yes."], ["Spelt?", "No."]]},
    "table": {"schema": {"fields": [{"name": "index"}]}, "data": [row | {"index": 0} for row in ROWS]},
    "list": {"question": ["Rye?", "Spelt?"], "answer": ["Yes.", "No."]},
    "wrapped under a name for messages": {"conversations": ROWS},
}


@pytest.mark.parametrize("layout", FRAMES)
def test_a_table_in_one_object_gives_its_rows(read, layout):
    assert read(json.dumps(FRAMES[layout]), "a.json") == [RIGHT, "u:Spelt? «No.»"]
    assert (read.findings.format, read.findings.warnings) == ("json", [])


def test_a_gap_in_a_column_is_a_blank(read):
    assert read([{"question": {"0": "Spelt?", "1": "Rye?"}, "answer": {"1": "Yes."}}]) == [RIGHT]
    assert read.findings.skipped.count == 1


def telegram(kind, *posts):
    messages = [
        {"type": "message", "from": sender, "from_id": sender, "date_unixtime": str(3600 * hour), "text": text}
        for sender, hour, text in posts
    ]
    return {"name": "Sam", "type": kind, "id": 1, "messages": messages}


def test_a_telegram_chat_trains_the_exporters_replies(read):
    lunch = [("Sam", 0, "Hi"), ("Sam", 0, "Lunch?"), ("Kit", 9, ["At ", {"type": "bold", "text": "one"}])]
    chat = telegram("personal_chat", ("Kit", 0, "Hello"), *lunch, ("Sam", 30, "Rye?"), ("Kit", 30, "Yes."))
    chat["messages"].append(chat["messages"][-1] | {"text": "Look", "photo": "a.jpg"})
    for export in (chat, {"about": "", "chats": {"list": [chat]}}):
        assert read([export]) == ["u:Hi\nLunch? «At one»", RIGHT]
        assert read.findings.skipped.count == 2
    assert read([telegram("private_group", *lunch)]) == ["Sam: Hi\nSam: Lunch?", "Kit: At one"]
    assert read([telegram("personal_chat", *lunch)], text_column="text") == ["Hi", "Lunch?", "At one"]


def test_asked_columns_keep_their_context(read):
    table = "context,question,answer\nIt shuts at four.,When?,At four.\n"
    asked = read(table, "a.csv", prompt_column="question", completion_column="answer")
    assert asked == read(table, "a.csv") == ["u:When?\n\nIt shuts at four. «At four.»"]


def test_a_prompt_template_builds_the_prompt_from_columns(read):
    records = [{"Subject": "Rye", "body": "{subject}?", "reply": "Yes."}, {"Subject": "", "body": "", "reply": "No."}]
    options = {"prompt_template": "{{About}} {subject}: {body}"}
    expected = ["u:{About} Rye: {subject}? «Yes.»"]
    assert read(records, **options) == read("Mail\n" + as_csv(records), "a.csv", **options) == expected
    assert (read.findings.skipped.count, read.findings.warnings) == (1, [])
    assert read([{"x": 1.5, "y": "B"}], prompt_template="Is {x}?", completion_column="y") == ["u:Is 1.5? «B»"]


@pytest.mark.parametrize("template", ["No name", "{}", "{a", "a}", "{a:{b}}"])
def test_a_prompt_template_holds_only_names(template):
    with pytest.raises(ValidationError, match="only a column's name"):
        DataOptions(prompt_template=template)


def test_a_prompt_template_excludes_other_prompts():
    with pytest.raises(ValidationError, match="leave out text_column and prompt_column"):
        DataOptions(prompt_template="{a}", prompt_column="a", completion_column="b")


SEGMENTS = [{"segments": [{"label": False, "text": "Rye?"}, {"label": True, "text": "Yes."}]}]
ODD = [{"left": "Rye?", "right": "Yes."}]
BY_NAME = {"prompt_column": "left", "completion_column": "right"}
TEMPLATE = {"prompt_template": "{left}", "completion_column": "right"}
SPLIT = {"columns": ["prompt", "completion"], "data": [["Rye?", "Yes."]]}
# A part of the refusal -> (the file, its options, the cured file or None for the same, the cured options).
CURES = {
    "The columns are 'left', 'right'. Set data.text_column, or data.prompt_column": (ODD, {}, None, BY_NAME),
    "record 1: it is not clear.*'left', 'right'": ([{"data": ODD}], {}, None, BY_NAME),
    "record 1: it is not clear.*'left'": ([{"left": {"0": "Rye?"}, "right": {"0": "Yes."}}], {}, None, BY_NAME),
    "Set data.completion_column": (ODD, {"prompt_template": "{left}"}, None, TEMPLATE),
    "names 'left.__class__'.*Name one of": (ODD, TEMPLATE | {"prompt_template": "{left.__class__}"}, None, TEMPLATE),
    'Set data.template to "raw"': (SEGMENTS, {}, None, {"template": "raw"}),
    "not a JSON list.*data.prompt_column": (
        [{"conversation": "Rye?", "summary": "Yes."}],
        {},
        None,
        {"prompt_column": "conversation", "completion_column": "summary"},
    ),
    "in one list, under 'messages'": ([ASK, YES], {}, [CHAT], {}),
    "Give it the 'role'": ([{"messages": [{"role": "guest", "content": "Rye?"}, YES]}], {}, [CHAT], {}),
    "no 'content'. Add its text": ([{"messages": [{"role": "user", "said": "Rye?"}, YES]}], {}, [CHAT], {}),
    "Use 0 or 1": ([{"messages": [ASK, YES | {"weight": 2}]}], {}, [{"messages": [ASK, YES | {"weight": 1}]}], {}),
    "not a list. Write": ([{"messages": ASK}], {}, [CHAT], {}),
    "put a conversation under 'messages'": ([{"id": 1, "text": [ASK, YES]}], {}, [{"id": 1} | CHAT], {}),
    "'column 1', 'column 2'": ([[["Rye?", "Yes."]]], {}, [[PAIR]], {}),
    "Give it one for each": ([SPLIT | {"data": [["Rye?"]]}], {}, [SPLIT], {}),
    "same name. Rename one": ([SPLIT | {"columns": ["prompt", "prompt"]}], {}, [SPLIT], {}),
}


@pytest.mark.parametrize("refusal", CURES)
def test_each_refusals_cure_gives_a_dataset(tmp_path, models, refusal):
    records, options, cured, cured_options = CURES[refusal]
    (tmp_path / "a.jsonl").write_text(jsonl(records))
    with pytest.raises(DataError, match=refusal):
        runs.dataset(tmp_path / "a.jsonl", models["gpt2"], tmp_path / "cache", **options)
    (tmp_path / "b.jsonl").write_text(jsonl(cured or records))
    (example,) = runs.dataset(tmp_path / "b.jsonl", models["gpt2"], tmp_path / "cache", **cured_options).examples
    assert "Rye?" in example.segments[0].text
    assert [segment.text for segment in example.segments if segment.trained] == ["Yes.<|endoftext|>"]


LINE = json.dumps(PAIR)
LONG = {"prompt": dict.fromkeys(range(300), "Rye?"), "completion": dict.fromkeys(range(300), "Yes.")}
# A part of the refusal -> (the file's name, its text, the cured text).
MENDS = {
    "Mend or remove the record": ("a.jsonl", f"{LINE}\n{LINE[:-1]}\n", LINE),
    "is missing after record 1. Mend": ("a.json", f"[{LINE}", f"[{LINE}]"),
    "',' is missing. Mend": ("a.json", f'{{"id": "{"0" * 300}" {LINE[1:]}', f'{{"id": "{"0" * 300}", {LINE[1:]}'),
    "twice. Remove one": ("a.jsonl", '{"prompt": "Hi", ' + LINE[1:], LINE),
    "Flatten the record": ("a.jsonl", '{"id": ' + "[" * 32 + "]" * 32 + ", " + LINE[1:], LINE),
    "one record on each line": ("a.json", json.dumps(LONG), jsonl([PAIR] * 300)),
    "two columns are named 'q'": ("a.csv", "q,q,a\nRye?,Hi,Yes.\n", "q,other,a\nRye?,Hi,Yes.\n"),
}


@pytest.mark.parametrize("refusal", MENDS)
def test_a_file_that_is_mended_as_told_gives_a_dataset(tmp_path, models, small_limits, refusal):
    name, broken, mended = MENDS[refusal]
    (tmp_path / name).write_text(broken)
    with pytest.raises(DataError, match=refusal):
        runs.dataset(tmp_path / name, models["gpt2"], tmp_path / "cache")
    (tmp_path / name).write_text(mended)
    example = runs.dataset(tmp_path / name, models["gpt2"], tmp_path / "cache").examples[0]
    assert [segment.text for segment in example.segments if segment.trained] == ["Yes.<|endoftext|>"]


def test_a_warnings_cure_keeps_what_was_lost(read):
    labelled = [{"text": "Rye?", "label": False}]
    assert read(labelled, prompt_column="text", completion_column="label") == ["u:Rye? «false»"]
    assert read.findings.warnings == []
    assert read([PAIR | {"hint": "Look"}], prompt_template="{prompt} {hint}") == ["u:Rye? Look «Yes.»"]
    assert read.findings.warnings == []


@pytest.mark.parametrize("layout", ["{}\n", "[{}]", '{{"data": [{}]}}'])
def test_the_limit_on_a_records_size_is_exact(read, layout):
    def file(chars):
        return layout.format('{"text": "' + "x" * (chars - 12) + '"}')

    assert list(map(len, read(file(MAX_RECORD_CHARS)))) == [MAX_RECORD_CHARS - 12]
    with pytest.raises(DataError, match="over 16,777,216 characters"):
        read(file(MAX_RECORD_CHARS + 1))


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(json_stream, "_CHUNK_CHARS", 7)
    monkeypatch.setattr(json_records, "_LARGE_CHARS", 200)
    for module in (json_stream, json_records):
        monkeypatch.setattr(module, "MAX_RECORD_CHARS", 2000)


@pytest.mark.parametrize("key", ["data", "faq"])
def test_a_wrapped_list_may_be_longer_than_a_record(read, small_limits, key):
    wrapper = {"version": 123456789.5, "system": "Be brief.", key: [PAIR] * 100, "test": [PAIR] * 100}
    assert read(json.dumps(wrapper, indent=1), "a.json") == [f"s:Be brief. {RIGHT}"] * 100
    assert ["not 'test'" in warning for warning in read.findings.warnings] == [True]


def test_a_large_record_is_not_taken_for_a_wrapper(read, small_limits):
    assert read([{"comments": [{"body": "first!"}] * 30, "text": "Rye. " * 99}] * 2) == ["Rye. " * 99] * 2


def test_memory_does_not_grow_with_a_wrapped_list():
    def peak_bytes(count):
        text = io.StringIO(json.dumps({"data": [{"text": "Rye. " * 400}] * count}))
        tracemalloc.start()
        try:
            assert sum(1 for _ in json_records.read_json(text, DataOptions(), Where("a"), Findings())) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes(7000) < 1.5 * peak_bytes(700)
