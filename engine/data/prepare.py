"""Turns a job's files into a dataset folder, once for the same inputs."""

import hashlib
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal

from tiletune.engine import durable
from tiletune.engine.data.building import build
from tiletune.engine.data.items import Findings
from tiletune.engine.data.options import DataOptions, FileOptions
from tiletune.engine.data.plan import Inputs, Plan, blaming, examples_of, nothing_left, plan_for, survey_of
from tiletune.engine.data.reading import Source
from tiletune.engine.data.tokens.dataset import Dataset, open_if_whole
from tiletune.engine.data.validation_file import blaming_the_validation_file, validation_options
from tiletune.engine.text.chat import LABEL_TEMPLATE, RAW_TEMPLATE
from tiletune.engine.text.rules import TokenRules
from tiletune.engine.text.task import TaskName
from tiletune.engine.text.tokenizer import Tokenizer, load_tokenizer

_READING_VERSION = 8  # part of the cache's key: raise it when the same files would give another dataset


def prepare(
    training: Source,
    validation: Source | None,
    model_folder: Path,
    options: DataOptions,
    sequence_length: int | None,
    context_length: int,
    cache: Path,
    *,
    task: TaskName | Literal["auto"] = "auto",
    seed: int = 0,
    validation_options: FileOptions | None = None,
) -> Dataset:
    """Returns the dataset for a job's files, and builds it in a folder under `cache` unless it is already there.

    `model_folder` supplies the tokenizer. Without a `validation` file, a share of the training file is held out.
    Without a `sequence_length`, one is chosen that suits the data and is at most `context_length`. The `seed` chooses
    the sample for `options.max_examples`. `validation_options` are a job's `validation_data`.
    Raises DataError if a file cannot be read, has nothing to train on, or cannot serve a `task` that is given.
    """
    asked = None if task == "auto" else task
    inputs = Inputs(training, validation, options, sequence_length, context_length, asked, seed, validation_options)
    return dataset_of(inputs, model_folder, cache)


def dataset_of(inputs: Inputs, model_folder: Path, cache: Path) -> Dataset:
    """Does what `prepare` does, for inputs that may also name a parent."""
    rules = TokenRules(special_tokens=inputs.options.special_tokens)
    tokenizer = load_tokenizer(model_folder, RAW_TEMPLATE if inputs.options.template == "raw" else None, rules)
    return cached(inputs, tokenizer, cache, plan_for)


def cached(inputs: Inputs, tokenizer: Tokenizer, cache: Path, planner: Callable[[Inputs, Tokenizer], Plan]) -> Dataset:
    """Returns the dataset from the cache, or else builds it there by the plan that `planner` makes."""
    folder = cache / _key(inputs, tokenizer)
    if dataset := open_if_whole(folder):
        return dataset
    durable.discard(folder, into=cache)
    durable.remove_partials(cache)
    with durable.new_folder(folder) as scratch:
        build(inputs, planner(inputs, tokenizer), scratch)
    return Dataset(folder)


def check_readable(inputs: Inputs) -> None:
    """Raises the DataError that `prepare` would raise before its first token, such as for a column that is not there.

    It needs no model. It finds the training file's task and columns, and reads each file's first example.
    """
    findings = Findings()
    with blaming("training_file"):
        found = survey_of(inputs)
        if next(examples_of(inputs.training, found.options, found, findings), None) is None:
            raise nothing_left(inputs.training, findings)
    if inputs.validation:
        with blaming_the_validation_file():
            validation_options(inputs.validation, inputs, found, findings)


def _key(inputs: Inputs, tokenizer: Tokenizer) -> str:
    """Returns the name of the cache folder for these inputs."""
    parent = inputs.parent
    key = [
        _READING_VERSION,
        _stamps([inputs.training, inputs.validation]),
        tokenizer.identity,
        LABEL_TEMPLATE,
        inputs.options.model_dump(exclude={"shuffle"}),
        inputs.validation_options and inputs.validation_options.model_dump(),
        parent and [parent.task.model_dump(), _stamps(source for source, _ in parent.files)],
        [inputs.task, inputs.sequence_length, inputs.context_length, inputs.may_fold],
        inputs.seed if inputs.options.max_examples else None,
    ]
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]


def _stamps(sources: Iterable[Source | None]) -> list[object]:
    """Identifies files by their paths, names, sizes and times rather than by content, since uploads never change."""
    return [(s.path.name, s.name, s.path.stat().st_size, s.path.stat().st_mtime_ns) for s in sources if s]
