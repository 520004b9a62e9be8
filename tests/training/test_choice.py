"""Which step a run chooses as its model."""

import shutil

import numpy as np
import pytest

from tests import runs, tiny
from tests.checkpoint_edits import edit_state, flip_a_bit
from tests.files import table
from tests.runs import final_weights, of, rows, run
from tiletune.engine.data.tokens.dataset import Dataset
from tiletune.engine.evaluation.scores import Report, wilson_interval
from tiletune.engine.training import choice, events
from tiletune.engine.training.checkpoints import Checkpoints
from tiletune.engine.training.run import train
from tiletune.engine.training.spec import Host
from tiletune.engine.training.validation import Measured, Validation

CHOSEN = {"chosen_step", "chosen_valid_loss", "chosen_score", "chosen_score_interval"}


def messages(seen, level="info"):
    return [notice.message for notice in of(events.Notice, seen) if notice.level == level]


def outcome(seen, directory):
    """Returns all that two runs of one spec must have chosen alike."""
    results = seen[-1].results
    weights = (Checkpoints(directory).whole_folder(results.chosen_step) / "model.safetensors").read_bytes()
    return results.model_dump(include=CHOSEN), messages(seen)[-1], weights, final_weights(directory)


@pytest.fixture(scope="module")
def overfitting(models, tmp_path_factory):
    """Returns a spec that learns a short text by heart, with a single block held out."""
    folder = tmp_path_factory.mktemp("overfitting")
    (folder / "few.txt").write_text(tiny.SAMPLE.read_text()[:1100])
    h = {"max_steps": 120, "sequence_length": 64}
    return runs.spec(models["gpt2"], folder / "cache", folder / "few.txt", h, eval_every=12, checkpoint_every=50)


@pytest.fixture(scope="module")
def whole(overfitting, tmp_path_factory):
    directory = tmp_path_factory.mktemp("whole")
    return run(overfitting, directory), directory


def test_an_overfitted_run_chooses_its_early_step_from_one_held_out_block(overfitting, whole):
    seen, directory = whole
    assert len(Dataset(overfitting.dataset_folder).validation) == 1
    best = min((row for row in rows(seen) if row.valid_loss), key=lambda row: row.valid_loss)
    results = seen[-1].results
    assert (results.chosen_step, results.chosen_valid_loss) == (best.step, best.valid_loss)
    assert 0 < best.step < 50
    assert (seen[-1].step, results.valid_loss) == (120, rows(seen)[-1].valid_loss)
    assert messages(seen)[-1].startswith(f"Chose step {best.step} as the model. The last step, 120, is worse")
    assert not messages(seen, "warn")
    assert run(overfitting, directory)[-1].results.figures == results.figures


def test_pauses_and_kills_do_not_change_the_choice(overfitting, whole, tmp_path):
    for step in (whole[0][-1].results.chosen_step, 70):
        run(overfitting, tmp_path, step)
    for is_fatal in (
        lambda event: isinstance(event, events.Stepped) and event.row.step == 120,
        lambda event: isinstance(event, events.Notice),
    ):
        killed = train(overfitting, tmp_path, Host())
        next(filter(is_fatal, killed))
        killed.close()
    assert outcome(run(overfitting, tmp_path), tmp_path) == outcome(*whole)


def as_released(fields):
    del fields["state"]["leader"]
    for name in CHOSEN:
        del fields["state"]["results"][name]


def test_a_run_that_an_earlier_release_paused_chooses_a_step_from_before(overfitting, whole, tmp_path):
    run(overfitting, tmp_path, 70)
    for step in Checkpoints(tmp_path).steps():
        edit_state(tmp_path, step, as_released)
    assert outcome(run(overfitting, tmp_path), tmp_path) == outcome(*whole)


def test_a_run_that_an_earlier_release_ended_keeps_its_last_step(overfitting, whole, tmp_path):
    directory = shutil.copytree(whole[1], tmp_path / "run")
    edit_state(directory, 120, as_released)
    results = run(overfitting, directory)[-1].results
    assert (results.chosen_step, results.chosen_valid_loss) == (120, results.valid_loss)


def test_a_damaged_checkpoint_is_not_chosen(overfitting, tmp_path):
    best = run(overfitting, tmp_path, 110)[-1].results.best_step
    flip_a_bit(Checkpoints(tmp_path).folder(best) / "model.safetensors")
    seen = run(overfitting, tmp_path)
    assert seen[-1].results.chosen_step == 120
    assert f"Step {best} was better than the last, but its checkpoint is lost or damaged." in messages(seen, "warn")


def test_a_run_with_nothing_held_out_chooses_its_last_step(models, tmp_path):
    data = runs.dataset(tiny.SAMPLE, models["gpt2"], tmp_path / "cache", 32, validation_fraction=0)
    spec = runs.spec(models["gpt2"], tmp_path / "cache").model_copy(update={"dataset_folder": data.folder})
    seen = run(spec, tmp_path / "run")
    assert (seen[-1].results.chosen_step, seen[-1].results.chosen_valid_loss) == (6, None)
    assert "no held-out data" in messages(seen)[-1]


@pytest.fixture
def scripted(models, tmp_path, monkeypatch):
    """Returns a function that runs a label job whose steps, from 0, each get the first so many of 40 rows right."""
    (tmp_path / "a.csv").write_text(table([("text", "label"), *((f"Row {n}", "ab"[n % 2]) for n in range(40))]))

    def run_with(*counts, losses=None):
        figures = zip(counts, losses or [1.0] * len(counts), strict=True)

        def measure(*_):
            right, loss = next(figures)
            report = Report(rows=40, scores={"accuracy": right / 40}, interval=wilson_interval(right, 40))
            return Measured(loss, report, (), (2 * loss,) * 20, "1" * right + "0" * (40 - right))

        monkeypatch.setattr(Validation, "measure", measure)
        h = {"max_steps": len(counts) - 1}
        return run(runs.spec(models["gpt2"], tmp_path / "cache", tmp_path / "a.csv", h, eval_every=1), tmp_path / "run")

    return run_with


@pytest.mark.parametrize(
    ("counts", "chosen"),
    [
        ((10, 35, 30), 1),  # five rows lost and none won is a chance of 1 in 32
        ((10, 35, 31), 2),
        ((10, 35, 33, 30), 3),  # which is too likely for the best of two
        ((10, 35, 33, 29), 1),
        ((10, 35, 20, 34), 3),
        ((10, 20, 30, 35), 3),
    ],
)
def test_a_lead_in_score_must_be_more_than_chance_for_the_best_of_that_many(scripted, counts, chosen):
    seen = scripted(*counts)
    results, last_scored = seen[-1].results, of(events.Scored, seen)[-1]
    assert (results.chosen_step, last_scored.step) == (chosen, chosen)
    assert (results.chosen_score, results.score) == (counts[chosen] / 40, counts[-1] / 40)
    assert results.chosen_score_interval == wilson_interval(counts[chosen], 40)
    assert not messages(seen, "warn")


@pytest.mark.parametrize(("right", "chosen"), [(0, 1), (30, 2)])
def test_the_loss_decides_only_if_no_row_is_right(scripted, right, chosen):
    assert scripted(0, right, right, losses=[3.0, 1.0, 2.0])[-1].results.chosen_step == chosen


def test_a_run_that_never_beats_its_base_keeps_its_best_step_and_says_so(scripted, tmp_path):
    seen = scripted(38, 30, 10, 10, 10)
    assert (seen[-1].results.best_step, seen[-1].results.chosen_step) == (0, 1)
    assert Checkpoints(tmp_path / "run").steps() == [1, 4]
    (warning,) = messages(seen, "warn")
    assert warning.startswith("Training did not help: the model measured accuracy 75.0%")
    assert "the base model accuracy 95.0%" in warning


def test_of_ten_equally_good_steps_the_last_is_rarely_left():
    """Without the allowance for the best of nine, 45 of these 200 runs would leave it."""
    random, left = np.random.default_rng(0), 0
    for _ in range(200):
        leader = None
        for step, losses in enumerate(random.normal(3, 1, (10, 12)), 1):
            leader = choice.leader_after(leader, choice.Standing(step=step, loss=losses.mean(), part_losses=losses))
        left += choice.is_clearly_ahead(leader, last_step=10, eval_every=1)
    assert 0 < left <= 200 * choice.LEVEL
