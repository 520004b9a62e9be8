"""Measures a run's model on its held-out examples: their loss, and for some tasks a score."""

import heapq
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tiletune.engine.data.tokens.dataset import Dataset, Example
from tiletune.engine.data.tokens.question import Question
from tiletune.engine.errors import NotFiniteOutputError, StoppedError
from tiletune.engine.evaluation.paired import part_losses
from tiletune.engine.evaluation.predictor import QUESTIONS_AT_ONCE
from tiletune.engine.evaluation.scores import Prediction, Report
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.models.weights import TrainedWeights, Weights, load_model
from tiletune.engine.tasks.registry import type_of
from tiletune.engine.text.chat import Message
from tiletune.engine.text.tokenizer import Tokenizer
from tiletune.engine.training.choice import Standing
from tiletune.engine.training.events import Mistake, Scored
from tiletune.engine.training.spec import RunSpec
from tiletune.engine.training.stepper import Stepper

_MISTAKES_KEPT, _MISTAKE_CHARS = 100, 2000
_PLACEHOLDER = "\ue000"  # of private use, so that no template holds it


class Measured(NamedTuple):
    loss: float
    report: Report | None = None
    mistakes: tuple[Mistake, ...] = ()
    part_losses: tuple[float, ...] = ()
    right: str = ""

    def at(self, step: int) -> Standing:
        """Returns the standing of the step that was measured. Its loss must be finite."""
        scored = Scored(step=step, report=self.report, mistakes=self.mistakes) if self.report else None
        return Standing(step=step, loss=self.loss, part_losses=self.part_losses, right=self.right, scored=scored)


class Validation:
    """Holds the choice of held-out examples, which is the same at every step."""

    def __init__(self, spec: RunSpec, dataset: Dataset, tokenizer: Tokenizer) -> None:
        self._split, self._task, self._tokenizer, self._lora = dataset.validation, dataset.task, tokenizer, spec.lora
        self._chosen = self._split.spread(spec.eval_tokens)
        self._type = type_of(self._task)
        self._answer_of = self._type.answer_reader(self._task, tokenizer)

    def measure(self, stepper: Stepper, base: Weights, should_stop: Callable[[], object]) -> Measured:
        """Measures the model as it is now. Raises StoppedError if `should_stop` says so between two passes."""
        if not self._type.score_name:
            return self._loss(stepper, should_stop)
        try:
            return self._score(stepper, base, should_stop)
        except NotFiniteOutputError:
            return Measured(np.nan)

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

    def _score(self, stepper: Stepper, base: Weights, should_stop: Callable[[], object]) -> Measured:
        """Asks the model as generation holds it, so that asking again gives the same answers.

        With LoRA that is the model in training. Trained weights are rounded into a copy.
        """
        with np.errstate(all="ignore"):  # a run that diverges is reported as such, not by warnings
            model = stepper.model
            if not self._lora:
                model, _ = load_model(TrainedWeights(base, stepper.parameters), stepper.backend)
            # An answer of twice the longest right one's length is wrong, and a base model might never end it.
            max_tokens = 2 * max(self._split[index].trained_tokens for index in self._chosen) + 16
            predictor = self._type.predictor(self._task, model, stepper.backend, self._tokenizer, max_tokens=max_tokens)
            scorer = self._type.scorer(self._task)
            wrong: list[tuple[Question, Prediction]] = []
            losses: list[Floats] = []
            right = ""
            for first in range(0, len(self._chosen), QUESTIONS_AT_ONCE):
                questions = [self._question(self._split[i]) for i in self._chosen[first : first + QUESTIONS_AT_ONCE]]
                for question, prediction in zip(questions, predictor.predict(questions, should_stop), strict=True):
                    scorer.add(question.expected, prediction)
                    losses.append(np.array([prediction.summed_loss], np.float32))
                    right += "1" if prediction.right else "0"
                    if not prediction.right:
                        wrong.append((question, prediction))
                wrong = heapq.nlargest(_MISTAKES_KEPT, wrong, key=lambda row: row[1].confidence or 0)
        report = scorer.report()
        assert report  # every held-out example has an answer
        return Measured(report.scores["loss"], report, self._mistakes(wrong), part_losses(losses), right)

    def _mistakes(self, wrong: list[tuple[Question, Prediction]]) -> tuple[Mistake, ...]:
        """Turns rows back into text, without what the template puts around a user's message."""
        tokenizer = self._tokenizer
        frame = tokenizer.decode(tokenizer.encode_prompt([Message("user", _PLACEHOLDER)]))
        before, _, after = frame.partition(_PLACEHOLDER)
        return tuple(
            Mistake(
                prompt=tokenizer.decode(question.prompt).removeprefix(before).removesuffix(after)[:_MISTAKE_CHARS],
                expected=(question.expected or "")[:_MISTAKE_CHARS],
                predicted=prediction.predicted[:_MISTAKE_CHARS],
                confidence=prediction.confidence,
            )
            for question, prediction in wrong
        )

    def _question(self, example: Example) -> Question:
        """Divides an example into its prompt and its one trained reply."""
        prompt, answer = example.inputs[: example.untrained_opening + 1], example.targets[example.targets >= 0].tolist()
        return Question(prompt.tolist(), answer, self._answer_of(answer))
