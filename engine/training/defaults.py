"""The settings that a job leaves out. docs/training.md gives the reasons."""

import math
from collections.abc import Mapping
from typing import Any

from tiletune.engine.data.summary import DataSummary
from tiletune.engine.errors import SettingError
from tiletune.engine.models.config import Config
from tiletune.engine.tasks.base import (
    FEW_ROWS_RATE_FACTOR,
    PREFERENCE_RATE_FACTOR,
    SCORED_RATE_FACTOR,
    SPARSE_RATE_FACTOR,
    Defaults,
)
from tiletune.engine.tasks.registry import type_for
from tiletune.engine.training.schedule import steps_per_epoch
from tiletune.engine.training.spec import Hyperparameters

EVAL_TOKENS = 2048
ENCODER_HELD_OUT = 1000  # rows at most. They cost an encoder little, and a threshold at 98% needs about as many.
_SCORING_SHARE = 0.08  # of the training's own cost


def check(asked: Mapping[str, Any], config: Config, *, lora: bool) -> None:
    """Refuses hyperparameters that do not suit the model, or each other."""
    factors = (1, FEW_ROWS_RATE_FACTOR, SPARSE_RATE_FACTOR) if config.is_encoder else (1, SCORED_RATE_FACTOR)
    usual = [*map(Defaults, factors), Defaults(PREFERENCE_RATE_FACTOR, lora_rate_factor=PREFERENCE_RATE_FACTOR)]
    rates = [_default_rate(config, own, lora=lora) for own in usual]
    multiplier = asked.get("learning_rate_multiplier")
    if multiplier and "learning_rate" in asked:
        if not any(math.isclose(multiplier, asked["learning_rate"] / rate, rel_tol=1e-4) for rate in rates):
            raise SettingError(
                f"learning_rate is not learning_rate_multiplier times the default of {rates[0]:g}. "
                "Give only one of them.",
                param="hyperparameters.learning_rate_multiplier",
            )
    elif multiplier and not min(rates) * multiplier:
        raise SettingError(
            "learning_rate_multiplier is so small that the learning rate is zero. Raise it.",
            param="hyperparameters.learning_rate_multiplier",
        )
    if asked.get("sequence_length", 0) > config.context_length:
        raise SettingError(
            f"sequence_length is {asked['sequence_length']:,}, but the model's context is {config.context_length:,} "
            "tokens. Lower it.",
            param="hyperparameters.sequence_length",
        )


def check_length(asked: Mapping[str, Any], data: DataSummary) -> None:
    """Refuses a number of epochs that the steps which are given with it do not make."""
    if not {"n_epochs", "max_steps", "batch_size", "gradient_accumulation_steps"} <= asked.keys():
        return
    per_epoch = steps_per_epoch(data.train.sequences, asked["batch_size"], asked["gradient_accumulation_steps"])
    if (epochs := epochs_of(asked["max_steps"], per_epoch)) != asked["n_epochs"]:
        raise SettingError(
            f"n_epochs is {asked['n_epochs']:,}, but max_steps makes {epochs:,} of this data. Leave one of them out.",
            param="hyperparameters.n_epochs",
        )


def fill_in(asked: Mapping[str, Any], config: Config, data: DataSummary | None, *, lora: bool) -> dict[str, Any]:
    """Adds the defaults that do not depend on the run's length. Until the data is known, they are those for text."""
    own = type_for(data).defaults(data) if data else Defaults()
    if data and not type_for(data).dropout and asked.get("word_dropout"):
        message = f"word_dropout is for labels, tags and numbers, and this job's task is {data.task!r}. Leave it out."
        raise SettingError(message, param="hyperparameters.word_dropout")
    if data and not own.beta and asked.get("beta"):
        message = f"beta is for preference pairs, and this job's task is {data.task!r}. Leave it out."
        raise SettingError(message, param="hyperparameters.beta")
    default_rate = _default_rate(config, own, lora=lora)
    multiplier = asked.get("learning_rate_multiplier", 1.0)
    rate = asked.get("learning_rate") or _rounded(min(default_rate * multiplier, 1e6))
    return {
        "max_steps": None if lora or asked.keys() - {"sequence_length"} else own.max_steps,
        "batch_size": own.batch_size,
        "gradient_accumulation_steps": 1,
        "lr_schedule": own.lr_schedule,
        "weight_decay": 0.0,
        "max_grad_norm": 1.0,
        "word_dropout": own.word_dropout,
        **({"beta": own.beta} if own.beta else {}),
        **asked,
        "learning_rate": rate,
        "learning_rate_multiplier": _rounded(rate / default_rate) if "learning_rate" in asked else multiplier,
    }


def with_length(chosen: Mapping[str, Any], data: DataSummary) -> Hyperparameters:
    """Adds the run's length, and the defaults that follow from it."""
    rows, own = data.train.sequences, type_for(data).defaults(data)
    per_epoch = steps_per_epoch(rows, chosen["batch_size"], chosen["gradient_accumulation_steps"])
    epochs = epochs_of(chosen["max_steps"], per_epoch) if chosen["max_steps"] else own.n_epochs(per_epoch)
    steps = chosen["max_steps"] or chosen.get("n_epochs", epochs) * per_epoch
    warmup = 0 if chosen["lr_schedule"] == "constant" else min(steps // own.warmup_divisor, 100)
    defaults = {"n_epochs": epochs, "sequence_length": data.sequence_length, "warmup_steps": warmup}
    return Hyperparameters.model_validate(defaults | dict(chosen))


def epochs_of(steps: int, per_epoch: int) -> int:
    """Returns the `n_epochs` that a run of so many steps shows."""
    return min(1000, math.ceil(steps / per_epoch))


def eval_every(total_steps: int) -> int:
    """Returns the steps between evaluations of the loss: a tenth of the run, within limits."""
    return min(max(20, math.ceil(total_steps / 10)), 500)


def score_every(h: Hyperparameters, total_steps: int, data: DataSummary) -> int:
    """Returns the steps between scores. There are as many as their share of the time allows, and one at each end."""
    train = data.train
    rows = total_steps * min(train.sequences, h.batch_size * h.gradient_accumulation_steps)
    training = rows * (train.tokens / train.sequences - data.shared_prefix_tokens)
    scores = min(type_for(data).defaults(data).most_scores, int(_SCORING_SHARE * training / scoring_tokens(data)) - 1)
    return math.ceil(total_steps / max(1, scores))


def scoring_tokens(data: DataSummary) -> float:
    """Estimates what one score costs, as the number of tokens that could be trained in that time.

    A forward pass costs a third of a trained token. Decoding an object or a call costs a whole one.
    """
    held_out = data.validation
    read = max(held_out.trained_tokens, held_out.tokens - held_out.sequences * data.shared_prefix_tokens)
    return max(1, read / 3 + (held_out.trained_tokens if type_for(data).has_objects or data.tools else 0))


def _default_rate(config: Config, own: Defaults, *, lora: bool) -> float:
    rates = config.default_rates
    return _rounded(rates.lora * own.lora_rate_factor if lora else rates.full * own.rate_factor)


def _rounded(rate: float) -> float:
    return float(f"{rate:.12g}")
