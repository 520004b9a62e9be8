"""What held-out scores, samples, evaluations and serving ask of a model. Each task chooses its predictor."""

from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, Protocol

from tiletune.engine.data.tokens.question import Asked
from tiletune.engine.evaluation.scores import Prediction
from tiletune.engine.generation.decoder import Serving

QUESTIONS_AT_ONCE = 64
ShouldStop = Callable[[], object]
Finished = dict[int, Prediction]  # by their questions' places


class Predictor(Protocol):
    least_tokens: ClassVar[int] = 0  # that are worth asking at once, if `QUESTIONS_AT_ONCE` would take but a moment

    def predict(self, questions: Sequence[Asked], should_stop: ShouldStop = lambda: False) -> list[Prediction]:
        """Returns the answer to each question, with the loss of the right answer where that is known.

        Raises StoppedError if `should_stop` says so between two passes.
        """

    def answering(self, questions: Sequence[Asked], should_stop: ShouldStop) -> Iterator[Finished]:
        """Yields the answers of `predict` as they are finished, in any order. Meanwhile it may yield empty groups."""
        yield dict(enumerate(self.predict(questions, should_stop)))

    def decoder(self) -> Serving | None:
        """Returns what gives the same answers to requests that join and leave, if the answers are texts."""
