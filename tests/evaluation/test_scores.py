import math

import pytest

from tiletune.engine.evaluation.scores import Prediction, unknown_labels_warning, wilson_interval
from tiletune.engine.tasks.registry import type_of
from tiletune.engine.text.task import Task

LABELS = Task(name="label", labels=("a", "b", "c"))
OBJECTS = Task(name="json")


def report(task, pairs):
    scorer = type_of(task).scorer(task)
    for expected, predicted in pairs:
        right = None if expected is None else type_of(task).is_right(expected, predicted)
        loss = {} if expected is None else {"summed_loss": 3.0, "loss_tokens": 2}
        scorer.add(expected, Prediction(predicted=predicted, right=right, **loss))
    return scorer.report()


def test_labels_are_scored_one_by_one():
    found = report(LABELS, ["aa", "aa", "ab", "ab", "bb", "da", (None, "c")])
    assert found.scores == pytest.approx({"accuracy": 3 / 6, "macro_f1": (4 / 7 + 2 / 4 + 0) / 3, "loss": 1.5})
    assert (found.rows, found.majority_score) == (6, 4 / 6)
    assert [tuple(label.model_dump().values()) for label in found.labels] == [
        ("a", 4, 3, 2 / 3, 2 / 4, True),
        ("b", 1, 3, 1 / 3, 1, True),
        ("d", 1, 0, 0, 0, False),
    ]
    assert [tuple(pair.model_dump().values()) for pair in found.confusions] == [("a", "b", 2), ("d", "a", 1)]


def test_rows_without_answers_have_no_report():
    assert report(LABELS, [(None, "a")]) is None


def test_a_row_whose_label_the_model_lacks_counts_in_the_loss():
    scorer = type_of(LABELS).scorer(LABELS)
    scorer.add("a", Prediction(predicted="a", right=True, summed_loss=0.5, loss_tokens=1))
    assert unknown_labels_warning(scorer.report()) is None
    scorer.add("d", Prediction(predicted="a", right=False))
    assert scorer.report().scores["loss"] == pytest.approx((0.5 - math.log(1e-6)) / 2)
    assert "lacks the label of 1 of the 2 scored rows" in unknown_labels_warning(scorer.report())


def test_objects_are_compared_by_value_and_field_by_field():
    expected = '{"n": 1, "at": {"town": "Ely", "open": true}}'
    given = [
        '{"at":{"open":true,"town":"Ely"},"n":1.0}',
        '{"n": 1, "at": {"town": "Ely", "open": 1}, "more": null}',
        '{"n": 1, "at": {"town": "El',
    ]
    found = report(OBJECTS, [(expected, text) for text in given])
    assert found.scores == pytest.approx(
        {"exact_match": 1 / 3, "field_accuracy": 5 / 10, "valid_json": 2 / 3, "loss": 1.5}
    )
    assert {field.field: (field.rows, field.accuracy) for field in found.fields} == {
        "n": (3, 2 / 3),
        "at.town": (3, 2 / 3),
        "at.open": (3, 1 / 3),
        "more": (1, 0),
    }


@pytest.mark.parametrize(
    ("right", "rows", "interval"), [(81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611)), (1, 29, (0.0061, 0.1718))]
)
def test_the_interval_is_wilsons(right, rows, interval):
    """The values are those of Newcombe, Statistics in Medicine 17 (1998), table II."""
    assert wilson_interval(right, rows) == pytest.approx(interval, abs=1e-4)
