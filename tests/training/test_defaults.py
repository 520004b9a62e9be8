"""The defaults, against the tables in docs/training.md."""

from types import SimpleNamespace

import pytest

from tiletune.engine.errors import SettingError
from tiletune.engine.models.registry import parse_config
from tiletune.engine.training import defaults, schedule


def summary(sequences, task):
    """Each row has 20 tokens, 4 of them trained, and a ninth as many rows are held out."""
    train, validation = (
        SimpleNamespace(sequences=rows, tokens=20 * rows, trained_tokens=4 * rows)
        for rows in (sequences, sequences // 9)
    )
    return SimpleNamespace(
        task=task,
        for_encoder=False,
        tools=None,
        train=train,
        validation=validation,
        sequence_length=128,
        shared_prefix_tokens=0,
    )


def resolve(sequences=400, lora=False, task="text", **asked):
    chosen = defaults.fill_in(asked, parse_config({"model_type": "gpt2"}), summary(sequences, task), lora=lora)
    del chosen["learning_rate_multiplier"]
    return defaults.with_length(chosen, summary(sequences, task))


def test_the_defaults_are_those_of_the_manual():
    assert resolve().model_dump() == {
        "n_epochs": 1,
        "max_steps": None,
        "batch_size": 4,
        "sequence_length": 128,
        "gradient_accumulation_steps": 1,
        "learning_rate": 1e-4,
        "lr_schedule": "cosine",
        "warmup_steps": 5,
        "weight_decay": 0,
        "max_grad_norm": 1,
        "word_dropout": 0,
    }
    assert resolve(lora=True).learning_rate == 3e-3
    assert resolve(lora=True, learning_rate_multiplier=2).learning_rate == 6e-3


@pytest.mark.parametrize(("sequences", "epochs"), [(4, 3), (196, 3), (197, 2), (396, 2), (397, 1), (9000, 1)])
def test_the_epochs_are_the_fewest_that_give_100_steps_up_to_three(sequences, epochs):
    assert resolve(sequences).n_epochs == epochs


@pytest.mark.parametrize(
    ("asked", "steps"),
    [({"max_steps": 60}, 3), ({"n_epochs": 4}, 20), ({"max_steps": 9000}, 100), ({"lr_schedule": "constant"}, 0)],
)
def test_the_warm_up_is_a_twentieth_of_the_run_up_to_100_steps(asked, steps):
    assert resolve(**asked).warmup_steps == steps


def test_evaluations_come_every_tenth_of_the_run_between_20_and_500_steps():
    assert [defaults.eval_every(steps) for steps in (50, 1000, 1001, 90_000)] == [20, 100, 101, 500]


@pytest.mark.parametrize(
    ("task", "rows", "epochs", "batch_size"),
    [
        ("label", 40, 10, 8),
        ("label", 360, 4, 8),
        ("label", 9500, 3, 16),
        ("label", 20_000, 2, 32),
        ("json", 100, 6, 8),
        ("json", 30_000, 2, 32),
    ],
)
def test_few_rows_with_a_score_get_more_epochs_and_smaller_batches(task, rows, epochs, batch_size):
    h = resolve(rows, task=task)
    assert (h.n_epochs, h.batch_size, h.learning_rate, h.lr_schedule) == (epochs, batch_size, 3e-4, "linear")


@pytest.mark.parametrize(
    ("task", "rows", "asked", "steps", "every"),
    [
        ("label", 90, {}, 120, 24),
        ("label", 360, {}, 180, 36),
        ("label", 4500, {}, 846, 170),
        ("label", 360, {"max_steps": 90}, 90, 30),
        ("label", 360, {"max_steps": 10}, 10, 10),
        ("json", 90, {}, 84, 17),
        ("json", 360, {}, 90, 90),
    ],
)
def test_a_run_gets_up_to_five_scores_and_fewer_if_it_is_short_or_they_are_dear(task, rows, asked, steps, every):
    """90 steps of 8 rows train 14,400 tokens, and 8% of that pays for 1,152.

    A score of 40 labels costs 267, so there are three beside the base model's. One of 40 objects costs 427.
    """
    h = resolve(rows, task=task, **asked)
    assert (schedule.total_steps(h, rows), defaults.score_every(h, steps, summary(rows, task))) == (steps, every)


def test_words_are_dropped_only_from_labelled_rows_and_most_from_few():
    cases = [(1999, "label"), (2000, "label"), (20_000, "label"), (100, "json")]
    assert [resolve(rows, task=task).word_dropout for rows, task in cases] == [0.15, 0.1, 0, 0]
    with pytest.raises(SettingError, match="word_dropout is for labels, tags and numbers"):
        resolve(task="reply", word_dropout=0.1)
