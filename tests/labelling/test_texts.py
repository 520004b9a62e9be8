"""Reading a file's texts with whatever labels it has."""

import pytest

from tests.evaluating import as_csv, tickets
from tests.runs import jsonl
from tiletune.app.answering.texts import read_texts
from tiletune.app.planning.model_choice import LADDER, MULTILINGUAL
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.reading import Source
from tiletune.engine.errors import DataError


@pytest.fixture
def read(tmp_path):
    def reading(content, labels=(), name="rows.csv", **options):
        (tmp_path / name).write_bytes(content)
        return read_texts(Source(tmp_path / name, name), DataOptions(**options), labels)

    return reading


def test_a_file_without_labels_gives_its_texts_and_numbers_its_blank_rows_too(read):
    found = read(as_csv([[1, "My lamp broke"], [2, ""], [3, "Where is it?"]], ("Id", "Message")), ["a", "b"])
    assert [(row.number, row.text, row.labels) for row in found.rows] == [
        (1, "My lamp broke", None),
        (2, "", None),
        (3, "Where is it?", None),
    ]
    assert (found.labels, found.answer_column, found.encoder.model) == (("a", "b"), None, LADDER[0].model)


def test_a_few_labels_are_spelled_as_given_and_a_placeholder_is_none(read):
    rows = [["eins ist nicht da", "Billing"], ["ich habe zwei", "N/A"], ["wie bitte", ""], ["nicht vier", "other"]]
    found = read(as_csv(rows), ["billing", "delivery"])
    assert [row.labels for row in found.rows] == [("billing",), None, None, ("other",)]
    assert (found.labels, found.answer_column) == (("billing", "delivery", "other"), "category")
    assert found.encoder.model == MULTILINGUAL


def test_a_full_column_with_none_of_the_labels_is_the_answer_only_if_it_is_named(read):
    content = as_csv(tickets(20))
    found = read(content, ["a", "b"])
    assert (found.labels, found.answer_column, {row.labels for row in found.rows}) == (("a", "b"), None, {None})
    assert all(row.labels for row in read(content, ["a", "b"], label_column="category").rows)


def test_the_file_decides_between_labels_and_tags(read):
    rows = tickets(30)
    for content in (as_csv(rows), as_csv(rows, header=()).lstrip()):
        assert [row.labels for row in read(content).rows] == [(label,) for _, label in rows]
    tagged = [{"text": text, "tags": ["x", "y"][: at % 3]} for at, (text, _) in enumerate(rows)]
    found = read(jsonl(tagged).encode(), name="rows.jsonl")
    assert (found.task, [row.labels for row in found.rows[:3]]) == ("tags", [(), ("x",), ("x", "y")])
    with pytest.raises(DataError):
        read(as_csv([[text] for text, _ in rows], ["text"]))


def test_each_line_of_a_text_file_is_a_row_as_in_a_prediction(read):
    found = read(b"My lamp broke\n\nWhere is it?\n", ["a", "b"], "inbox.txt")
    assert [(row.number, row.text, row.where.number) for row in found.rows] == [
        (1, "My lamp broke", 1),
        (2, "Where is it?", 3),
    ]


def test_predictions_are_labels_only_if_their_column_is_named(read):
    content = as_csv(
        [[*row, 0.9 + at / 1000] for at, row in enumerate(tickets(30))], ("text", "prediction", "confidence")
    )
    with pytest.raises(DataError, match="a model's guesses"):
        read(content)
    assert {row.labels for row in read(content, sorted({label for _, label in tickets(30)})).rows} == {None}
    assert all(row.labels for row in read(content, label_column="prediction").rows)


@pytest.mark.parametrize(
    "content",
    [
        as_csv([[text, "x"] for text, _ in tickets(20)], ("text", "label")),
        as_csv([["the same text", label] for _, label in tickets(20)], ("text", "label")),
        as_csv([[at, text] for at, (text, _) in enumerate(tickets(20))], ("id", "message")),
    ],
    ids=["one label", "one text", "no labels"],
)
def test_a_refusal_names_a_column_to_set_and_no_other_task(read, content):
    with pytest.raises(DataError, match=r"data\.\w+_column") as raised:
        read(content)
    assert "task" not in raised.value.message and raised.value.message.endswith(".")
