"""Names, answers and suspects, on vectors that are drawn around known centres."""

import numpy as np
import pytest

from tiletune.engine.labelling import learner, suspects
from tiletune.engine.objectives.contrastive import unit
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.spec import Host

LABELS, WIDTH = 6, 48
BACKEND = choose_backend(Host(threads=1))


def drawn(rows, noise=1.2, seed=0):
    """Returns vectors, their labels, and names that are only roughly at their labels' centres."""
    random = np.random.default_rng(seed)
    centres, labels = random.normal(size=(LABELS, WIDTH)), np.arange(rows) % LABELS
    names = centres + random.normal(0, 2, centres.shape)
    vectors = centres[labels] + random.normal(0, noise, (rows, WIDTH))
    return unit(vectors.astype(np.float32) + 1), labels, unit(names.astype(np.float32) + 1)


def accuracy(guesser, vectors, labels):
    return (guesser.probabilities(vectors).argmax(axis=1) == labels).mean()


def test_unlabelled_rows_improve_on_the_names_alone():
    vectors, labels, names = drawn(600)
    assert ((vectors @ names.T).argmax(axis=1) == labels).mean() < 0.8
    assert accuracy(learner.learn(vectors, names, {}, BACKEND), vectors, labels) > 0.95


def test_answers_overrule_names_that_mislead():
    vectors, labels, names = drawn(600)
    names = np.roll(names, 1, axis=0)
    assert accuracy(learner.learn(vectors, names, {}, BACKEND), vectors, labels) < 0.2
    assert accuracy(learner.learn(vectors, names, dict(enumerate(labels[:30])), BACKEND), vectors, labels) > 0.9


@pytest.mark.parametrize(("rows", "count", "answers"), [(1, 2, {}), (1, 1, {0: 0}), (2, 3, {0: 2, 1: 2})])
def test_the_smallest_files_still_get_probabilities(rows, count, answers):
    vectors, _, names = drawn(rows)
    probabilities = learner.learn(vectors, names[:count], answers, BACKEND).probabilities(vectors)
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert sorted(learner.most_useful(probabilities, 5)) == list(range(rows))


def test_the_most_useful_rows_are_the_most_torn_and_of_different_pairs():
    probabilities = np.array([[0.9, 0.1, 0], [0.5, 0.5, 0], [0.49, 0.51, 0], [0, 0.4, 0.6]], np.float32)
    assert learner.most_useful(probabilities, 3) == [1, 3, 2]


def test_one_answer_in_five_and_later_one_in_twelve_is_kept_apart():
    kept, counts = 0, {}
    for answered in range(340):
        kept += learner.is_random_due(answered, kept)
        counts[answered + 1] = kept
    assert [counts[answers] for answers in (4, 5, 100, 340)] == [0, 1, 20, 40]


def test_more_labelling_helps_only_if_the_later_answers_did():
    vectors, labels, names = drawn(120)
    good, bad = (learner.learn(vectors, each, {}, BACKEND) for each in (names, np.roll(names, 1, axis=0)))
    assert learner.standing(good, bad, vectors, labels).still_helps is True
    assert learner.standing(good, good, vectors, labels).still_helps is False
    few = learner.standing(good, good, vectors[:5], labels[:5])
    assert (few.still_helps, few.accuracy) == (None, 1) and few.interval[0] < 0.6


def test_flipped_labels_come_first_with_their_right_ones_even_if_the_row_is_repeated():
    vectors, labels, names = drawn(300, noise=0.8)
    vectors[200:203], labels[200:203], texts = vectors[7], labels[7], [*range(200), 7, 7, 7, *range(203, 300)]
    flipped, given = [7, 50, 111, 200, 201, 202], labels.copy()
    given[flipped] = (labels[flipped] + 2) % LABELS
    found = suspects.check(vectors, [(label,) for label in given.tolist()], names, texts, BACKEND, are_tags=False)
    assert sorted(np.argsort(-found.suspicion)[:6]) == flipped
    assert [found.suggested[row] for row in flipped] == [(labels[row],) for row in flipped]
    assert (found.twins, found.confused) == ([], [])


def test_near_duplicates_and_labels_that_cannot_be_told_apart_are_found():
    vectors, labels, names = drawn(300, noise=0.8)
    labels[(labels == 0) & (np.arange(300) % 12 == 0)] = LABELS
    vectors[2] = unit(vectors[1:2] + 0.01)
    names = np.concatenate([names, names[:1]])
    found = suspects.check(vectors, [(label,) for label in labels.tolist()], names, range(300), BACKEND, are_tags=False)
    assert [pair[:2] for pair in found.twins] == [(2, 1)]
    assert [pair[:2] for pair in found.confused] == [(0, LABELS)]


def test_a_wrong_row_among_many_like_it_makes_one_pair():
    vectors, labels, names = drawn(12, noise=0.8)
    vectors, labels, flipped = np.tile(vectors, (20, 1)), np.tile(labels, 20), [3, 40, 77, 200]
    labels[flipped] = (labels[flipped] + 1) % LABELS
    found = suspects.check(vectors, [(label,) for label in labels.tolist()], names, range(240), BACKEND, are_tags=False)
    assert sorted(pair.row for pair in found.twins) == sorted(found.disputed) == flipped
    assert all((pair.row - pair.other) % 12 == 0 for pair in found.twins)


def test_a_missing_tag_and_a_stray_one_are_both_suspect():
    random = np.random.default_rng(0)
    names, marks = unit(random.normal(size=(4, WIDTH)).astype(np.float32)), random.random((300, 4)) < 0.3
    vectors = unit((marks @ names + 0.5 + random.normal(0, 0.05, (300, WIDTH))).astype(np.float32))
    right = [tuple(np.flatnonzero(row).tolist()) for row in marks]
    given, lacking, stray = list(right), right.index((0, 1)), right.index(())
    given[lacking], given[stray] = (0,), (3,)
    found = suspects.check(vectors, given, names, range(300), BACKEND, are_tags=True)
    assert set(np.argsort(-found.suspicion)[:2]) == {lacking, stray}
    assert (found.suggested[lacking], found.suggested[stray]) == ((0, 1), ())
