"""The task `search`: to give a query and the passage that answers it vectors that lie near each other.

It has no head. Its first step changes nothing, so the base is the model that the later steps have to beat.
"""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.data.detection.answers import with_one_answer
from tiletune.engine.data.detection.survey import Survey
from tiletune.engine.data.formats.values import comparable
from tiletune.engine.data.items import Conversation, Findings, Item, Where
from tiletune.engine.data.summary import DataSummary
from tiletune.engine.data.tokens.dataset import Dataset, Examples, Labelled, Split
from tiletune.engine.data.tokens.question import Question
from tiletune.engine.data.tokens.whole_texts import TextTokenizing
from tiletune.engine.errors import NotFiniteOutputError, SettingError
from tiletune.engine.evaluation.linear_head import Head
from tiletune.engine.evaluation.pooled import EncoderPredictor
from tiletune.engine.evaluation.predictor import ShouldStop
from tiletune.engine.evaluation.scores import UNKNOWN_LABEL_LOSS, Found, Prediction, Report, Scorer
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.models.model import Model, PooledModel
from tiletune.engine.objectives.contrastive import SHARPNESS, ContrastiveLoss, Pair, unit
from tiletune.engine.objectives.pooled import Texts, text_sums
from tiletune.engine.objectives.protocol import Objective
from tiletune.engine.tasks.base import Defaults, Words
from tiletune.engine.tasks.encoder import EncoderTask, Frozen, encoder_defaults, use_of
from tiletune.engine.text.chat import Message
from tiletune.engine.text.task import EncoderUse, Task
from tiletune.engine.text.tokenizer import Tokenizer

BEST_PASSAGES = 5
_FIRST_ROWS = 16  # whose loss the first step shows


def embeddings(
    model: PooledModel, backend: Backend, use: EncoderUse, texts: Texts, should_stop: ShouldStop = lambda: False
) -> Floats:
    """Returns each text's vector of unit length."""
    vectors = unit(text_sums(model.body, backend, texts, use, should_stop))
    if not np.isfinite(vectors).all():
        raise NotFiniteOutputError
    return vectors


def _tokens(tokenizer: Tokenizer, text: str) -> list[int]:
    return tokenizer.encode_prompt([Message("user", text)])


class _PairTokenizing(TextTokenizing):
    def _tokens(self, prompt: list[Message], answer: str, where: Where) -> list[int]:
        return [*super()._tokens(prompt, answer, where), *_tokens(self._tokenizer, answer)]


class _Pairs(Examples):
    def __init__(self, split: Split, tokenizer: Tokenizer) -> None:
        numbers: dict[str, int] = {}
        answers: defaultdict[int, set[int]] = defaultdict(set)  # by a query's likeness
        rows = []
        for passage, query, likeness in split.rows():
            answers[likeness].add(number := numbers.setdefault(comparable(passage), len(numbers)))
            rows.append((len(_tokens(tokenizer, query)), number, likeness))
        self._split = split
        self._pairs = [Pair(tokens, number, frozenset(answers[likeness])) for tokens, number, likeness in rows]

    def __len__(self) -> int:
        return len(self._pairs)

    def __getitem__(self, index: int) -> Labelled:
        return Labelled(self._split[index].inputs, self._pairs[index])


class Searcher(EncoderPredictor):
    """Ranks the passages that it has been given. Those that differ only in case or spacing are one."""

    def __init__(self, model: PooledModel, backend: Backend, task: Task, tokenizer: Tokenizer) -> None:
        super().__init__(model, backend, task, 0)
        self._tokenizer, self._given = tokenizer, 0
        self._numbers: dict[str, int] = {}
        self._passages: list[tuple[int, str]] = []  # each with its place among those that were given
        self._vectors: list[Floats] = []
        self._answers: defaultdict[str, set[str]] = defaultdict(set)

    def add_passages(self, passages: Iterable[str], should_stop: ShouldStop = lambda: False) -> None:
        known = len(self._passages)
        for passage in passages:
            if passage.strip() and self._numbers.setdefault(comparable(passage), len(self._passages)) == len(
                self._passages
            ):
                self._passages.append((self._given, passage))
            self._given += 1
        for first in range(known, len(self._passages), 1024):
            self._vectors.append(
                self._embedded([text for _, text in self._passages[first : first + 1024]], should_stop)
            )

    def add_answers(self, pairs: Iterable[tuple[str, str]]) -> None:
        """Notes each query's passages. Where it has several, the one that ranks highest counts."""
        for query, passage in pairs:
            self._answers[comparable(query)].add(comparable(passage))

    def _embedded(self, texts: Sequence[str], should_stop: ShouldStop) -> Floats:
        tokens = [_tokens(self._tokenizer, text) for text in texts]
        return embeddings(self.model, self.backend, self.use, tokens, should_stop)

    def _answer(self, questions: Sequence[Question], should_stop: ShouldStop) -> list[Prediction]:
        if not self._passages:
            cure = "Give a file that has a passage beside each query, or give passages (--passages)."
            raise SettingError(f"There are no passages to search. {cure}", param="passages")
        if len(self._vectors) > 1:
            self._vectors = [np.concatenate(self._vectors)]
        queries = self._embedded([question.text for question in questions], should_stop)
        return [self._ranked(each, self._vectors[0] @ query) for each, query in zip(questions, queries, strict=True)]

    def _ranked(self, question: Question, cosines: Floats) -> Prediction:
        near = np.flatnonzero(cosines >= np.partition(cosines, kth := -min(BEST_PASSAGES, len(cosines)))[kth])
        best = near[np.argsort(-cosines[near], kind="stable")][:BEST_PASSAGES].tolist()
        found = [
            Found(index=self._passages[at][0], text=self._passages[at][1], similarity=float(cosines[at])) for at in best
        ]
        own = Prediction(predicted=found[0].text, passages=tuple(found))
        if question.expected is None:
            return own
        rank, loss = None, UNKNOWN_LABEL_LOSS
        answers = comparable(question.expected), *self._answers.get(comparable(question.text), ())
        if right := [self._numbers[each] for each in answers if each in self._numbers]:
            leads = np.delete(cosines, right) - cosines[right].max()  # of the other passages
            rank = 1 + int(np.count_nonzero(leads >= 0))
            loss = math.log1p(np.exp(SHARPNESS * leads, dtype=np.float64).sum())
        return own.model_copy(update={"right": rank == 1, "rank": rank, "summed_loss": loss, "loss_tokens": 1})


class _SearchScorer(Scorer):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._near, self._reciprocals = 0, 0.0

    def _add_details(self, expected: str, prediction: Prediction) -> None:
        if prediction.rank:
            self._near += prediction.rank <= 5
            self._reciprocals += 1 / prediction.rank

    def _report(self, share: float, interval: tuple[float, float], loss: float) -> Report:
        scores = {"recall_at_1": share, "recall_at_5": self._near / self.rows, "mrr": self._reciprocals / self.rows}
        return Report(rows=self.rows, scores=scores | {"loss": loss}, interval=interval)


class SearchTask(EncoderTask):
    name = "search"
    words = Words(
        "Search",
        "find the passage that answers a query",
        "It is an encoder, which gives a query and its passage vectors that lie near each other.",
        right="found first",
        losses="The training loss is among a step's passages, and the validation loss among many more.",
    )
    scorer, score_name = _SearchScorer, "recall_at_1"
    has_passages = True
    tokenizing = _PairTokenizing

    def examples(self, items: Iterator[Item], found: Survey, findings: Findings) -> Iterator[Item]:
        """A row that lists several passages gives a pair for each."""
        for where, (*query, answer) in with_one_answer(items, findings):
            for passage in json.loads(answer.content):
                yield Conversation(where, [*query, Message("assistant", passage)])

    def expected(self, task: Task, answer: str, where: Where, findings: Findings) -> str | None:
        """The first passage stands for all that a row lists."""
        return str(json.loads(answer)[0])

    def completed(self, task: Task, answers: Iterator[str], file: Where) -> Task:
        first = comparable(next(answers))
        if all(comparable(answer) == first for answer in answers):
            raise file.error("the rows that are trained all have one passage, so there is nothing to find. Add others.")
        return task

    def outputs(self, task: Task) -> int:
        return 0

    def objective(self, task: Task) -> Objective[Any]:
        return ContrastiveLoss(use_of(task))

    def defaults(self, data: DataSummary) -> Defaults:
        own = encoder_defaults(data, rate_factor=1, batch_size=32, enough_rows=1000, epochs=(1, 5))
        return own._replace(batch_size=32 if data.train.sequences >= 200 else 16)  # which is also its negatives

    def training_examples(self, dataset: Dataset, tokenizer: Tokenizer) -> Examples:
        return _Pairs(dataset.train, tokenizer)

    def head_rows(self, data: DataSummary) -> int:
        return _FIRST_ROWS

    def first_head(self, frozen: Frozen) -> Head:
        loss = self.objective(frozen.task).summed_loss(frozen.model, frozen.backend, frozen.examples)
        return Head(np.zeros(0, np.float32), np.zeros(0, np.float32), loss / len(frozen.examples))

    def predictor(
        self, task: Task, model: Model[Any], backend: Backend, tokenizer: Tokenizer, **sampling: Any
    ) -> Searcher:
        return Searcher(model, backend, task, tokenizer)
