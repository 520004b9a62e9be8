"""Turns documents and conversations into a corpus's tokens, and warns of what is lost on the way."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain

import numpy as np

from tiletune.engine.data.detection.answers import untrained
from tiletune.engine.data.formats.values import encodable
from tiletune.engine.data.items import Conversation, Document, Findings, Item, Where
from tiletune.engine.data.rows.pairs import Preferred
from tiletune.engine.data.tokens.corpus import Corpus, Hashes, Marked
from tiletune.engine.data.tokens.likeness import Likeness
from tiletune.engine.data.tokens.markers import Markers
from tiletune.engine.data.tokens.trimming import Trimmer
from tiletune.engine.errors import DataError
from tiletune.engine.text.chat import Message, up_to_scored_reply, uses_tools
from tiletune.engine.text.system import takes_system
from tiletune.engine.text.tokenizer import Tokenizer
from tiletune.engine.text.tools import calls_answer

_END_TOKENS = 16  # how many of a document's last tokens are searched for an end token
_REASONING_DROPPED = (
    "the model's chat template leaves reasoning out, so it is not trained. Many templates keep it only in the last "
    "reply and while data.thinking is on, or nowhere. To train it, write it into the reply without <think> tags."
)
_LAID_OUT_TWICE = (
    "the prompt is laid out in the model's chat template already, and now gets it a second time. "
    'To train it as it stands, set data.template to "raw".'
)
_ONE_FOR_EACH_REPLY = (
    "the model's chat template writes a reply otherwise once more turns follow it, so each reply of a conversation is "
    "an example of its own."
)
_SYSTEM_DROPPED = "the model's chat template leaves the system message out. To keep it, write it into the prompt."
_ONE_CALL = "a reply has several calls, and the model's chat template takes one"


def skips_calls(messages: list[Message], tokenizer: Tokenizer, where: Where, findings: Findings) -> bool:
    """Counts a conversation as skipped if its calls cannot be written, and tells whether it did."""
    rejected = [message.rejected for message in messages if isinstance(message, Preferred)]
    if all(len(message.calls) < 2 for message in (*messages, *rejected)) or tokenizer.call_form.joint is not None:
        return False
    findings.warn(where, f"a row is skipped if {_ONE_CALL}. Give each call a reply of its own.")
    findings.skipped.add(where, _ONE_CALL)
    return True


class Tokenizing:
    """Tokenizes what the readers yield, by the tokenizer's rules."""

    likeness = Likeness  # decides which texts are the same

    def __init__(self, tokenizer: Tokenizer, trimmer: Trimmer, findings: Findings) -> None:
        self._tokenizer, self._trimmer, self._findings = tokenizer, trimmer, findings
        self._markers = Markers(tokenizer, findings)

    def add_all(self, items: Iterable[Item], corpus: Corpus) -> None:
        """Adds each item to a corpus, or counts it as skipped."""
        for item in items:
            if isinstance(item, Conversation):
                self._add_conversation(item, corpus)
            else:
                self._add_document(item, corpus)

    def report(self, file: Where) -> None:
        """Warns of what it has counted in a file's examples."""

    def document_tokens(self, document: Document) -> list[int]:
        """Returns the tokens by which a document would be trained."""
        return [token for piece in self._document_tokens(self._chunks(document)) for token in piece.tolist()]

    def _chunks(self, document: Document) -> Iterator[str]:
        return self._markers.document(document.chunks, document.where)

    def _add_document(self, document: Document, corpus: Corpus) -> None:
        chunks = self._chunks(document)
        opening = []
        for chunk in chunks:
            opening.append(chunk)
            if chunk.strip():
                self._store_document(document.where, chain(opening, chunks), corpus)
                return
        self._findings.skipped.add(document.where, "it is blank")

    def _store_document(self, where: Where, chunks: Iterable[str], corpus: Corpus) -> None:
        text = self.likeness()
        corpus.add_document(where, self._document_tokens(text.passing(chunks)), lambda: Hashes(text.value, text.value))

    def _document_tokens(self, chunks: Iterable[str]) -> Iterator[Marked]:
        """Yields a BOS token if one is due, the text's tokens and an end-of-text token. Neither token is doubled."""
        tokenizer = self._tokenizer
        last: list[int] = []
        for piece in tokenizer.encode_pieces(chunks):
            if not last and tokenizer.bos is not None and tokenizer.bos not in piece[:1]:
                yield np.array([tokenizer.bos], np.int32)
            last = last[-_END_TOKENS:] + piece[-_END_TOKENS:].tolist()
            yield piece
        if not (tokenizer.rules.special_tokens and self._markers.ends_itself(tokenizer.decode(last))):
            yield np.array([tokenizer.end_of_text], np.int32)

    def _add_conversation(self, conversation: Conversation, corpus: Corpus) -> None:
        where = conversation.where
        messages = [self.unmarked(message, where) for message in conversation.messages]
        for given, message in zip(conversation.messages, messages, strict=True):
            if message.trained and message.content != given.content and not (message.content.strip() or message.calls):
                self._findings.skipped.add(where, "a reply is only an end token")
                return
        if skips_calls(messages, self._tokenizer, where, self._findings):
            return
        try:
            for example in self._examples(messages, where):
                self._store_conversation(example, messages, where, corpus)
        except DataError as error:
            raise where.error(error.message) from error

    def _examples(self, messages: list[Message], where: Where) -> Iterator[list[Message]]:
        """Yields what to train of a conversation, so that each reply has the prompt that generation would give it."""
        chat = self._tokenizer.chat_for(messages)
        messages = list(chat.in_turns(messages))
        replies = [at for at, message in enumerate(messages) if message.role == "assistant" and message.trained]
        if not replies:
            self._findings.skipped.add(where, "the chat template joins its reply to one that is not to be trained")
        elif chat.rewrites_history(messages):
            self._findings.note(Where(where.file), _ONE_FOR_EACH_REPLY)
            yield from ([*untrained(messages[:at]), messages[at]] for at in replies)
        else:
            yield messages

    def _store_conversation(self, example: list[Message], whole: list[Message], where: Where, corpus: Corpus) -> None:
        """Stores one example. It takes its hashes from the `whole` conversation, whose examples then stay together."""
        fitted = self._trimmer.fit(example, where)
        if not fitted:
            return
        messages, marked = fitted
        if self._tokenizer.chat_for(messages).drops_reasoning(messages):
            self._findings.warn(where, _REASONING_DROPPED)
        if messages[0].role == "system" and messages[0].content.strip() and not self._takes_system:
            self._findings.warn(where, _SYSTEM_DROPPED)
        if any(message.role == "user" and self._tokenizer.chat.is_laid_out(message.content) for message in messages):
            self._findings.warn(where, _LAID_OUT_TWICE)
        corpus.add_conversation(where, marked, messages, self._hashes(whole, marked))
        if self._trimmer.form.has_labels:
            corpus.add_label(encodable(messages[-1].content))

    def _hashes(self, messages: list[Message], marked: Marked) -> Hashes:
        scored, spelled = len(messages) - 1, [message.content for message in messages]
        if uses_tools(messages):
            scored = len(up_to_scored_reply(messages)) - 1
            spelled = [calls_answer(message.content, message.calls) for message in messages]
        texts = self.likeness(spelled[:scored])
        prompt = texts.value
        for text in spelled[scored:]:
            texts.add(text)
        return Hashes(texts.value, prompt)

    def unmarked(self, message: Message, where: Where) -> Message:
        """Returns a message without the end token that a reply may end with, and warns of the markers that are left."""
        if message.role == "assistant":
            content = self._markers.without_end(message.content, where)
            message = message if content == message.content else replace(message, content=content)
        self._markers.warn(message.content + (message.reasoning or ""), where)
        return message

    @cached_property
    def _takes_system(self) -> bool:
        return takes_system(self._tokenizer.chat)
