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
from tiletune.engine.evaluation.linear_head import fit_head
from tiletune.engine.evaluation.pooled import PooledLabeller
from tiletune.engine.evaluation.predictor import ShouldStop
from tiletune.engine.kernels.arrays import Floats, Ints
from tiletune.engine.models.calibration import Calibration
from tiletune.engine.models.heads import PooledHead
from tiletune.engine.models.weights import Weights
from tiletune.engine.text.task import read_task
from tiletune.engine.text.tokenizer import Tokenizer
from tiletune.engine.training.schedule import Batches
from tiletune.engine.training.stepper import Stepper

MOST_HEAD_ROWS = 20_000
ROWS_FOR_CENTRES = 600
_SOFTENING = 0.3
Rows = NDArray[np.int64]


class HeadFirst:
    """Takes an encoder's steps, on all of its training rows or on some. It keeps the frozen vectors for all of them."""

    def __init__(self, dataset: Dataset, tokenizer: Tokenizer, examples: Examples, base: Weights) -> None:
        self.examples, self._task, self._tokenizer = examples, dataset.task, tokenizer
        self._labels = np.array([examples[row].label for row in range(len(examples))], np.int64)
        self.all_rows = self._head_rows = np.arange(len(examples))
        if len(examples) > MOST_HEAD_ROWS:
            spread = np.arange(MOST_HEAD_ROWS) * len(examples) // MOST_HEAD_ROWS
            self._head_rows = np.union1d(spread, rows_of_each_label(self._labels, MOST_HEAD_ROWS // 10))
        self._frozen: Floats | None = None  # the vectors of those rows, and then of the labels' names
        self._prior = _earlier_head(base, self._task.labels) if dataset.summary.keeps_head else None

    def step(
        self, stepper: Stepper, batches: Batches, step: int, rate: float, should_stop: ShouldStop
    ) -> tuple[float, list[Labelled]]:
        """Takes a step. Returns its loss, and its examples. A stop leaves the weights as they were."""
        if step == 1:
            loss = self.fit(stepper.model.head, stepper, self.all_rows, should_stop)
            return loss, [self.examples[row] for row in self._head_rows.tolist()]
        # The head is made less sure before fine-tuning, or the rows that it has fitted would teach nothing.
        fitted = {each: each.values.copy() for each in stepper.head_parameters.values()} if step == 2 else {}
        for parameter in fitted:
            parameter.values *= _SOFTENING
        try:
            return stepper.step(examples := batches.at(step), step - 1, rate, should_stop), examples
        except StoppedError:
            for parameter, values in fitted.items():
                parameter.values[...] = values
            raise

    def fit(self, head: PooledHead, untrained: Stepper, rows: Rows, should_stop: ShouldStop) -> float:
        """Fits a head to some rows, and returns their loss. Each label's name counts as one more row of it."""
        frozen, places, count = self.frozen(untrained, should_stop), self._places(rows), len(self._task.labels)
        labels = np.concatenate([self._labels[self._head_rows[places]], np.arange(count)])
        vectors = frozen[np.concatenate([places, len(self._head_rows) + np.arange(count)])]
        weight, bias, loss = fit_head(vectors, labels, count, untrained.backend, should_stop, self._prior)
        head.parameters["weight"].values[...], head.parameters["bias"].values[...] = weight, bias
        return loss

    def frozen(self, untrained: Stepper, should_stop: ShouldStop) -> Floats:
        """Returns the frozen vectors. A file of up to `MOST_HEAD_ROWS` has each row's in that row's place."""
        if self._frozen is None:
            names = [self._tokenizer.encode(label.replace("_", " ")) for label in self._task.labels]
            texts = [*self.texts(self._head_rows), *(np.array(name, np.int32) for name in names)]
            self._frozen = PooledLabeller(untrained.model, untrained.backend, self._task).vectors(texts, should_stop)
        return self._frozen

    def centres(self, stepper: Stepper, step: int, rows: Rows, should_stop: ShouldStop) -> Calibration | None:
        """Returns the centres of the rows that a model has been trained on, for so many steps."""
        if not len(rows):
            return None
        if step <= 1:
            places = self._places(rows)
            return Calibration.around(self.frozen(stepper, should_stop)[places], self._labels[self._head_rows[places]])
        rows = rows[rows_of_each_label(self._labels[rows], ROWS_FOR_CENTRES)]
        vectors = PooledLabeller(stepper.model, stepper.backend, self._task).vectors(self.texts(rows), should_stop)
        return Calibration.around(vectors, self._labels[rows])

    def texts(self, rows: Rows) -> list[Ints]:
        return [self.examples[row].inputs for row in rows.tolist()]

    def _places(self, rows: Rows) -> Rows:
        return np.flatnonzero(np.isin(self._head_rows, rows))


def _earlier_head(base: Weights, labels: Sequence[str]) -> tuple[Floats, Floats] | None:
    """Returns a tuned base's weight and bias for some labels. A new label gets the mean of the others'."""
    task, file = read_task(base.folder), base.head_file
    if not task or not file:
        return None
    places = [task.labels.index(label) if label in task.labels else -1 for label in labels]
    weight, bias = (
        np.concatenate([own, own.mean(0, keepdims=True)])[places] for own in map(file.read, ("weight", "bias"))
    )
    return weight, bias
