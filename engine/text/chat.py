"""Lays a conversation out as text and special tokens, by a model's chat template."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, product, takewhile
from typing import Any, NamedTuple

from tiletune.engine.errors import DataError
from tiletune.engine.text.bpe import any_of
from tiletune.engine.text.jinja import compile_template, unusable
from tiletune.engine.text.rules import CURRENT_RULES, TokenRules
from tiletune.engine.text.tools import Call, Tools, as_json

# For models that come with no template. A reply starts on its own line, so that it needs no leading space.
PLAIN_TEMPLATE = r"""{%- for message in messages -%}
    {%- if message['role'] == 'assistant' -%}
        {{- 'Assistant:\n' + message['content'] + eos_token -}}
    {%- else -%}
        {{- message['role'] | capitalize + ': ' + message['content'] + '\n\n' -}}
    {%- endif -%}
{%- endfor -%}
{%- if add_generation_prompt -%}
    {{- 'Assistant:\n' -}}
{%- endif -%}
"""

# For `data.template: raw`.
RAW_TEMPLATE = """{%- for message in messages -%}
    {{- message['content'] + (eos_token if message['role'] == 'assistant' else '') -}}
{%- endfor -%}
"""

# For the task `label`, where a model's own template would cost more tokens than most texts have. "Text:" keeps a text
# off the first position, which attention uses as a sink. A label starts with a space, as a word in a sentence does.
LABEL_TEMPLATE = r"""{%- for message in messages -%}
    {%- if message['role'] == 'assistant' -%}
        {{- ' ' + message['content'] + eos_token -}}
    {%- elif message['role'] == 'system' -%}
        {{- message['content'] + '\n\n' -}}
    {%- else -%}
        {{- 'Text: ' + message['content'] | trim + '\nLabel:' -}}
    {%- endif -%}
{%- endfor -%}
"""

# Unicode noncharacters, which carry our marks through a template: in place of a reply, and around a hidden spelling.
_REPLY, _HIDE = "\ufdd0", "\ufdd2"


@dataclass(frozen=True)
class Message:
    """Holds one turn of a conversation."""

    role: str  # system, user, assistant, or tool for a call's result
    content: str
    trained: bool = True  # matters only for the assistant's messages
    reasoning: str | None = None
    calls: tuple[Call, ...] = ()
    tools: Tools = ()  # those of the conversation. Each message has them, so that any may be trimmed away.

    @property
    def has_reasoning(self) -> bool:
        """Tells whether this is a reply with reasoning, apart or within <think> tags. An empty block holds none."""
        inline = self.content.rpartition("</think>")[0].replace("<think>", "")
        return self.role == "assistant" and bool(self.reasoning or inline.strip())


class Part(NamedTuple):
    """Holds either ordinary text, which is tokenized by itself, or the id of a special token."""

    value: str | int
    trained: bool


class _Reply(NamedTuple):
    """Holds a reply as the template wrote it, and the text from there to the next reply."""

    message: Message
    text: str
    after: str


class ChatTemplate:
    """Lays conversations out as transformers does, and finds the replies in the result.

    Unless the rules say otherwise, special tokens come from the template alone, because their spellings in a message
    are hidden while it renders. A reply is always tokenized apart from what precedes it, since that is how a model
    meets it when generating.
    """

    def __init__(
        self,
        source: str,
        named_tokens: Mapping[str, str],
        special_tokens: Mapping[str, int],
        rules: TokenRules = CURRENT_RULES,
    ) -> None:
        self._render = compile_template(source, named_tokens)
        self._special_tokens, self._rules = special_tokens, rules
        self._special = re.compile(f"({any_of(special_tokens)})")
        self._hidden = [_REPLY, _HIDE, *([] if rules.special_tokens else special_tokens)]
        self._to_hide = re.compile(any_of(self._hidden))

        # Learn from one exchange what the template puts around a reply.
        question = {"role": "user", "content": "Hello"}
        try:
            prompt = self._render([question], True)
            unanswered = self._render([question], False)
            whole = self._render([question, {"role": "assistant", "content": _REPLY}], False)
        except DataError as error:
            raise unusable(f"it fails on one question and its reply ({error.__cause__})") from error
        if not whole.startswith(prompt) or whole.count(_REPLY) != 1:
            raise unusable("a conversation does not start with the prompt for its own reply")
        self._header = prompt[len(unanswered) :] if prompt.startswith(unanswered) else ""  # what asks for a reply
        self._forbids_thinking = "</think>" in self._header and rules.version > 1  # its prompt closes the block
        self._lead_in, after = whole[len(prompt) :].split(_REPLY)
        ending = self._special.search(after)
        # A template that ends a reply with no special token gets one, or the model could not learn to stop.
        self._adds_ending = not ending or rules.version == 1
        self.ending: str = after[: ending.end()] if ending else named_tokens["eos_token"]
        self.end_of_turn: int = special_tokens[ending.group() if ending else self.ending]

    def text(self, messages: Sequence[Mapping[str, str]], *, add_generation_prompt: bool) -> str:
        """Returns the template's plain output, for programs that take a template in another form."""
        return self._render(messages, add_generation_prompt)

    def parts(self, messages: Sequence[Message], *, add_generation_prompt: bool) -> Iterator[Part]:
        """Yields a conversation as text and special tokens, and says of each part whether it is trained."""
        opening, replies = self._find_replies(messages, add_generation_prompt)
        yield from self._split(opening, trained=False)
        for message, text, after in replies:
            if self._rules.version == 1 and not text.startswith(self._lead_in):
                text = self._lead_in + text
            if self._adds_ending or after.startswith(self.ending):
                text += self.ending
            yield from self._split(text, trained=message.trained)
            yield from self._split(after.removeprefix(self.ending), trained=False)

    def rewrites_history(self, messages: Sequence[Message]) -> bool:
        """Tells whether a trained reply, or the prompt for it, is written otherwise once more turns follow it."""
        return self._may_rewrite_history and self._differs_as_history(messages)

    def is_laid_out(self, prompt: str) -> bool:
        """Tells whether a prompt already ends with what this template adds to ask for a reply."""
        header = self._header.strip()
        return bool(header) and prompt.rstrip().endswith(header)

    def drops_reasoning(self, messages: Sequence[Message]) -> bool:
        """Tells whether the template leaves out a trained reply's reasoning, be it apart or within <think> tags."""
        if not any(message.has_reasoning for message in messages):
            return False
        for message, text, _ in self._find_replies(messages, False)[1]:
            # A template may change the white space around either.
            written = "".join(text.split())
            content = "".join(self._hide(message.content).split())
            reasoning = "".join(self._hide(message.reasoning or "").split())
            before, found, after = written.rpartition(content) if content else (written, "", "")
            if message.trained and (found != content or reasoning not in before + after):
                return True
        return False

    def in_turns(self, messages: Sequence[Message]) -> Sequence[Message]:
        """Returns messages in an order that the template takes.

        For one that insists on turns, as Gemma's does, each run of one role's messages is joined, a later system
        message counts as the user's, and a reply that opens the conversation answers a blank message. Results stay
        apart, and a blank reply parts them from a user's message.
        """
        if not self._insists_on_turns:
            return messages
        system = list(takewhile(lambda message: message.role == "system", messages))
        rest = [replace(m, role="user") if m.role == "system" else m for m in messages[len(system) :]]
        blank = [Message("user", "")] if rest and rest[0].role == "assistant" else []
        turns: list[Message] = []
        for role, group in groupby([*system, *blank, *rest], lambda message: message.role):
            run = list(group)
            if turns and {role, turns[-1].role} == {"user", "tool"}:
                turns.append(Message("assistant", "", trained=False))
            turns += run if role == "tool" else [_joined(run)]
        return turns

    @cached_property
    def _insists_on_turns(self) -> bool:
        try:
            self._render([{"role": "user", "content": "Hello"}] * 2, True)
        except DataError:
            return True
        return False

    @cached_property
    def _may_rewrite_history(self) -> bool:
        """Tries each kind of conversation once, so that those of most templates need no look of their own."""
        system, question = Message("system", "Be kind"), Message("user", "Hello")
        replies = Message("assistant", "Hi", reasoning="Hm"), Message("assistant", "<think>Hm</think>Hi")
        for opening, reply in product(([question], [system, question]), replies):
            with suppress(DataError):
                if self._differs_as_history([*opening, reply, question, reply]):
                    return True
        return False

    def _differs_as_history(self, messages: Sequence[Message]) -> bool:
        ends = [end for end, message in enumerate(messages, 1) if message.role == "assistant" and message.trained]
        whole = list(self.parts(messages, add_generation_prompt=False)) if len(ends) > 1 else []
        for end in ends[:-1]:
            alone = list(self.parts(messages[:end], add_generation_prompt=False))
            while alone and not alone[-1].trained:
                alone.pop()
            if alone != whole[: len(alone)]:
                return True
        return False

    def _find_replies(self, messages: Sequence[Message], add_generation_prompt: bool) -> tuple[str, list[_Reply]]:
        """Renders a conversation, and divides it into the text before the first reply, and the replies.

        A template may rewrite a reply, so marks within one would not last. Instead the conversation is rendered again
        with a placeholder for each reply. What lies between the placeholders is then looked up in the real text.
        """
        messages = self.in_turns(messages)
        fields = [self._fields(message) for message in messages]
        tools = [json.loads(self._hide(as_json(tool.definition))) for tool in tools_of(messages)] or None
        whole = self._render(fields, add_generation_prompt, tools)
        answers = [message for message in messages if message.role == "assistant"]
        if not answers:
            return whole, []
        placeholder = {"role": "assistant", "content": _REPLY}
        outline = [placeholder if each["role"] == "assistant" else each for each in fields]
        *gaps, closing = self._render(outline, add_generation_prompt, tools).split(_REPLY)
        if len(gaps) != len(answers):
            raise _lost_reply()
        opening, *between = map(self._up_to_the_header, gaps)
        if not whole.startswith(opening) or not whole.endswith(closing):
            raise _lost_reply()
        replies, start = [], len(opening)
        for message, after in zip(answers, between, strict=False):
            if (end := whole.find(after, start)) < 0:
                raise _lost_reply()
            replies.append(_Reply(message, whole[start:end], after))
            start = end + len(after)
        return opening, [*replies, _Reply(answers[-1], whole[start : len(whole) - len(closing)], closing)]

    def _up_to_the_header(self, gap: str) -> str:
        """Returns the text before a reply, without what the model itself writes first, such as a <think> block."""
        if gap.endswith(self._header + self._lead_in) or not self._header or self._header not in gap:
            return gap.removesuffix(self._lead_in)
        return gap[: gap.rindex(self._header) + len(self._header)]

    def _fields(self, message: Message) -> dict[str, Any]:
        """Returns a message under the keys that templates expect."""
        fields: dict[str, Any] = {"role": self._hide(message.role), "content": self._hide(message.content)}
        if message.calls:
            calls = (call._replace(arguments=self._hide(call.arguments)) for call in message.calls)
            fields["tool_calls"] = [{"type": "function", "function": call.fields} for call in calls]
        if self._forbids_thinking and message.role == "assistant":
            fields["content"] = without_reasoning(fields["content"])
        elif message.reasoning and self._rules.version > 1:
            fields["reasoning_content"] = self._hide(message.reasoning)
        return fields

    def _hide(self, text: str) -> str:
        """Replaces each spelling of a special token, and each of our marks, by a number that `_split` restores."""
        return self._to_hide.sub(lambda found: f"{_HIDE}{self._hidden.index(found.group())}{_HIDE}", text)

    def _split(self, text: str, *, trained: bool) -> Iterator[Part]:
        """Cuts rendered text at the template's special tokens, and restores what `_hide` replaced."""
        for position, piece in enumerate(self._special.split(text)):
            if position % 2:
                yield Part(self._special_tokens[piece], trained)
            elif piece:
                yield Part(self._shown(piece) if _HIDE in piece else piece, trained)

    def _shown(self, text: str) -> str:
        return re.sub(rf"{_HIDE}(\d+){_HIDE}", lambda found: self._hidden[int(found[1])], text)


def tools_of(messages: Sequence[Message]) -> Tools:
    for message in messages:
        if message.tools:
            return message.tools
    return ()


def offering(tools: Tools, messages: Sequence[Message]) -> list[Message]:
    """Returns a conversation in which these tools can be called."""
    return [message if message.tools == tools else replace(message, tools=tools) for message in messages]


def uses_tools(messages: Sequence[Message]) -> bool:
    for message in messages:  # noqa: SIM110  `any` takes thrice as long, and each row is asked several times
        if message.tools or message.calls or message.role == "tool":
            return True
    return False


def up_to_scored_reply(messages: list[Message]) -> list[Message]:
    """Returns a conversation up to the reply that is scored: the last one that calls a tool, or else the last.

    A blank last reply is one that is asked for, so all stay.
    """
    is_answered = messages[-1].content or messages[-1].calls
    ends = [end for end, message in enumerate(messages, 1) if message.calls and message.trained and is_answered]
    return messages[: ends[-1]] if ends else messages


def in_call_order(messages: Sequence[Message], ids: Sequence[Sequence[object]]) -> list[Message]:
    """Puts results in the order of their calls, since a template shows no id. `ids` has each message's own."""
    ordered: list[Message] = []
    asked: list[object] = []
    for is_result, group in groupby(zip(messages, ids, strict=True), lambda pair: pair[0].role == "tool"):
        run = list(group)
        if not is_result:
            asked = list(run[-1][1])
        elif all(own[0] in asked for _, own in run):
            run.sort(key=lambda pair: asked.index(pair[1][0]))
        ordered += [message for message, _ in run]
    return ordered


def without_reasoning(reply: str) -> str:
    """Returns what a reply says after its <think> block, if it has one."""
    _, closed, said = reply.rpartition("</think>")
    return said.lstrip("\n") if closed else reply


def _joined(run: list[Message]) -> Message:
    """Makes one message of several. It is trained only if all of them are."""
    content = "\n\n".join(message.content for message in run if message.content or not message.calls)
    calls = tuple(call for message in run for call in message.calls)
    return replace(run[-1], content=content, trained=all(message.trained for message in run), calls=calls)


def _lost_reply() -> DataError:
    return DataError(
        "The model's chat template leaves out or repeats a reply of this conversation. "
        "Let user and assistant messages take turns."
    )
