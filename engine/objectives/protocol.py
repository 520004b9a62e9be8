"""What the trainer asks of an objective."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.models.model import Model

E = TypeVar("E")  # the shape of its examples


class Objective(Protocol[E]):
    """A loss that is a mean of terms. The terms of a step are summed over its passes, and then divided."""

    def count(self, examples: Sequence[E]) -> int:
        """Returns the number of terms that these examples add to the mean."""

    def passes(self, examples: Iterable[E], most_tokens: int) -> Iterator[list[E]]:
        """Groups examples, in order, into as many as one pass through the model may take."""

    def summed_loss(
        self, model: Model[Any], backend: Backend, examples: Sequence[E], gradient_scale: float | None = None
    ) -> float:
        """Makes one pass, and returns the sum of its terms. With a scale, it adds that times their gradient."""

    def token_losses(self, model: Model[Any], backend: Backend, examples: Sequence[E]) -> list[Floats]:
        """Makes one pass, and returns for each example the loss of each of its trained tokens."""
