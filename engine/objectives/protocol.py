"""What the trainer asks of an objective."""

from collections.abc import Sequence
from typing import Protocol

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.data.tokens.dataset import Example
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.models.model import Model


class Objective(Protocol):
    """A loss that is a mean of terms. The terms of a step are summed over its passes, and then divided."""

    def count(self, examples: Sequence[Example]) -> int:
        """Returns the number of terms that these examples add to the mean."""

    def summed_loss(
        self, model: Model, backend: Backend, examples: Sequence[Example], gradient_scale: float | None = None
    ) -> float:
        """Makes one pass, and returns the sum of its terms. With a scale, it adds that times their gradient."""

    def token_losses(self, model: Model, backend: Backend, examples: Sequence[Example]) -> list[Floats]:
        """Makes one pass, and returns for each example the loss of each of its trained tokens."""
