"""Expands a sweep's grid into one job's request for each combination."""

import json
import math
from itertools import permutations, product
from typing import Any

from tiletune.app.errors import ApiError
from tiletune.app.limits import LIMITS
from tiletune.app.planning.job_request import JobRequest
from tiletune.app.planning.job_settings import StoredSettings
from tiletune.engine.errors import SettingError

Json = dict[str, Any]

_APPLIED_AFTER_READING = {"system", "max_examples", "validation_fraction", "max_held_out", "split_by", "shuffle"}


def combinations_of(grid: dict[str, list[Any]]) -> list[Json]:
    """Checks a grid, and returns each combination of its values. The last field changes fastest."""
    for field, values in grid.items():
        if not values:
            raise SettingError(f"The grid has no value for {field}. List some, or leave it out.", param=f"grid.{field}")
    size = math.prod(map(len, grid.values()))
    if size > LIMITS.sweep_jobs:
        message = f"The grid has {size:,} combinations, and the limit is {LIMITS.sweep_jobs}. Take some values out."
        raise ApiError(400, "grid_too_large", message, "grid")
    for field, values in grid.items():
        for place, value in enumerate(values):
            if value in values[:place]:
                message = f"The grid has {in_words({field: value})} twice. List each value once."
                raise SettingError(message, param=f"grid.{field}")
    for outer, inner in permutations(grid, 2):
        if inner.startswith(f"{outer}."):
            message = f"The grid has both {outer} and {inner}. Write each {inner} into a value of {outer}."
            raise SettingError(message, param=f"grid.{inner}")
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def in_words(combination: Json) -> str:
    """Returns a combination as FIELD=VALUE pairs, with a long value cut short."""
    texts = {field: json.dumps(value, ensure_ascii=False) for field, value in combination.items()}
    return ", ".join(f"{field}={text[:60]}{'…' * (len(text) > 60)}" for field, text in texts.items())


def with_same_held_out(requests: list[JobRequest]) -> list[JobRequest]:
    """Makes requests hold their share out by rows, if their tokens differ and so might choose different shares.

    Requests whose tokens are the same stay as they are, so each trains exactly as it would outside a sweep.
    """
    if all(_source_of_tokens(request) == _source_of_tokens(requests[0]) for request in requests):
        return requests
    return [
        request
        if request.validation_file or "split_by" in request.data.model_fields_set
        else request.model_copy(update={"data": request.data.model_copy(update={"split_by": "rows"})})
        for request in requests
    ]


def _source_of_tokens(request: JobRequest) -> tuple[object, ...]:
    """Returns all the settings that decide which tokens a file gives."""
    sample_seed = request.seed if request.data.max_examples else None
    length = request.given_hyperparameters().get("sequence_length")
    return request.model, request.implied_task, length, sample_seed, request.data.model_dump(exclude={"shuffle"})


def reading_of(settings: StoredSettings) -> tuple[object, ...]:
    """Returns all the settings that decide which examples a job finds in its files, and the model that `auto` is."""
    options = settings.data.model_dump_json(exclude=_APPLIED_AFTER_READING)
    of_validation = settings.validation_data.model_dump_json() if settings.validation_data else None
    data, length, budget = settings.data, settings.hyperparameters.sequence_length, settings.budget
    for_choice = settings.model == "auto" and (bool(data.system), data.max_examples, length, budget, settings.backend)
    return settings.training_file, settings.validation_file, settings.task, options, of_validation, for_choice


def with_rungs(settings: StoredSettings, parts: int) -> StoredSettings:
    """Returns a job's settings with an evaluation after each of so many `parts`, unless they give an `eval_every`."""
    if not (settings.validation_file or settings.data.validation_fraction):
        message = "early_stopping needs a validation loss. Give a validation_file or a data.validation_fraction."
        raise SettingError(message, param="data.validation_fraction")
    assert settings.left_open  # the files have not been read yet
    left_open = settings.left_open.model_copy(update={"evaluations": parts})
    return settings.model_copy(update={"left_open": left_open, "has_rungs": True})
