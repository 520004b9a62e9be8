"""Keeps what tokens cannot give back of the conversations that have tools, so that held-out ones can be scored."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from tiletune.engine.data.formats.values import encodable
from tiletune.engine.text.chat import Message, tools_of, up_to_scored_reply
from tiletune.engine.text.tools import Tool, Tools, calls_answer

_FILE = "tools.rows"
_MOST_COUNTED = 1000  # of sets of tools, and of names. Each row of a file may have its own.


class ToolRow(NamedTuple):
    """Describes the reply on which a conversation is scored."""

    later_replies: int  # that are trained
    prompt: str  # the message before it
    expected: str
    tools: Tools


class ToolRows:
    """Notes a corpus's conversations in a scratch file, and counts their tools."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch = scratch
        self._sets: Counter[Tools] = Counter()
        self.calls: Counter[str] = Counter()  # by the tool's name, with those that no row calls

    @property
    def commonest(self) -> Tools:
        """Returns the tools that most conversations offer, or none if no conversation has any."""
        return next((tools for tools, _ in self._sets.most_common(1)), ())

    def add(self, example: int, messages: list[Message]) -> None:
        if not (tools := tools_of(messages)):
            return
        if tools in self._sets or len(self._sets) < _MOST_COUNTED:
            self._sets[tools] += 1
        if len(self.calls) < _MOST_COUNTED:
            self.calls.update(dict.fromkeys((tool.name for tool in tools), 0))
        replies = [message for message in messages if message.role == "assistant" and message.trained]
        self.calls.update(call.name for reply in replies for call in reply.calls if call.name in self.calls)
        *earlier, reply = scored = up_to_scored_reply(messages)
        later = sum(message.role == "assistant" and message.trained for message in messages[len(scored) :])
        prompt, expected = earlier[-1].content if earlier else "", calls_answer(reply.content, reply.calls)
        row = ToolRow(later, encodable(prompt), encodable(expected), tools)
        self._scratch.write(json.dumps([example, *row]).encode() + b"\n")

    def lines(self, examples: Sequence[int], first: int) -> Iterator[str]:
        """Yields the rows of some examples, which are numbered anew from `first` on."""
        places = {example: place for place, example in enumerate(examples, first)}
        self._scratch.seek(0)
        for example, *row in map(json.loads, self._scratch):
            if example in places:
                yield json.dumps([places[example], *row]) + "\n"


def write_held_out(folder: Path, *parts: tuple[ToolRows, Sequence[int]]) -> None:
    """Writes the rows of the validation split, from each corpus's rows and the conversations of it that are there."""
    first = 0
    with (folder / _FILE).open("w") as file:
        for rows, examples in parts:
            file.writelines(rows.lines(examples, first))
            first += len(examples)


def read_held_out(folder: Path) -> dict[int, ToolRow]:
    """Returns the rows by their places among the validation split's conversations."""
    with (folder / _FILE).open("rb") as file:
        return {
            place: ToolRow(later, prompt, expected, tuple(map(Tool._make, tools)))
            for place, later, prompt, expected, tools in map(json.loads, file)
        }
