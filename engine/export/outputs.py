"""Says what an encoder gives in another program, for each task."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from tiletune.engine.kernels.arrays import Array
from tiletune.engine.models.calibration import Calibration
from tiletune.engine.models.weights import HEAD_FILE, Weights
from tiletune.engine.tasks.spans import class_names
from tiletune.engine.text.settings import damaged
from tiletune.engine.text.task import Task, TaskName


class Units(NamedTuple):
    """Turns the outputs of our head into a user's: they are multiplied by `factor`, and `shift` is added."""

    factor: float = 1.0
    shift: float = 0.0


class Outputs(NamedTuple):
    """Describes a task's outputs in transformers' terms."""

    model_class: Literal["ForSequenceClassification", "ForTokenClassification", "Model"]  # after a family's name
    problem_type: str | None = None
    names: Callable[[Task], Sequence[str]] = lambda task: task.labels
    units: Callable[[Task, Calibration | None], Units] = lambda _task, _calibration: Units()

    @property
    def has_head(self) -> bool:
        return self.model_class != "Model"

    @property
    def is_for_each_token(self) -> bool:
        return self.model_class == "ForTokenClassification"


def _tag_units(_task: Task, calibration: Calibration | None) -> Units:
    return Units(shift=fitted_of(calibration) or 0.0)


def _number_units(task: Task, _calibration: Calibration | None) -> Units:
    assert task.scale
    return Units(task.scale.spread, task.scale.mean)


OUTPUTS: dict[TaskName, Outputs] = {
    "label": Outputs("ForSequenceClassification", "single_label_classification"),
    "tags": Outputs("ForSequenceClassification", "multi_label_classification", units=_tag_units),
    "number": Outputs("ForSequenceClassification", "regression", lambda _: ["number"], _number_units),
    "spans": Outputs("ForTokenClassification", names=class_names),
    "search": Outputs("Model", names=lambda _: []),
}


def calibration_of(weights: Weights) -> Calibration | None:
    return Calibration.read(weights.calibration_file) if weights.calibration_file else None


def fitted_of(calibration: Calibration | None) -> float | None:
    """Returns the one number that a task has fitted to its held-out rows, if it has."""
    return None if not calibration or calibration.fitted is None else float(calibration.fitted[0])


def folded_head(weights: Weights, task: Task) -> tuple[Array, Array]:
    """Returns the head's weight and bias in float64, changed to give the user's units."""
    if not weights.head_file:
        raise damaged(HEAD_FILE, "it is missing")
    weight, bias = (weights.head_file.read(name).astype(np.float64) for name in ("weight", "bias"))
    factor, shift = OUTPUTS[task.name].units(task, calibration_of(weights))
    return factor * weight, factor * bias + shift
