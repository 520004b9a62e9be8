"""Finds what a chat template writes around each kind of message, by rendering conversations of placeholders."""

import os
from typing import NamedTuple

from tiletune.engine.errors import DataError
from tiletune.engine.export.tuned import TunedModel
from tiletune.engine.text.chat import Message
from tiletune.engine.text.system import takes_system

# Unicode noncharacters stand in for the messages, so that each can be found in a template's output.
_SYSTEM, _QUESTION, _REPLY, _LATER = "\ufde0", "\ufde1", "\ufde2", "\ufde3"
_ROLES = {_SYSTEM: "system", _QUESTION: "user", _REPLY: "assistant", _LATER: "user"}


class Turn(NamedTuple):
    """Says how one message is written."""

    before: str
    after: str
    trimmed: bool  # whether the white space at its ends is dropped

    def write(self, content: str) -> str:
        return self.before + (content.strip() if self.trimmed else content) + self.after


class Layout(NamedTuple):
    """Describes a chat template that writes every question alike, and every reply alike."""

    opening: str  # all that precedes the first question's text, if there is no system message
    system: Turn | None  # the same if there is one; None if the template takes none
    question: Turn
    reply: Turn
    asking: str  # what follows the last question, to ask for a reply

    @property
    def default_system(self) -> str:
        """Returns the system message that a conversation without one gets, which may be empty."""
        if not self.system or not self.opening.startswith(self.system.before):
            return ""
        rest = self.opening.removeprefix(self.system.before)
        return rest.removesuffix(self.system.after) if rest.endswith(self.system.after) else ""


def find_layout(model: TunedModel) -> Layout:
    """Returns the layout nearest to a model's chat template. `is_exact` tells how near that is."""

    def written(*placeholders: str, padding: str = "") -> str:
        return model.prompt(*(Message(_ROLES[each], padding + each + padding) for each in placeholders))

    def trims(placeholder: str, *conversation: str) -> bool:
        return f"\t{placeholder}\t" not in written(*conversation, padding="\t")

    opening, _, closing = written(_QUESTION).partition(_QUESTION)
    system = None
    if takes_system(model.tokenizer.chat):
        before, _, after = written(_SYSTEM, _QUESTION).partition(_QUESTION)[0].partition(_SYSTEM)
        system = Turn(before, after, trims(_SYSTEM, _SYSTEM, _QUESTION))
    ending = written(_QUESTION, _REPLY).partition(_REPLY)[2]
    try:
        between = written(_QUESTION, _REPLY, _LATER).partition(_QUESTION)[2].partition(_LATER)[0]
        to_reply, _, to_question = between.partition(_REPLY)
        trims_replies = trims(_REPLY, _QUESTION, _REPLY, _LATER)
    except DataError:  # the template takes one exchange, so each is written as if it were alone
        to_reply, to_question, trims_replies = closing, ending + opening, False
    unanswered = model.tokenizer.chat.text([{"role": "user", "content": _QUESTION}], add_generation_prompt=False)
    question_end = _shared_start(unanswered.partition(_QUESTION)[2], closing, to_reply)
    reply_end = _shared_start(ending, to_question)
    # A model writes the space before a label itself. A program that sends that reply back would have it twice.
    trims_replies = trims_replies or to_reply == closing + " "
    return Layout(
        opening=opening,
        system=system,
        question=Turn(to_question.removeprefix(reply_end), question_end, trims(_QUESTION, _QUESTION)),
        reply=Turn(to_reply.removeprefix(question_end), reply_end, trims_replies),
        asking=closing.removeprefix(question_end),
    )


def is_exact(layout: Layout, model: TunedModel) -> bool:
    """Tells whether a layout writes a conversation of three turns as the chat template does."""
    texts = ['Is "rye" in?', "Yes.\nIt is.", "And spelt?", "No.", "Why not?"]
    talk = [Message("assistant" if index % 2 else "user", text) for index, text in enumerate(texts)]
    turns = [(layout.question if each.role == "user" else layout.reply).write(each.content) for each in talk]
    rest = "".join(turns).removeprefix(layout.question.before) + layout.asking
    try:
        if (
            layout.system
            and model.prompt(Message("system", "Be kind."), *talk) != layout.system.write("Be kind.") + rest
        ):
            return False
        return model.prompt(*talk) == layout.opening + rest
    except DataError:
        return False


def _shared_start(*texts: str) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071 (these are no paths)
