"""The task `label`: to choose one of a closed set of labels."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from statistics import fmean
from typing import Any

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.data.detection.answers import with_one_answer
from tiletune.engine.data.detection.survey import Survey
from tiletune.engine.data.items import Findings, Item
from tiletune.engine.data.summary import DataSummary
from tiletune.engine.data.tokens.dataset import Dataset, Example, Examples, Split
from tiletune.engine.evaluation.causal import LabelChooser
from tiletune.engine.evaluation.predictor import Predictor
from tiletune.engine.evaluation.scores import (
    MOST_NAMES,
    OTHER,
    UNKNOWN_LABEL_LOSS,
    Confusion,
    LabelScore,
    Prediction,
    Report,
    Scorer,
)
from tiletune.engine.generation.labels import LabelTree
from tiletune.engine.models.model import Model
from tiletune.engine.objectives.label import LabelLoss
from tiletune.engine.tasks.base import FEW_ROWS, MANY_ROWS, Defaults, TaskType, Words, scored_defaults
from tiletune.engine.text.chat import LABEL_TEMPLATE
from tiletune.engine.text.task import TASK_FILE, Task, reply_tokens
from tiletune.engine.text.tokenizer import Tokenizer

# A label is spelled to its end in this share of its rows, or in about this many if that is more.
_WHOLE_SHARE, _WHOLE_ROWS = 0.4, 24
_CONFUSIONS_LISTED = 20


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


class _LabelScorer(Scorer):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._labels = set(task.labels)
        self._pairs: Counter[tuple[str, str]] = Counter()  # the expected label and the predicted one

    def _add_details(self, expected: str, prediction: Prediction) -> None:
        if not prediction.loss_tokens:
            self.summed_loss += UNKNOWN_LABEL_LOSS
            self.loss_tokens += 1
        if len(self._labels) < len(self.task.labels) + MOST_NAMES:
            self._labels.add(expected)
        self._pairs[expected if expected in self._labels else OTHER, prediction.predicted] += 1

    def _report(self, share: float, interval: tuple[float, float], loss: float) -> Report:
        have: Counter[str] = Counter()
        given: Counter[str] = Counter()
        for (expected, predicted), count in self._pairs.items():
            have[expected] += count
            given[predicted] += count
        hits = {label: self._pairs[label, label] for label in sorted(have | given)}
        labels = [
            LabelScore(
                label=label,
                rows=have[label],
                given=given[label],
                precision=right / max(1, given[label]),
                recall=right / max(1, have[label]),
                known=label in self.task.labels,
            )
            for label, right in hits.items()
        ]
        confusions = [
            Confusion(expected=expected, predicted=predicted, rows=count)
            for (expected, predicted), count in self._pairs.most_common()
            if expected != predicted
        ]
        macro_f1 = fmean(2 * right / (have[label] + given[label]) for label, right in hits.items())
        return Report(
            rows=self.rows,
            scores={"accuracy": share, "macro_f1": macro_f1, "loss": loss},
            interval=interval,
            majority_score=have[self.task.labels[0]] / self.rows,
            labels=tuple(labels),
            confusions=tuple(confusions[:_CONFUSIONS_LISTED]),
        )


class LabelTask(TaskType):
    name = "label"
    words = Words(
        "Labels",
        "choose one of {labels} labels",
        f"It answers with one of the labels in `{TASK_FILE}`. Decode it greedily.",
        right="right",
        losses="The training loss is of spelling a label out, and the validation loss only of choosing it.",
    )
    has_one_answer = has_labels = True
    chat_template = LABEL_TEMPLATE
    scorer, score_name = _LabelScorer, "accuracy"
    objective = LabelLoss()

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
