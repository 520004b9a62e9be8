"""Checks that what a file's owner has set aside is never trained, and is read wherever it is asked for."""

import pytest

from tests.files import table, zipped
from tests.runs import jsonl
from tiletune.engine.data.detection.survey import survey
from tiletune.engine.data.items import Findings
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.reading import Source, read_entries, read_items
from tiletune.engine.errors import DataError


@pytest.fixture
def read(tmp_path):
    def read(name, content, *, held_out=False, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        read.source, read.findings = Source(tmp_path / name, name), Findings()
        items = read_items(read.source, DataOptions(**options), read.findings, held_out=held_out)
        return ["".join(item.chunks).strip() for item in items]

    return read


@pytest.mark.parametrize(
    ("column", "train", "test"),
    [
        ("split", "train", "test"),
        ("Data Split", "", "Validation"),
        ("set", "training", "dev"),
        ("subset", "train", "held-out"),
        ("is_test", "false", "TRUE"),
    ],
)
def test_rows_that_are_marked_for_testing_are_left_out_and_counted(read, column, train, test):
    rows = [("Rye.", train), ("Oats.", test), ("Bran.", test)]
    records = jsonl({"text": text, column: split} for text, split in rows)
    for name, content in (("a.csv", table([("text", column), *rows])), ("a.jsonl", records)):
        assert read(name, content) == ["Rye."]
        assert (read.findings.skipped.count, read.findings.warnings) == (2, [])
        assert f"2 rows are left out, since a row is not trained if {column!r} marks it" in read.findings.notes[-1]
        assert read(name, content, held_out=True) == ["Rye.", "Oats.", "Bran."]
        assert len(list(read_entries(read.source, DataOptions(), Findings()))) == 3


def test_a_column_that_is_asked_for_is_no_split(read):
    assert read("a.csv", "split\ntest\n", text_column="split") == ["test"]


def test_a_value_that_only_mentions_a_test_is_no_split(read):
    assert read("a.csv", "text,dataset\nRye.,Test kit reviews\n") == ["Rye."]


@pytest.mark.parametrize(("column", "values"), [("usage", ("test", "production")), ("subset", ("dev", "dev", "hr"))])
def test_a_column_with_other_values_is_no_split(read, column, values):
    assert len(read("a.csv", table([("text", column), *(("Rye.", value) for value in values)]))) == len(values)


@pytest.mark.parametrize(("column", "drop", "keep"), [("skip", "yes", "no"), ("Train", 0, 1)])
def test_rows_that_an_everyday_word_marks_are_counted_in_a_warning(read, column, drop, keep):
    assert read("a.csv", table([("text", column), ("Rye.", keep), ("Oats.", drop), ("Bran.", drop)])) == ["Rye."]
    [warning] = read.findings.warnings
    assert f"2 rows are left out, since {column!r} marks" in warning
    assert "rename" in warning


def test_a_readme_beside_labelled_rows_is_not_said_to_be_trained(read):
    read("a.zip", zipped({"a.csv": "text,label\nRye.,a\n", "README.md": "Grains."}), text_column="text")
    findings = Findings()
    list(read_items(read.source, DataOptions(label_column="label"), findings))
    assert findings.warnings == []


def test_a_file_of_nothing_but_test_rows_is_refused_with_the_reason(read):
    with pytest.raises(
        DataError, match=r"no row is left .* 'split' marks it for testing. Upload the training split, or"
    ):
        read("a.csv", "text,label,split\nRye.,a,test\nOats.,b,test\n")
    with pytest.raises(DataError, match="no row is left"):
        survey(read.source, DataOptions(), "label")


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train.csv", "test.csv"),
        ("trainingData.csv", "valid.csv"),
        ("data/train-0001-of-2-a3f.csv", "data/test-0001-of-1-b4e.csv"),
        ("train/a.csv", "dev/b.csv"),
    ],
)
def test_a_test_file_beside_a_training_file_is_left_out(read, train, test):
    content = zipped({train: "text\nRye.\n", test: "text\nSpelt.\nOats.\n"})
    assert (read("a.zip", content), read.findings.skipped.count) == (["Rye."], 2)
    assert read.findings.notes[-1].startswith(f"a.zip/{test}: 2 rows are left out")
    assert len(read("a.zip", content, held_out=True)) == 3


@pytest.mark.parametrize(
    "names",
    [
        ("train journey.txt", "blood test.txt"),
        ("train.py", "test.py"),
        ("a/train.txt", "b/test.txt"),
        ("staff_training.csv", "dev_tickets.csv", "blood_test.csv"),
        ("training/a.md", "dev/b.md", "hr/c.md"),
    ],
)
def test_a_file_that_only_mentions_a_test_is_trained(read, names):
    assert len(read("a.zip", zipped(dict.fromkeys(names, "text\nRye.")))) == len(names)


def test_a_larger_test_file_does_not_decide_the_task(read):
    labelled = table([("text", "label"), ("Rye.", "a"), ("Oats.", "b")])
    read("a.zip", zipped({"train.csv": labelled, "test.csv": "text\nA\nB\nC\n"}))
    assert survey(read.source, DataOptions(), None).labels == ("a", "b")
