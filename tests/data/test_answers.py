"""Reads tags, numbers, spans and passages from files as labelling tools and spreadsheets write them."""

import csv
import io
import json

import pytest

from tests.files import zipped
from tiletune.engine.data.asking import read_rows
from tiletune.engine.data.detection.survey import survey
from tiletune.engine.data.items import Findings
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.passages import read_passages
from tiletune.engine.data.plan import examples_of
from tiletune.engine.data.reading import Source
from tiletune.engine.errors import DataError
from tiletune.engine.text.task import Columns, EncoderUse, Task
from tiletune.engine.text.tokenizer import load_tokenizer

TEXT = "Ann Lee flew to Rome"
SPANS = [("Ann Lee", "PER"), ("Rome", "LOC")]
TOKENS = TEXT.split()


def table(columns):
    out = io.StringIO()
    csv.writer(out).writerows([columns, *zip(*columns.values(), strict=True)])
    return out.getvalue()


def answered(cells, name="label", times=6):
    return table({"text": [f"The loaf number {n} is stale" for n in range(times * len(cells))], name: cells * times})


@pytest.fixture
def source(tmp_path):
    def source(content, name="a.csv"):
        if isinstance(content, list):
            content, name = "".join(json.dumps(record) + "\n" for record in content), "a.jsonl"
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return Source(tmp_path / name, name)

    return source


@pytest.fixture
def read(source):
    def read(content, name="a.csv", task=None, **options):
        file = source(content, name)
        found = survey(file, DataOptions(**options), task)
        rows = [item.messages for item in examples_of(file, found.options, found, found.findings)]
        read.findings, read.texts = found.findings, [row[0].content for row in rows]
        return found.task, [row[-1].content for row in rows]

    return read


@pytest.fixture
def expected(source, models):
    def expected(content, task, labels=(), name="a.csv", **options):
        use = EncoderUse(pooling="mean", window=64, opening=(), closing=())
        task = Task(name=task, labels=labels, columns=Columns(**options), encoder=use)
        tokenizer = load_tokenizer(models["llama"])
        rows = read_rows(source(content, name), DataOptions(**options), task, tokenizer, 64, Findings())
        return [(row.question.text, row.question.expected) for row in rows]

    return expected


def marked(answer):
    return [(span["text"], span["label"]) for span in json.loads(answer)]


@pytest.mark.parametrize(
    "cells",
    [
        *([f"b{mark}a", "a", "b", f"a{mark}c", "c", f"c{mark}b"] for mark in (", ", ";", "|", "#", " ", "/", "\n")),
        ['["b", "a"]', "['a']", "['b']"],
        ["['b' 'a']", "['a']", "['b']"],
        ["{b,a}", "a", "b"],
        ['{"a": 1, "b": 0.9, "c": 0}', '{"a": 0, "b": 0, "c": 1}'],
        ['[{"name": "b"}, {"name": "a"}]', '[{"name": "c"}]'],
    ],
)
def test_tags_are_found_however_a_cell_lists_them(read, cells):
    task, answers = read(answered([*cells, ""]))
    assert (task, answers[0], answers[-1]) == ("tags", '["a", "b"]', "[]")


@pytest.mark.parametrize(
    "cells",
    [
        ["Bills, fees and refunds", "Lost, stolen", "Other"],
        ["Hardware/Laptop", "Hardware/Printer", "Software/Mail", "Hardware"],
        ["very good", "good", "bad", "very bad"],
        ["1", "2", "3", "4", "5"],
    ],
)
def test_labels_that_only_look_like_more_stay_labels(read, cells):
    assert read(answered(cells)) == ("label", cells * 6)


def test_a_column_for_each_tag_gives_labels_if_each_row_has_one(read):
    texts = {"text": [f"Loaf {n} is stale" for n in range(12)]}
    assert read(table(texts | {"rye": [1, 0] * 6, "oats": [0, 1] * 6})) == ("label", ["rye", "oats"] * 6)
    both = table(texts | {"rye": [1, 0] * 6, "oats": ["x", ""] * 6})
    assert read(both) == ("tags", ['["oats", "rye"]', "[]"] * 6)
    assert read.findings.answer_columns == ("rye", "oats")


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["3,5", "1.250", "2,25"], [3.5, 1250, 2.25]),
        (["$1,200.50", "($3.10)", "$1,000"], [1200.5, -3.1, 1000]),
        (["12.5%", "1e-3", "1 000.5"], [12.5, 0.001, 1000.5]),
        (["1.5", "NaN", "2.5", "", "3"], [1.5, 2.5, 3]),
    ],
)
def test_numbers_are_read_as_they_are_written(read, cells, numbers):
    task, answers = read(answered(cells))
    assert (task, list(map(float, answers))) == ("number", numbers * 6)
    assert read.findings.skipped.count == 6 * (len(cells) - len(numbers))


def test_a_comma_that_may_mean_two_things_is_asked_about(read):
    with pytest.raises(DataError, match="a number or two tags") as caught:
        read(answered(["1,2", "1", "2", "3", "2,3"]))
    assert (caught.value.param, caught.value.choices) == ("task", ["number", "tags"])
    thousands = answered(["1,250", "2,500", "3,125"])
    with pytest.raises(DataError, match="decimal_mark"):
        read(thousands, task="number")
    assert read(thousands, decimal_mark=",")[1][0] == "1.25"


@pytest.mark.parametrize(
    "record",
    [
        {"text": TEXT, "label": [[0, 8, "PER"], [16, 20, "LOC"]]},
        [TEXT, {"entities": [[0, 7, "PER"], [16, 20, "LOC"]]}],
        {
            "content": TEXT,
            "found": [
                {"BeginOffset": 0, "EndOffset": 7, "Type": "PER"},
                {"offset": 16, "length": 4, "category": "LOC", "text": "Rome"},
            ],
        },
        {"text": TEXT, "spans": [{"start": 0, "end": 6, "label": "PER"}, {"start": 16, "end": 19, "label": "LOC"}]},
        {"text": TEXT, "spans": {"start": [0, 16], "end": [7, 20], "label": ["PER", "LOC"]}},
        {"tokens": TOKENS, "pos_tags": ["N", "N", "V", "P", "N"], "ner_tags": ["B-PER", "L-PER", "O", "O", "U-LOC"]},
        {"tokens": TOKENS, "tags": ["PER", "PER", "O", "O", "LOC"]},
        {"tokens": TOKENS, "entities": [{"start": 0, "end": 2, "type": "PER"}, {"start": 4, "end": 5, "type": "LOC"}]},
        {
            "data": {"text": TEXT},
            "annotations": [
                {
                    "result": [
                        {
                            "from_name": "who",
                            "type": "labels",
                            "value": {"start": at, "end": at + len(text), "text": text, "labels": [kind]},
                        }
                        for at, (text, kind) in zip((0, 16), SPANS, strict=True)
                    ]
                }
            ],
        },
    ],
)
def test_spans_are_found_in_each_layout(read, record):
    task, answers = read([record] * 2)
    assert (task, read.texts[0], marked(answers[0])) == ("spans", TEXT, SPANS)


def test_a_conll_file_gives_a_row_for_each_sentence(read):
    sentence = "Ann N B-NP B-PER\nLee N I-NP I-PER\nflew V B-VP O\nto P B-PP O\nRome N B-NP I-LOC\n\n"
    task, answers = read("-DOCSTART- -X- -X- O\n\n" + sentence * 3, "a.txt")
    assert (task, read.texts, marked(answers[0])) == ("spans", [TEXT] * 3, SPANS)


def test_offsets_of_javascript_are_found_and_faulty_ones_are_counted(read):
    rows = [{"text": "😀😀 to Rome now", "label": [[8, 12, "LOC"]]}] * 3 + [{"text": "Oslo", "label": [[2, 9, "LOC"]]}]
    assert list(map(marked, read(rows)[1])) == [[("Rome", "LOC")]] * 3
    assert any("UTF-16" in note for note in read.findings.notes)
    assert read.findings.skipped.reasons == {"a span's offsets lie outside the text": 1}


def test_the_text_of_spans_keeps_its_line_ends(read, expected):
    content = table({"text": [" Go\r\nto Rome"] * 2, "spans": ['[[8, 12, "loc"]]'] * 2})
    assert (marked(read(content)[1][0]), read.texts[0]) == ([("Rome", "loc")], " Go\r\nto Rome")
    (text, answer), _ = expected(content, "spans", ("LOC",), text_column="text", label_column="ents")
    assert (text, marked(answer)) == (" Go\r\nto Rome", [("Rome", "LOC")])


def test_answer_columns_are_spans_if_they_occur_in_the_text_and_else_an_object(read, expected):
    content = table({"mail": [TEXT, "Bo stayed at home"], "PER": ["Ann Lee", "Bo"], "LOC": ["Rome", ""], "n": [1, 2]})
    task, answers = read(content, answer_columns=["PER", "LOC"])
    assert (task, marked(answers[0])) == ("spans", SPANS)
    assert (
        expected(content, "spans", ("PER", "LOC"), text_column="mail", answer_columns=["PER", "LOC"])[0][1]
        == answers[0]
    )
    task, answers = read(content, text_column="mail", answer_columns=["LOC", "n"])
    assert (task, answers[1]) == ("json", '{"LOC": null, "n": "2"}')


@pytest.mark.parametrize(
    ("columns", "answers"),
    [
        ({"tags": ["Rye; oats", ""]}, ['["oats", "rye"]', "[]"]),
        ({"rye": [1, 0], "oats": [1, 0]}, ['["oats", "rye"]', "[]"]),
        ({"tags": ["", ""]}, [None, None]),
        ({}, [None, None]),
    ],
)
def test_an_evaluation_scores_tags_only_if_the_file_has_some(expected, columns, answers):
    content = table({"text": ["One loaf", "Two loaves"]} | columns)
    rows = expected(content, "tags", ("rye", "oats"), text_column="text", label_column="tags")
    assert [answer for _, answer in rows] == answers


def test_search_takes_each_positive_and_needs_no_passages_to_ask(read, expected):
    assert read([{"query": "Rye?", "pos": ["Dark.", "Sour."], "neg": ["White."]}] * 2) == (
        "search",
        ["Dark.", "Sour."] * 2,
    )
    faq = table({"question": [f"Is {n} baked?" for n in range(20)], "answer": [f"Loaf {n} is." for n in range(20)]})
    assert (read(faq)[0], "'search'" in read.findings.notes[0], read(faq, task="search")[0]) == (None, True, "search")
    assert expected(faq, "search")[0] == ("Is 0 baked?", "Loaf 0 is.")
    assert expected("query\nAny rye?\n", "search") == [("Any rye?", None)]


def test_passages_come_from_a_column_from_lines_or_from_documents(source):
    assert read_passages(source("id,body,own\n1,Rye is dark.,A\n"), "own") == ["A"]
    assert read_passages(source("id,body,own\n1,Rye is dark.,A\n"), "passage") == ["Rye is dark."]
    assert read_passages(source("A\nB\n", "a.txt"), None) == ["A", "B"]
    assert read_passages(source("A\nB\n\nC\n", "a.txt"), None) == ["A\nB", "C"]
    assert read_passages(source(zipped({"a.txt": "A\n\nB", "b.txt": "C"}), "a.zip"), None) == ["A\n\nB", "C"]


def test_folders_and_paths_name_labels(read):
    files = zipped({f"{kind}/{n}.txt": f"Loaf {n} of {kind}" for kind in ("oats", "rye") for n in range(3)})
    assert read(files, "a.zip", "label") == ("label", ["oats"] * 3 + ["rye"] * 3)
    rows = [{"in": {"text": f"Loaf of {kind}"}, "out": [{"is": kind}]} for kind in ("oats", "rye")]
    assert read(rows, label_column="out[0].is") == ("label", ["oats", "rye"])


def test_a_rejected_row_is_skipped_except_under_earlier_rules(source):
    answers = ["accept", "accept", "reject", "ignore"]
    file = source([{"text": f"Loaf {n}", "label": "ab"[n % 2], "answer": answer} for n, answer in enumerate(answers)])
    rows = [survey(file, DataOptions().knowing(is_earlier=flag), "label").texts.rows for flag in (False, True)]
    assert rows == [2, 4]


@pytest.mark.parametrize("as_table", [True, False], ids=["csv", "json-min"])
@pytest.mark.parametrize(
    ("cells", "task", "answers"),
    [
        ([{"choices": ["rye", "oats"]}, "rye", "spelt"], "tags", ['["oats", "rye"]', '["rye"]', '["spelt"]']),
        ([[{"rating": stars}] for stars in (1, 3, 5)], "label", ["1", "3", "5"]),
        ([[{"number": value}] for value in (0.5, 1.25, 3)], "number", ["0.5", "1.25", "3.0"]),
        ([[{"taxonomy": [["Bread", kind]]}] for kind in ("rye", "oats")], "label", ["Bread > rye", "Bread > oats"]),
    ],
)
def test_label_studios_flat_exports_give_their_answer_and_never_the_annotator(read, as_table, cells, task, answers):
    rows = [
        {"text": f"The loaf number {n} is stale", "verdict": cell, "annotator": n % 2, "lead_time": n / 7}
        for n, cell in enumerate(cells * 6)
    ]
    columns = {name: [x if isinstance(x := row[name], str) else json.dumps(x) for row in rows] for name in rows[0]}
    assert read(table(columns) if as_table else rows) == (task, answers * 6)


def test_what_a_tool_only_proposed_or_was_set_to_is_not_the_answer(read):
    tasks = [{"text": f"Loaf {n} is stale", "accept": ["rye", "oats"][n % 2 :], "_task_hash": n} for n in range(12)]
    own = {"answer": "accept", "config": {"choice_style": "multiple"}}
    assert read([task | own for task in tasks]) == ("tags", ['["oats", "rye"]', '["oats"]'] * 6)

    kinds = ["rye", "oats"] * 6
    with pytest.raises(DataError, match="may hold the answer"):
        read(answered(kinds, "label.suggestion"))
    others = [{"user_id": 1, "value": "spelt", "status": status} for status in ("submitted", "discarded")]
    responses = [[others[0], {"user_id": 2, "value": kind, "status": "submitted"}, others[1]] for kind in kinds]
    assert read([{"text": f"Loaf {n} is stale", "label": each} for n, each in enumerate(responses)]) == ("label", kinds)


@pytest.mark.parametrize(
    "passages",
    [
        {"is_selected": [0, 1], "passage_text": ["White.", "Dark."]},
        [{"text": "White.", "is_selected": 0}, {"text": "Dark.", "is_selected": 1}],
    ],
)
def test_a_listed_passage_that_is_not_relevant_is_only_searched(read, source, passages):
    rows = [{"query": f"Is rye {n} dark?", "passages": passages} for n in range(2)]
    assert read(rows) == ("search", ["Dark."] * 2)
    assert read_passages(source(rows), None) == ["White.", "Dark."] * 2


def test_conll_u_gives_the_entities_in_its_last_column_and_is_refused_without_any(read):
    lasts = ["NER=B-PER", "SpaceAfter=No|NER=I-PER", "_", "SpaceAfter=No", "name=B-LOC"]
    words = [f"{n}\t{word}\t_\tX\t_\t_\t0\tdep\t_\t{lasts[n - 1]}\n" for n, word in enumerate(TOKENS, 1)]
    content = "".join([f"# text = {TEXT}\n", "1-2\tAnnLee" + "\t_" * 8 + "\n", *words, "\n"]) * 3
    task, answers = read(content, "a.conllu")
    assert (task, read.texts, marked(answers[0])) == ("spans", [TEXT] * 3, SPANS)
    with pytest.raises(DataError, match="marks no entities"):
        read(content.replace("NER", "Gloss").replace("name", "Gloss"), "a.conllu")


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("label", [str(n % 77) for n in range(120)]),
        ("category", ["1.1", "1.2", "2.1", "1.10"] * 6),
        ("labels", ["Paris, France", "Lyon, France", "Rome, Italy", "Milan, Italy"] * 6),
    ],
)
def test_numbered_classes_and_levels_stay_labels(read, name, cells):
    assert read(answered(cells, name, times=1)) == ("label", cells)


@pytest.mark.parametrize(("cells", "task"), [(["1", "1.5", "2", "4.5"], "number"), (["a, b", "a", "b"], "tags")])
def test_what_could_be_labels_gets_a_note_that_offers_them(read, cells, task):
    assert read(answered(cells))[0] == task
    assert any("set task to 'label'" in note for note in read.findings.notes)


def test_a_total_and_a_fence_at_the_end_are_no_rows(read):
    prices = answered(["0.5", "1.5", "4.0"], "price")
    assert read(f"{prices}Total,36.0\nAverage:,2.0\n")[1] == ["0.5", "1.5", "4.0"] * 6
    assert read.findings.skipped.reasons == {"it sums up the rows above it": 2}
    assert read(f"{prices}total,2.5\nOne more loaf,3.5\n")[1][-2:] == ["2.5", "3.5"]
    tags = ("tags", ['["a", "b"]', '["a"]'] * 6)
    assert read(f"```csv\n{answered(['a;b', 'a'], 'tags')}```\n") == tags
    lines = "".join(f"__label__a __label__b Loaf {n} of rye\n__label__a Loaf {n} of oats\n" for n in range(6))
    assert read(f"```\n{lines}```\n", "a.txt") == tags


def test_an_encoder_is_asked_about_each_line_of_a_text_file(expected):
    def asked(content, task="search", name="a.txt"):
        return [text for text, _ in expected(content, task, name=name)]

    assert asked("Any rye?\nAny oats?\n\nAny spelt?\n") == ["Any rye?", "Any oats?", "Any spelt?"]
    assert asked("Ann rang\nBo wrote\n", "spans") == ["Ann rang", "Bo wrote"]
    assert asked("Dear Ann\nLee,\n\nCome soon.", "spans") == ["Dear Ann\nLee,\n\nCome soon."]
    assert asked("A\nB\n<|endoftext|>\nC\nD") == asked(zipped({"a.txt": "A\nB", "b.txt": "C\nD"}), name="a.zip")
    assert asked("A\nB", name="a.md") == ["A\nB"]
