"""The predictors of causal models: one writes its answer, and one chooses it among labels."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.data.tokens.dataset import Example
from tiletune.engine.data.tokens.question import Asked, Passage, Question
from tiletune.engine.errors import NotFiniteOutputError, StoppedError
from tiletune.engine.evaluation.call_scores import has_same_calls
from tiletune.engine.evaluation.predictor import QUESTIONS_AT_ONCE, Finished, Predictor, ShouldStop
from tiletune.engine.evaluation.scores import Prediction, label_prediction
from tiletune.engine.generation.cache import PASS_TOKENS, Cache, CachedModel, token_bytes
from tiletune.engine.generation.decode import Piece, generate
from tiletune.engine.generation.decoder import Decoder, LabelDecoder
from tiletune.engine.generation.labels import LabelTree, distances, label_log_probabilities
from tiletune.engine.generation.sampling import Calling, Sampling
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.kernels.bfloat16 import to_float32
from tiletune.engine.models.model import CausalModel
from tiletune.engine.models.prefixes import PrefixTree
from tiletune.engine.objectives.next_token import NextToken
from tiletune.engine.text.tokenizer import Tokenizer

CACHED_TOKENS, CACHE_BYTES = 2048, 256 << 20  # of the prompts and right answers that are asked together
_BLOCK_TOKENS = 1024  # of a document


def cached_tokens(model: CausalModel) -> int:
    """Returns how many tokens the questions that are asked together may have. A longer one is asked by itself."""
    return min(CACHED_TOKENS, CACHE_BYTES // token_bytes(model))


class _CausalPredictor(Predictor):
    def __init__(self, model: CausalModel, backend: Backend, tokenizer: Tokenizer) -> None:
        self._model, self._tokenizer = CachedModel(model, backend), tokenizer

    def predict(self, questions: Sequence[Asked], should_stop: ShouldStop = lambda: False) -> list[Prediction]:
        finished = dict(chain.from_iterable(each.items() for each in self.answering(questions, should_stop)))
        return [finished[place] for place in range(len(questions))]

    def answering(self, questions: Sequence[Asked], should_stop: ShouldStop) -> Iterator[Finished]:
        asked: dict[int, Question] = {}
        for place, each in enumerate(questions):
            if isinstance(each, Passage):
                yield {place: self._read_document(each.answer, should_stop)}
            elif len(each.prompt):
                asked[place] = each
            else:
                yield {place: Prediction()}
        remaining = iter(asked)
        for group in _groups(list(asked.values()), cached_tokens(self._model.model)):
            places = [next(remaining) for _ in group]
            for finished in self._answer(group, self._model.read([q.prompt for q in group], should_stop), should_stop):
                yield {places[at]: prediction for at, prediction in finished.items()}

    @abstractmethod
    def _answer(
        self, questions: Sequence[Question], caches: Sequence[Cache], should_stop: ShouldStop
    ) -> Iterator[Finished]: ...

    def _read_document(self, tokens: Sequence[int], should_stop: ShouldStop) -> Prediction:
        """Sums the loss of each token but the first, in blocks that each start afresh."""
        model, backend = self._model.model, self._model.backend
        length, total = min(_BLOCK_TOKENS, model.body.context_length), 0.0
        for first in range(0, len(tokens) - 1, length):
            if should_stop():
                raise StoppedError
            block = np.array(tokens[first : first + length + 1], np.int32)
            total += NextToken().summed_loss(model, backend, [Example(block[:-1], block[1:])])
        return Prediction(summed_loss=_finite(total), loss_tokens=max(0, len(tokens) - 1))


class LabelChooser(_CausalPredictor):
    def __init__(self, model: CausalModel, backend: Backend, tokenizer: Tokenizer, labels: Sequence[str]) -> None:
        super().__init__(model, backend, tokenizer)
        self._tree = LabelTree(tokenizer, labels)

    def decoder(self) -> Decoder:
        return LabelDecoder(self._model, self._tokenizer, self._tree)

    def _answer(
        self, questions: Sequence[Question], caches: Sequence[Cache], should_stop: ShouldStop
    ) -> Iterator[Finished]:
        sought = [question.expected for question in questions]
        found = label_log_probabilities(self._model, self._tree, caches, sought=sought, should_stop=should_stop)
        calibration, rows = (
            self._model.model.calibration,
            zip(found, sought, distances(self._model, caches), strict=True),
        )
        yield dict(enumerate(label_prediction(own, label, calibration, distance) for own, label, distance in rows))

    def vectors(self, questions: Sequence[Question], should_stop: ShouldStop) -> Floats:
        """Returns the state from which each prompt's label is chosen."""
        groups = _groups(questions, cached_tokens(self._model.model))
        caches = (cache for group in groups for cache in self._model.read([q.prompt for q in group], should_stop))
        return np.stack([to_float32(cache.states[-1]) for cache in caches])


class ReplyWriter(_CausalPredictor):
    """`is_right` compares the expected reply with the written one. Where there are tools, only the calls count."""

    def __init__(
        self,
        model: CausalModel,
        backend: Backend,
        tokenizer: Tokenizer,
        sampling: Sampling,
        is_right: Callable[[str, str], bool],
    ) -> None:
        super().__init__(model, backend, tokenizer)
        self._sampling, self._is_right = sampling, is_right

    def decoder(self) -> Decoder:
        return Decoder(self._model, self._tokenizer)

    def _answer(
        self, questions: Sequence[Question], caches: Sequence[Cache], should_stop: ShouldStop
    ) -> Iterator[Finished]:
        losses = self._token_losses(questions, caches, should_stop)
        written: list[list[Piece]] = [[] for _ in questions]
        for piece in generate(self._model, self._tokenizer, caches, list(map(self._sampling_for, questions))):
            if should_stop():
                raise StoppedError
            at = piece.prompt
            written[at].append(piece)
            yield {at: self._prediction(questions[at], written[at], losses[at])} if piece.finish_reason else {}

    def _prediction(self, question: Question, pieces: Sequence[Piece], losses: Sequence[float]) -> Prediction:
        text, stopped = "".join(piece.text for piece in pieces), pieces[-1].finish_reason == "stop"
        is_right = partial(has_same_calls, stopped=stopped) if question.tools else self._is_right
        return Prediction(
            predicted=text,
            right=None if question.expected is None else is_right(question.expected, text),
            had_tools=bool(question.tools) or None,
            confidence=math.exp(sum(piece.logprob for piece in pieces)),
            stopped=stopped,
            summed_loss=_finite(sum(losses)),
            loss_tokens=len(losses),
        )

    def _sampling_for(self, question: Question) -> Sampling:
        if not question.tools:
            return self._sampling
        return self._sampling.model_copy(update={"calling": Calling(tools=question.tools, as_text=True)})

    def _token_losses(
        self, questions: Sequence[Question], caches: Sequence[Cache], should_stop: ShouldStop
    ) -> list[list[float]]:
        """Returns the loss of each token of each right answer, as far as it fits in the model's context."""
        cached, context = self._model, self._model.model.body.context_length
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


def _groups(questions: Sequence[Question], most_tokens: int) -> Iterator[list[Question]]:
    """Groups questions, in order, into as many as are asked together. What their prompts start with counts once.

    Beside tools it does not count at all, since their definitions alone may fill a group.
    """
    group: list[Question] = []
    tree, answer_tokens = PrefixTree(), 0
    for question in questions:
        prompt = question.prompt
        shared = len(tree.shared_rows(prompt[:-1]))
        new_tokens, room = len(prompt) - shared + len(question.answer), most_tokens + (shared if question.tools else 0)
        if group and (tree.row_count + answer_tokens + new_tokens > room or len(group) == QUESTIONS_AT_ONCE):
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
