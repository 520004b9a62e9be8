"""The preference loss, its reference, and what a run reports."""

import math
from itertools import count

import numpy as np
import pytest

from tests import pairs, runs
from tiletune.app.cluster.journal import JournalWorkspace, NewFile
from tiletune.app.worker.job_order import JobOrder
from tiletune.engine.data.tokens.dataset import Dataset
from tiletune.engine.data.tokens.pairs import halves
from tiletune.engine.models.weights import Weights
from tiletune.engine.objectives import next_token
from tiletune.engine.objectives.preference import Pair, PreferenceLoss
from tiletune.engine.tensor_file import TensorFile
from tiletune.engine.training import events
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.reference import REFERENCE_FILE
from tiletune.engine.training.run import train
from tiletune.engine.training.spec import Budget, Host, Lora
from tiletune.engine.training.stepper import Stepper

METHODS = pytest.mark.parametrize("lora", [None, Lora(rank=4)])


def messages(seen):
    return " ".join(notice.message for notice in runs.of(events.Notice, seen))


@METHODS
@pytest.mark.parametrize("batch_size", [1, 8])  # which takes several passes, or one
@pytest.mark.parametrize(("backend", "tolerance"), [("cpu", 1e-4), ("npu", 0.03)])
def test_the_gradient_is_the_weighted_sum_of_each_replys_own(
    models, tmp_path, monkeypatch, lora, batch_size, backend, tolerance
):
    monkeypatch.setattr(next_token, "LOGITS_AT_ONCE", 3000)  # so that a reply lies in several chunks
    split = pairs.dataset(tmp_path, models["llama"], pairs.pairs(3), validation_fraction=0).train
    batch, beta = [Pair(split[row], reference) for row, reference in enumerate((-9.0, 0.5, 12.0))], 0.05
    h = runs.hyperparameters(batch_size=batch_size, sequence_length=64)
    ours = Stepper(Weights(models["llama"]), choose_backend(Host(), backend), h, lora, 0, PreferenceLoss(beta))
    plain, expected = Stepper(Weights(models["llama"]), choose_backend(Host(), backend), h, lora, 0), 0.0
    for pair in batch:
        chosen, rejected = halves(pair.stored)
        reward = beta * (plain.summed_loss([rejected]) - plain.summed_loss([chosen]) - pair.reference)
        expected += math.log1p(math.exp(-reward)) / 3
        for half, sign in ((chosen, 1), (rejected, -1)):
            plain.summed_loss([half], sign * beta / (1 + math.exp(reward)) / 3)
    assert (len(list(ours.passes(batch))) > 1) == (batch_size == 1)
    assert ours.backward(batch) == pytest.approx(expected, rel=tolerance / 10)
    own, other = (
        np.concatenate([each.dense_gradient().ravel() for each in side.parameters.values()]) for side in (ours, plain)
    )
    assert runs.relative_error(own, other) < tolerance


def test_a_pairs_prompt_is_computed_once(models, tmp_path):
    stored = pairs.dataset(tmp_path, models["llama"], pairs.pairs(1)).train[0]
    backend = choose_backend(Host(), "npu")
    stepper = Stepper(Weights(models["llama"]), backend, runs.hyperparameters(), None, 0, PreferenceLoss())
    with backend.recording() as calls:
        stepper.summed_loss([Pair(stored)])
    chosen, rejected = halves(stored)
    assert calls[0][0] == len(chosen.inputs) + rejected.trained_tokens


@METHODS
def test_a_run_learns_the_preference_and_reports_it_beside_the_bases(models, tmp_path, lora):
    spec = pairs.spec(tmp_path, models["llama"], h={"max_steps": 24}, lora=lora, eval_every=12)
    seen = runs.run(spec, tmp_path / "run")
    assert runs.rows(seen)[1].train_loss == pytest.approx(math.log(2), abs=1e-3)
    first, *_, last = (scored.report for scored in runs.of(events.Scored, seen))
    assert first.scores["preference_accuracy"] < last.scores["preference_accuracy"] == last.reward_accuracy == 1
    assert last.base_margin == pytest.approx(first.scores["margin"])
    assert last.scores["margin"] > last.base_margin + 0.5
    assert "against the base model's" in messages(seen)
    assert "far less likely" not in messages(seen)


def test_a_run_warns_once_if_the_chosen_replies_collapse(models, tmp_path):
    spec = pairs.spec(tmp_path, models["llama"], h={"max_steps": 12, "learning_rate": 0.2, "beta": 0.01})
    assert messages(runs.run(spec, tmp_path / "run")).count("far less likely") == 1


@METHODS
@pytest.mark.parametrize("fate", ["kept", "lost", "cut", "changed"])
def test_a_run_resumes_to_the_same_bits_whatever_became_of_its_reference(models, tmp_path, lora, fate):
    spec = pairs.spec(tmp_path, models["llama"], h={"max_steps": 10}, lora=lora)
    runs.run(spec, tmp_path / "whole")
    runs.run(spec, tmp_path / "parts", stop_after=4)
    path = tmp_path / "parts" / REFERENCE_FILE
    stored = path.read_bytes()
    if fate == "lost":
        path.unlink()
    elif fate != "kept":
        path.write_bytes(stored[:-4] + (b"" if fate == "cut" else bytes(4)))
    seen = runs.run(spec, tmp_path / "parts")
    assert (seen[0].step, "Measuring" in messages(seen)) == (4, fate != "kept")
    assert path.read_bytes() == stored
    assert runs.final_weights(tmp_path / "parts") == runs.final_weights(tmp_path / "whole")


@pytest.mark.parametrize("passes", [0, 3])
def test_a_stop_keeps_what_has_been_measured_and_a_node_gets_it(models, tmp_path, passes):
    spec, directory, asked = pairs.spec(tmp_path, models["llama"], h={"max_steps": 8}), tmp_path / "parts", count()
    (directory / "work").mkdir(parents=True)
    workspace, path = JournalWorkspace(directory / "work"), directory / REFERENCE_FILE
    seen = list(train(spec, directory, Host(), lambda: "for_now" if next(asked) >= passes else None, workspace))
    assert isinstance(seen[-1], events.Stopped)
    assert NewFile(path) in workspace.take_changes()
    assert path in JobOrder(spec, directory).files()
    done = TensorFile(path).shape_of("losses")[0]
    assert passes <= done < 40
    assert f"Measuring {40 - done} pairs" in messages(runs.run(spec, directory))
    runs.run(spec, tmp_path / "whole")
    assert runs.final_weights(directory) == runs.final_weights(tmp_path / "whole")


def test_a_short_run_measures_only_the_pairs_that_it_takes(models, tmp_path):
    spec = pairs.spec(tmp_path, models["llama"], 100, {"max_steps": 5}, budget=Budget(seconds=1000, fit=True))
    seen = runs.run(spec, tmp_path / "run")
    assert f"Measuring {len(Dataset(spec.dataset_folder).validation) + 5 * 4} pairs" in messages(seen)
    assert seen[-1].step == 5
    runs.run(spec, tmp_path / "parts", stop_after=1)
    shorter = spec.model_copy(update={"hyperparameters": spec.hyperparameters.model_copy(update={"max_steps": 3})})
    assert "Measuring" not in messages(runs.run(shorter, tmp_path / "parts"))
