import json
import random
from collections import Counter

import pytest

from tests import runs, tiny
from tests.files import parquet, table, workbook, zipped
from tests.runs import jsonl
from tiletune.engine.data.detection.answers import with_one_answer
from tiletune.engine.data.detection.survey import survey
from tiletune.engine.data.items import Findings
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.reading import Source, read_items
from tiletune.engine.data.summary import DataSummary
from tiletune.engine.errors import DataError
from tiletune.engine.text.chat import Message
from tiletune.engine.text.task import reply_tokens
from tiletune.engine.text.tokenizer import load_tokenizer

LABELS = ("Rye bread", "oats", "spelt")
ROWS = [(f"Is loaf number {n} in the oven yet?", LABELS[n % 6 // 3 + n % 6 // 5]) for n in range(36)]
COUNTS = [("Rye bread", 18), ("oats", 12), ("spelt", 6)]
RECORDS = [{"text": text, "label": label} for text, label in ROWS]
PAIRS = [{"prompt": text, "completion": label} for text, label in ROWS]


def csv(rows=ROWS, header=("text", "label")):
    return table([header, *rows])


@pytest.fixture
def prepared(tmp_path, models):
    def write(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    def prepared(content, name="a.csv", validation=None, **options):
        held_out = validation and write("valid.csv", validation)
        return runs.dataset(write(name, content), models["gpt2"], tmp_path / "cache", validation=held_out, **options)

    prepared.tokenizer = lambda data: load_tokenizer(models["gpt2"], data.chat_template)
    return prepared


def counts(data):
    return [(each.label, each.count) for each in data.summary.labels]


def rows_of(split, tokenizer):
    """Returns each example's prompt and its label, without the space before it and the end token."""
    examples = [split[index] for index in range(len(split))]
    return sorted(
        (
            tokenizer.decode(e.inputs[: 1 + (e.targets < 0).sum()]),
            tokenizer.decode(e.targets[e.targets >= 0][:-1]).removeprefix(" "),
        )
        for e in examples
    )


WIDE = [(n, "2024-03-01", label, text) for n, (text, label) in enumerate(ROWS)]
FILES = {
    "ids and dates around": ("a.csv", csv(WIDE, ("ID", "Date", "Support Queue", "Body"))),
    "a prompt's name": ("a.csv", csv(header=("question", "Intent"))),
    "an unusual text": ("a.tsv", table([("utterance", "DEPARTMENT"), *ROWS], delimiter="\t")),
    "an unusual label": ("a.csv", csv(header=("text", "shelf"))),
    "no usual name": ("a.csv", csv(WIDE, ("n", "when", "shelf", "said"))),
    "notes beside": ("a.csv", csv([("ok", *row) for row in ROWS], ("Notes", "Ticket", "Queue"))),
    "no header": ("a.csv", table(ROWS)),
    "no header, label first": ("a.tsv", table(WIDE, delimiter="\t")),
    "many columns": ("a.csv", csv([(*[""] * 300, *row) for row in ROWS], (*range(300), "text", "label"))),
    "a title": ("a.csv", "Exported by,Ann\n\n" + csv(header=("review", "sentiment"))),
    "xlsx": ("a.xlsx", workbook(S=[("Text", "Category"), *ROWS])),
    "jsonl": ("a.jsonl", jsonl(RECORDS)),
    "lists of one": ("a.jsonl", jsonl({"text": text, "labels": [label]} for text, label in ROWS)),
    "a number and its words": ("a", jsonl({"text": t, "label": LABELS.index(x), "label_text": x} for t, x in ROWS)),
    "wrapped": ("a.json", json.dumps({"version": 1, "data": RECORDS})),
    "parquet": ("a", parquet(sentence=[text for text, _ in ROWS], topic=[label for _, label in ROWS])),
    "zip": ("a", zipped({"README.md": "Hi.", "a.csv": csv(ROWS[:9], ("Body", "Label")), "b": jsonl(RECORDS[9:])})),
}


@pytest.mark.parametrize("file", FILES)
def test_the_labels_are_found_however_the_file_is_laid_out(prepared, file):
    name, content = FILES[file]
    data, clean = prepared(content, name), prepared(csv(), "clean.csv")
    assert (data.task.name, data.task.labels, counts(data)) == ("label", LABELS, COUNTS)
    assert data.summary.fingerprint == clean.summary.fingerprint
    assert prepared(content, name, task="label").summary.fingerprint == clean.summary.fingerprint


@pytest.mark.parametrize("options", [{}, {"template": "raw"}, {"system": "Sort."}, {"prompt_template": "Q: {text}"}])
def test_a_row_is_the_prompt_that_generation_gives_and_then_its_label(prepared, options):
    data = prepared(csv(), validation_fraction=0, **options)
    tokenizer = prepared.tokenizer(data)
    text = options.get("prompt_template", "{text}").format(text=ROWS[0][0])
    prompt, example = tokenizer.encode_prompt([Message("user", text)]), data.train[0]
    assert [example.inputs[0], *example.targets[example.targets >= 0]] == [
        prompt[0],
        *reply_tokens(tokenizer, "Rye bread"),
    ]
    assert example.inputs[: len(prompt)].tolist() == prompt
    assert "User:" not in tokenizer.decode(prompt)
    assert ("Sort." in tokenizer.decode(prompt)) == ("system" in options)
    shared = data.summary.shared_prefix_tokens
    openings = [{tuple(data.train[row].inputs[:size]) for row in range(36)} for size in (shared, shared + 1)]
    assert len(openings[0]) == 1 < len(openings[1])


@pytest.mark.parametrize(("values", "spelled"), [((0, 1), ("0", "1")), ((False, True), ("false", "true"))])
def test_numbers_and_truths_are_labels_beside_a_text_but_marks_beside_a_reply(prepared, values, spelled):
    texts = [{"text": text, "label": values[n % 2]} for n, (text, _) in enumerate(ROWS)]
    assert counts(prepared(jsonl(texts), "a.jsonl")) == [(label, 18) for label in spelled]
    summary = prepared(jsonl(pair | {"label": values[n % 2]} for n, pair in enumerate(PAIRS)), "b.jsonl").summary
    assert (summary.task, summary.examples, summary.labels) == ("reply", 18, None)


def test_a_task_that_is_given_is_honoured(prepared):
    assert prepared(jsonl(PAIRS), "a.jsonl").task.name == "reply"
    assert counts(prepared(jsonl(PAIRS), "a.jsonl", task="label")) == COUNTS
    turns = [["user", "Hi"], ["assistant", "Hello"]]
    chats = [[{"role": r, "content": c} for r, c in [*turns, ("user", t), ("assistant", x)]] for t, x in ROWS]
    data = prepared(jsonl({"messages": chat} for chat in chats), "b.jsonl", task="label")
    assert {label for _, label in rows_of(data.train, prepared.tokenizer(data))} == set(LABELS)
    for options in ({"task": "text"}, {"text_column": "text"}):
        summary = prepared(csv(), **options).summary
        assert (summary.task, summary.kind) == ("text", "text")
        assert "data.label_column" in summary.warnings[0]
    summary = prepared(csv(), task="reply").summary
    assert (summary.task, summary.prompt_column, summary.completion_column) == ("reply", "text", "label")


def test_a_named_column_is_predicted_and_the_other_gets_a_warning(prepared):
    content = csv([(text, label, "ab"[n % 2]) for n, (text, label) in enumerate(ROWS)], ("text", "label", "Oven"))
    data = prepared(content, label_column="oven")
    assert (data.summary.label_column, data.task.labels) == ("Oven", ("a", "b"))
    assert "labels in 'label'" in data.summary.warnings[0]


@pytest.mark.parametrize(
    ("content", "options", "refusal"),
    [
        (csv(), {"label_column": "queue"}, "no such column. The columns are 'text', 'label'"),
        (csv(), {"label_column": "label", "task": "reply"}, "implies the task 'label'"),
        (csv(), {"label_column": "label", "prompt_template": "{text} {label}"}, "show the model the answer"),
        (csv(), {"max_examples": 1}, "all have one label. Raise data.max_examples"),
        (csv(), {"task": "json"}, "needs replies that are JSON objects"),
        (csv(header=("q", "a")), {"task": "text"}, "needs documents.* Set data.text_column"),
        ("text\nRye.\n", {"task": "label"}, "which column holds the labels"),
        ("text\nRye.\n", {"task": "reply"}, "only documents. Set data.prompt_column"),
        ("Rye.\n", {"task": "label", "format": "text"}, "needs labelled rows"),
        (csv([(t, x, x[0]) for t, x in ROWS], ("said", "bin", "lid")), {}, "any of 'bin', 'lid'.* Set data.label_col"),
        (csv([*ROWS, ("a", "b", "c")], ("said", "queue")), {}, "row 38: this has 3 cells"),
    ],
)
def test_a_task_that_the_file_cannot_serve_is_refused_with_a_cure(prepared, content, options, refusal):
    with pytest.raises(DataError, match=refusal):
        prepared(content, **options)


@pytest.mark.parametrize(
    ("labels", "reason"),
    [
        (["rye"] * 36, "only one"),
        (range(36), "nearly every row"),
        ([f"c{n // 2}" for n in range(2002)], "over 1,000"),
        (["rye", "oats", "x" * 201] * 12, "12 of them are over 200 characters"),
    ],
)
def test_a_column_that_is_no_closed_set_is_asked_about_and_not_thrown_away(prepared, labels, reason):
    content = jsonl({"text": f"Loaf {n}", "category": label} for n, label in enumerate(labels))
    with pytest.raises(DataError, match=f"{reason}.* set task to 'text', or set data.text_column") as caught:
        prepared(content, "a.jsonl")
    assert (caught.value.code, caught.value.choices) == ("unclear_columns", ["text", "category"])
    with pytest.raises(DataError, match=reason):
        prepared(content, "a.jsonl", label_column="category")
    assert prepared(content, "a.jsonl", task="text").summary.examples == len(labels)


@pytest.mark.parametrize("column", ["label", "shelf"])
def test_one_long_label_costs_only_its_row(prepared, column):
    summary = prepared(csv([("Odd one?", "x" * 201), *ROWS], ("text", column))).summary
    assert (summary.task, summary.examples, summary.skipped.count) == ("label", 36, 1)
    assert "row 2: a row is skipped if its label is over 200 characters" in summary.warnings[0]


@pytest.mark.parametrize("mark", ["loss", "rejected", "weight", "mask", "training"])
@pytest.mark.parametrize("values", [(0, 1), ("yes", "no"), ("TRUE", "FALSE")])
def test_a_fact_that_is_named_like_a_mark_drops_no_labelled_row(prepared, mark, values):
    rows = [(*row, values[n % 2]) for n, row in enumerate(ROWS)]
    assert counts(prepared(csv(rows, ("text", "label", mark)))) == COUNTS


def test_a_clear_mark_drops_a_labelled_row(prepared):
    rows = [(*row, ("", "yes")[n % 2]) for n, row in enumerate(ROWS)]
    assert prepared(csv(rows, ("text", "label", "do_not_train"))).summary.examples == 18


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        (("1", "1.0", "2.0", "2"), {"1": 18, "2": 18}),
        (("True", "TRUE", "True", "false"), {"True": 27, "false": 9}),
        (("rye", "rye ", " rye", "oats"), {"rye": 27, "oats": 9}),
        (("1", "１", "2", "#N/A"), {"1": 18, "2": 9}),
        (("1.1", "1.10", "01", "1"), dict.fromkeys(("1.1", "1.10", "01", "1"), 9)),
    ],
)
def test_a_label_that_programs_spell_in_several_ways_is_one(tmp_path, typed, expected):
    (path := tmp_path / "a.csv").write_text(csv([(text, typed[n % 4]) for n, (text, _) in enumerate(ROWS)]))
    found = survey(source := Source(path, path.name), DataOptions(), None)
    rows = with_one_answer(read_items(source, found.options, Findings()), Findings(), found.labels)
    assert (set(found.labels), Counter(row.messages[-1].content for row in rows)) == (set(expected), expected)


@pytest.mark.parametrize("name", ["chapter", "author", "language", "section"])
def test_a_column_that_repeats_is_no_label_if_its_name_says_otherwise(prepared, name):
    assert prepared(csv(header=("text", name))).task.name == "text"


def test_rows_without_a_label_are_skipped_and_counted(prepared):
    unlabelled = [{"text": "A"}, {"text": "B"}, {"text": "C", "label": None}, {"text": "D", "label": " "}, "E"]
    data = prepared(jsonl([*unlabelled, *RECORDS]), "a.jsonl")
    assert (counts(data), data.summary.skipped.count) == (COUNTS, 5)
    assert "line 1: rows whose 'label' is blank are skipped" in data.summary.warnings[0]


@pytest.mark.parametrize(
    ("extra", "validation", "warning"),
    [
        ([("Barley?", "barley")], None, "under 5 rows, are hard to learn: 'barley'."),
        ([(f"{n}", "Oats") for n in range(5)], None, "'oats' and 'Oats'"),
        ([(f"{n}", ("caf\xe9", "cafe\u0301.")[n % 2]) for n in range(10)], None, "look alike"),
        (
            [(ROWS[0][0], "oats")],
            None,
            "one text has two labels or more, such as 'Rye bread' in a.csv, row 2 and 'oats'",
        ),
        ([], csv([("Barley?", "barley")]), "lacks 'barley', so 1 of"),
        ([], csv([(ROWS[0][0], "oats"), ("New", "oats")], ("Body", "queue")), "1 of these 2 examples are also in"),
    ],
)
def test_what_costs_accuracy_gets_a_warning(prepared, extra, validation, warning):
    (found,) = prepared(csv([*ROWS, *extra]), validation=validation).summary.warnings
    assert warning in found


def test_a_long_text_loses_its_end_and_never_its_label(prepared):
    data = prepared(csv([("Start " + "far " * 90, "Rye bread"), ("B", "oats")]), length=24, validation_fraction=0)
    tokenizer, example = prepared.tokenizer(data), data.train[0]
    assert tuple(example.targets[example.targets >= 0]) == reply_tokens(tokenizer, "Rye bread")
    assert tokenizer.decode(example.inputs).startswith("Text: Start ")
    assert (len(example.inputs) <= 24, data.summary.trimmed.count) == (True, 1)


def test_the_labels_of_a_sample_are_its_own(prepared):
    rare = [(f"Odd {n}", f"odd {n}") for n in range(12)]
    data = prepared(csv([*ROWS, *rare]), max_examples=8, validation_fraction=0)
    assert dict(counts(data)) == Counter(label for _, label in rows_of(data.train, prepared.tokenizer(data)))
    assert sum(dict(counts(data)).values()) == 8


def test_the_split_is_stratified_and_the_same_in_any_order(prepared):
    rows = [(f"{label} {n}", label) for label, size in (("a", 120), ("b", 60), ("c", 2), ("d", 1)) for n in range(size)]
    rows += [*[("again", "e")] * 9, ("c 0", "f"), ("f 1", "f"), *rows[:6]]
    splits = []
    for seed in range(3):
        data = prepared(csv(random.Random(seed).sample(rows, len(rows))), f"{seed}.csv")
        splits.append([rows_of(split, prepared.tokenizer(data)) for split in (data.train, data.validation)])
    assert splits[0] == splits[1] == splits[2]
    train, validation = splits[0]
    held = Counter(label for _, label in validation)
    assert (held.keys(), held.total(), held["a"] in (11, 12, 13)) == (set("abcf"), 20, True)
    assert {label for _, label in train} == set("abcdef")
    assert dict(train).keys().isdisjoint(dict(validation))


@pytest.mark.parametrize(("most", "expected"), [(None, 18), (6, 6), (1, 3)])
def test_the_held_out_rows_are_limited_but_cover_each_label(prepared, most, expected):
    assert len(prepared(csv(), validation_fraction=0.5, max_held_out=most).validation) == expected


def test_options_keep_their_limit_when_they_are_sent_again():
    for given, most in (({}, 500), ({"validation_fraction": 0.1}, None)):
        assert DataOptions.model_validate_json(DataOptions(**given).model_dump_json()).max_held_out == most


def test_a_summary_without_a_task_loads(prepared):
    data = prepared(csv(), task="text")
    stored = data.summary.model_dump(exclude={"task", "labels", "label_column", "shared_prefix_tokens"})
    assert [DataSummary(**stored | {"kind": kind}).task for kind in ("text", "mixed")] == ["text", "reply"]


def test_the_sample_tickets_need_no_option_and_share_no_text(prepared):
    tickets, new = ((tiny.SUPPORT.parent / name).read_text() for name in ("tickets.csv", "new_tickets.csv"))
    data = prepared(tickets, validation=new)
    assert ([count for _, count in counts(data)], len(data.validation), data.summary.warnings) == ([40] * 8, 80, ())
