"""Finds how a chat template writes a call, by having it write some."""

import re
from contextlib import suppress
from typing import NamedTuple

from tiletune.engine.errors import DataError
from tiletune.engine.text.chat import ChatTemplate, Message, without_reasoning
from tiletune.engine.text.tools import Call, Tool

_CALL = Call("called_tool", '{"its_key": 1}')
_TOOLS = tuple(Tool(name, "Tries.", '{"type": "object", "properties": {}}') for name in (_CALL.name, "other_tool"))
_QUESTION, _RESULT = Message("user", "Hello", tools=_TOOLS), Message("tool", "its_result")


class CallForm(NamedTuple):
    """Holds the texts around a call's name and its arguments, which are a JSON object."""

    opening: str
    between: str
    closing: str
    joint: str | None  # what parts two calls, or None if a reply can have only one

    @property
    def tag(self) -> str:
        """Returns what announces a call after any text. Without one, as in Llama 3's form, a call is a whole reply."""
        return self.opening.partition("{")[0].rstrip()

    def write(self, call: Call) -> str:
        return self.opening + call.name + self.between + call.arguments + self.closing


def find_call_form(chat: ChatTemplate) -> CallForm | None:
    """Returns a template's form, or None unless it lists the tools, shows results, and writes calls as plain JSON."""
    try:
        loop = chat.parts([_QUESTION, Message("assistant", "", calls=(_CALL,)), _RESULT], add_generation_prompt=True)
        shown, one = "".join(str(part.value) for part in loop), _written(chat, _CALL)
    except DataError:
        return None
    found = re.fullmatch(f"(.+){_CALL.name}(.+){re.escape(_CALL.arguments)}(.*)", one, re.DOTALL)
    if not found or _TOOLS[-1].name not in shown or _RESULT.content not in shown:
        return None
    joint = None
    with suppress(DataError):
        both = re.fullmatch(rf"{re.escape(one)}(\s*){re.escape(one)}", _written(chat, _CALL, _CALL))
        joint = both[1] if both else None
    return CallForm(found[1], found[2], found[3], joint)


def _written(chat: ChatTemplate, *calls: Call) -> str:
    """Returns the text by which a model makes some calls, or "" if a special token is among it."""
    parts = chat.parts([_QUESTION, Message("assistant", "", calls=calls)], add_generation_prompt=False)
    values = [part.value for part in parts if part.trained]
    return without_reasoning(values[0]).strip() if len(values) == 2 and isinstance(values[0], str) else ""
