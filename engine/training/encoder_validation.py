"""Measures an encoder's run: on its held-out rows, or out of fold if the file is small.

Out of fold, the run is repeated without each part of the file, and asked about that part.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import islice

import numpy as np

from tiletune.engine.data.tokens.dataset import Dataset, Row
from tiletune.engine.data.tokens.question import Question
from tiletune.engine.errors import NotFiniteOutputError, StoppedError
from tiletune.engine.evaluation.pooled import PooledPredictor
from tiletune.engine.evaluation.predictor import ShouldStop
from tiletune.engine.evaluation.scores import Prediction
from tiletune.engine.models.heads import PooledHead
from tiletune.engine.models.model import Model
from tiletune.engine.models.weights import Weights
from tiletune.engine.tasks.registry import on_encoder
from tiletune.engine.tasks.search import Searcher
from tiletune.engine.text.tokenizer import Tokenizer
from tiletune.engine.training import schedule
from tiletune.engine.training.checkpoints import FoldAnswer, RunState
from tiletune.engine.training.head_first import ROWS_FOR_CENTRES, HeadFirst, Rows
from tiletune.engine.training.spec import RunSpec
from tiletune.engine.training.stepper import Stepper, stepper_for
from tiletune.engine.training.validation import Measured, Validation, scored

FOLDS = 5
PASSAGES = 200  # at least, if the file has them, among which a held-out query is to find its own
_TEXTS_AT_ONCE = 1024


class HeldOutRows(Validation):
    initial_step = 1

    def __init__(self, spec: RunSpec, dataset: Dataset, tokenizer: Tokenizer, training: HeadFirst) -> None:
        super().__init__(spec, dataset, tokenizer)
        self._training = training

    def measure(self, stepper: Stepper, base: Weights, step: int, should_stop: ShouldStop) -> Measured:
        try:
            with np.errstate(all="ignore"):  # a run that diverges is reported as such, not by warnings
                centres = stepper.model.calibration = self._training.centres(
                    stepper, step, self._training.all_rows, should_stop
                )
                predictions = self._predict(stepper, base, step, should_stop)
        except NotFiniteOutputError:
            return Measured(math.nan)
        rows = self._rows
        return scored(self._task, [row.label for row in rows], predictions, lambda at: rows[at].text, centres)

    @cached_property
    def _rows(self) -> list[Row]:
        chosen = set(self._chosen)
        return [row for at, row in enumerate(self._split.rows()) if at in chosen]

    def _predict(self, stepper: Stepper, base: Weights, step: int, should_stop: ShouldStop) -> list[Prediction]:
        predictor, rows = self._type.predictor(self._task, stepper.model, stepper.backend, self._tokenizer), self._rows
        if isinstance(predictor, Searcher):
            predictor.add_passages(self._passages(), should_stop)
            predictor.add_answers((row.text, row.label) for row in rows)
        predictions = []
        for first in range(0, len(rows), _TEXTS_AT_ONCE):
            part = zip(self._chosen[first : first + _TEXTS_AT_ONCE], rows[first:], strict=False)
            questions = [Question(self._split[index].inputs.tolist(), (), row.label, row.text) for index, row in part]
            predictions += predictor.predict(questions, should_stop)
        return predictions

    def _passages(self) -> list[str]:
        """Returns the held-out rows' passages and, if those are few, some that were trained on to make them more."""
        own, train = dict.fromkeys(row.label for row in self._rows), self._dataset.train
        others = list(dict.fromkeys(row.label for row in islice(train.rows(), 20 * PASSAGES) if row.label not in own))
        wanted = min(len(others), max(0, PASSAGES - len(own)))
        return [*own, *(others[at * len(others) // wanted] for at in range(wanted))]


class Folds(HeldOutRows):
    """Keeps each fine-tuned fold's answers in the run's state, so that a run which is stopped repeats none."""

    closing_share = FOLDS - 1

    def __init__(
        self, spec: RunSpec, dataset: Dataset, tokenizer: Tokenizer, training: HeadFirst, state: RunState
    ) -> None:
        super().__init__(spec, dataset, tokenizer, training)
        self._state = state

    def is_due(self, step: int, *, is_last: bool) -> bool:
        return is_last or step == 1

    def closing_seconds(self, state: RunState) -> float:
        for_centres = FOLDS * min(1, ROWS_FOR_CENTRES / len(self._training.all_rows))
        return self.closing_share * (state.step_seconds - state.head_seconds) + (1 + for_centres) * state.head_seconds

    @cached_property
    def _rows(self) -> list[Row]:
        """Returns the file's own rows. Any that follow them are an earlier job's, and are in no fold."""
        return list(islice(self._dataset.train.rows(), self._dataset.summary.out_of_fold_rows))

    def _predict(self, stepper: Stepper, base: Weights, step: int, should_stop: ShouldStop) -> list[Prediction]:
        answers, folds = self._state.fold_answers if step > 1 else {}, _folds(self._rows)
        for fold in np.unique(folds):
            outside = np.flatnonzero(folds == fold)
            if outside[0] not in answers:
                own = stepper if step == 1 else stepper_for(self._spec, self._task, base, stepper.backend)
                answers |= zip(outside.tolist(), self._ask(own, step, outside, should_stop), strict=True)
                del own  # before the next is loaded
        self._state.fold_answers = {}
        return [
            answers[row].prediction.model_copy(update={"distance": answers[row].distance}) for row in range(len(folds))
        ]

    def _ask(self, untrained: Stepper, steps: int, outside: Rows, should_stop: ShouldStop) -> list[FoldAnswer]:
        """Repeats the run's steps so far without some rows, and asks about those."""
        training, backend, model = self._training, untrained.backend, untrained.model
        inside = np.setdiff1d(training.all_rows, outside)
        if steps == 1:  # the run's own stepper serves, under another head
            model = Model(model.body, PooledHead())
            model.head.make(on_encoder(self._task.name).outputs(self._task), model.body.tokens.width, backend)
        training.fit(model.head, untrained, inside, should_stop)
        taken = self._fine_tune(untrained, steps, inside, should_stop)
        model.calibration = training.centres(untrained, taken, inside, should_stop)
        predictor = self._type.predictor(self._task, model, backend, self._tokenizer)
        assert isinstance(predictor, PooledPredictor)  # no other task is scored out of fold
        if taken > 1:
            vectors = training.vectors(untrained, outside, should_stop)
        else:
            vectors = training.frozen(untrained, should_stop)[outside]
        found = predictor.predict_from(vectors, [self._rows[row].label for row in outside])
        return [FoldAnswer(prediction=each, distance=each.distance) for each in found]

    def _fine_tune(self, stepper: Stepper, steps: int, rows: Rows, should_stop: ShouldStop) -> int:
        """Goes as far through the run's epochs and its schedule on fewer rows, and returns its own steps."""
        training, h = self._training, self._spec.hyperparameters
        total = self._state.fitted_steps or schedule.total_steps(h, len(training.all_rows))
        taken = math.ceil(steps * len(rows) / len(training.all_rows))
        examples = [training.examples[row] for row in rows.tolist()] if taken > 1 else []
        batches = schedule.batches_for(self._spec, self._dataset, self._tokenizer, examples)
        for step in range(2, taken + 1):
            if should_stop():
                raise StoppedError
            rate = schedule.learning_rate(h, round(step * steps / taken), total)
            if not math.isfinite(training.step(stepper, batches, step, rate, should_stop)[0]):
                raise NotFiniteOutputError
        return taken


def _folds(rows: Sequence[Row]) -> Rows:
    """Deals each label's texts to the folds in turn. Equal texts stay together, and the rows' order does not count."""
    turns: dict[int, int] = {}
    for _, likeness in sorted((row.label, row.likeness) for row in rows):
        turns.setdefault(likeness, len(turns))
    return np.array([turns[row.likeness] % FOLDS for row in rows])
