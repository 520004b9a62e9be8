"""Preference pairs for tiny models."""

import random

from tests import runs
from tiletune.engine.training.spec import RunSpec

_WORDS = ("wind", "rain", "the sea", "a ship", "the lamp", "fog", "north", "west", "stone", "light")


def pairs(count, seed=0):
    """Each chosen reply says yes, and each rejected one says no. Their lengths vary."""
    draw = random.Random(seed)

    def words(most):
        return " ".join(draw.choices(_WORDS, k=draw.randint(1, most)))

    return [
        {"prompt": f"Is {words(3)} near {seed}-{row}?", "chosen": f"Yes, {words(4)}.", "rejected": f"No, {words(4)}!"}
        for row in range(count)
    ]


def dataset(folder, model, records, length=None, **options):
    (path := folder / "pairs.jsonl").write_text(runs.jsonl(records))
    return runs.dataset(path, model, folder / "cache", length, **options)


def spec(folder, model, count=40, h=None, **fields):
    data = dataset(folder, model, pairs(count), validation_fraction=0.2)
    h = runs.hyperparameters(**{"sequence_length": data.summary.sequence_length, "beta": 0.1} | (h or {}))
    return RunSpec(model_folder=model, dataset_folder=data.folder, hyperparameters=h, **{"eval_every": 3} | fields)
