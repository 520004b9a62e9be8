"""Fits conversations to the sequence length, and counts what they lose."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from tiletune.engine.data.detection.form import Form
from tiletune.engine.data.items import Counter, Findings, Where
from tiletune.engine.data.rows.labels import MAX_LABELS
from tiletune.engine.data.tokens.corpus import Lengths, Marked
from tiletune.engine.text.chat import Message, tools_of
from tiletune.engine.text.task import reply_tokens
from tiletune.engine.text.tokenizer import Tokenizer

_MOST_CHARS_PER_TOKEN = 16  # bounds the search for where to cut a text
_REPLY_TOKENS = 256  # the room that dropping a conversation's first turns makes for a reply

_Size = Callable[[list[Message]], int]


class Trimmer:
    """Encodes conversations so that each fits the sequence length, which allows one token more as the last target."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        sequence_length: int,
        findings: Findings,
        form: Form,
        labels: Sequence[str] = (),
    ) -> None:
        self.form = form
        self._tokenizer, self._findings = tokenizer, findings
        self.sequence_length = sequence_length
        self.trimmed = Counter()
        self.was_needed = False  # whether any conversation was trimmed or skipped
        self.longest = 0  # the least sequence length that would have trimmed none
        self._label_tokens = lru_cache(2 * MAX_LABELS)(partial(reply_tokens, tokenizer))
        self.longest_label = max(map(len, map(self._label_tokens, labels)), default=0)
        self.answer_room = self.longest_label or min(_REPLY_TOKENS, sequence_length // 4)  # after an asked prompt

    def fit(self, messages: list[Message], where: Where) -> tuple[list[Message], Marked] | None:
        """Returns the messages that are kept, and their tokens. It returns None for a conversation that is skipped.

        Whole turns go first, from the earliest on. The system message and the last question always stay. If that is
        not enough, the reply is cut and gets no end token, so that the model does not learn to stop there. A label
        or a JSON reply is never cut, nor is one beside tools. A text that is to be labelled loses its end instead.
        """
        marked, spare = self._encode(messages), self._spare_tokens(messages[-1].content)
        self.longest, room = max(self.longest, len(marked) + spare - 1), self.sequence_length + 1 - spare
        if len(marked) <= room:
            return messages, marked
        self.was_needed = True
        limit = f"a sequence_length of {self.sequence_length:,}"
        self._findings.warn(
            where,
            f"conversations that do not fit {limit} are trimmed or skipped. To train them whole, raise "
            "hyperparameters.sequence_length, or shorten them.",
        )
        messages, lost = self._shortened(messages, lambda each: len(self._encode(each)), room)
        marked = self._encode(messages) if lost else marked
        if len(marked) > room:
            if self.form.has_one_answer or tools_of(messages) or not (marked[1:room] >= 0).any():
                reason = f"its prompt leaves no room for the reply in {limit}. Raise hyperparameters.sequence_length"
                self._findings.skipped.add(where, f"{reason}, or shorten the prompt")
                return None
            cut = _to_last_trained(marked[:room])
            lost.append(f"the last {len(marked) - len(cut):,} tokens of the reply, with its end token")
            marked = cut
        self.trimmed.add(where, f"it lost {' and '.join(lost)}, to fit {limit}")
        return messages, marked

    def fit_prompt(
        self, messages: list[Message], answer_tokens: int, where: Where
    ) -> tuple[list[Message], list[int]] | None:
        """Returns the messages of a prompt that are kept, and their tokens. It returns None if the row is skipped.

        The prompt is shortened as `fit` does it, to leave room for `answer_tokens`. Only a label needs all that room.
        """
        encode, room = self._tokenizer.encode_prompt, self.sequence_length - answer_tokens
        if len(tokens := encode(messages)) <= room:
            return messages, tokens
        (*messages, _), lost = self._shortened(
            [*messages, Message("assistant", "")], lambda each: len(encode(each[:-1])), room
        )
        limit = f"the model's context of {self.sequence_length:,} tokens"
        if len(tokens := encode(messages)) > (room if self.form.has_labels else self.sequence_length - 1):
            self._findings.skipped.add(where, f"its prompt leaves no room for the answer in {limit}. Shorten it")
            return None
        if lost:
            self._findings.warn(where, f"prompts that do not fit {limit} are trimmed. To keep all, shorten them.")
        return messages, tokens

    def answer_tokens(self, label: str) -> tuple[int, ...]:
        """Returns the tokens by which a label is trained."""
        return self._label_tokens(label)

    def once_split(self, marked: Marked, lengths: Lengths, places: Iterable[Where]) -> tuple[Marked, Lengths]:
        """Returns what is stored of some conversations once they have been split off. `fit` has left nothing to cut."""
        return marked, lengths

    def _spare_tokens(self, label: str) -> int:
        """Returns the room that a row leaves for the longest label, lest its text's length give its own label away."""
        return max(0, self.longest_label - len(self._label_tokens(label))) if self.longest_label else 0

    def _shortened(self, messages: list[Message], size: _Size, room: int) -> tuple[list[Message], list[str]]:
        """Takes what it may from before the last reply until the size is within `room`, and says what was lost."""
        lost, whole = [], messages
        if starts := _turn_starts(whole):
            last = len(starts) - 1  # which stays even if it does not fit
            turn = bisect_left(starts, True, hi=last, key=lambda at: size(_from(whole, at)) <= room)
            messages = _from(whole, starts[turn])
            lost.append(f"its first {turn + 1:,} turns" if turn else "its first turn")
        if self.form.has_labels and (length := size(messages)) > room and (cut := _text_cut(messages, size, room)):
            messages = cut
            lost.append(f"the last {length - size(cut):,} tokens of the text")
        return messages, lost

    def _encode(self, messages: Sequence[Message]) -> Marked:
        ids, trained = self._tokenizer.encode_conversation(messages)
        marked = [token if is_trained else ~token for token, is_trained in zip(ids, trained, strict=True)]
        return _to_last_trained(np.array(marked, np.int32))


def _to_last_trained(marked: Marked) -> Marked:
    """Drops what follows the last trained token, since it would be computed for nothing."""
    return marked[: (marked >= 0).nonzero()[0][-1] + 1]


def _turn_starts(messages: Sequence[Message]) -> list[int]:
    """Returns the index at which each turn but the first starts. A turn is a question with the replies to it."""
    starts: list[int] = []
    answered, before_a_trained_reply = False, 0
    for index, message in enumerate(messages):
        if message.role == "user" and answered:
            starts.append(index)
            answered = False
        elif message.role == "assistant":
            answered = True
            if message.trained:
                before_a_trained_reply = len(starts)
    return starts[:before_a_trained_reply]


def _from(messages: list[Message], start: int) -> list[Message]:
    """Returns the messages from an index on, after the system messages that precede it."""
    return [message for message in messages[:start] if message.role == "system"] + messages[start:]


def _text_cut(messages: list[Message], size: _Size, room: int) -> list[Message] | None:
    """Returns the messages with as much of the last question as fits, or None if none of it does."""
    *earlier, question, reply = messages
    text = question.content.lstrip()[: room * _MOST_CHARS_PER_TOKEN]

    def cut(chars: int) -> list[Message]:
        return [*earlier, replace(question, content=text[:chars]), reply]

    chars = bisect_left(range(1, len(text) + 1), True, key=lambda chars: size(cut(chars)) > room)
    return cut(chars) if chars else None
