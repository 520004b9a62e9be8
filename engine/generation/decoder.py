"""Continuous batching: one model's passes, shared by requests that join and leave between steps."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import log
from typing import Protocol

from tiletune.engine.errors import EngineError, SettingError
from tiletune.engine.generation.cache import PASS_TOKENS, Cache, CachedModel, token_bytes
from tiletune.engine.generation.decode import Piece, Writer, catch_up, check_room, or_start
from tiletune.engine.generation.labels import LabelTree, label_probabilities
from tiletune.engine.generation.sampling import Sampling
from tiletune.engine.record import Record
from tiletune.engine.text.tokenizer import Tokenizer

_RESERVED_TOKENS = 256  # a text starts only if there is room for this many of its tokens, or for all of them


class Bounds(Record):
    """Says how much a decoder does at once. What is past a bound waits."""

    texts: int = 64
    texts_of_a_request: int = 32  # so that one request leaves room for others
    cached_tokens: int = 16_384  # beside those of the longest text, which always goes on
    cache_bytes: int = 768 << 20  # which those tokens may take
    prompt_tokens_of_a_step: int = 1024


@dataclass(frozen=True, eq=False)
class Request:
    """Asks for `choices` texts after each prompt."""

    prompts: Sequence[Sequence[int]]
    sampling: Sampling
    choices: int = 1


@dataclass(eq=False)
class _Prompt:
    """Holds a prompt and as much of it as has been read, for all of its texts."""

    index: int
    tokens: Sequence[int]
    cache: Cache | None = None

    @property
    def next_chunk(self) -> tuple[int, ...]:
        start = len(self.cache) if self.cache else 0
        return tuple(self.tokens[start : start + PASS_TOKENS])


@dataclass(eq=False)
class _Text:
    """Stands for one choice after one prompt. It has a writer once its prompt has been read."""

    request: Request
    prompt: _Prompt
    choice: int
    wanted_tokens: int  # for which there must be room before it starts
    writer: Writer | None = None

    @property
    def written_tokens(self) -> int:
        return self.writer.tokens if self.writer else 0

    @property
    def reserved_tokens(self) -> int:
        return max(self.wanted_tokens, self.written_tokens)


Outcomes = dict[Request, list[Piece] | EngineError]


class Serving(Protocol):
    """Answers requests that join and leave between its steps. `Decoder` explains the methods."""

    def add(self, request: Request) -> None: ...

    def remove(self, request: Request) -> None: ...

    def step(self) -> Outcomes: ...


class Decoder(Serving):
    """Decodes the texts of many requests together. No text depends on which others share its steps."""

    _answer_tokens = 1  # the least room that a prompt must leave
    _reserved_tokens = _RESERVED_TOKENS

    def __init__(self, model: CachedModel, tokenizer: Tokenizer, bounds: Bounds | None = None) -> None:
        self._model, self._tokenizer, self._bounds = model, tokenizer, bounds or Bounds()
        self._cached_tokens = min(self._bounds.cached_tokens, self._bounds.cache_bytes // token_bytes(model.model))
        self._waiting: dict[Request, list[_Text]] = {}
        self._running: list[_Text] = []  # the oldest first

    def add(self, request: Request) -> None:
        """Queues a request, or refuses all of it."""
        check_room(max(map(len, request.prompts)), self._model.model.body.context_length, self._answer_tokens)
        size = self._tokenizer.vocab_size
        if unknown := [token for token in request.sampling.logit_bias if not 0 <= token < size]:
            message = f"`logit_bias` names the token {unknown[0]}, but this model's ids run from 0 to {size - 1}."
            raise SettingError(message, param="logit_bias")
        prompts = [_Prompt(index, or_start(self._tokenizer, tokens)) for index, tokens in enumerate(request.prompts)]
        wanted = min(request.sampling.max_tokens, self._reserved_tokens)
        self._waiting[request] = [
            _Text(request, each, choice, wanted) for each in prompts for choice in range(request.choices)
        ]

    def remove(self, request: Request) -> None:
        """Stops a request's work, if it has any left, and frees its caches."""
        self._waiting.pop(request, None)
        self._running = [text for text in self._running if text.request is not request]

    def step(self) -> Outcomes:
        """Reads a part of the new prompts, and adds a token to each text whose prompt has been read.

        Returns each request's new pieces, or the error that has ended it.
        """
        self._admit()
        texts = self._with_room()
        self._read([text.prompt for text in texts])
        ready = [text for text in texts if not text.prompt.next_chunk]

        outcomes: Outcomes = {}
        finished = set()
        for text, result in self._advance(ready).items():
            pieces = outcomes.setdefault(text.request, [])
            if isinstance(result, EngineError):
                outcomes[text.request] = result
                self.remove(text.request)
            elif isinstance(pieces, list):
                pieces.append(result)
                if result.finish_reason:
                    finished.add(text)
        self._running = [text for text in self._running if text not in finished]
        return outcomes

    def _admit(self) -> None:
        """Starts waiting texts while there is room. Of the requests that wait, that with the fewest running is next."""
        bounds, counts = self._bounds, Counter(text.request for text in self._running)
        while self._waiting and len(self._running) < bounds.texts:
            request = min(self._waiting, key=counts.__getitem__)
            waiting = self._waiting[request]
            tokens = _tokens_beside_longest([*self._running, waiting[0]], reserved=True)
            if counts[request] >= bounds.texts_of_a_request or tokens > self._cached_tokens:
                return
            self._running.append(waiting.pop(0))
            counts[request] += 1
            if not waiting:
                del self._waiting[request]

    def _with_room(self) -> list[_Text]:
        """Returns the texts that go on now. The others keep their caches, and go on once there is room.

        Past its reserve, a text may hold only as many tokens as are still free, so that long texts leave room for new
        ones.
        """
        texts = self._running
        free = self._cached_tokens - _tokens_beside_longest(texts, reserved=False)
        longest = _longest(texts) if texts else None
        return [text for text in texts if text is longest or max(0, text.written_tokens - _RESERVED_TOKENS) <= free]

    def _read(self, prompts: Sequence[_Prompt]) -> None:
        """Reads one more chunk of each prompt, as far as a step's bound goes. Equal chunks are read once."""
        groups: dict[tuple[Cache | None, tuple[int, ...]], list[_Prompt]] = {}
        room = self._bounds.prompt_tokens_of_a_step
        for prompt in dict.fromkeys(prompts):
            chunk = prompt.next_chunk
            if (prompt.cache, chunk) in groups:
                groups[prompt.cache, chunk].append(prompt)
            elif chunk and room > 0:
                groups[prompt.cache, chunk] = [prompt]
                room -= len(chunk)
        if not groups:
            return
        first = [(cache, chunk) for cache, chunk in groups if cache is None]
        later = [(cache, chunk) for cache, chunk in groups if cache is not None]
        caches = self._model.read([chunk for _, chunk in first]) if first else []
        caches += self._model.extend([cache for cache, _ in later], [chunk for _, chunk in later])
        for key, extended in zip([*first, *later], caches, strict=True):
            for prompt in groups[key]:
                prompt.cache = extended

    def _advance(self, ready: Sequence[_Text]) -> dict[_Text, Piece | EngineError]:
        """Adds a token to each text."""
        results: dict[_Text, Piece | EngineError] = {}
        writers = {}
        for text in ready:
            try:
                writers[text] = text.writer = text.writer or self._writer_for(text)
            except EngineError as error:
                results[text] = error
        if not writers:
            return results
        for (text, writer), logits in zip(writers.items(), catch_up(self._model, list(writers.values())), strict=True):
            try:
                results[text] = writer.write(logits)
            except EngineError as error:
                results[text] = error
        return results

    def _writer_for(self, text: _Text) -> Writer:
        prompt = text.prompt
        assert prompt.cache
        return Writer(
            self._tokenizer,
            text.request.sampling,
            prompt.cache,
            self._model.model.body.context_length,
            prompt=prompt.index,
            choice=text.choice,
            prompt_tokens=prompt.tokens,
        )


class LabelDecoder(Decoder):
    """Answers each prompt with the likeliest of some labels, in one piece."""

    _reserved_tokens = 0

    def __init__(self, model: CachedModel, tokenizer: Tokenizer, tree: LabelTree) -> None:
        super().__init__(model, tokenizer)
        self._tree, self._answer_tokens = tree, max(tree.telling_tokens.values())

    def _advance(self, ready: Sequence[_Text]) -> dict[_Text, Piece | EngineError]:
        caches = {text.prompt: text.prompt.cache for text in ready if text.prompt.cache}
        found = dict(zip(caches, label_probabilities(self._model, self._tree, list(caches.values())), strict=True))
        return {text: self._piece(text, found[text.prompt]) for text in ready}

    def _piece(self, text: _Text, probabilities: dict[str, float]) -> Piece:
        tokens = len(self._tree.tokens[next(iter(probabilities))])
        return label_piece(text.request, text.prompt.index, text.choice, probabilities, tokens)


def _longest(texts: Sequence[_Text]) -> _Text:
    return max(texts, key=lambda text: len(text.prompt.tokens) + text.written_tokens)


def _tokens_beside_longest(texts: Sequence[_Text], *, reserved: bool) -> int:
    """Counts the tokens that all texts but the longest have written, or have reserved, with each prompt once."""
    longest = _longest(texts) if texts else None
    others = [text for text in texts if text is not longest]
    prompt_tokens = sum(len(prompt.tokens) for prompt in {text.prompt for text in others})
    return prompt_tokens + sum(text.reserved_tokens if reserved else text.written_tokens for text in others)


def label_piece(request: Request, prompt: int, choice: int, probabilities: dict[str, float], tokens: int) -> Piece:
    """Returns the likeliest label as one piece, whose one "token" is the whole label."""
    label = next(iter(probabilities))
    logprobs = [(each.encode(), log(probability)) for each, probability in probabilities.items() if probability]
    return Piece(
        prompt=prompt,
        text=label,
        tokens=tokens,
        finish_reason="stop",
        choice=choice,
        token=logprobs[0][0],
        logprob=logprobs[0][1],
        top_logprobs=tuple(logprobs[: request.sampling.top_logprobs]),
        label_probabilities=probabilities,
    )
