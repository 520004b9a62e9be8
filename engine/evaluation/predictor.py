"""Asks a model questions in batches, and decodes its answers as the generation routes do."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.data.tokens.dataset import Example
from tiletune.engine.data.tokens.question import Question
from tiletune.engine.errors import NotFiniteOutputError, StoppedError
from tiletune.engine.evaluation.scores import Prediction, is_right
from tiletune.engine.generation.cache import PASS_TOKENS, Cache, CachedModel, token_bytes
from tiletune.engine.generation.decode import Piece, generate
from tiletune.engine.generation.labels import LabelTree, label_log_probabilities
from tiletune.engine.generation.sampling import Sampling
from tiletune.engine.models.model import Model
from tiletune.engine.models.prefixes import PrefixTree
from tiletune.engine.objectives.next_token import NextToken
from tiletune.engine.text.task import Task
from tiletune.engine.text.tokenizer import Tokenizer

QUESTIONS_AT_ONCE = 64
CACHED_TOKENS, CACHE_BYTES = 2048, 256 << 20  # of the prompts and right answers that are asked together
LONGEST_ANSWER_TOKENS = 1024
_BLOCK_TOKENS = 1024  # of a document

ShouldStop = Callable[[], object]


def cached_tokens(model: Model) -> int:
    """Returns how many tokens the questions that are asked together may have. A longer one is asked by itself."""
    return min(CACHED_TOKENS, CACHE_BYTES // token_bytes(model))


class Predictor:
    """Gives a model's answer to each question, with the loss of the right answer where that is known."""

    def __init__(
        self, model: Model, backend: Backend, tokenizer: Tokenizer, task: Task, max_tokens: int = LONGEST_ANSWER_TOKENS
    ) -> None:
        self._model, self._tokenizer, self._task = CachedModel(model, backend), tokenizer, task
        self._tree = LabelTree(tokenizer, task.labels) if task.name == "label" else None
        self._sampling = Sampling(max_tokens=max_tokens, temperature=0, logprobs=True, json_schema=task.json_schema)

    def predict(self, questions: Sequence[Question], should_stop: ShouldStop = lambda: False) -> list[Prediction]:
        """Returns a prediction for each question. Raises StoppedError if `should_stop` says so between two passes."""
        if self._task.name == "text":
            return [self._read_document(question.answer, should_stop) for question in questions]
        asked = [question for question in questions if len(question.prompt)]
        groups = _groups(asked, cached_tokens(self._model.model))
        answers = (answer for group in groups for answer in self._answer(group, should_stop))
        return [next(answers) if len(question.prompt) else Prediction() for question in questions]

    def _answer(self, questions: Sequence[Question], should_stop: ShouldStop) -> list[Prediction]:
        caches = self._model.read([question.prompt for question in questions], should_stop)
        if self._tree:
            return self._choose_labels(self._tree, questions, caches, should_stop)
        return self._write_replies(questions, caches, should_stop)

    def _choose_labels(
        self, tree: LabelTree, questions: Sequence[Question], caches: Sequence[Cache], should_stop: ShouldStop
    ) -> list[Prediction]:
        """Takes each prompt's likeliest label. The loss of a label that the model lacks is left to the `Scorer`."""
        sought = [question.expected for question in questions]
        found = label_log_probabilities(self._model, tree, caches, sought=sought, should_stop=should_stop)
        predictions = []
        for expected, log_probabilities in zip(sought, found, strict=True):
            label = next(iter(log_probabilities))
            prediction = Prediction(
                predicted=label,
                right=None if expected is None else is_right(self._task, expected, label),
                confidence=math.exp(log_probabilities[label]),
                summed_loss=-log_probabilities[expected] if expected in log_probabilities else 0.0,
                loss_tokens=int(expected in log_probabilities),
            )
            predictions.append(prediction)
        return predictions

    def _write_replies(
        self, questions: Sequence[Question], caches: Sequence[Cache], should_stop: ShouldStop
    ) -> list[Prediction]:
        losses = self._token_losses(questions, caches, should_stop)
        written: list[list[Piece]] = [[] for _ in questions]
        for piece in generate(self._model, self._tokenizer, caches, self._sampling):
            if should_stop():
                raise StoppedError
            written[piece.prompt].append(piece)
        predictions = []
        for question, pieces, own_losses in zip(questions, written, losses, strict=True):
            text = "".join(piece.text for piece in pieces)
            prediction = Prediction(
                predicted=text,
                right=None if question.expected is None else is_right(self._task, question.expected, text),
                confidence=math.exp(sum(piece.logprob for piece in pieces)),
                stopped=pieces[-1].finish_reason == "stop",
                summed_loss=_finite(sum(own_losses)),
                loss_tokens=len(own_losses),
            )
            predictions.append(prediction)
        return predictions

    def _token_losses(
        self, questions: Sequence[Question], caches: Sequence[Cache], should_stop: ShouldStop
    ) -> list[list[float]]:
        """Returns the loss of each token of each right answer, as far as it fits in the model's context."""
        cached, context = self._model, self._model.model.context_length
        answers = [question.answer[: context - len(question.prompt) + 1] for question in questions]
        longer = [(cache, answer[:-1]) for cache, answer in zip(caches, answers, strict=True) if len(answer) > 1]
        extended = iter(cached.extend([cache for cache, _ in longer], [tokens for _, tokens in longer], should_stop))
        states = []
        for cache, answer in zip(caches, answers, strict=True):
            states.append(cache.states[: len(answer)])  # the prompt's last state, unless there is no answer
            if len(answer) > 1:
                states.append(next(extended).states)
        all_states, targets = np.concatenate(states), np.array([t for answer in answers for t in answer], np.int32)
        losses: list[float] = []
        for first in range(0, len(targets), PASS_TOKENS):
            chunk = slice(first, first + PASS_TOKENS)
            logits = cached.model.head.logits(all_states[chunk], cached.backend)
            losses += cached.backend.ops.cross_entropy(logits, targets[chunk], None, 0).tolist()
        remaining = iter(losses)
        return [[next(remaining) for _ in answer] for answer in answers]

    def _read_document(self, tokens: Sequence[int], should_stop: ShouldStop) -> Prediction:
        """Sums the loss of each token but the first, in blocks that each start afresh."""
        model, backend = self._model.model, self._model.backend
        length, total = min(_BLOCK_TOKENS, model.context_length), 0.0
        for first in range(0, len(tokens) - 1, length):
            if should_stop():
                raise StoppedError
            block = np.array(tokens[first : first + length + 1], np.int32)
            total += NextToken().summed_loss(model, backend, [Example(block[:-1], block[1:])])
        return Prediction(summed_loss=_finite(total), loss_tokens=max(0, len(tokens) - 1))


def _groups(questions: Sequence[Question], most_tokens: int) -> Iterator[list[Question]]:
    """Groups questions, in order, into as many as are asked together. What their prompts start with counts once."""
    group: list[Question] = []
    tree, answer_tokens = PrefixTree(), 0
    for question in questions:
        prompt = question.prompt
        new_tokens = len(prompt) - len(tree.shared_rows(prompt[:-1])) + len(question.answer)
        if group and (tree.row_count + answer_tokens + new_tokens > most_tokens or len(group) == QUESTIONS_AT_ONCE):
            yield group
            group, tree, answer_tokens = [], PrefixTree(), 0
        group.append(question)
        tree.add(prompt, len(prompt) - 1)
        answer_tokens += len(question.answer)
    if group:
        yield group


def _finite(loss: float) -> float:
    if not math.isfinite(loss):
        raise NotFiniteOutputError
    return loss
