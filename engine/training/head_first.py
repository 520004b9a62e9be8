"""Trains an encoder. The first step fits the head to frozen vectors, and is a model already.

Fine-tuning from such a head keeps what the encoder knows, where a random head would first distort it (Kumar and
others, 2022).
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tiletune.engine.data.tokens.dataset import Dataset, Examples, Labelled
from tiletune.engine.errors import StoppedError
from tiletune.engine.evaluation.calibrating import rows_of_each_label
from tiletune.engine.evaluation.predictor import ShouldStop
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.models.calibration import Calibration
from tiletune.engine.models.heads import PooledHead
from tiletune.engine.models.weights import Weights
from tiletune.engine.objectives.pooled import text_vectors
from tiletune.engine.tasks.encoder import Frozen, use_of
from tiletune.engine.tasks.registry import on_encoder
from tiletune.engine.text.task import read_task
from tiletune.engine.text.tokenizer import Tokenizer
from tiletune.engine.training.schedule import Batches
from tiletune.engine.training.stepper import Stepper

ROWS_FOR_CENTRES = 600

Rows = NDArray[np.int64]


class HeadFirst:
    """Takes an encoder's steps, on all of its training rows or on some. It keeps the frozen vectors for all of them."""

    def __init__(self, dataset: Dataset, tokenizer: Tokenizer, examples: Examples, base: Weights) -> None:
        self.examples, self._task, self._tokenizer = examples, dataset.task, tokenizer
        self._type = on_encoder(self._task.name)
        self._groups = self._type.groups(examples)
        self.all_rows = self._head_rows = np.arange(len(examples))
        if len(examples) > (most := self._type.head_rows(dataset.summary)):
            self._head_rows = np.arange(most) * len(examples) // most
            if self._groups is not None:
                self._head_rows = np.union1d(self._head_rows, rows_of_each_label(self._groups, most // 10))
        self._frozen: Floats | None = None  # the vectors of those rows
        self._prior = _earlier_head(base, self._task.labels) if dataset.summary.keeps_head else None

    def step(
        self, stepper: Stepper, batches: Batches, step: int, rate: float, should_stop: ShouldStop
    ) -> tuple[float, list[Labelled]]:
        """Takes a step. Returns its loss, and its examples. A stop leaves the weights as they were."""
        if step == 1:
            loss = self.fit(stepper.model.head, stepper, self.all_rows, should_stop)
            return loss, [self.examples[row] for row in self._head_rows.tolist()]
        fitted = {each: each.values.copy() for each in stepper.head_parameters.values()} if step == 2 else {}
        for parameter in fitted:
            parameter.values *= self._type.softening
        try:
            return stepper.step(examples := batches.at(step), step - 1, rate, should_stop), examples
        except StoppedError:
            for parameter, values in fitted.items():
                parameter.values[...] = values
            raise

    def fit(self, head: PooledHead, untrained: Stepper, rows: Rows, should_stop: ShouldStop) -> float:
        """Fits a head to some rows, and returns their loss."""
        places, parts = self._places(rows), (self._task, self._tokenizer, untrained.model, untrained.backend)
        examples = [self.examples[row] for row in self._head_rows[places].tolist()]
        frozen = Frozen(*parts, examples, lambda: self.frozen(untrained, should_stop)[places], self._prior, should_stop)
        fitted = self._type.first_head(frozen)
        for name, parameter in head.parameters.items():
            parameter.values[...] = getattr(fitted, name)
        return fitted.loss

    def frozen(self, untrained: Stepper, should_stop: ShouldStop) -> Floats:
        """Returns the frozen vectors. A file that is scored out of fold has each row's in that row's place."""
        if self._frozen is None:
            self._frozen = self.vectors(untrained, self._head_rows, should_stop)
        return self._frozen

    def centres(self, stepper: Stepper, step: int, rows: Rows, should_stop: ShouldStop) -> Calibration | None:
        """Returns the centres of the rows that a model has been trained on, for so many steps."""
        if not len(rows):
            return None
        if self._groups is None:
            return Calibration.plain()
        if step <= 1:
            places = self._places(rows)
            return Calibration.around(self.frozen(stepper, should_stop)[places], self._groups[self._head_rows[places]])
        rows = rows[rows_of_each_label(self._groups[rows], ROWS_FOR_CENTRES)]
        return Calibration.around(self.vectors(stepper, rows, should_stop), self._groups[rows])

    def vectors(self, stepper: Stepper, rows: Rows, should_stop: ShouldStop) -> Floats:
        texts = [self.examples[row].inputs for row in rows.tolist()]
        return text_vectors(stepper.model.body, stepper.backend, texts, use_of(self._task), should_stop)

    def _places(self, rows: Rows) -> Rows:
        return np.flatnonzero(np.isin(self._head_rows, rows))


def _earlier_head(base: Weights, labels: Sequence[str]) -> tuple[Floats, Floats] | None:
    """Returns a tuned base's weight and bias for some labels. A new label gets the mean of the others'."""
    task, file = read_task(base.folder), base.head_file
    if not task or task.name != "label" or not file:
        return None
    places = [task.labels.index(label) if label in task.labels else -1 for label in labels]
    weight, bias = (
        np.concatenate([own, own.mean(0, keepdims=True)])[places] for own in map(file.read, ("weight", "bias"))
    )
    return weight, bias
