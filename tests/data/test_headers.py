"""Checks that a table's header and delimiter are found as a person would see them, for training and for asking."""

from pathlib import Path

import pytest

from tests import runs
from tests.files import Reader, table, workbook
from tiletune.engine.data.asking import read_rows
from tiletune.engine.data.items import Findings
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.reading import Source, read_entries
from tiletune.engine.errors import DataError
from tiletune.engine.text.task import Columns, Task
from tiletune.engine.text.tokenizer import load_tokenizer

INPUTS = Path(__file__).parent / "inputs"
THINGS = ("lamp", "rug", "desk", "kettle", "chair", "bench")
FAULTS = {"The {} stopped working": "repairs", "My {} has not arrived": "delivery", "I paid twice for a {}": "billing"}
ROWS = [(text.format(thing), label) for thing in THINGS for text, label in FAULTS.items()]
TEXTS = [text for text, _ in ROWS]
NUMBERED = [(text, n % 3) for n, text in enumerate(TEXTS)]
TITLED = [(text, label.title()) for text, label in ROWS]
INDEXED = [(n, *row) for n, row in enumerate(NUMBERED)]
DATED = [(f"{n + 1} Mar 2024", text) for n, text in enumerate(TEXTS)]


@pytest.fixture
def trained(tmp_path, models):
    return lambda name, **options: runs.dataset(INPUTS / name, models["gpt2"], tmp_path / "cache", **options)


@pytest.fixture
def ask(tmp_path, models):
    def ask(file, task, **options):
        if isinstance(file, str):
            (tmp_path / "a.csv").write_text(file)
        path, ask.findings = tmp_path / "a.csv" if isinstance(file, str) else file, Findings()
        options = task.columns.model_dump(exclude={"context_columns"}) | options
        tokenizer = load_tokenizer(models["gpt2"])
        rows = read_rows(Source(path, path.name), DataOptions(**options), task, tokenizer, 256, ask.findings)
        return [(row.prompt, row.question.expected) for row in rows]

    return ask


def entries(tmp_path, content, name="a.csv", **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    findings = Findings()
    return list(read_entries(Source(tmp_path / name, name), DataOptions(**options), findings)), findings


@pytest.mark.parametrize(
    ("name", "rows", "labels", "header"),
    [
        ("forms.csv", 60, 3, True),
        ("pandas_index.csv", 60, 3, True),
        ("greet.csv", 80, 8, True),
        ("noheader_train.csv", 60, 3, False),
    ],
)
def test_a_file_trains_its_rows_and_not_its_header(trained, name, rows, labels, header):
    summary = trained(name).summary
    assert (summary.examples, len(summary.labels), summary.header) == (rows, labels, header)


@pytest.mark.parametrize(
    ("training", "new"),
    [
        ("forms.csv", "forms_new.csv"),
        ("base.csv", "noheader_new.csv"),
        ("base.csv", "forms_new.csv"),
        ("noheader_train.csv", "inbox_header.csv"),
        ("noheader_train.csv", "noheader_new.csv"),
    ],
)
def test_a_file_to_fill_in_is_asked_by_its_texts(trained, ask, training, new):
    texts = (INPUTS / "noheader_new.csv").read_text().splitlines()
    assert ask(INPUTS / new, trained(training).task) == [(text, None) for text in texts]


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        (("What went wrong?", "Which team should see this?"), ROWS),
        (("Please describe your problem in full.", "Pick one of our teams"), ROWS),
        (("When did it happen?", "Tell us what went wrong"), DATED),
        (("", 0, 1), INDEXED),
        (("", "Anfrage", "Bereich"), INDEXED),
        (("", "V1", "V2"), INDEXED),
        ((0, 1), NUMBERED),
        (("Customer message",), list(zip(TEXTS))),
        (("Nachricht", "Bereich"), TITLED * 2),
        (("What is the problem?", "Bereich"), TITLED),
        (("What has stopped working?", "Which team should see this?"), TITLED),
        (None, [("Wrong size", "billing"), *ROWS * 2]),
        (None, [("Excellent", 1), *NUMBERED * 2]),
        (None, [("Where is my kettle?", "Legal"), *TITLED]),
        (None, [("I paid for the bench", "Legal"), *TITLED]),
        (None, ROWS),
        (None, DATED),
        (None, INDEXED),
        (None, list(zip(TEXTS))),
        (None, [("Where is my rug?",), *zip(TEXTS)]),
        (None, [("Help", "question"), *ROWS, ("How do I pay?", "question")]),
        (None, [("Nothing else fits this one", "other"), *ROWS]),
        (None, [(text,) for text in ("我的台灯不亮了请帮忙", "包裹还没有送到我家里")]),
    ],
)
def test_a_header_is_told_from_a_row(tmp_path, header, rows):
    all_rows = [header, *rows] if header else rows
    for name, content in (("a.csv", table(all_rows)), ("a.xlsx", workbook(S=all_rows))):
        found, findings = entries(tmp_path, content, name)
        assert (len(found), findings.header) == (len(rows), bool(header))


def test_remarks_above_a_header_of_unusual_names_are_no_rows(tmp_path):
    found, _ = entries(tmp_path, "Exported by,Ann\nOn,2024-01-01\n\n" + table([("Said", "Bin"), *ROWS]))
    assert (len(found), found[0].columns) == (len(ROWS), ("Said", "Bin"))
    found, _ = entries(tmp_path, table([("Said", "Bin"), *ROWS[:2], (), *ROWS[2:]]))
    assert len(found) == len(ROWS)


def test_the_option_overrules_the_guess(trained, ask):
    assert trained("noheader_train.csv", header=True).summary.examples == 59
    summary = trained("base.csv", header=False).summary
    assert (summary.examples, summary.header, summary.text_column) == (61, False, "column 1")
    task = Task(name="label", labels=("repairs", "billing"), columns=Columns(text_column="text", label_column="label"))
    assert [len(ask("Lamp\nRug\n", task, header=header)) for header in (None, False)] == [1, 2]
    assert [len(ask("\n".join(TEXTS), task, header=header)) for header in (None, True)] == [18, 17]


def test_a_place_is_trusted_only_if_it_holds_what_it_held_in_training(ask):
    columns = Columns(text_column="column 1", label_column="column 2")
    task = Task(name="label", labels=tuple(FAULTS.values()), columns=columns)
    assert ask(table(DATED), task) == ask(table(row[::-1] for row in DATED), task) == [(text, None) for text in TEXTS]
    assert ask(table(row[::-1] for row in ROWS), task) == ROWS


@pytest.mark.parametrize("delimiter", ";\t|")
@pytest.mark.parametrize("header", [[("Anfrage", "Bereich")], []])
@pytest.mark.parametrize("greeting", ["Hallo, ", "Hallo, Team, "])
def test_a_comma_in_every_text_is_no_delimiter(tmp_path, delimiter, header, greeting):
    found, findings = entries(tmp_path, table([*header, *((greeting + t, x) for t, x in ROWS)], delimiter=delimiter))
    assert (len(found), findings.delimiter) == (len(ROWS), delimiter)


@pytest.mark.parametrize("header", [["Anfrage"], []])
def test_a_lone_column_keeps_its_commas(tmp_path, header):
    texts = [*(f"Hallo, {text}" for text in TEXTS), "It broke again today"]
    column = header[0] if header else "column 1"
    assert Reader(tmp_path)("a.csv", "\n".join([*header, *texts]), text_column=column) == texts


@pytest.mark.parametrize("rows_above", [1, 400])
def test_a_last_column_needs_no_heading(tmp_path, rows_above):
    content = "text,label,\n" + "Rye,a,\n" * rows_above + "Oats,b,seen\n"
    assert list(entries(tmp_path, content)[0][-1].cells.values()) == ["Oats", "b", "seen"]
    with pytest.raises(DataError, match="this has 4 cells"):
        entries(tmp_path, content + "Rye, oats,b,\n")
