"""A model with its optimiser: one step of training, and the loss on held-out examples."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.errors import StoppedError
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.models.gradients import Parameter
from tiletune.engine.models.heads import PooledHead
from tiletune.engine.models.weights import Weights, load_model, read_into
from tiletune.engine.objectives.next_token import NextToken
from tiletune.engine.objectives.preference import PreferenceLoss
from tiletune.engine.objectives.protocol import Objective
from tiletune.engine.tasks.registry import on_encoder, type_of
from tiletune.engine.tensor_file import TensorFile
from tiletune.engine.text.task import Task
from tiletune.engine.training.optimizer import AdamW
from tiletune.engine.training.spec import Hyperparameters, Lora, RunSpec

# Larger passes are no faster, and their activations outgrow the weights. The limit is the same on every
# machine, so that a run's bits do not depend on the memory that happens to be free.
MAX_PASS_TOKENS = 1024


def pass_tokens(hyperparameters: Hyperparameters) -> int:
    """Returns the most tokens in one pass through the model. A single sequence is never split."""
    length = hyperparameters.sequence_length
    return max(length, min(hyperparameters.batch_size * length, MAX_PASS_TOKENS))


class Stepper:
    """Holds a model and its optimiser, and trains it towards an objective, on examples of the objective's shape."""

    def __init__(
        self,
        weights: Weights,
        backend: Backend,
        hyperparameters: Hyperparameters,
        lora: Lora | None,
        seed: int,
        objective: Objective[Any] = NextToken(),  # noqa: B008  # it has no state
        *,
        recompute: bool = False,
        outputs: int = 0,
    ) -> None:
        self.backend, self.objective = backend, objective
        self.model, self.parameters = load_model(weights, backend, lora or "all", seed)
        self.model.body.recompute = recompute
        self.head_parameters: dict[str, Parameter] = {}  # which have a file of their own
        if isinstance(self.model.head, PooledHead) and outputs:
            self.model.head.make(outputs, self.model.body.tokens.width, backend)
            self.head_parameters = self.model.head.parameters
        self._trained = {
            name: each for name, each in (self.parameters | self.head_parameters).items() if not each.is_fixed
        }
        self.optimizer = AdamW(self._trained, backend, hyperparameters.weight_decay, hyperparameters.max_grad_norm)
        self._pass_tokens = pass_tokens(hyperparameters)

    def read_parameters(self, path: Path) -> None:
        """Gives the trained tensors the values that a file holds."""
        read_into(self.parameters, TensorFile(path))

    def backward(self, examples: Sequence[Any], should_stop: Callable[[], object] = lambda: False) -> float:
        """Returns the mean loss of some examples, and leaves its gradient in the parameters."""
        count, total = self.objective.count(examples), 0.0
        for number, group in enumerate(self.passes(examples)):
            if number and should_stop():
                for parameter in self._trained.values():
                    parameter.clear_gradient()
                raise StoppedError
            if number:  # the factors of the last pass's gradients would keep its activations alive
                for parameter in self._trained.values():
                    parameter.multiply_out()
            total += self.summed_loss(group, 1 / count)
        return total / count

    def step(
        self,
        examples: Sequence[Any],
        step: int,
        learning_rate: float,
        should_stop: Callable[[], object] = lambda: False,
    ) -> float:
        """Trains one step, and returns the loss before the update. If it is not finite, nothing is updated.

        Raises StoppedError between two passes, with the weights and the moments as they were before the step.
        """
        loss = self.backward(examples, should_stop)
        if math.isfinite(loss):
            with np.errstate(all="ignore"):
                self.optimizer.update(step, learning_rate)
        return loss

    def summed_loss(self, group: Sequence[Any], gradient_scale: float | None = None) -> float:
        with np.errstate(all="ignore"):  # a run that diverges is reported as such, not by warnings
            return self.objective.summed_loss(self.model, self.backend, group, gradient_scale)

    def token_losses(self, group: Sequence[Any]) -> list[Floats]:
        with np.errstate(all="ignore"):
            return self.objective.token_losses(self.model, self.backend, group)

    def passes(self, examples: Iterable[Any]) -> Iterator[list[Any]]:
        return self.objective.passes(examples, self._pass_tokens)


def stepper_for(spec: RunSpec, task: Task, base: Weights, backend: Backend) -> Stepper:
    """Returns a run's stepper as it is before the first step."""
    h, objective = spec.hyperparameters, type_of(task).objective(task)
    if h.beta and isinstance(objective, PreferenceLoss):
        objective = PreferenceLoss(h.beta)
    outputs = on_encoder(task.name).outputs(task) if task.encoder else 0
    stepper = Stepper(base, backend, h, spec.lora, spec.seed, objective, recompute=spec.recompute, outputs=outputs)
    if spec.adapter_file:
        stepper.read_parameters(spec.adapter_file)
    return stepper
