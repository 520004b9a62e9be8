"""Joins the two halves of a preference pair: one prompt, the reply that was chosen, and the one that was rejected."""

import re
from dataclasses import dataclass, replace
from os.path import commonprefix

from tiletune.engine.data.formats.values import UntrainableError
from tiletune.engine.data.items import Conversation, Document, Findings, Item, Where
from tiletune.engine.text.chat import Message

NO_REJECTED = "it has no rejected reply"
SAME_REPLIES = "its two replies are the same"

_SPEAKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant):")  # as in Anthropic's transcripts
_OPENING_IS_PROMPT = (
    "the pairs have no prompt, so the words with which both texts start are taken for it. "
    'To have the replies go straight on from those, set data.template to "raw".'
)


@dataclass(frozen=True, kw_only=True)
class Preferred(Message):
    """Holds a conversation's last reply, with another reply to the same prompt that is worse."""

    rejected: Message

    @classmethod
    def over(cls, rejected: Message, chosen: Message) -> "Preferred":
        return cls(**vars(chosen), rejected=rejected)

    @property
    def chosen(self) -> Message:
        return Message(**{name: value for name, value in vars(self).items() if name != "rejected"})


def paired(chosen: Item, rejected: Item, findings: Findings) -> Conversation:
    """Returns the conversation that ends with a `Preferred`. Raises UntrainableError if the two make no pair."""
    if isinstance(chosen, Document) and isinstance(rejected, Document):
        texts = "".join(chosen.chunks), "".join(rejected.chunks)
        better, worse = _as_turns(*texts, Where(chosen.where.file), findings)
    elif isinstance(chosen, Conversation) and isinstance(rejected, Conversation):
        better, worse = chosen.messages, rejected.messages
    else:
        raise UntrainableError("one of its two replies is a conversation, and the other is a text with no prompt")
    if _spoken(better[:-1]) != _spoken(worse[:-1]):
        raise UntrainableError("its two conversations differ before their last replies")
    if better[-1] == worse[-1]:
        raise UntrainableError(SAME_REPLIES)
    return Conversation(chosen.where, [*better[:-1], Preferred.over(worse[-1], better[-1])])


def _spoken(messages: list[Message]) -> list[Message]:
    """Returns a prompt as two halves are compared. The chosen half's system message holds for both."""
    return [replace(message, trained=False) for message in messages if message.role != "system"]


def _as_turns(chosen: str, rejected: str, file: Where, findings: Findings) -> list[list[Message]]:
    """Reads two whole texts as conversations: by their speakers, or else by the opening that they share."""
    if _SPEAKER.match(chosen) and _SPEAKER.match(rejected):
        both = [_transcript(chosen), _transcript(rejected)]
    else:
        shared = commonprefix([chosen, rejected])  # noqa: RUF071  # they are no paths
        words = shared.rsplit(maxsplit=1)
        prompt = shared.rstrip() if shared[-1:].isspace() or len(words) < 2 else words[0]
        if not prompt:
            raise UntrainableError("it has no prompt")
        findings.note(file, _OPENING_IS_PROMPT)
        both = [[Message("user", prompt), Message("assistant", text[len(prompt) :])] for text in (chosen, rejected)]
    if chosen != rejected and not all(turns[-1].role == "assistant" and turns[-1].content.strip() for turns in both):
        raise UntrainableError("one of its two texts ends without a reply")
    return both


def _transcript(text: str) -> list[Message]:
    _, *parts = _SPEAKER.split(text)
    turns = zip(parts[::2], parts[1::2], strict=True)
    return [Message("user" if speaker == "Human" else "assistant", said.strip()) for speaker, said in turns]
