"""The task `spans`: to mark the stretches of a text that are of some kinds, such as names and dates.

Each token has a class: 0 outside any span, and for the kind k, 2k + 1 at a span's beginning and 2k + 2 inside it. A
word takes its first token's. The calibration's `fitted` counts the held-out spans that a redaction missed, and all.
"""

import json
import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.data.detection.answers import respelled, warn_of_unknown
from tiletune.engine.data.detection.survey import Survey
from tiletune.engine.data.items import Findings, Item, Where
from tiletune.engine.data.rows.labels import speller
from tiletune.engine.data.summary import DataSummary, Segment
from tiletune.engine.data.tokens.dataset import Dataset, Examples, Labelled, Split
from tiletune.engine.data.tokens.question import Question
from tiletune.engine.data.tokens.trimming import Trimmer
from tiletune.engine.data.tokens.whole_texts import TextTokenizing
from tiletune.engine.errors import SettingError
from tiletune.engine.evaluation.calibrating import calibrated
from tiletune.engine.evaluation.linear_head import Head, fit_head
from tiletune.engine.evaluation.pooled import EncoderPredictor
from tiletune.engine.evaluation.predictor import ShouldStop
from tiletune.engine.evaluation.scores import LabelScore, Prediction, Report
from tiletune.engine.evaluation.set_scores import Members, SetScorer
from tiletune.engine.kernels.arrays import Floats, Ints
from tiletune.engine.models.calibration import Calibration
from tiletune.engine.models.model import Model, PooledModel
from tiletune.engine.objectives.protocol import Objective
from tiletune.engine.objectives.token_tags import TokenLoss, token_vectors
from tiletune.engine.tasks.base import SPARSE_RATE_FACTOR, Defaults, Words
from tiletune.engine.tasks.encoder import EncoderTask, Frozen, encoder_defaults, use_of
from tiletune.engine.text.answers import Span, spans_answer, spans_in
from tiletune.engine.text.chat import Message
from tiletune.engine.text.counts import counted
from tiletune.engine.text.encoder_tokenizer import EncoderTokenizer
from tiletune.engine.text.task import Task, text_of
from tiletune.engine.text.tokenizer import Tokenizer
from tiletune.engine.text.words import Words as TextWords

HIDING_FROM = 0.03  # a redaction hides each word that is in a span with this probability
_HEAD_TOKENS = 16_000


def class_names(task: Task) -> list[str]:
    return ["O", *(f"{mark}-{kind}" for kind in task.labels for mark in "BI")]


def redaction_note(task: Task | None, calibration: Calibration | None) -> str:
    """Says how much a model's redaction leaves. Refuses a model that marks no spans."""
    if not task or task.name != "spans":
        raise SettingError("Only a model of the task 'spans' can redact. Leave redact out.", param="redact")
    if not calibration or calibration.fitted is None or not calibration.fitted[1]:
        return "The redaction has not been measured, since no span was held out. Check it before you share the text."
    missed, spans = map(int, calibration.fitted)
    share = f"{missed:,} of {counted(spans, 'span')} ({missed / spans:.1%}, measured)"
    return f"On held-out rows, the redaction missed {share}. Check it before you share the text."


def _spelled(answer: str, kinds: tuple[str, ...]) -> str:
    """Returns an answer with each kind spelled as it is among `kinds`."""
    spell = speller(kinds)
    spans = {(each["start"], each["end"], spell(each["label"])): each for each in json.loads(answer)}
    return json.dumps([spans[key] | {"label": key[2]} for key in sorted(spans)], ensure_ascii=False)


def _words(tokenizer: Tokenizer, text: str) -> TextWords:
    assert isinstance(tokenizer, EncoderTokenizer)
    return tokenizer.words(text)


class _Placed:
    """Puts a row's spans on its words. One that cuts a word takes all of it. Of two that overlap, the longer stays."""

    def __init__(self, words: TextWords, answer: str) -> None:
        self._words, self.overlapping, self.misaligned = words, 0, 0
        self.spans: list[tuple[range, str]] = []  # each with the numbers of its words
        taken: set[int] = set()
        for start, end, kind in sorted(spans_in(answer), key=lambda span: span.start - span.end):
            own = range(bisect_right(words.ends, start), bisect_left(words.starts, end))
            if not taken.isdisjoint(own):
                self.overlapping += 1
                continue
            self.misaligned += not own or (words.starts[own[0]], words.ends[own[-1]]) != (start, end)
            if own:
                taken.update(own)
                self.spans.append((own, kind))

    def classes(self, kinds: Sequence[str]) -> Ints:
        """Returns each token's class. A span of a kind that the model lacks has none."""
        classes, bounds = np.zeros(len(self._words.tokens), np.int32), [*self._words.firsts, len(self._words.tokens)]
        for own, kind in self.spans:
            if kind in kinds:
                classes[bounds[own.start] : bounds[own.stop]] = 2 * kinds.index(kind) + 2
                classes[bounds[own.start]] -= 1
        return classes


class _SpanTokenizing(TextTokenizing):
    def __init__(self, tokenizer: Tokenizer, trimmer: Trimmer, findings: Findings) -> None:
        super().__init__(tokenizer, trimmer, findings)
        self._faults: dict[str, tuple[int, Where]] = {}  # each with its count, and its first row

    def _tokens(self, prompt: list[Message], answer: str, where: Where) -> list[int]:
        placed = _Placed(words := _words(self._tokenizer, text_of(prompt)), answer)
        counts = {
            "spans that overlap a longer one are not trained, since a word is in only one": placed.overlapping,
            "spans that start or end inside a word are misaligned, and are trained as its whole": placed.misaligned,
        }
        for fault, count in counts.items():
            if count:
                earlier, first = self._faults.get(fault, (0, where))
                self._faults[fault] = earlier + count, first
        return words.tokens

    def report(self, file: Where) -> None:
        for fault, (count, first) in self._faults.items():
            self._findings.warn(file, f"{fault}: {counted(count, 'span')}, the first in {first}. Check the offsets.")

    def _segments(self, text: str, answer: str) -> Iterator[Segment]:
        at = 0
        for start, end, kind in spans_in(answer):
            if at <= start and end <= len(text):
                yield Segment(text=text[at:start], trained=False)
                yield Segment(text=f"{text[start:end]} [{kind}]", trained=True)
                at = end
        yield Segment(text=text[at:], trained=False)


class _Examples(Examples):
    def __init__(self, split: Split, kinds: Sequence[str], tokenizer: Tokenizer) -> None:
        self._rows, self._kinds, self._tokenizer = list(split.rows()), kinds, tokenizer

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Labelled:
        words = _words(self._tokenizer, self._rows[index].text)
        return Labelled(np.array(words.tokens, np.int32), _Placed(words, self._rows[index].label).classes(self._kinds))


class _Marker(EncoderPredictor):
    def __init__(self, model: PooledModel, backend: Backend, task: Task, tokenizer: Tokenizer) -> None:
        super().__init__(model, backend, task, count := len(class_names(task)))
        self._tokenizer, classes = tokenizer, np.arange(count)
        is_inside, kinds = (classes > 0) & (classes % 2 == 0), (classes + 1) // 2
        self._may_follow = ~is_inside | (kinds[:, None] == kinds)  # by the class before, and then the class itself

    def _answer(self, questions: Sequence[Question], should_stop: ShouldStop) -> list[Prediction]:
        texts = [_words(self._tokenizer, question.text) for question in questions]
        passes = token_vectors(self.model.body, self.backend, [text.tokens for text in texts], self.use, should_stop)
        logs = np.concatenate([self._outputs(vectors).copy() for vectors in passes])
        logs -= np.logaddexp.reduce(logs, axis=1, keepdims=True)
        each = np.split(logs, np.cumsum([len(text.tokens) for text in texts])[:-1])
        return list(map(self._prediction, questions, texts, each))

    def _prediction(self, question: Question, words: TextWords, token_logs: Floats) -> Prediction:
        logs, calibration = token_logs[words.firsts], self.model.calibration
        path = self._likeliest(logs)
        spans, confidence = self._spans(path, words), math.exp(logs[np.arange(len(path)), path].sum())
        # A word that may be in a span is hidden as its likeliest kind, together with such words before it.
        doubtful = np.where(logs[:, 0] < math.log(1 - HIDING_FROM), logs[:, 1:].argmax(axis=1) // 2 * 2 + 2, 0)
        own = Prediction(
            predicted=spans_answer(spans, question.text),
            confidence=calibration.confidence(confidence, 0) if calibration else confidence,
            hidden=tuple(self._spans(np.where(path, path, doubtful), words)),
        )
        if question.expected is None:
            return own
        classes = _Placed(words, question.expected).classes(self.task.labels)
        changes = {
            "right": spans == spans_in(question.expected),
            "summed_loss": float(-token_logs[np.arange(len(classes)), classes].sum()),
            "loss_tokens": len(classes),
        }
        return own.model_copy(update=changes)

    def _likeliest(self, logs: Floats) -> NDArray[np.intp]:
        """Returns the likeliest classes in which each span has its beginning (Viterbi, 1967)."""
        path = logs.argmax(axis=1)
        if self._may_follow[np.append(0, path)[:-1], path].all():
            return np.asarray(path)
        penalties = np.where(self._may_follow, 0, -np.inf)
        best, before = penalties[0] + logs[0], []
        for row in logs[1:]:
            through = best[:, None] + penalties
            before.append(through.argmax(axis=0))
            best = through.max(axis=0) + row
        path[-1] = best.argmax()
        for at in reversed(range(len(before))):
            path[at] = before[at][path[at + 1]]
        return np.asarray(path)

    def _spans(self, path: NDArray[np.intp], words: TextWords) -> list[Span]:
        spans: list[Span] = []
        for at in np.flatnonzero(path).tolist():
            if at and path[at] % 2 == 0 and (path[at - 1] + 1) // 2 == path[at] // 2:
                spans[-1] = spans[-1]._replace(end=words.ends[at])
            else:
                spans.append(Span(words.starts[at], words.ends[at], self.task.labels[(path[at] - 1) // 2]))
        return spans


def _missed(expected: str, prediction: Prediction) -> int:
    """Counts the right spans of which a redaction leaves a letter or a digit."""
    hidden = {at for span in prediction.hidden or () for at in range(span.start, span.end)}
    return sum(
        any(sign.isalnum() and at not in hidden for at, sign in enumerate(span["text"], span["start"]))
        for span in json.loads(expected)
    )


class _SpanScorer(SetScorer):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._missed = 0

    def members(self, answer: str) -> Members:
        return {(kind, start, end) for start, end, kind in spans_in(answer)}

    def _add_details(self, expected: str, prediction: Prediction) -> None:
        super()._add_details(expected, prediction)
        self._missed += _missed(expected, prediction)

    def _scores(self, f1: float, labels: Sequence[LabelScore]) -> dict[str, float]:
        hits, given, have = self._hits.total(), self._given.total(), self._have.total()
        return {"span_f1": f1, "precision": hits / given if given else f1, "recall": hits / have if have else f1}

    def _report(self, share: float, interval: tuple[float, float], loss: float) -> Report:
        missed = self._missed / self._have.total() if self._have else None
        return super()._report(share, interval, loss).model_copy(update={"redaction_missed": missed})


class SpansTask(EncoderTask):
    name = "spans"
    words = Words("Spans", "mark spans of {labels} kinds", "It is an encoder, which marks stretches of a text.")
    scorer, score_name = _SpanScorer, "span_f1"
    is_calibrated = is_verbatim = True
    tokenizing, softening = _SpanTokenizing, 0.5

    def examples(self, items: Iterator[Item], found: Survey, findings: Findings) -> Iterator[Item]:
        return respelled(items, findings, lambda answer: _spelled(answer, found.labels))

    def expected(self, task: Task, answer: str, where: Where, findings: Findings) -> str | None:
        answer = _spelled(answer, task.labels)
        warn_of_unknown(self.names_in(answer), task.labels, "kinds of span", where, findings)
        return answer

    def names_in(self, answer: str) -> Iterable[str]:
        return (span.label for span in spans_in(answer))

    def completed(self, task: Task, answers: Iterator[str], file: Where) -> Task:
        if not any(map(spans_in, answers)):
            raise file.error("none of the rows that are trained has a span. Add rows that have some.")
        return task

    def value_of(self, answer: str) -> Any:
        return json.loads(answer)

    def outputs(self, task: Task) -> int:
        return len(class_names(task))

    def objective(self, task: Task) -> Objective[Any]:
        return TokenLoss(use_of(task))

    def defaults(self, data: DataSummary) -> Defaults:
        size = 16 if data.train.sequences < 2000 else 32
        return encoder_defaults(data, rate_factor=SPARSE_RATE_FACTOR, batch_size=size, enough_rows=6000, epochs=(2, 10))

    def training_examples(self, dataset: Dataset, tokenizer: Tokenizer) -> Examples:
        return _Examples(dataset.train, dataset.task.labels, tokenizer)

    def head_rows(self, data: DataSummary) -> int:
        return math.ceil(_HEAD_TOKENS * data.train.sequences / data.train.tokens)

    def first_head(self, frozen: Frozen) -> Head:
        examples = [Labelled(inputs[:_HEAD_TOKENS], classes[:_HEAD_TOKENS]) for inputs, classes in frozen.examples]
        texts, use = [example.inputs for example in examples], use_of(frozen.task)
        vectors = np.concatenate(list(token_vectors(frozen.model.body, frozen.backend, texts, use, frozen.should_stop)))
        classes = np.concatenate([example.label for example in examples], dtype=np.int64)
        return fit_head(vectors, classes, self.outputs(frozen.task), frozen.backend, frozen.should_stop)

    def predictor(
        self, task: Task, model: Model[Any], backend: Backend, tokenizer: Tokenizer, **sampling: Any
    ) -> EncoderPredictor:
        return _Marker(model, backend, task, tokenizer)

    def calibrated(
        self, task: Task, centres: Calibration, expected: Sequence[str | None], raw: Sequence[Prediction]
    ) -> tuple[Calibration, list[Prediction]]:
        answers = [answer or "[]" for answer in expected]
        counts = sum(map(_missed, answers, raw)), sum(len(spans_in(answer)) for answer in answers)
        return calibrated(replace(centres, fitted=np.array(counts, np.float32)), raw)
