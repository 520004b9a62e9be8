"""What a run deletes, what it sets aside, and what it leaves alone."""

import shutil

import pytest

from tests import runs
from tests.checkpoint_edits import edit_state, flip_a_bit
from tests.runs import final_weights, of, rows, run
from tiletune.engine.errors import EngineError
from tiletune.engine.training import events
from tiletune.engine.training.checkpoints import Checkpoints
from tiletune.engine.training.run import train
from tiletune.engine.training.spec import Host


@pytest.fixture
def spec(models, tmp_path):
    return runs.spec(models["gpt2"], tmp_path / "cache", checkpoint_every=2)


@pytest.fixture
def paused(spec, tmp_path):
    """A run's directory, with checkpoints to resume from at steps 2 and 4."""
    run(spec, tmp_path / "paused", 4)
    return tmp_path / "paused"


def contents(directory):
    return {path: path.read_bytes() for path in (directory / "checkpoints").rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["model.safetensors", "optimizer.safetensors", "checkpoint.json"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(spec, paused, tmp_path, name):
    run(spec, tmp_path / "whole")
    flip_a_bit(Checkpoints(paused).folder(4) / name)
    seen = run(spec, paused)
    assert "step 4 is damaged" in of(events.Notice, seen)[0].message
    assert of(events.Started, seen)[0].step == 2
    assert final_weights(paused) == final_weights(tmp_path / "whole")


def test_the_last_checkpoint_is_set_aside_if_it_is_damaged(models, tmp_path):
    spec = runs.spec(models["gpt2"], tmp_path / "cache")
    run(spec, tmp_path / "run", 2)
    folder = Checkpoints(tmp_path / "run").folder(2)
    flip_a_bit(folder / "optimizer.safetensors")
    weights = (folder / "model.safetensors").read_bytes()
    assert of(events.Started, run(spec, tmp_path / "run"))[0].step == 0
    (kept,) = folder.parent.glob("damaged-step-2*")
    assert (kept / "model.safetensors").read_bytes() == weights


@pytest.mark.parametrize("name", ["model.safetensors", "optimizer.safetensors", "checkpoint.json"])
def test_a_file_that_cannot_be_read_is_not_damage(spec, paused, name):
    before, path = contents(paused), Checkpoints(paused).folder(4) / name
    path.rename(paused / "away")
    with pytest.raises(EngineError, match="step 4 cannot be read"):
        run(spec, paused)
    (paused / "away").rename(path)
    assert contents(paused) == before


def test_an_unknown_field_is_not_damage(spec, paused):
    edit_state(paused, 4, lambda fields: fields["state"]["row"].update(valid_score=0.5))
    assert of(events.Started, run(spec, paused))[0].step == 4


def test_a_newer_format_is_refused_untouched(spec, paused):
    edit_state(paused, 4, lambda fields: fields.update(format_version=99))
    before = contents(paused)
    with pytest.raises(EngineError, match="newer tiletune"):
        run(spec, paused)
    assert contents(paused) == before


def test_strays_are_left_alone(spec, paused):
    root = paused / "checkpoints"
    strays = [shutil.copytree(root / "step-4", root / name) for name in ("step-4 copy", "step-04", "step-x")]
    for stray in (root / "step-99", root / "step-4/.DS_Store"):
        stray.touch()
    assert of(events.Started, run(spec, paused))[0].step == 4
    assert all((stray / "optimizer.safetensors").exists() for stray in strays)


def test_a_run_whose_workspace_is_taken_can_change_nothing(spec, paused, tmp_path):
    """The run is held at each of its events in turn, as a frozen process is, while another one finishes the job."""
    from tiletune.engine.durable import Workspace

    for held_after in range(1, len(run(spec, shutil.copytree(paused, tmp_path / "count")))):
        directory = shutil.copytree(paused, tmp_path / str(held_after))
        (workspace := directory / "workspace").mkdir()
        sleeper = train(spec, directory, Host(), workspace=Workspace(workspace))
        for _ in range(held_after):
            next(sleeper)
        shutil.rmtree(workspace)
        run(spec, directory)
        before = contents(directory)
        try:
            list(sleeper)
        except EngineError as error:
            assert error.code == "storage_error"
        assert contents(directory) == before, held_after


@pytest.mark.parametrize("stop", ["for_now", "for_good"])
def test_a_stop_at_any_pass_saves_a_reported_step_and_changes_no_bit(models, tmp_path, stop):
    h = {"max_steps": 2, "batch_size": 1, "gradient_accumulation_steps": 3}
    spec = runs.spec(models["gpt2"], tmp_path / "cache", h=h, eval_every=1, eval_tokens=64)
    questions = []
    whole = list(train(spec, tmp_path, Host(), lambda: questions.append(1)))
    assert len(questions) >= 2 * 3 + 3 * 2  # before each pass of two steps and three evaluations
    for allowed in range(len(questions)):
        (directory := tmp_path / str(allowed)).mkdir()
        answers = iter([None] * allowed)
        seen = list(train(spec, directory, Host(), lambda answers=answers: next(answers, stop)))
        assert isinstance(seen[-1], events.Stopped)
        assert Checkpoints(directory).steps()[-1:] == [row.step for row in rows(seen) if row.step][-1:]
        seen += run(spec, directory)
        assert final_weights(directory) == final_weights(tmp_path)
        assert {row.step: row.valid_loss for row in rows(seen)} == {row.step: row.valid_loss for row in rows(whole)}


def test_a_stop_cuts_samples_short_and_they_are_made_up_for(models, tmp_path):
    spec = runs.spec(models["gpt2"], tmp_path / "cache", h={"max_steps": 2}, eval_every=1, sample_prompts=("Wind",))
    whole, cut = run(spec, tmp_path / "whole"), run(spec, tmp_path / "parts", 1)
    assert [sample.step for sample in of(events.Sampled, cut)] == [0]
    assert of(events.Sampled, cut + run(spec, tmp_path / "parts")) == of(events.Sampled, whole)
    states = [Checkpoints(tmp_path / name).read(1).state for name in ("whole", "parts")]
    assert states[0].evaluations_since_best == states[1].evaluations_since_best


def test_an_older_folder_that_has_lost_its_state_stops_nothing(spec, paused):
    older = Checkpoints(paused).folder(2)
    (older / "checkpoint.json").unlink()
    assert isinstance(run(spec, paused)[-1], events.Finished)
    assert (older / "model.safetensors").exists()
