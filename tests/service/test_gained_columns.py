"""The columns that each task adds to a file, and what a redaction leaves of a row."""

import io
import json

import arro3.io
import openpyxl
import pytest
from arro3.core import DataType

from tests.evaluating import from_csv
from tiletune.app.answering.orders import PredictionOrder
from tiletune.app.answering.predicting import Predicting
from tiletune.app.answering.rows import AnsweredRow
from tiletune.app.models.switching import switch_warnings
from tiletune.app.planning.survey import Survey
from tiletune.app.prediction_files.redaction import Redaction
from tiletune.app.prediction_files.table import Table
from tiletune.app.prediction_files.writing import write_table
from tiletune.engine.data.tokens.question import Question
from tiletune.engine.evaluation.comparison import Answers, compare
from tiletune.engine.evaluation.scores import Found, Prediction
from tiletune.engine.tasks.registry import TASKS
from tiletune.engine.text.answers import Span, spans_answer, tags_answer
from tiletune.engine.text.task import NumberScale, Task

TEXT = "Ring José Ruiz on 555-1234"
SPANS = Span(5, 14, "name"), Span(18, 26, "phone")


def written(task, predictions, file_format, columns=("text",), **options):
    rows = [
        AnsweredRow(number=at, cells=dict.fromkeys(columns, TEXT), prompt=TEXT, expected=None, prediction=each)
        for at, each in enumerate([*predictions, Prediction()], 1)
    ]
    blank = {"delimiter": None, "rows_in_training": None, "notes": (), "warnings": (), "byte_order_mark": False}
    survey = Survey(rows=len(rows), format="csv", columns=columns, **blank)
    write_table(Table(None, survey, task, None, lambda: iter(rows), **options), file_format, file := io.BytesIO())
    file.seek(0)
    if file_format == "jsonl":
        return list(map(json.loads, file))
    if file_format == "parquet":
        return arro3.io.read_parquet(file).read_all()
    return list(openpyxl.load_workbook(file).active.values) if file_format == "xlsx" else from_csv(file.read())


def tagged(*sets):
    return [Prediction(predicted=tags_answer(tags), confidence=0.5) for tags in sets]


def test_tags_are_lists_or_joined():
    predictions = tagged(["b", "a c"], [])
    assert [row["prediction"] for row in written("tags", predictions, "jsonl")] == [["a c", "b"], [], None]
    assert written("tags", predictions, "parquet")["prediction"].to_pylist() == [["a c", "b"], [], None]
    assert [row[1:] for row in written("tags", predictions, "csv")[1:]] == [["a c; b", "0.5"], ["", "0.5"], ["", ""]]
    assert [row[1] for row in written("tags", tagged(["a"], ["b; c"]), "csv")[1:]] == ['["a"]', '["b; c"]', ""]


def test_a_number_is_one_and_has_its_interval():
    predictions = [Prediction(predicted="-1e-05", interval=(-2.5, 2.5)), Prediction(predicted="0.0")]
    assert written("number", predictions, "xlsx") == [
        ("text", "prediction", "low", "high"),
        (TEXT, -1e-05, -2.5, 2.5),
        (TEXT, 0, None, None),
        (TEXT, None, None, None),
    ]
    assert written("number", predictions, "csv")[1] == [TEXT, "-1e-05", "-2.5", "2.5"]
    assert written("number", predictions, "parquet")["prediction"].type == DataType.float64()


def test_spans_are_objects():
    answer = spans_answer(SPANS, TEXT)
    predictions = [Prediction(predicted=each, confidence=0.5) for each in (answer, "[]")]
    assert written("spans", predictions, "parquet")["prediction"].to_pylist() == [json.loads(answer), [], None]
    assert written("spans", predictions[1:], "parquet")["prediction"].to_pylist() == [[], None]
    assert written("spans", predictions, "jsonl")[0]["prediction"] == json.loads(answer)
    assert written("spans", predictions, "csv")[1][1] == answer


def test_a_search_gives_the_next_best_too():
    found = Found(index=3, text="near", similarity=0.9), Found(index=0, text="far", similarity=-0.1)
    row = written("search", [Prediction(predicted="near", passages=found)], "jsonl")[0]
    given = {"prediction": "near", "similarity": 0.9, "second_passage": "far", "second_similarity": -0.1}
    assert {name: value for name, value in row.items() if value} == {"text": TEXT} | given


@pytest.mark.parametrize(
    ("task", "answer", "parts"),
    [
        ("tags", '["name"]', [1, 0]),
        ("spans", spans_answer(SPANS[:1], TEXT), ["José Ruiz", None]),
        ("json", '{"name": "Ann", "phone": 7}', ["Ann", 7]),
    ],
)
def test_answer_columns_come_back_beside_the_files_own(task, answer, parts):
    predictions, names = [Prediction(predicted=answer, confidence=0.5)], ("name", "phone")
    header, row, _ = written(task, predictions, "xlsx", answer_columns=names)
    assert (header[3:], list(row[3:])) == (names, parts)
    row = written(task, predictions, "jsonl", ("text", "Name"), answer_columns=names)[0]
    assert [row["Name"], row["predicted_name"], row["predicted_phone"]] == [TEXT, *parts]
    assert written(task, predictions, "parquet", answer_columns=names)["name"].to_pylist() == [parts[0], None]


@pytest.mark.parametrize(
    ("cell", "left"),
    [
        (TEXT, "Ring [name] on [phone]"),
        ("mr RUIZ, jose\u0301_ruiz85@example.com", "mr [name], [name]85@example.com"),
        (5551234, "[phone]"),
        (["Ring", "José", "555", "-", "1234"], ["Ring", "[name]", "[phone]", "-", "[phone]"]),
        ('{"who": "Jos\\u00e9"}', '{"who": "[name]"}'),
        ({"data": {"text": TEXT}}, {"data": {"text": "Ring [name] on [phone]"}}),
        ("Cruiz 15550 ½", "Cruiz 15550 ½"),
        (17, 17),
    ],
)
def test_a_cell_loses_what_is_hidden_and_no_more(cell, left):
    assert Redaction(TEXT, SPANS).of(cell) == left


def test_a_repeat_in_the_text_is_hidden_too():
    assert Redaction("Ann met ann and Anna", [Span(0, 3, "name")]).text == "[name] met [name] and Anna"
    assert Redaction("田中です。田中様", [Span(0, 2, "name")]).text == "[name]です。[name]様"
    for text in ("\uff21nn met \uff21nn", "Ren\u00e9e met Rene\u0301e", "Rene\u0301e met Ren\u00e9e"):
        assert Redaction(text, [Span(0, text.index(" "), "name")]).text == "[name] met [name]"


def test_a_prediction_hides_the_repeats_that_a_file_does():
    text, order = "Ann met ann", PredictionOrder("ft", ["Ann met ann"], None, True, None)
    own = Predicting(order, lambda _: Question([1], text=text), None, TASKS["spans"])
    own.take_whole(0, Prediction(predicted="[]", hidden=(Span(0, 3, "name"),)))
    (answer,) = own.finished().data
    assert (answer.redacted, [span["start"] for span in answer.prediction]) == ("[name] met [name]", [0, 8])


def test_a_row_that_was_not_read_is_emptied_by_a_redaction():
    predictions = [Prediction(predicted="[]", confidence=0.5, hidden=SPANS)]
    hidden = "Ring [name] on [phone]"
    assert written("spans", predictions, "csv", ("text", "name"), answer_columns=["name"], redact=True)[1:] == [
        [hidden, "", hidden, "0.5"],
        ["", "", "", ""],
    ]


def numbers(mean, guess):
    task = Task(name="number", scale=NumberScale(mean=mean, spread=1, mean_error=1))
    rows = [(f"{x}.0", Prediction(predicted=repr(float(guess(x))), right=True)) for x in range(60)]
    return Answers(TASKS["number"].scorer(task), rows, 0)


def test_a_comparison_of_numbers_owes_nothing_to_the_training_means():
    def rough(x):
        return x + 20 * (x % 2)

    def mended(x):
        return x if x == 1 else rough(x)

    near, far = (compare(numbers(mean, rough), numbers(30, mended)) for mean in (30, 90))
    assert far.interval == near.interval
    shifted = compare(numbers(30, rough), numbers(30, lambda x: x + 100))
    assert (shifted.verdict, shifted.is_share) == ("better", False)
    assert "The mean error says the opposite" in shifted.warnings[0]


def test_an_alias_warns_in_the_tasks_own_words():
    assert "lacks 1 kind of" in switch_warnings(*(Task(name="spans", labels=each) for each in (("a", "b"), ("a",))))[0]
    assert "Embed again" in switch_warnings(Task(name="search"), Task(name="search"))[0]
