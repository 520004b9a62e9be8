"""The task `label`: to choose one of a closed set of labels."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.data.detection.answers import with_one_answer
from tiletune.engine.data.detection.survey import Survey
from tiletune.engine.data.items import Findings, Item
from tiletune.engine.data.summary import FEW_ROWS, DataSummary
from tiletune.engine.data.tokens.dataset import Dataset, Example, Examples, Split
from tiletune.engine.data.tokens.word_dropout import PromptDropout, TextDropout, WordDropout
from tiletune.engine.evaluation.causal import LabelChooser
from tiletune.engine.evaluation.label_scores import LabelScorer
from tiletune.engine.evaluation.linear_head import Head, fit_head
from tiletune.engine.evaluation.pooled import PooledLabeller
from tiletune.engine.evaluation.predictor import Predictor
from tiletune.engine.generation.labels import LabelTree
from tiletune.engine.models.model import Model
from tiletune.engine.objectives.label import LabelLoss
from tiletune.engine.objectives.pooled import PooledLabelLoss
from tiletune.engine.objectives.protocol import Objective
from tiletune.engine.tasks.base import (
    FEW_ROWS_RATE_FACTOR,
    MANY_ROWS,
    Defaults,
    TaskType,
    Words,
    scored_defaults,
)
from tiletune.engine.tasks.encoder import EncoderTask, Frozen, WithTargets, use_of
from tiletune.engine.text.chat import LABEL_TEMPLATE
from tiletune.engine.text.task import TASK_FILE, Task, reply_tokens
from tiletune.engine.text.tokenizer import Tokenizer

# A label is spelled to its end in this share of its rows, or in about this many if that is more.
_WHOLE_SHARE, _WHOLE_ROWS = 0.4, 24
# An encoder's small file is fine-tuned if it has so many rows, until it has been shown enough.
_ROWS_TO_TUNE, _ENOUGH_ROWS = 500, 3000
_MOST_HEAD_ROWS = 20_000


class _ShortenedLabels(Examples):
    """Ends many rows at the token that tells their label from all others.

    The rest of a label teaches nothing about the text, yet in a file of short texts it can be a quarter of all tokens.
    The other rows teach its spelling, which only a program that decodes freely needs.
    """

    def __init__(self, split: Split, tree: LabelTree, counts: Mapping[str, int]) -> None:
        self._split = split
        self._by_tokens = {
            tokens: (tree.telling_tokens[label], max(_WHOLE_SHARE, _WHOLE_ROWS / max(1, counts[label])))
            for label, tokens in tree.tokens.items()
        }

    def __len__(self) -> int:
        return len(self._split)

    def __getitem__(self, index: int) -> Example:
        example = self._split[index]
        start = example.untrained_opening
        telling_tokens, whole_share = self._by_tokens[tuple(example.targets[start:].tolist())]
        if zlib.crc32(index.to_bytes(8, "little")) < whole_share * 2**32:
            return example
        return Example(example.inputs[: start + telling_tokens], example.targets[: start + telling_tokens])


class LabelTask(TaskType):
    name = "label"
    words = Words(
        "Labels",
        "choose one of {labels} labels",
        f"It answers with one of the labels in `{TASK_FILE}`. Decode it greedily.",
        right="right",
        losses="The training loss is of spelling a label out, and the validation loss only of choosing it.",
    )
    has_one_answer = has_labels = is_calibrated = True
    folds_below = FEW_ROWS
    chat_template = LABEL_TEMPLATE
    scorer, score_name = LabelScorer, "accuracy"
    dropout: ClassVar[type[WordDropout[Any]]] = PromptDropout

    def objective(self, task: Task) -> Objective[Any]:
        return LabelLoss()

    def examples(self, items: Iterator[Item], found: Survey, findings: Findings) -> Iterator[Item]:
        return with_one_answer(items, findings, found.labels)

    def defaults(self, data: DataSummary) -> Defaults:
        rows = data.train.sequences
        defaults = scored_defaults(rows, enough_rows=1400, least_epochs=3 if rows < MANY_ROWS else 2)
        return defaults._replace(word_dropout=0.15 if rows < FEW_ROWS else 0.1 if rows < MANY_ROWS else 0.0)

    def training_examples(self, dataset: Dataset, tokenizer: Tokenizer) -> Examples:
        counts = {entry.label: entry.count for entry in dataset.summary.labels or ()}
        return _ShortenedLabels(dataset.train, LabelTree(tokenizer, dataset.task.labels), counts)

    def predictor(
        self, task: Task, model: Model[Any], backend: Backend, tokenizer: Tokenizer, **sampling: Any
    ) -> Predictor:
        return LabelChooser(model, backend, tokenizer, task.labels)

    def answer_reader(self, task: Task, tokenizer: Tokenizer) -> Callable[[list[int]], str]:
        """No answer equals "", which stands for a label that training never saw."""
        labels = {reply_tokens(tokenizer, label): label for label in reversed(task.labels)}
        return lambda tokens: labels.get(tuple(tokens), "")


class EncoderLabelTask(LabelTask, EncoderTask):
    """An encoder gives each text one vector, and its head gives that a logit for each label."""

    words = LabelTask.words._replace(card="It is an encoder, which gives a text one of its labels.", losses="")
    needs_encoder, least_held_out = False, 0
    dropout, softening = TextDropout, 0.3

    def head_rows(self, data: DataSummary) -> int:
        return _MOST_HEAD_ROWS

    def first_head(self, frozen: Frozen) -> Head:
        """Each label's name counts as one more row of it."""
        task, backend = frozen.task, frozen.backend
        names = [frozen.tokenizer.encode(label.replace("_", " ")) for label in task.labels]
        named = PooledLabeller(frozen.model, backend, task).vectors(names, frozen.should_stop)
        labels = np.array([*(example.label for example in frozen.examples), *range(len(names))], np.int64)
        vectors = np.concatenate([frozen.vectors(), named])
        return fit_head(vectors, labels, len(names), backend, frozen.should_stop, frozen.prior)

    def groups(self, examples: Examples) -> NDArray[np.int64]:
        return np.array([examples[row].label for row in range(len(examples))], np.int64)

    def objective(self, task: Task) -> Objective[Any]:
        return PooledLabelLoss(use_of(task))

    def defaults(self, data: DataSummary) -> Defaults:
        rows = data.train.sequences
        if rows < FEW_ROWS:
            epochs, max_steps = min(4, max(2, round(_ENOUGH_ROWS / rows))), None if rows >= _ROWS_TO_TUNE else 1
            return Defaults(FEW_ROWS_RATE_FACTOR, 16, "linear", 10, lambda _: epochs, 0.1, max_steps, most_scores=1)
        return Defaults(1, 32, "linear", 10, lambda _: 2 if rows < 5 * MANY_ROWS else 1, most_scores=1)

    def training_examples(self, dataset: Dataset, tokenizer: Tokenizer) -> Examples:
        return WithTargets(dataset.train, {label: at for at, label in enumerate(dataset.task.labels)}.__getitem__)

    def predictor(
        self, task: Task, model: Model[Any], backend: Backend, tokenizer: Tokenizer, **sampling: Any
    ) -> PooledLabeller:
        return PooledLabeller(model, backend, task)
