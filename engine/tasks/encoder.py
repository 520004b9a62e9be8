"""What the tasks of encoders share. A run's first step fits the head to the frozen encoder, and is a model already."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.data.detection.answers import with_one_answer
from tiletune.engine.data.detection.survey import Survey
from tiletune.engine.data.items import Findings, Item
from tiletune.engine.data.summary import DataSummary
from tiletune.engine.data.tokens.dataset import Examples, Labelled, Split
from tiletune.engine.data.tokens.tokenizing import Tokenizing
from tiletune.engine.data.tokens.whole_texts import TextTokenizing, Untrimmed
from tiletune.engine.evaluation.linear_head import Head
from tiletune.engine.evaluation.pooled import EncoderPredictor
from tiletune.engine.evaluation.predictor import ShouldStop
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.models.model import Model, PooledModel
from tiletune.engine.tasks.base import Defaults, TaskType
from tiletune.engine.text.task import EncoderUse, Task
from tiletune.engine.text.tokenizer import Tokenizer

_STEP_TOKENS = 1024  # at most, by default, so that a file of long texts still makes many steps


class Frozen(NamedTuple):
    """Holds an encoder before its first step, and the examples that its head is to be fitted to."""

    task: Task
    tokenizer: Tokenizer
    model: PooledModel
    backend: Backend
    examples: Sequence[Labelled]
    vectors: Callable[[], Floats]  # of those examples' texts
    prior: tuple[Floats, Floats] | None  # a tuned base's head
    should_stop: ShouldStop


class EncoderTask(TaskType, ABC):
    has_one_answer = needs_encoder = True
    least_held_out = 60
    tokenizing: ClassVar[type[Tokenizing]] = TextTokenizing
    trimmer = Untrimmed
    # The head is made less sure before fine-tuning, or the rows that it has fitted would teach nothing.
    softening: ClassVar[float] = 1.0

    def examples(self, items: Iterator[Item], found: Survey, findings: Findings) -> Iterator[Item]:
        return with_one_answer(items, findings)

    def outputs(self, task: Task) -> int:
        """Counts the outputs of the head."""
        return len(task.labels)

    def head_rows(self, data: DataSummary) -> int:
        """Returns the most rows that the first step takes."""
        return 2000

    @abstractmethod
    def first_head(self, frozen: Frozen) -> Head: ...

    def groups(self, examples: Examples) -> NDArray[np.int64] | None:
        """Numbers the examples by the kind of text that each is, if confidence is to fall far from all kinds."""
        return None

    @abstractmethod
    def predictor(
        self, task: Task, model: Model[Any], backend: Backend, tokenizer: Tokenizer, **sampling: Any
    ) -> EncoderPredictor: ...


class WithTargets(Examples):
    """Gives each stored text what `target_of` makes of its answer."""

    def __init__(self, split: Split, target_of: Callable[[str], Any]) -> None:
        self._split, self.targets = split, [target_of(row.label) for row in split.rows()]

    def __len__(self) -> int:
        return len(self._split)

    def __getitem__(self, index: int) -> Labelled:
        return Labelled(self._split[index].inputs, self.targets[index])


def use_of(task: Task) -> EncoderUse:
    assert task.encoder
    return task.encoder


def encoder_defaults(
    data: DataSummary, *, rate_factor: float, batch_size: int, enough_rows: int, epochs: tuple[int, int]
) -> Defaults:
    """Returns the defaults of a task that is learnt from `enough_rows` over all epochs, within the least and most."""
    rows, (least, most) = data.train.sequences, epochs
    count = min(most, max(least if rows < 10 * enough_rows else 1, round(enough_rows / rows)))
    batch_size = max(2, min(batch_size, _STEP_TOKENS * rows // data.train.tokens))
    return Defaults(rate_factor, batch_size, "linear", 10, lambda _: count, most_scores=1)
