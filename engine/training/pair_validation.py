"""Scores a preference run on its held-out pairs, beside the model that it started from."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from tiletune.engine.data.tokens.dataset import Dataset
from tiletune.engine.data.tokens.pairs import halves
from tiletune.engine.errors import StoppedError
from tiletune.engine.evaluation.scores import Prediction
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.models.weights import Weights
from tiletune.engine.objectives.preference import Pair, leads
from tiletune.engine.tasks.preference import ranked
from tiletune.engine.text.figures import margin_in_words
from tiletune.engine.text.tokenizer import Tokenizer
from tiletune.engine.training.events import Notice, Results, Scored
from tiletune.engine.training.reference import Reference
from tiletune.engine.training.spec import RunSpec
from tiletune.engine.training.stepper import Stepper
from tiletune.engine.training.validation import Measured, Validation, scored

_COLLAPSE = math.log(2)  # of the loss: each token of a chosen reply is then half as likely as it was


class PairValidation(Validation):
    """A mistake is a pair that the model ranks wrongly. Its prediction is the rejected reply."""

    def __init__(self, spec: RunSpec, dataset: Dataset, tokenizer: Tokenizer, reference: Reference) -> None:
        super().__init__(spec, dataset, tokenizer)
        self._reference = reference

    def measure(self, stepper: Stepper, base: Weights, step: int, should_stop: Callable[[], object]) -> Measured:
        start = self._reference.held_out
        losses = self._reply_losses(stepper, should_stop) if step else start
        if not np.isfinite(losses).all():
            return Measured(np.nan)
        pairs = [tuple(map(self._question, halves(self._split[index]))) for index in self._chosen]

        def predictions(losses: Floats) -> Iterator[Prediction]:
            for (chosen, rejected), (loss, other) in zip(pairs, losses.tolist(), strict=True):
                own = Prediction(predicted=rejected.expected or "", summed_loss=loss, loss_tokens=len(chosen.answer))
                yield ranked(own, other, len(rejected.answer))

        expected = [chosen.expected for chosen, _ in pairs]
        measured = scored(
            self._task, expected, list(predictions(losses)), lambda row: self._prompt_text(pairs[row][0]), None
        )
        if not step or not measured.report:
            return measured
        figures = {
            "base_margin": sum(each.margin or 0.0 for each in predictions(start)) / len(pairs),
            "reward_accuracy": float(np.mean(leads(losses) > leads(start))),
        }
        return measured._replace(report=measured.report.model_copy(update=figures))

    def notices(self, latest: Scored, before: Results) -> Iterator[Notice]:
        """Reports the margin, and warns at the first of the scores at which the chosen replies have become unlikely."""
        first, previous, loss = before.initial_valid_loss, before.valid_loss, latest.report.scores["loss"]
        if first is None or previous is None:
            return
        yield Notice(level="info", message=f"Step {latest.step:,}: {margin_in_words(latest.report.model_dump())}.")
        if previous <= first + _COLLAPSE < loss:
            message = (
                f"The chosen replies have become far less likely too: their loss on the held-out pairs rose from "
                f"{first:.2f} to {loss:.2f} by step {latest.step:,}. The model may now write neither kind of reply, so "
                "read its samples. Lower the learning rate, raise hyperparameters.beta, or first train with task "
                "'reply' and start from that model."
            )
            yield Notice(level="warn", message=message)

    def _reply_losses(self, stepper: Stepper, should_stop: Callable[[], object]) -> Floats:
        losses: list[Floats] = []
        for group in stepper.passes(Pair(self._split[index]) for index in self._chosen):
            if should_stop():
                raise StoppedError
            losses += stepper.token_losses(group)
        return np.array(losses)
