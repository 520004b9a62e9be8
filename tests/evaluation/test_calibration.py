"""What a calibration makes of a model's own probabilities, and which thresholds it promises."""

import numpy as np
import pytest
from safetensors.numpy import save_file

from tiletune.engine.errors import ModelError
from tiletune.engine.evaluation.calibrating import calibrated, rows_of_each_label
from tiletune.engine.evaluation.label_scores import LabelScorer
from tiletune.engine.evaluation.linear_head import fit_head
from tiletune.engine.evaluation.scores import Prediction
from tiletune.engine.models.calibration import Calibration, logit, rows_to_promise
from tiletune.engine.tensor_file import TensorFile
from tiletune.engine.text.task import Task
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.spec import Host

CENTRES = Calibration.around(np.array([[0.5, 0.5, 0, 0], [0, 0, 0.5, 0.5]], np.float32), np.array([0, 1]))


def overconfident(rows, seed):
    """Returns the answers of a model whose logit is three times the true one."""
    random = np.random.default_rng(seed)
    logits = random.uniform(0, 5, rows)
    right = random.random(rows) < 1 / (1 + np.exp(-logits))
    rows = zip(right.tolist(), 1 / (1 + np.exp(-3 * logits)), random.normal(0.8, 0.05, rows), strict=True)
    return [Prediction(predicted="a", right=a, confidence=b, distance=c, loss_tokens=1) for a, b, c in rows]


def all_right(rows):
    return [Prediction(right=True, confidence=0.9 + row / 1e4, distance=0.8) for row in range(rows)]


def report(predictions):
    scorer = LabelScorer(Task(name="label", labels=("a", "b")))
    for prediction in predictions:
        scorer.add("a" if prediction.right else "b", prediction)
    return scorer.report()


def test_the_calibration_error_is_the_gap_between_confidence_and_accuracy_in_each_bin():
    rows = [(0.95, True), (0.95, False), (1.0, True), (0.25, True)]
    found = report([Prediction(predicted="a", right=right, confidence=own, loss_tokens=1) for own, right in rows])
    assert found.scores["calibration_error"] == pytest.approx((0.9 + 0.75) / 4)
    bins = [tuple(each.model_dump().values()) for each in found.reliability]
    assert bins == [(0.25, 1, 1), pytest.approx((2.9 / 3, 2 / 3, 3))]


def test_an_overconfident_model_is_calibrated_on_new_rows():
    calibration, _ = calibrated(CENTRES, overconfident(2000, 0))
    new = overconfident(4000, 1)
    mended = [p.model_copy(update={"confidence": calibration.confidence(p.confidence, p.distance)}) for p in new]
    assert report(new).scores["calibration_error"] > 0.08
    assert report(mended).scores["calibration_error"] < 0.025


def test_a_text_far_from_every_centre_gets_a_low_confidence_however_sure_the_model_is():
    calibration, _ = calibrated(CENTRES, overconfident(500, 0))
    assert calibration.confidence(0.999999, 0.8) > 0.95
    assert calibration.confidence(0.999999, 1.3) < 0.02
    assert CENTRES.distances(np.array([[0.5, 0.5, 0, 0], [0, 3, 0.5, 0.5]])) == pytest.approx([0, 7**0.5])


@pytest.mark.parametrize("own", [(0.99, 0.006, 0.004), (0.4, 0.39, 0.21), (1.0, 0.0, 0.0)])
@pytest.mark.parametrize("distance", [0.8, 0.93, 2])
def test_calibrated_probabilities_keep_their_order_and_sum_to_at_most_one(own, distance):
    calibration, _ = calibrated(CENTRES, overconfident(500, 0))
    found = list(calibration.probabilities(dict(zip("abc", own, strict=True)), distance).values())
    assert found[0] == calibration.confidence(own[0], distance)
    assert found == sorted(found, reverse=True)
    assert 0 < sum(found) <= 1 + 1e-6


def test_a_threshold_keeps_its_promise_on_new_rows_most_of_the_time():
    new, kept, coverages = overconfident(20_000, 100), [], []
    right, own = np.array([p.right for p in new]), np.array([[logit(p.confidence), p.distance] for p in new])
    for seed in range(60):
        calibration, _ = calibrated(CENTRES, overconfident(600, seed))
        threshold, (slope, shift), (near, far) = calibration.threshold(0.95), calibration.line, calibration.reach
        confidences = np.clip((far - own[:, 1]) / (far - near), 0, 1) / (1 + np.exp(-slope * own[:, 0] - shift))
        passing = confidences >= threshold.threshold
        assert threshold.precision > 0.96
        assert passing.mean() == pytest.approx(threshold.coverage, abs=0.08)
        coverages.append(passing.mean())
        kept.append(right[passing].mean() >= 0.95)
    assert sum(kept) >= 52
    assert np.median(coverages) > 0.4  # at best, 0.67 can be answered


def test_too_few_rows_promise_nothing_even_if_all_are_right():
    assert rows_to_promise(0.98) == 133
    enough, too_few = (calibrated(CENTRES, all_right(rows))[0].threshold(0.98) for rows in (133, 132))
    assert (enough.coverage, enough.precision) == (1, 1)
    assert (too_few.threshold, too_few.coverage, too_few.needs_review(1.0)) == (None, 0, True)


def test_rows_of_one_confidence_pass_together_or_not_at_all():
    rows = [Prediction(right=row < 150, confidence=0.9, distance=0.8) for row in range(200)]
    assert calibrated(CENTRES, rows)[0].threshold(0.9).threshold is None


def test_a_saved_calibration_reads_back_and_a_newer_one_is_refused(tmp_path):
    calibration, _ = calibrated(CENTRES, overconfident(300, 0))
    save_file(calibration.tensors(), tmp_path / "a")
    again = Calibration.read(TensorFile(tmp_path / "a"))
    assert (again.threshold(0.9), again.confidence(0.9, 0.7)) == (
        calibration.threshold(0.9),
        calibration.confidence(0.9, 0.7),
    )
    save_file(calibration.tensors() | {"format_version": np.array([2], np.float32)}, tmp_path / "b")
    with pytest.raises(ModelError, match="newer tiletune"):
        Calibration.read(TensorFile(tmp_path / "b"))


def test_every_label_gives_rows_to_the_centres():
    labels = np.array([0] * 1000 + [1] * 2 + [2] * 30)
    assert np.bincount(labels[rows_of_each_label(labels, 60)]).tolist() == [20, 2, 20]


def blobs(counts, seed):
    labels = np.repeat(np.arange(len(counts)), counts)
    noise = np.random.default_rng(seed).normal(0, 0.45, (len(labels), 16))
    return (np.eye(16)[labels] + noise).astype(np.float32), labels


def test_a_head_does_not_depend_on_the_vectors_offset_or_scale():
    (vectors, labels), backend = blobs([60, 60, 60], 0), choose_backend(Host())
    weight, bias, loss = fit_head(vectors, labels, 3, backend, lambda: False)
    moved = vectors / 20 + 3
    other_weight, other_bias, _ = fit_head(moved, labels, 3, backend, lambda: False)
    np.testing.assert_allclose(moved @ other_weight.T + other_bias, logits := vectors @ weight.T + bias, atol=0.05)
    losses = np.logaddexp.reduce(logits, axis=1) - logits[np.arange(180), labels]
    assert 0.05 < loss == pytest.approx(losses.mean(), rel=1e-3)
    assert (logits.argmax(axis=1) == labels).mean() > 0.88


def test_a_rare_label_is_still_given():
    (vectors, labels), (new, truth) = blobs([2000, 20], 0), blobs([1000, 1000], 1)
    weight, bias, _ = fit_head(vectors, labels, 2, choose_backend(Host()), lambda: False)
    right = (new @ weight.T + bias).argmax(axis=1) == truth
    assert right[truth == 0].mean() > 0.97
    assert right[truth == 1].mean() > 0.58


def varied_rows():
    random = np.random.default_rng(0)
    return (random.normal(0, 1, (400, 32)) * [10, *[1] * 31]).astype(np.float32), np.zeros(400, np.int64)


def test_a_step_counts_less_in_a_direction_in_which_the_rows_vary():
    along, across = Calibration.around(*varied_rows()).distances(20 * np.eye(32)[:2])
    assert along < across / 3


def test_a_few_scored_rows_that_are_alike_do_not_make_all_other_texts_strange():
    centres = Calibration.around(*varied_rows())
    calibration, _ = calibrated(centres, all_right(5))
    assert np.median([calibration.confidence(0.99, each) for each in centres.distances(varied_rows()[0])]) > 0.98
