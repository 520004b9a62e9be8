"""Turns text into token ids and back, in the same way for training and for generation."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tiletune.engine.errors import ModelError
from tiletune.engine.text.bpe import Bpe, any_of
from tiletune.engine.text.call_form import CallForm, find_call_form
from tiletune.engine.text.chat import (
    LABEL_TEMPLATE,
    PLAIN_TEMPLATE,
    RAW_TEMPLATE,
    ChatTemplate,
    Message,
    Part,
    uses_tools,
)
from tiletune.engine.text.jinja import literal, unusable
from tiletune.engine.text.plain_tools import with_plain_tools
from tiletune.engine.text.rules import CURRENT_RULES, TokenRules
from tiletune.engine.text.settings import ENCODER_TYPES, TokenizerSettings, read_settings
from tiletune.engine.text.thinking import with_thinking
from tiletune.engine.text.windows import WINDOW_CHARS, windows

if TYPE_CHECKING:
    from tiletune.engine.text.task import EncoderUse

_WINDOWS_PER_BATCH = 16  # `tokenizers` shares a batch among its threads
_PARTS_KEPT = 64


class Tokenizer:
    """Encodes documents and conversations for one model.

    Wherever a user wrote the spelling of a special token, it is encoded as ordinary text, unless the rules say
    otherwise.
    """

    def __init__(self, bpe: Bpe, settings: TokenizerSettings, rules: TokenRules = CURRENT_RULES) -> None:
        self._bpe, self._settings, self.rules = bpe, settings, rules
        self._recent_parts: dict[str, list[int]] = {}
        self.vocab_size = bpe.size
        self.special_tokens = bpe.special_tokens
        self.added_tokens = bpe.added_tokens
        self._special = re.compile(f"({any_of(self.special_tokens)})")
        self.named_tokens = settings.named_tokens | {"eos_token": _end_of_text(bpe, settings)}
        self.end_of_text = bpe.special_tokens[self.named_tokens["eos_token"]]
        self.chat_template = settings.chat_template or PLAIN_TEMPLATE
        self.bos = bpe.bos if rules.version > 1 else None
        # A model's own template writes the BOS token itself, if the model expects one in a conversation.
        if self.bos is not None and self.chat_template in (LABEL_TEMPLATE, PLAIN_TEMPLATE, RAW_TEMPLATE):
            self.chat_template = "{{- " + literal(self.decode([self.bos])) + " -}}\n" + self.chat_template

    def with_template(self, chat_template: str) -> "Tokenizer":
        """Returns a tokenizer that differs from this one only in its chat template."""
        return Tokenizer(self._bpe, replace(self._settings, chat_template=chat_template), self.rules)

    def with_thinking(self, thinking: bool) -> "Tokenizer":
        """Returns a tokenizer whose prompts have a model think, or not, if its template has a switch for that."""
        return self.with_template(with_thinking(self.chat_template, thinking))

    @cached_property
    def chat(self) -> ChatTemplate:
        return ChatTemplate(self.chat_template, self.named_tokens, self.special_tokens, self.rules)

    @property
    def has_tools(self) -> bool:
        """Tells whether the chat template has a place for tools: the model's own, or one that a job gave it."""
        return self._own_call_form is not None

    @cached_property
    def with_tools(self) -> "Tokenizer":
        """Returns a tokenizer whose chat template has a place for tools. It lays out all else as this one does."""
        return self if self.has_tools else self.with_template(with_plain_tools(self.chat_template, self.chat))

    @property
    def call_form(self) -> CallForm:
        if not (form := self.with_tools._own_call_form):
            raise unusable("it changes a reply, so that a call of a tool cannot be written in one")
        return form

    @cached_property
    def _own_call_form(self) -> CallForm | None:
        return find_call_form(self.chat)

    def chat_for(self, messages: Sequence[Message]) -> ChatTemplate:
        return self.with_tools.chat if uses_tools(messages) else self.chat

    @cached_property
    def stop_tokens(self) -> frozenset[int]:
        """Returns the tokens that end a document or a reply."""
        stops = {self.end_of_text, *set(self._settings.stop_ids).intersection(self.special_tokens.values())}
        try:
            return frozenset({*stops, self.chat.end_of_turn})
        except ModelError:  # a model whose template is unusable can still continue plain text
            return frozenset(stops)

    @cached_property
    def identity(self) -> str:
        """Returns a hash that two tokenizers share only if they give the same ids for every text and conversation."""
        rules: list[object] = [self.rules.model_dump(), self.chat_template, self.named_tokens, self.special_tokens]
        rules += [self.bos, self.added_tokens]
        digest = hashlib.sha256(json.dumps(rules, sort_keys=True).encode())
        for path in self._bpe.files:
            digest.update(path.read_bytes())
        return digest.hexdigest()

    def encode(self, text: str) -> list[int]:
        """Returns a text's ids, with no special token added."""
        if len(text) <= WINDOW_CHARS:
            return self._encode([text])[0]
        return [token for piece in self.encode_pieces([text]) for token in piece.tolist()]

    def encode_pieces(self, chunks: Iterable[str]) -> Iterator[NDArray[np.int32]]:
        """Yields the ids of a document of any length in pieces, which join into what `encode` would give."""
        remaining = windows(chunks)
        while batch := list(islice(remaining, _WINDOWS_PER_BATCH)):
            yield np.fromiter(chain.from_iterable(self._encode(batch)), np.int32)

    def encode_opening(self, text: str) -> list[int]:
        """Returns the ids of a document's start, or of a prompt with no template, after a BOS token if one is due."""
        ids = self.encode(text)
        return ids if self.bos is None or ids[:1] == [self.bos] else [self.bos, *ids]

    def encode_prompt(self, messages: Sequence[Message]) -> list[int]:
        """Returns the tokens that precede the assistant's next reply, as they do in `encode_conversation`."""
        return self._encode_parts(self.chat_for(messages).parts(messages, add_generation_prompt=True))[0]

    def encode_conversation(self, messages: Sequence[Message]) -> tuple[list[int], list[bool]]:
        """Returns the ids, and whether each is trained. A trained reply includes its one end-of-turn token."""
        return self._encode_parts(self.chat_for(messages).parts(messages, add_generation_prompt=False))

    def encoder_use(
        self, context_length: int, window: int | None = None, *, embeds: bool = False
    ) -> "EncoderUse | None":
        """Returns how the model reads a text, if it is an encoder."""
        return None

    def token_bytes(self, token: int) -> bytes:
        """Returns a token's bytes, which may start or end inside a UTF-8 character."""
        return self._bpe.token_bytes(int(token))

    def decode(self, ids: Iterable[int]) -> str:
        """Returns the text of some ids, with U+FFFD in place of any incomplete character."""
        return b"".join(map(self.token_bytes, ids)).decode(errors="replace")

    def _encode(self, texts: list[str]) -> list[list[int]]:
        # JSON can spell half of a surrogate pair, which has no UTF-8.
        mended = [text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text) for text in texts]
        if self.rules.special_tokens:
            return [self._encode_with_special_tokens(text) for text in mended]
        return self._bpe.encode(mended)

    def _encode_with_special_tokens(self, text: str) -> list[int]:
        pieces = self._special.split(text)  # text and spellings, in turn
        ids, *later = self._bpe.encode(pieces[::2])
        for spelling, following in zip(pieces[1::2], later, strict=True):
            ids += [self.special_tokens[spelling], *following]
        return ids

    def _encode_parts(self, parts: Iterable[Part]) -> tuple[list[int], list[bool]]:
        ids: list[int] = []
        trained: list[bool] = []
        for part in parts:
            tokens = self._encode_part(part.value) if isinstance(part.value, str) else [part.value]
            ids += tokens
            trained += [part.trained] * len(tokens)
        if self.rules.special_tokens and ids[:2] == [self.bos, self.bos]:  # the template's, and then the text's own
            return ids[1:], trained[1:]
        return ids, trained

    def _encode_part(self, text: str) -> list[int]:
        """Encodes a part of a conversation. Most are the template's own words or a system message, which recur."""
        if (ids := self._recent_parts.get(text)) is None:
            ids = self.encode(text)
            if len(self._recent_parts) >= _PARTS_KEPT:
                self._recent_parts.clear()
            if len(text) <= WINDOW_CHARS:
                self._recent_parts[text] = ids
        return ids


def load_tokenizer(folder: Path, chat_template: str | None = None, rules: TokenRules | None = None) -> Tokenizer:
    """Loads the tokenizer of a transformers folder, and imports only the library that it needs.

    A `chat_template` that is given here replaces the model's own. So do `rules`, which are otherwise those that the
    folder records, or the current ones.
    """
    settings = read_settings(folder)
    if chat_template:
        settings = replace(settings, chat_template=chat_template)
    rules = rules or settings.rules or CURRENT_RULES
    bpe: Bpe
    kind: Callable[..., Tokenizer] = Tokenizer
    if settings.model_type in ENCODER_TYPES:
        from tiletune.engine.text.encoder_tokenizer import EncoderTokenizer, Pieces

        bpe, kind = Pieces(folder), EncoderTokenizer
    elif settings.model_type == "gpt2" and all((folder / f).is_file() for f in ("vocab.json", "merges.txt")):
        from tiletune.engine.text.tiktoken_bpe import TiktokenBpe

        bpe = TiktokenBpe(folder, settings, rules)
    elif (folder / "tokenizer.json").is_file():
        from tiletune.engine.text.tokenizers_bpe import TokenizersBpe

        bpe = TokenizersBpe(folder, settings)
    else:
        raise ModelError(
            "The model has no tokenizer. Add its tokenizer.json, or for GPT-2 its vocab.json and merges.txt.",
            param="model",
        )
    if settings.embedding_rows is not None and bpe.size > settings.embedding_rows:
        raise ModelError(
            f"The model's tokenizer has {bpe.size:,} tokens, but its config.json has a vocab_size of "
            f"{settings.embedding_rows:,}. Use the tokenizer that the model was trained with.",
            param="model",
        )
    return kind(bpe, settings, rules)


def _end_of_text(bpe: Bpe, settings: TokenizerSettings) -> str:
    """Returns the spelling of the special token that ends a document."""
    spellings = {token: spelling for spelling, token in bpe.special_tokens.items()}
    for spelling in (settings.named_tokens.get("eos_token"), *map(spellings.get, settings.stop_ids), "<|endoftext|>"):
        if spelling and spelling in bpe.special_tokens:
            return spelling
    raise ModelError(
        "The model's tokenizer has no end-of-text token. Name one as eos_token in its tokenizer_config.json.",
        param="model",
    )
