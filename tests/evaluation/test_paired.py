import numpy as np
import pytest

from tiletune.engine.evaluation.paired import p_value_of_answers, p_value_of_losses, part_losses


@pytest.mark.parametrize(("won", "lost", "expected"), [(0, 0, 1), (7, 0, 1 / 128), (9, 1, 11 / 1024), (1, 3, 15 / 16)])
def test_only_the_rows_on_which_two_models_differ_count(won, lost, expected):
    first = [True] * won + [False] * lost + [True, False] * 500
    second = [False] * won + [True] * lost + [True, False] * 500
    assert p_value_of_answers(first, second) == expected


def test_thousands_of_differing_rows_give_the_normal_tail():
    """A lead of 164.5 among 10,000 coins is 1.645 standard deviations."""
    first = [True] * 5083 + [False] * 4917
    assert p_value_of_answers(first, [not right for right in first]) == pytest.approx(0.0495, abs=2e-4)


def test_darwins_plants_give_fishers_count():
    """Fisher, The Design of Experiments, section 21: 863 of the 32,768 choices of signs do as well."""
    differences = [49, -67, 8, 16, 6, 23, 28, 41, 14, 29, 56, 24, 75, 60, -48]
    assert p_value_of_losses([0] * 15, differences) == 863 / 32768


def test_equal_losses_are_no_lead():
    assert p_value_of_losses([1.5] * 20, [1.5] * 20) == 1


def test_a_part_has_whole_examples_unless_they_are_few():
    many = [np.ones(length, np.float32) for length in [100] + [1] * 39]
    assert part_losses(many) == (101, *[2] * 19)
    assert part_losses([np.ones(45, np.float32), np.ones(15, np.float32)]) == (3,) * 20
    assert part_losses([np.ones(3, np.float32)]) == (1, 1, 1)
