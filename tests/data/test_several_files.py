"""The tables of one upload are matched by their columns' names, or refused."""

import pytest

from tests import runs
from tests.files import table, workbook, zipped
from tests.runs import jsonl
from tiletune.engine.data.detection.survey import survey
from tiletune.engine.data.earlier_rules import prepare_again
from tiletune.engine.data.items import Findings, Where
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.plan import Inputs, examples_of
from tiletune.engine.data.reading import Source, read_items
from tiletune.engine.data.tokens.corpus import Corpus, Hashes
from tiletune.engine.data.tokens.repeats import hashes_across_files, warn_of_repeats
from tiletune.engine.errors import DataError
from tiletune.engine.text.chat import LABEL_TEMPLATE
from tiletune.engine.text.rules import TokenRules
from tiletune.engine.text.task import Task
from tiletune.engine.text.tokenizer import load_tokenizer

TEAMS = ("repairs", "delivery", "billing")
ROWS = [(f"Please look at my café order number {n}, as something is wrong.", TEAMS[n % 3]) for n in range(90)]
SIZES = pytest.mark.parametrize("cut", [30, 60])  # so that either file is the longer


def month(rows, *header):
    """Returns rows under a header, whose names say what they hold."""

    def cell(name, n, text, team):
        cells = {"message": text, "issue": text, "question": text, "team": team, "answer": f"See to {text}"}
        cells |= {"subject": f"About order {text[35:38]}", "category": "ab"[n % 2], "priority": "xy"[n % 2]}
        return cells.get(name.strip().lower(), f"seen {n}")

    return [header, *([cell(name, n, *row) for name in header] for n, row in enumerate(rows))]


def read(tmp_path, jan, feb, name="feb.csv", **how):
    members = {"jan.csv": table(jan), name: table(feb) if isinstance(feb, list) else feb}
    (tmp_path / "a.zip").write_bytes(zipped(members))
    source = Source(tmp_path / "a.zip", "a.zip")
    found = survey(source, DataOptions(), None, **how)
    items = examples_of(source, found.options, found, Findings())
    return found, sorted(tuple(message.content for message in item.messages) for item in items)


FEBRUARIES = {
    "order.csv": lambda rows: month(rows, "team", "message"),
    "spelling.csv": lambda rows: month(rows, " Message ", "TEAM"),
    "notes.csv": lambda rows: month(rows, "message", "notes", "team"),
    "category.csv": lambda rows: month(rows, "message", "category", "team"),
    "subject.csv": lambda rows: month(rows, "subject", "message", "team"),
    "book.xlsx": lambda rows: workbook(S=month(rows, "Team", "Message")),
    "records.jsonl": lambda rows: jsonl({"Team": team, "message": text} for text, team in rows),
    "excel.csv": lambda rows: "".join(f"{b};{a}\r\n" for a, b in [("message", "team"), *rows]).encode("cp1252"),
}


@SIZES
@pytest.mark.parametrize("name", FEBRUARIES)
def test_the_files_give_what_one_table_would(tmp_path, name, cut):
    _, rows = read(tmp_path, month(ROWS[:cut], "message", "team"), FEBRUARIES[name](ROWS[cut:]), name)
    assert rows == sorted(ROWS)


@pytest.mark.parametrize(
    ("first", "second", "text"),
    [
        (("message", "team"), ("Team", "notes", "Message"), "Message"),
        (("message", "team"), ("question", "team"), None),
    ],
)
def test_the_recorded_columns_read_every_file_again(tmp_path, models, first, second, text):
    path = tmp_path / "a.zip"
    path.write_bytes(zipped({"jan.csv": table(month(ROWS[:60], *first)), "feb.csv": table(month(ROWS[50:], *second))}))
    data = runs.dataset(path, models["gpt2"], tmp_path / "cache")
    options = DataOptions(**data.task.columns.model_dump(include={"text_column", "label_column"}))
    assert options.text_column == text
    items = read_items(Source(path, "a.zip"), options, Findings())
    assert {item.messages[0].content for item in items} == {text for text, _ in ROWS}
    assert "The two files share 10 in all, 0 with" in "".join(data.summary.warnings)


def test_an_earlier_releases_dataset_is_made_again_without_matching(tmp_path, models):
    path = tmp_path / "a.zip"
    path.write_bytes(zipped({"jan.csv": table(month(ROWS[:60], "message", "team")), "feb.csv": "message\nHello\n"}))
    inputs = Inputs(Source(path, "a.zip"), None, DataOptions(), context_length=64)
    tokenizer = load_tokenizer(models["gpt2"], LABEL_TEMPLATE, TokenRules(version=3))
    assert prepare_again(inputs, tokenizer, Task(name="label", labels=TEAMS), tmp_path / "cache").summary.examples == 60


def test_joined_columns_are_matched_in_any_case(tmp_path):
    jan, feb = month(ROWS[:30], "subject", "message", "team"), month(ROWS[30:], "Team", "Message", "Subject")
    assert [prompt[:5] for prompt, _ in read(tmp_path, jan, feb)[1]] == ["About"] * 90


def test_labels_in_another_case_are_one_and_were_not_in_earlier_releases(tmp_path):
    feb = month([*((text, team.title()) for text, team in ROWS[60:]), ("Call me back.", "Sales")], "message", "team")
    found, rows = read(tmp_path, jan := month(ROWS[:60], "message", "team"), feb)
    assert rows == sorted([*ROWS, ("Call me back.", "Sales")])
    assert "'Billing' as 'billing'" in found.findings.notes[0]
    assert len(read(tmp_path, jan, feb, matches_tables=False)[0].labels) == 7


def test_the_labels_keep_one_files_spelling(tmp_path):
    feb = month([(text, team.title()) for text, team in [*ROWS[60:], *ROWS[::3]][:55]], "message", "team")
    assert set(read(tmp_path, month(ROWS[:60], "message", "team"), feb)[0].labels) == set(TEAMS)


@SIZES
@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (("message", "team"), ("message",), "lacks 'team'"),
        (("message", "team", "priority"), ("message", "priority"), "lacks 'team'"),
        (("message", "team"), ("team",), "lacks 'message'"),
        (("message", "notes", "team"), ("notes", "team"), "lacks 'message'"),
        (("subject", "issue", "team"), ("subject", "team"), "lacks 'issue'"),
        (("question", "answer"), ("question",), "lacks 'answer'"),
        (("question", "answer"), ("message", "team"), "lacks 'question', 'answer'"),
        (("message", "team"), None, "has no header"),
    ],
)
def test_a_file_that_lacks_a_column_is_refused_by_name(tmp_path, first, second, cause, cut):
    feb = month(ROWS[cut:], *second) if second else ROWS[cut:]
    with pytest.raises(DataError, match=rf"^a.zip/feb.csv: this {cause}.* a.zip/jan.csv.* The columns are"):
        read(tmp_path, month(ROWS[:cut], *first), feb)


def test_files_without_headers_must_have_one_order(tmp_path):
    assert read(tmp_path, ROWS[:60], ROWS[60:])[1] == sorted(ROWS)
    with pytest.raises(DataError, match=r"feb.csv: 'column 2' does not seem to hold the same"):
        read(tmp_path, ROWS[:60], [row[::-1] for row in ROWS[60:]])


@pytest.mark.parametrize("feb", ["", "message,team\n", "message,team\n,billing\n"])
def test_a_file_that_gives_no_row_is_named(tmp_path, feb):
    found, _ = read(tmp_path, month(ROWS, "message", "team"), feb)
    list(read_items(Source(tmp_path / "a.zip", "a.zip"), found.options, findings := Findings()))
    assert findings.warnings[0].startswith("a.zip/feb.csv: no row of this file is used")


def test_a_damaged_table_is_refused_at_its_row(tmp_path):
    with pytest.raises(DataError, match=r"feb.csv, row 32: this has 3 cells"):
        read(tmp_path, month(ROWS[:60], "message", "team"), [*month(ROWS[60:], "message", "team"), ("a", "b", "c")])


def test_a_corrected_row_stays_with_its_first_copy_and_is_reported(tmp_path):
    rows = [("jan", 10, 1), ("jan", 20, 2), ("jan", 30, 3), ("jan", 31, 3), ("feb", 10, 1), ("feb", 21, 2)]
    with Corpus(tmp_path) as corpus:
        for number, (file, whole, prompt) in enumerate(rows):
            corpus.add_document(Where(file, "row", number), [], lambda: Hashes(whole, prompt))  # noqa: B023
        assert hashes_across_files(corpus).tolist() == [10, 20, 30, 31, 10, 20]
        warn_of_repeats(corpus, findings := Findings())
    assert findings.warnings[0].startswith(
        "feb, row 5: this text is also in jan, row 1. The two files share 2 in all, 1"
    )
