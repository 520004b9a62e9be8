"""Short ways to the engine's datasets and runs."""

import json

import numpy as np

from tests import tiny
from tiletune.engine.data.earlier_rules import prepare_again
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.plan import Inputs
from tiletune.engine.data.prepare import prepare
from tiletune.engine.data.reading import Source
from tiletune.engine.data.tokens.dataset import Example
from tiletune.engine.text.rules import FIRST_RULES
from tiletune.engine.text.task import Task
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.training import events
from tiletune.engine.training.checkpoints import Checkpoints
from tiletune.engine.training.run import train
from tiletune.engine.training.spec import Host, Hyperparameters, RunSpec


def hyperparameters(**changes):
    plain = {"n_epochs": 1, "max_steps": 6, "batch_size": 4, "sequence_length": 32, "gradient_accumulation_steps": 1}
    plain |= {"learning_rate": 3e-3, "lr_schedule": "constant", "warmup_steps": 0, "weight_decay": 0.0}
    return Hyperparameters(**plain | {"max_grad_norm": None} | changes)


def dataset(path, model, cache, length=None, validation=None, task="auto", context_length=256, **options):
    held_out = validation and Source(validation, validation.name)
    return prepare(
        Source(path, path.name), held_out, model, DataOptions(**options), length, context_length, cache, task=task
    )


def first_rules_dataset(source, model, length, cache, **options):
    inputs = Inputs(source, None, DataOptions(**options), length, 256)
    return prepare_again(inputs, load_tokenizer(model, rules=FIRST_RULES), Task(name="text"), cache)


def spec(model, cache, data=tiny.SAMPLE, h=None, **fields):
    h = hyperparameters(**(h or {}))
    folder = dataset(data, model, cache, h.sequence_length).folder
    return RunSpec(model_folder=model, dataset_folder=folder, hyperparameters=h, **{"eval_every": 3} | fields)


def random_examples(lengths, seed=0, untrained=3):
    random, examples = np.random.default_rng(seed), []
    for length in lengths:
        tokens = random.integers(0, 400, length + 1, np.int32)
        targets = tokens[1:].copy()
        targets[: min(untrained, length - 1)] = -1
        examples.append(Example(tokens[:-1], targets))
    return examples


def jsonl(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def relative_error(ours, expected):
    return float(np.linalg.norm(ours - expected) / np.linalg.norm(expected))


def run(spec, directory, stop_after=None, **host):
    directory.mkdir(exist_ok=True)
    seen = []

    def should_stop():
        return "for_now" if stop_after is not None and any(row.step >= stop_after for row in rows(seen)) else None

    seen.extend(train(spec, directory, Host(**host), should_stop))
    return seen


def of(kind, seen):
    return [event for event in seen if isinstance(event, kind)]


def rows(seen):
    return [event.row for event in of(events.Stepped, seen)]


def final_weights(directory):
    checkpoints = Checkpoints(directory)
    paths = sorted(checkpoints.folder(checkpoints.steps()[-1]).glob("*tensors"))
    assert paths
    return b"".join(path.read_bytes() for path in paths)
