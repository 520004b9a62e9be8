"""Tokenizes texts with their answers for an encoder, which reads each one whole.

A row is stored as its text's tokens, none of them trained, and then a number that stands for its answer. Tokens cannot
give an encoder's text back as it was typed, so NAME.rows has each row's answer and text as well. Of a text with one
label it has only the start.
"""

import json
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from tiletune.engine.data.detection.form import Form
from tiletune.engine.data.formats.values import encodable
from tiletune.engine.data.items import Conversation, Findings, Where
from tiletune.engine.data.summary import ExamplePreview, Segment
from tiletune.engine.data.tokens.corpus import Corpus
from tiletune.engine.data.tokens.holdout import HeldOut
from tiletune.engine.data.tokens.tokenizing import Tokenizing
from tiletune.engine.data.tokens.trimming import Trimmer
from tiletune.engine.text.chat import Message
from tiletune.engine.text.task import text_of
from tiletune.engine.text.tokenizer import Tokenizer

_KEPT_CHARS, _PREVIEW_EXAMPLES = 2000, 3
_SYSTEM_DROPPED = "an encoder reads no system message. To keep it, write it into the text, or choose a causal model."


class Untrimmed(Trimmer):
    def __init__(
        self, tokenizer: Tokenizer, sequence_length: int, findings: Findings, form: Form, labels: Sequence[str] = ()
    ) -> None:
        super().__init__(tokenizer, sequence_length, findings, form)

    def fit_prompt(self, messages: list[Message], answer_tokens: int, where: Where) -> tuple[list[Message], list[int]]:
        return messages, self._tokenizer.encode_prompt(messages)

    def answer_tokens(self, label: str) -> tuple[int, ...]:
        return (0,)


class TextTokenizing(Tokenizing):
    def _add_conversation(self, conversation: Conversation, corpus: Corpus) -> None:
        where, messages = conversation
        *prompt, label = messages
        if prompt[0].role == "system":
            self._findings.warn(where, _SYSTEM_DROPPED)
        answer, text, form = encodable(label.content), encodable(text_of(prompt)), self._trimmer.form
        if form.has_labels:
            corpus.add_label(answer)
            number, text = corpus.labels[answer], text[:_KEPT_CHARS]
        else:
            corpus.names.update(set(form.names_in(answer)))
            number = zlib.crc32(answer.encode()) >> 1
        marked = ~np.array([*self._tokens(prompt, answer, where), ~number], np.int32)
        corpus.add_conversation(where, marked, messages, self._hashes(messages, marked))
        corpus.add_texts(answer, text)

    def _tokens(self, prompt: list[Message], answer: str, where: Where) -> list[int]:
        """Returns all that the model reads of a row."""
        return self._tokenizer.encode_prompt(prompt)

    def previews(self, corpus: Corpus) -> Iterator[ExamplePreview]:
        for answer, text in map(json.loads, islice(corpus.text_lines(), _PREVIEW_EXAMPLES)):
            segments = self._segments(text[:_KEPT_CHARS], answer)
            yield ExamplePreview(segments=tuple(segments), truncated=len(text) >= _KEPT_CHARS)

    def _segments(self, text: str, answer: str) -> Iterator[Segment]:
        """Shows a row as the model reads it, which may be in lower case."""
        yield Segment(text=self._tokenizer.decode(self._tokenizer.encode(text)) + "\n", trained=False)
        yield Segment(text=answer[:_KEPT_CHARS], trained=True)

    def unmarked(self, message: Message, where: Where) -> Message:
        return message


def write_rows(folder: Path, corpus: Corpus, apart: Corpus, share: HeldOut) -> None:
    """Writes each split's `Row`s, in the order of its examples."""
    with (folder / "train.rows").open("wb") as train, (folder / "validation.rows").open("wb") as validation:
        for line, is_held_out in zip(_row_lines(corpus), share.examples.tolist(), strict=True):
            (validation if is_held_out else train).write(line)
        validation.writelines(_row_lines(apart))


def _row_lines(corpus: Corpus) -> Iterator[bytes]:
    pairs = zip(corpus.text_lines(), corpus.prompt_hashes, strict=True)
    return (b"%b, %d]\n" % (line.removesuffix(b"]\n"), likeness) for line, likeness in pairs)
