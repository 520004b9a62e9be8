"""Writes texts a token at a time, each going on from a cache."""

import codecs
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from tiletune.engine.errors import NotFiniteOutputError, SettingError
from tiletune.engine.generation.cache import Cache, CachedModel
from tiletune.engine.generation.calls import CallReader, call_guide
from tiletune.engine.generation.grammar import Guide, JsonGuide
from tiletune.engine.generation.sampling import Penalties, Sampling, log_total, pick, random_for, top_tokens
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.text.tokenizer import Tokenizer
from tiletune.engine.text.tools import Call

FinishReason = Literal["stop", "length"]


class Piece(NamedTuple):
    """Holds the text that one token added. It is empty while a character or a possible stop string is incomplete.

    Log-probabilities are the model's own, before any temperature, penalty or bias. Under a schema they are taken among
    the tokens that it allows.
    """

    prompt: int
    text: str
    tokens: int  # generated so far
    finish_reason: FinishReason | None
    choice: int = 0  # which of the prompt's texts
    token: bytes | None = None  # None for a token that ends the text
    logprob: float = 0.0  # the token's, if the sampling has `logprobs`
    top_logprobs: tuple[tuple[bytes, float], ...] = ()
    label_probabilities: dict[str, float] | None = None  # if the piece is a whole label
    calls: tuple[Call, ...] = ()  # those that the token has made whole


class TextStream:
    """Turns bytes into text that ends before the first stop string."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""
        self.stopped = False

    def add(self, data: bytes, *, last: bool) -> str:
        text = self._held + self._decoder.decode(data, final=last)
        if found := [at for stop in self._stops if (at := text.find(stop)) >= 0]:
            self.stopped = True
            return text[: min(found)]
        open_ended = (at for at in range(len(text)) if any(stop.startswith(text[at:]) for stop in self._stops))
        end = len(text) if last else next(open_ended, len(text))
        self._held = text[end:]
        return text[:end]


class Writer:
    """Chooses the tokens of one text. Its cache lacks the latest of them until `catch_up` has run."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        sampling: Sampling,
        cache: Cache,
        context_length: int,
        *,
        prompt: int,
        choice: int = 0,
        prompt_tokens: Sequence[int] = (),
    ) -> None:
        self.cache = cache
        self.unread: int | None = None
        self.tokens = 0
        self._tokenizer, self._sampling = tokenizer, sampling
        self._prompt, self._choice = prompt, choice
        self._max_tokens = min(sampling.max_tokens, context_length - len(cache))
        self._stream = TextStream(sampling.stop)
        self._random = random_for(sampling, choice)
        self._penalties = Penalties(sampling, prompt_tokens)
        calling, schema = sampling.calling, sampling.json_schema
        self._guide: Guide | None = None
        if calling:
            self._guide = call_guide(tokenizer, calling, schema)
        elif schema is not None:
            self._guide = JsonGuide(tokenizer, schema)
        self._calls = CallReader(tokenizer.call_form, calling) if calling and calling.tools else None

    def write(self, logits: Floats) -> Piece:
        """Chooses the next token by its logits, and returns the piece that it adds."""
        if not np.isfinite(logits).all():
            raise NotFiniteOutputError
        tokenizer, sampling = self._tokenizer, self._sampling
        logits = logits[: tokenizer.vocab_size]
        adjusted = self._penalties.apply(logits)
        if self._guide:
            allowed = self._guide.allowed()
            logits, adjusted = (np.where(allowed, each, -np.inf) for each in (logits, adjusted))
        token = pick(adjusted, sampling, self._random)
        ended = token in tokenizer.stop_tokens
        if self._guide and not ended:
            self._guide.accept(token)
        self._penalties.count(token)
        self.unread = token
        self.tokens += 1

        full = self.tokens >= self._max_tokens
        data = None if ended else tokenizer.token_bytes(token)
        said, calls = data or b"", tuple[Call, ...]()
        if self._calls:
            text, calls = self._calls.add(said, last=ended or full)
            said = text.encode()
        text = self._stream.add(said, last=ended or full)
        reason: FinishReason | None = "stop" if ended or self._stream.stopped else "length" if full else None
        piece = Piece(self._prompt, text, self.tokens, reason, self._choice, data, calls=calls)
        if not sampling.logprobs:
            return piece
        total = log_total(logits)
        likeliest = top_tokens(logits, sampling.top_logprobs)
        top = tuple((tokenizer.token_bytes(each), float(logits[each]) - total) for each in likeliest)
        return piece._replace(logprob=float(logits[token]) - total, top_logprobs=top)


def catch_up(model: CachedModel, writers: Sequence[Writer]) -> Floats:
    """Runs the writers' latest tokens through the model together, and returns each one's logits for the next."""
    if unread := {writer: writer.unread for writer in writers if writer.unread is not None}:
        caches = model.step([writer.cache for writer in unread], list(unread.values()))
        for writer, cache in zip(unread, caches, strict=True):
            writer.cache, writer.unread = cache, None
    return model.logits([writer.cache for writer in writers])


def generate(
    model: CachedModel, tokenizer: Tokenizer, caches: Sequence[Cache], sampling: Sampling | Sequence[Sampling]
) -> Iterator[Piece]:
    """Yields a piece for each token of the text that follows each cache. Several texts cost little more than one."""
    samplings = [sampling] * len(caches) if isinstance(sampling, Sampling) else sampling
    context_length = model.model.body.context_length
    check_room(max(map(len, caches), default=0), context_length)
    writers = [Writer(tokenizer, samplings[at], cache, context_length, prompt=at) for at, cache in enumerate(caches)]
    while writers:
        unfinished = []
        for writer, logits in zip(writers, catch_up(model, writers), strict=True):
            piece = writer.write(logits)
            if not piece.finish_reason:
                unfinished.append(writer)
            yield piece
        writers = unfinished


def or_start(tokenizer: Tokenizer, prompt: Sequence[int]) -> Sequence[int]:
    """Returns a prompt, or the token that stands in for an empty one."""
    return prompt or [tokenizer.end_of_text if tokenizer.bos is None else tokenizer.bos]


def check_room(prompt_tokens: int, context_length: int, answer_tokens: int = 1) -> None:
    """Refuses a prompt that leaves no room for so many tokens after it."""
    if prompt_tokens + answer_tokens > context_length:
        raise SettingError(
            f"The prompt has {prompt_tokens:,} tokens, counting any system message and earlier turns, and the model's "
            f"context is {context_length:,}. Leave out earlier turns or shorten the texts, to at most "
            f"{context_length - answer_tokens:,} tokens, which leaves room for an answer.",
            code="context_length_exceeded",
        )
