"""Starts and measures an encoder's run. Its first step fits the head to frozen vectors, and is a model already.

Fine-tuning from such a head keeps what the encoder knows, where a random head would first distort it (Kumar and
others, 2022). A small file is scored out of fold: the run is repeated without each part, and asked about that part.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tiletune.engine.data.tokens.dataset import Dataset, Examples, Labelled
from tiletune.engine.data.tokens.likeness import Likeness
from tiletune.engine.errors import NotFiniteOutputError, StoppedError
from tiletune.engine.evaluation.calibrating import rows_of_each_label
from tiletune.engine.evaluation.linear_head import fit_head
from tiletune.engine.evaluation.pooled import PooledLabeller
from tiletune.engine.evaluation.scores import Prediction
from tiletune.engine.kernels.arrays import Floats, Ints
from tiletune.engine.models.calibration import Calibration
from tiletune.engine.models.heads import PooledHead
from tiletune.engine.models.model import Model
from tiletune.engine.models.weights import Weights
from tiletune.engine.text.tokenizer import Tokenizer
from tiletune.engine.training import schedule
from tiletune.engine.training.spec import RunSpec
from tiletune.engine.training.stepper import Stepper, stepper_for
from tiletune.engine.training.validation import Measured, Validation, scored

FOLDS = 5
MOST_HEAD_ROWS = 20_000
ROWS_FOR_CENTRES = 600
_TEXTS_AT_ONCE = 2048
_SOFTENING = 0.3
Rows = NDArray[np.int64]
ShouldStop = Callable[[], object]


class HeadFirst(Validation):
    initial_step = 1

    def __init__(self, spec: RunSpec, dataset: Dataset, tokenizer: Tokenizer, examples: Examples) -> None:
        super().__init__(spec, dataset, tokenizer)
        self._examples, self._folded_rows = examples, dataset.summary.out_of_fold_rows
        self._labels = np.array([examples[row].label for row in range(len(examples))], np.int64)
        is_few = len(examples) <= MOST_HEAD_ROWS
        self._head_rows = np.arange(len(examples)) if is_few else np.sort(_sample(self._labels, MOST_HEAD_ROWS))
        self._frozen: Floats | None = None  # the vectors of those rows, and then of the labels' names
        self.closing_share = FOLDS - 1 if self._folded_rows else 0

    def is_due(self, step: int, *, is_last: bool) -> bool:
        return is_last or step == 1 if self._folded_rows else super().is_due(step, is_last=is_last)

    def step(
        self, stepper: Stepper, batches: schedule.Batches, step: int, rate: float, should_stop: ShouldStop
    ) -> tuple[float, list[Labelled]]:
        """Takes a step of the run. Returns its loss, and its examples."""
        if step > 1:
            examples = batches.at(step)
            return _tuning_step(stepper, examples, step, rate, should_stop), examples
        loss = self._fit(stepper.model.head, stepper, np.arange(len(self._head_rows)), should_stop)
        return loss, [self._examples[row] for row in self._head_rows.tolist()]

    def measure(self, stepper: Stepper, base: Weights, step: int, should_stop: ShouldStop) -> Measured:
        try:
            with np.errstate(all="ignore"):  # a run that diverges is reported as such, not by warnings
                labeller = self._with_centres(stepper, step, np.arange(len(self._labels)), should_stop)
                if self._folded_rows:
                    rows, predictions = self._own_rows, self._out_of_fold(stepper, base, step, should_stop)
                else:
                    held_out = self._split.rows()
                    rows = [held_out[row] for row in self._chosen]
                    vectors = _vectors(
                        labeller, lambda at: self._split[self._chosen[at]].inputs, len(rows), should_stop
                    )
                    predictions = labeller.predict_from(vectors, [label for label, _ in rows])
        except NotFiniteOutputError:
            return Measured(math.nan)
        expected, centres = [label for label, _ in rows], stepper.model.calibration
        return scored(self._task, expected, predictions, lambda row: rows[row][1], centres)

    @cached_property
    def _own_rows(self) -> list[tuple[str, str]]:
        """Returns the file's own rows. Any that follow them are an earlier job's, and are in no fold."""
        return self._dataset.train.rows()[: self._folded_rows]

    def _out_of_fold(self, stepper: Stepper, base: Weights, step: int, should_stop: ShouldStop) -> list[Prediction]:
        found: dict[int, Prediction] = {}
        folds = _folds(self._own_rows, FOLDS)
        for fold in np.unique(folds):
            outside = np.flatnonzero(folds == fold)
            inside = np.setdiff1d(np.arange(len(self._labels)), outside)
            expected = [self._own_rows[row][0] for row in outside]
            if step == 1:
                predictions = self._by_frozen(stepper, inside, outside, expected, should_stop)
            else:
                predictions = self._by_tuned(stepper, base, step, inside, outside, expected, should_stop)
            found |= zip(outside.tolist(), predictions, strict=True)
        return [found[row] for row in range(len(folds))]

    def _by_frozen(
        self, stepper: Stepper, inside: Rows, outside: Rows, expected: list[str], should_stop: ShouldStop
    ) -> list[Prediction]:
        model = Model(stepper.model.body, PooledHead())
        model.head.make(len(self._task.labels), model.body.tokens.width, stepper.backend)
        self._fit(model.head, stepper, self._among_head_rows(inside), should_stop)
        frozen = self._frozen_vectors(stepper, should_stop)
        model.calibration = self._frozen_centres(frozen, inside)
        labeller = PooledLabeller(model, stepper.backend, self._task)
        texts = [self._examples[row].inputs for row in outside.tolist()]
        is_kept = len(self._head_rows) == len(self._labels)
        return labeller.predict_from(frozen[outside] if is_kept else labeller.vectors(texts, should_stop), expected)

    def _by_tuned(
        self,
        own: Stepper,
        base: Weights,
        steps: int,
        inside: Rows,
        outside: Rows,
        expected: list[str],
        should_stop: ShouldStop,
    ) -> list[Prediction]:
        """Repeats the run on the rows `inside`, for as many epochs."""
        spec, share = self._spec, len(inside) / len(self._labels)
        stepper = stepper_for(spec, self._task, base, own.backend)
        self._fit(stepper.model.head, stepper, self._among_head_rows(inside), should_stop)
        warmup_steps, total = int(spec.hyperparameters.warmup_steps * share), math.ceil(steps * share)
        h = spec.hyperparameters.model_copy(update={"warmup_steps": warmup_steps})
        examples = [self._examples[row] for row in inside.tolist()]
        batches = schedule.batches_for(spec, self._dataset, self._tokenizer, examples)
        for step in range(2, total + 1):
            if should_stop():
                raise StoppedError
            rate = schedule.learning_rate(h, step, total)
            if not math.isfinite(_tuning_step(stepper, batches.at(step), step, rate, should_stop)):
                raise NotFiniteOutputError
        labeller = self._with_centres(stepper, total, inside, should_stop)
        texts = [self._examples[row].inputs for row in outside.tolist()]
        return labeller.predict_from(labeller.vectors(texts, should_stop), expected)

    def _fit(self, head: PooledHead, stepper: Stepper, places: Rows, should_stop: ShouldStop) -> float:
        """Fits a head to some of the head's rows, by their places. Each label's name counts as one more row of it."""
        frozen, count = self._frozen_vectors(stepper, should_stop), len(self._task.labels)
        labels = np.concatenate([self._labels[self._head_rows[places]], np.arange(count)])
        vectors = frozen[np.concatenate([places, len(self._head_rows) + np.arange(count)])]
        weight, bias, loss = fit_head(vectors, labels, count, stepper.backend, should_stop)
        head.parameters["weight"].values[...], head.parameters["bias"].values[...] = weight, bias
        return loss

    def _frozen_vectors(self, untrained: Stepper, should_stop: ShouldStop) -> Floats:
        if self._frozen is None:
            names = [self._tokenizer.encode(label.replace("_", " ")) for label in self._task.labels]
            texts = [self._examples[row].inputs for row in self._head_rows.tolist()]
            texts += [np.array(name, np.int32) for name in names]
            labeller = PooledLabeller(untrained.model, untrained.backend, self._task)
            self._frozen = _vectors(labeller, texts.__getitem__, len(texts), should_stop)
        return self._frozen

    def _among_head_rows(self, rows: Rows) -> Rows:
        return np.flatnonzero(np.isin(self._head_rows, rows))

    def _frozen_centres(self, frozen: Floats, rows: Rows) -> Calibration | None:
        places = self._among_head_rows(rows)
        return Calibration.around(frozen[places], self._labels[self._head_rows[places]]) if len(places) else None

    def _with_centres(self, stepper: Stepper, step: int, rows: Rows, should_stop: ShouldStop) -> PooledLabeller:
        """Gives a model the centres of the rows that it was trained on, and returns its predictor."""
        labeller = PooledLabeller(stepper.model, stepper.backend, self._task)
        if step <= 1:
            stepper.model.calibration = self._frozen_centres(self._frozen_vectors(stepper, should_stop), rows)
        else:
            rows = rows[rows_of_each_label(self._labels[rows], ROWS_FOR_CENTRES)]
            vectors = labeller.vectors([self._examples[row].inputs for row in rows.tolist()], should_stop)
            stepper.model.calibration = Calibration.around(vectors, self._labels[rows])
        return labeller


def _tuning_step(stepper: Stepper, examples: list[Labelled], step: int, rate: float, should_stop: ShouldStop) -> float:
    """Fine-tunes for a step. The first makes the head less sure, or the rows that it has fitted would teach nothing."""
    fitted = {each: each.values.copy() for each in stepper.head_parameters.values()} if step == 2 else {}
    for parameter in fitted:
        parameter.values *= _SOFTENING
    try:
        return stepper.step(examples, step - 1, rate, should_stop)
    except StoppedError:
        for parameter, values in fitted.items():
            parameter.values[...] = values
        raise


def _vectors(labeller: PooledLabeller, text_at: Callable[[int], Ints], count: int, should_stop: ShouldStop) -> Floats:
    parts = (range(first, min(first + _TEXTS_AT_ONCE, count)) for first in range(0, count, _TEXTS_AT_ONCE))
    return np.concatenate([labeller.vectors([text_at(at) for at in part], should_stop) for part in parts])


def _sample(labels: Rows, wanted: int) -> Rows:
    """Returns about so many rows, spread evenly over the file, with some of every label."""
    return np.union1d(np.arange(wanted) * len(labels) // wanted, rows_of_each_label(labels, wanted // 10))


def _folds(rows: Sequence[tuple[str, str]], count: int) -> Rows:
    """Deals each label's texts to the folds in turn. Equal texts stay together, and the rows' order does not count."""
    hashes = [Likeness([text]).value for _, text in rows]
    turns: dict[int, int] = {}
    for _, text_hash in sorted(zip((label for label, _ in rows), hashes, strict=True)):
        turns.setdefault(text_hash, len(turns))
    return np.array([turns[text_hash] % count for text_hash in hashes])
