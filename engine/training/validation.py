"""Measures a run's model on its held-out examples: their loss, and for some tasks a score."""

import heapq
import json
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiletune.engine.data.tokens.dataset import Dataset, Example
from tiletune.engine.data.tokens.question import Question
from tiletune.engine.errors import NotFiniteOutputError, StoppedError
from tiletune.engine.evaluation.calibrating import rows_of_each_label
from tiletune.engine.evaluation.causal import LabelChooser
from tiletune.engine.evaluation.paired import part_losses
from tiletune.engine.evaluation.predictor import QUESTIONS_AT_ONCE, Predictor
from tiletune.engine.evaluation.scores import Prediction, Report, unknown_labels_warning
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.models.calibration import Calibration
from tiletune.engine.models.weights import TrainedWeights, Weights, load_model
from tiletune.engine.tasks.base import TaskType
from tiletune.engine.tasks.registry import type_of
from tiletune.engine.text.chat import Message
from tiletune.engine.text.task import Task
from tiletune.engine.text.tokenizer import Tokenizer
from tiletune.engine.training.checkpoints import RunState
from tiletune.engine.training.choice import Standing
from tiletune.engine.training.events import Mistake, Notice, Results, Scored
from tiletune.engine.training.spec import RunSpec
from tiletune.engine.training.stepper import Stepper

_MISTAKES_KEPT, _MISTAKE_CHARS = 100, 2000
ROWS_FOR_CENTRES = 96
_PRECISIONS = (*(percent / 100 for percent in range(80, 100)), 0.995)
_PLACEHOLDER = "\ue000"  # of private use, so that no template holds it


class Measured(NamedTuple):
    loss: float
    report: Report | None = None
    mistakes: tuple[Mistake, ...] = ()
    part_losses: tuple[float, ...] = ()
    right: str = ""
    calibration: Calibration | None = None

    def at(self, step: int) -> Standing:
        """Returns the standing of the step that was measured. Its loss must be finite."""
        scored = Scored(step=step, report=self.report, mistakes=self.mistakes) if self.report else None
        return Standing(step=step, loss=self.loss, part_losses=self.part_losses, right=self.right, scored=scored)


def scored(
    task: Task,
    expected: Sequence[str | None],
    predictions: Sequence[Prediction],
    prompt_of: Callable[[int], str],
    centres: Calibration | None,
) -> Measured:
    """Scores the predictions for some held-out rows. With `centres`, it first calibrates their confidence."""
    kind, calibration = type_of(task), None
    if centres and not kind.has_passages:
        calibration, predictions = kind.calibrated(task, centres, expected, predictions)
    scorer = kind.scorer(task)
    for row in zip(expected, predictions, strict=True):
        scorer.add(*row)
    report = scorer.report()
    assert report  # every held-out example has an answer
    if calibration and kind.is_calibrated:
        report = report.model_copy(update={"thresholds": tuple(map(calibration.threshold, _PRECISIONS))})
    wrong = (row for row, prediction in enumerate(predictions) if not prediction.right)
    mistakes = tuple(
        Mistake(
            prompt=prompt_of(row)[:_MISTAKE_CHARS],
            expected=_shortened(expected[row] or "", kind),
            predicted=_shortened(predictions[row].predicted, kind),
            confidence=predictions[row].confidence,
        )
        for row in heapq.nlargest(
            _MISTAKES_KEPT, wrong, key=lambda row: predictions[row].confidence or predictions[row].summed_loss
        )
    )
    losses = part_losses([np.array([prediction.summed_loss], np.float32) for prediction in predictions])
    right = "".join("1" if prediction.right else "0" for prediction in predictions)
    return Measured(report.scores["loss"], report, mistakes, losses, right, calibration)


def _shortened(answer: str, kind: TaskType) -> str:
    """Cuts an answer to the length that a mistake keeps. A list stays one, and loses its last members."""
    if len(answer) <= _MISTAKE_CHARS or not isinstance(members := kind.value_of(answer), list):
        return answer[:_MISTAKE_CHARS]
    return json.dumps(members[: len(members) * _MISTAKE_CHARS // len(answer)], ensure_ascii=False)


class Validation:
    """Holds the choice of held-out examples, which is the same at every step."""

    initial_step = 0  # the first that is measured
    closing_share = 0.0  # of the steps' time, which the last measurement takes once more

    def __init__(self, spec: RunSpec, dataset: Dataset, tokenizer: Tokenizer) -> None:
        self._spec, self._dataset, self._tokenizer = spec, dataset, tokenizer
        self._split, self._task, self._type = dataset.validation, dataset.task, type_of(dataset.task)
        self._chosen = self._split.spread(spec.eval_tokens)

    def is_due(self, step: int, *, is_last: bool) -> bool:
        return bool(self._chosen) and (is_last or step == self.initial_step or step % self._spec.eval_every == 0)

    def closing_seconds(self, state: RunState) -> float:
        """Estimates what the last measurement takes beyond the others, if the run ends now."""
        return 0.0

    def measure(self, stepper: Stepper, base: Weights, step: int, should_stop: Callable[[], object]) -> Measured:
        """Measures the model as it is now. Raises StoppedError if `should_stop` says so between two passes."""
        if not self._type.score_name:
            return self._loss(stepper, should_stop)
        try:
            return self._score(stepper, base, step, should_stop)
        except NotFiniteOutputError:
            return Measured(np.nan)

    def notices(self, latest: Scored, before: Results) -> Iterator[Notice]:
        """Yields what a user should know of a step's scores. `before` has the run's results without them."""
        if latest.step == self.initial_step and (warning := unknown_labels_warning(latest.report)):
            yield Notice(level="warn", message=warning)

    def _loss(self, stepper: Stepper, should_stop: Callable[[], object]) -> Measured:
        losses: list[Floats] = []
        count = 0
        for group in stepper.passes(map(self._split.__getitem__, self._chosen)):
            if should_stop():
                raise StoppedError
            losses += stepper.token_losses(group)
            count += stepper.objective.count(group)
        parts = part_losses(losses)
        return Measured(sum(parts) / count, part_losses=parts)

    def _score(self, stepper: Stepper, base: Weights, step: int, should_stop: Callable[[], object]) -> Measured:
        """Asks the model as generation holds it, so that asking again gives the same answers.

        With LoRA that is the model in training. Trained weights are rounded into a copy.
        """
        with np.errstate(all="ignore"):  # a run that diverges is reported as such, not by warnings
            model = stepper.model
            if not self._spec.lora:
                model, _ = load_model(TrainedWeights(base, stepper.parameters), stepper.backend)
            # An answer of twice the longest right one's length is wrong, and a base model might never end it.
            max_tokens = 2 * max(self._split[index].trained_tokens for index in self._chosen) + 16
            predictor = self._type.predictor(self._task, model, stepper.backend, self._tokenizer, max_tokens=max_tokens)
            centres = model.calibration = self._centres(predictor, should_stop) if step else None
            own = self._type.held_out_questions(self._dataset, self._chosen, self._tokenizer)
            questions, predictions = own or [self._question(self._split[index]) for index in self._chosen], []
            for first in range(0, len(questions), QUESTIONS_AT_ONCE):
                predictions += predictor.predict(questions[first : first + QUESTIONS_AT_ONCE], should_stop)
        expected = [question.expected for question in questions]
        return scored(self._task, expected, predictions, lambda row: self._prompt_text(questions[row]), centres)

    def _centres(self, predictor: Predictor, should_stop: Callable[[], object]) -> Calibration | None:
        if not isinstance(predictor, LabelChooser):
            return None
        train = self._dataset.train
        rows = rows_of_each_label(self._training_labels, ROWS_FOR_CENTRES)
        vectors = predictor.vectors([self._question(train[row]) for row in rows.tolist()], should_stop)
        return Calibration.around(vectors, self._training_labels[rows])

    @cached_property
    def _training_labels(self) -> NDArray[np.int64]:
        train, numbers = self._dataset.train, dict[bytes, int]()
        answers = (targets[targets >= 0].tobytes() for _, targets in map(train.__getitem__, range(len(train))))
        return np.array([numbers.setdefault(answer, len(numbers)) for answer in answers])

    @cached_property
    def _answer_of(self) -> Callable[[list[int]], str]:
        return self._type.answer_reader(self._task, self._tokenizer)

    def _prompt_text(self, question: Question) -> str:
        """Turns a row back into text, without what the template puts around a user's message."""
        tokenizer = self._tokenizer
        frame = tokenizer.decode(tokenizer.encode_prompt([Message("user", _PLACEHOLDER)]))
        before, _, after = frame.partition(_PLACEHOLDER)
        return question.text or tokenizer.decode(question.prompt).removeprefix(before).removesuffix(after)

    def _question(self, example: Example) -> Question:
        """Divides an example into its prompt and its one trained reply."""
        prompt, answer = example.inputs[: example.untrained_opening + 1], example.targets[example.targets >= 0].tolist()
        return Question(prompt.tolist(), answer, self._answer_of(answer))
