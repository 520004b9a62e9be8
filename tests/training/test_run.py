import pytest

from tests import runs, tiny
from tests.runs import final_weights, of, rows, run
from tiletune.engine.data.tokens.dataset import Dataset
from tiletune.engine.errors import DivergedError
from tiletune.engine.evaluation import causal
from tiletune.engine.npu.options import NpuOptions
from tiletune.engine.training import events, saver, schedule
from tiletune.engine.training.checkpoints import Checkpoints
from tiletune.engine.training.spec import Budget, Lora


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@pytest.mark.parametrize("lora", [None, Lora()])
def test_a_run_resumes_to_the_bit_at_any_thread_count(models, tmp_path, family, lora):
    h = {"max_steps": 14, "batch_size": 16, "sequence_length": 64, "max_grad_norm": 1, "lr_schedule": "cosine"}
    spec = runs.spec(models[family], tmp_path / "cache", tiny.SUPPORT, h, lora=lora, sample_prompts=("Hi",))
    whole = run(spec, tmp_path / "whole", threads=1)
    parts = [
        event
        for stop, n in ((0, 2), (3, 3), (10, 8), (None, 2))
        for event in run(spec, tmp_path / "parts", stop, threads=n)
    ]
    assert [event.step for event in of(events.Started, parts)] == [0, 0, 3, 10]
    assert final_weights(tmp_path / "parts") == final_weights(tmp_path / "whole")
    assert [(r.step, r.train_loss, r.valid_loss) for r in rows(parts)[1:]] == [
        (r.step, r.train_loss, r.valid_loss) for r in rows(whole)
    ]
    assert parts[-1].results.trained_tokens == whole[-1].results.trained_tokens
    assert of(events.Offloaded, parts)[-1].report.counts == of(events.Offloaded, whole)[-1].report.counts
    assert whole[-1].results.best_valid_loss < whole[-1].results.initial_valid_loss


def test_the_latest_two_and_the_best_are_kept_without_moments_at_the_end(models, tmp_path):
    (tmp_path / "few.txt").write_text(tiny.SAMPLE.read_text()[:900])
    spec = runs.spec(models["gpt2"], tmp_path / "cache", tmp_path / "few.txt", {"max_steps": 90}, checkpoint_every=10)
    seen = run(spec, tmp_path / "run")
    results, kept = seen[-1].results, of(events.CheckpointsChanged, seen)[-1].checkpoints
    assert 0 < results.best_step < 80
    assert (
        [checkpoint.step for checkpoint in kept] == Checkpoints(tmp_path / "run").steps() == [results.best_step, 80, 90]
    )
    assert not list((tmp_path / "run").rglob("optimizer*"))
    assert 0 < results.energy.joules_to_best < results.energy.joules
    assert isinstance(run(spec, tmp_path / "run")[-1], events.Finished)


def test_checkpoints_come_by_the_clock(models, tmp_path, monkeypatch):
    def resumable_steps(name):
        seen = run(runs.spec(models["gpt2"], tmp_path / "cache"), tmp_path / name)
        return {c.step for event in of(events.CheckpointsChanged, seen) for c in event.checkpoints if c.resumable}

    monkeypatch.setattr(saver, "LEAST_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(saver, "CLOCK_SHARE", 1e-9)
    assert resumable_steps("dear") == set()
    monkeypatch.setattr(saver, "CLOCK_SHARE", 1e9)
    assert resumable_steps("cheap") == {1, 2, 3, 4, 5}


@pytest.mark.parametrize(
    ("budget", "reason"),
    [({"seconds": 1e-6}, "budget_seconds"), ({"joules": 1e-6}, "budget_joules"), ({"patience": 2}, "patience")],
)
def test_a_budget_ends_a_run_with_its_weights(models, tmp_path, budget, reason):
    spec = runs.spec(
        models["gpt2"], tmp_path / "cache", h={"max_steps": 5000, "learning_rate": 0.1}, budget=Budget(**budget)
    )
    end = run(spec, tmp_path / "run")[-1]
    assert (end.results.end_reason, end.step) == (reason, end.results.best_step + 6 if reason == "patience" else 1)
    assert Checkpoints(tmp_path / "run").steps()[-1] == end.step


@pytest.mark.parametrize("backend", ["npu", "cpu"])
def test_divergence_keeps_the_last_good_checkpoint(models, tmp_path, backend):
    h = {"max_steps": 50, "learning_rate": 1e6, "weight_decay": 10}
    spec = runs.spec(models["gpt2"], tmp_path / "cache", h=h, backend=backend, checkpoint_every=1, eval_every=50)
    with pytest.raises(DivergedError, match="lower learning rate"):
        run(spec, tmp_path / "run")
    checkpoints = Checkpoints(tmp_path / "run")
    assert checkpoints.whole_folder(checkpoints.steps()[-1])


def test_a_sample_that_fails_does_not_fail_the_run(models, tmp_path, monkeypatch):
    spec = runs.spec(models["gpt2"], tmp_path / "cache", sample_prompts=("Wind", "x " * 400))
    assert [(s.step, s.prompt) for s in of(events.Sampled, run(spec, tmp_path / "a"))] == [
        (n, "Wind") for n in (0, 3, 6)
    ]
    monkeypatch.setattr(causal, "generate", lambda *_: 1 / 0)
    seen = run(spec, tmp_path / "b")
    assert isinstance(seen[-1], events.Finished)
    assert "The samples of step 6 failed: division by zero" in [notice.message for notice in of(events.Notice, seen)]


def test_a_run_on_the_exact_array_follows_the_fast_one(models, tmp_path):
    spec = runs.spec(models["gpt2"], tmp_path / "cache", h={"max_steps": 2, "batch_size": 1}, eval_tokens=1)
    exact = run(spec.model_copy(update={"npu": NpuOptions(exact=True, tile=(8, 48, 24))}), tmp_path / "exact")
    fast = run(spec, tmp_path / "fast")
    assert rows(exact)[-1].valid_loss == pytest.approx(rows(fast)[-1].valid_loss, abs=1e-3)
    assert final_weights(tmp_path / "exact") != final_weights(tmp_path / "fast")
    assert of(events.Offloaded, exact)[-1].report.totals.offloaded_calls_per_step == 27


@pytest.mark.parametrize(
    ("name", "shares"),
    [("constant", [0.5, 1, 1, 1, 1]), ("linear", [0.5, 1, 1, 2 / 3, 1 / 3]), ("cosine", [0.5, 1, 1, 0.75, 0.25])],
)
def test_schedules(name, shares):
    h = runs.hyperparameters(learning_rate=1, lr_schedule=name, warmup_steps=2)
    assert [schedule.learning_rate(h, step, 5) for step in range(1, 6)] == pytest.approx(shares)


def test_each_epoch_has_every_example_once_in_a_new_order(models, tmp_path):
    split = Dataset(runs.spec(models["gpt2"], tmp_path).dataset_folder).train
    h = runs.hyperparameters(max_steps=None, batch_size=7)
    steps, batches = schedule.total_steps(h, len(split)), schedule.Batches(split, h, True, 0)
    first, second = (
        [e.inputs.tobytes() for n in range(1, steps + 1) for e in batches.at(done + n)] for done in (0, steps)
    )
    assert first != second
    assert sorted(first) == sorted(second) == sorted(split[index].inputs.tobytes() for index in range(len(split)))
