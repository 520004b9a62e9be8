"""The comparison of two models on the same rows, and its interval."""

import math
from itertools import product

import numpy as np
import pytest

from tiletune.engine.evaluation.comparison import Answers, NotComparableError, compare
from tiletune.engine.evaluation.paired import PairedSums, p_value_of_answers
from tiletune.engine.evaluation.scores import Prediction
from tiletune.engine.tasks.registry import type_of
from tiletune.engine.text.task import Task


def answers(rows, name="label", trained=0, column=None):
    task = Task(name=name, labels=("a", "b"))
    return Answers(type_of(task).scorer(task), iter(rows), trained, column)


def labelled(expected, predicted, **others):
    """Each letter is a row's label, and a dash stands for no answer."""
    pairs = [(None if want == "-" else want, given) for want, given in zip(expected, predicted, strict=True)]
    rows = [(want, Prediction(predicted=given, right=want and want == given)) for want, given in pairs]
    return answers(rows, **others)


def counts(fixed, broken, rows):
    rest = "a" * (rows - fixed - broken)
    old, new = "b" * fixed + "a" * broken + rest, "a" * fixed + "b" * broken + rest
    return compare(labelled("a" * rows, old), labelled("a" * rows, new))


def documents(losses, tokens=10):
    return answers([(None, Prediction(summed_loss=loss * tokens, loss_tokens=tokens)) for loss in losses], "text")


def test_it_counts_the_rows_that_both_scored_and_names_the_labels_that_got_worse():
    found = compare(labelled("aaabbb-a", "bbbbbbaa", trained=2), labelled("aaabbb--", "aaaabbaa", trained=None))
    assert (found.rows, found.fixed, found.broken, found.verdict) == (6, 3, 1, "unclear")
    assert (found.old_score, found.new_score, found.difference) == pytest.approx((3 / 6, 5 / 6, 2 / 6))
    assert [tuple(dict(label).values()) for label in found.worse_labels] == [("b", 3, 1, 2 / 3)]
    trained, unknown, lone = found.warnings
    assert "old model's training file has 2" in trained
    assert "not known whether the new" in unknown
    assert "1 row that only one" in lone


def test_a_shares_interval_is_bonett_and_prices():
    plus, minus = 31 / 2002, 11 / 2002
    radius = 1.96115 * math.sqrt((plus + minus - (plus - minus) ** 2) / 2002)
    assert counts(30, 10, 2000).interval == pytest.approx((plus - minus - radius, plus - minus + radius), abs=1e-7)
    same = counts(0, 0, 50)
    assert (same.verdict, same.interval[0] < -0.05, "the same" in same.summary) == ("unclear", True, True)
    assert counts(3, 0, 3).interval[1] == 1


@pytest.mark.parametrize("rows", [1, 4, 12, 60])
def test_the_verdict_agrees_with_mcnemars_test_in_clear_cases(rows):
    for fixed, broken in product(range(13), repeat=2):
        if fixed + broken <= rows:
            new = [True] * max(fixed, broken) + [False] * min(fixed, broken)
            p_value, found = 2 * p_value_of_answers(new, [not right for right in new]), counts(fixed, broken, rows)
            assert (found.verdict == "unclear") == (found.interval[0] <= 0 <= found.interval[1])
            if not 0.03 < p_value < 0.1:
                assert found.verdict == ("unclear" if p_value > 0.05 else "better" if fixed > broken else "worse")


def test_a_score_that_is_no_share_gets_the_bootstraps_interval():
    def f1(sums):
        return 2 * sums[0] / (sums[1] + sums[2])

    random = np.random.default_rng(0)
    truth = random.random((800, 6)) < 0.3
    old = truth ^ (random.random(truth.shape) < 0.15)
    new = np.where(random.random(truth.shape) < 0.3, truth ^ (random.random(truth.shape) < 0.1), old)
    old, new = (np.stack([given & truth, given, truth], -1).sum(1) for given in (old, new))
    sums = PairedSums(f1)
    for pair in zip(old.tolist(), new.tolist(), strict=True):
        sums.add(*pair)
    draws = [f1(new[drawn].sum(0)) - f1(old[drawn].sum(0)) for drawn in random.integers(800, size=(2000, 800))]
    assert sums.interval() == pytest.approx(np.quantile(draws, [0.025, 0.975]), abs=0.001)


def test_text_models_compare_by_a_loss_that_is_better_when_lower():
    losses = np.linspace(2, 5, 20)
    found = compare(documents(losses), documents(losses - 0.1))
    assert (found.score_name, found.verdict, found.fixed, found.is_share) == ("loss", "better", None, False)
    assert found.interval[0] < found.difference == pytest.approx(-0.1)
    assert compare(documents(losses - 0.1), documents(losses)).verdict == "worse"
    assert compare(documents([5]), documents([2])).verdict == "unclear"


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        (labelled("a", "a"), documents([1]), "different_tasks"),
        (labelled("a", "a", column="team"), labelled("a", "a", column="mood"), "different_answers"),
        (labelled("a", "a"), labelled("ab", "ab"), "different_rows"),
        (labelled("a-", "aa"), labelled("-a", "aa"), "no_answers"),
        (documents([1]), documents([1], tokens=11), "different_tokenizers"),
    ],
)
def test_what_cannot_be_compared_is_refused(old, new, code):
    with pytest.raises(NotComparableError) as raised:
        compare(old, new)
    assert raised.value.code == code
