"""Reads a row's tools and calls, as OpenAI, ShareGPT and Hermes spell them, and checks each call."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from tiletune.engine.data.formats.values import UntrainableError, as_text, encodable, is_blank, parsed
from tiletune.engine.data.items import Findings, Where
from tiletune.engine.text.chat import Message, offering, uses_tools
from tiletune.engine.text.tool_schemas import as_decoded, fault_of, without_nulls
from tiletune.engine.text.tools import Call, Tools, call_of, tools_in

_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)
_RESULT = re.compile(r"<tool_response>\n?(.*?)\n?</tool_response>", re.DOTALL)
_LISTING = re.compile(r"<tools>\s*([\[{].*?)</tools>", re.DOTALL)
_ABOUT_TOOLS = re.compile(r"</?tool(s|_call|_response)>|\A# Tools\Z")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")  # OpenAI's, Llama's, LangChain's and Anthropic's
_HERMES = (
    "tools within <tools> tags are read as definitions. The paragraphs that present them are left out, since the "
    "model's chat template does that."
)


def read_calls(value: object, what: str) -> tuple[Call, ...]:
    """Returns the calls in a list, or the one call that a value is. `what` names the message if one is faulty."""
    calls = []
    try:
        for entry in _listed(value):
            function = (entry.get("function") or entry) if isinstance(entry, dict) else None
            fields = function if isinstance(function, dict) else {}
            calls.append(call_of(fields.get("name"), _arguments_in(fields)))
    except ValueError as error:
        raise UntrainableError(f"in {what}, {error}") from None
    return tuple(calls)


def ids_of(calls: object) -> list[object]:
    return [entry.get("id") for entry in _listed(calls) if isinstance(entry, dict)]


def with_tools(
    messages: list[Message], definitions: object, usual: Tools, where: Where, findings: Findings, *, checks: bool
) -> list[Message]:
    """Returns a conversation with its tools: its own `definitions`, those in its system message, or the `usual` ones.

    Raises UntrainableError if calls come with no tools or, where it `checks`, if a trained call does not fit them.
    """
    fault = "it has no 'tools'"
    try:
        tools = () if is_blank(definitions) else _tools_in(as_text(definitions))
    except ValueError as error:
        tools, fault = (), str(error)
        findings.warn(where, f"the model does not see a row's tools if they are no list of definitions, as {fault}.")
    if messages[0].role == "system" and (listed := _listed_in(messages[0].content)):
        findings.note(Where(where.file), _HERMES)
        rest = _without_listing(messages[0].content)
        tools, messages = tools or listed, [*([replace(messages[0], content=rest)] if rest else []), *messages[1:]]
    if not (tools := tools or usual):
        if uses_tools(messages):
            findings.warn(where, "rows that call a tool are skipped unless they define it. List it under 'tools'.")
            raise UntrainableError(f"it has a tool call or its result, and {fault}")
        return messages
    untagged = [each for number, message in enumerate(messages, 1) for each in _untagged(message, number)]
    return offering(tools, [_checked(each, tools, where, findings, checks and each.trained) for each in untagged])


def _arguments_in(call: dict[str, object]) -> object:
    """Returns a call's arguments. Raises ValueError if it seems to have them under a key that is not read."""
    given = next((call[key] for key in _ARGUMENT_KEYS if call.get(key) is not None), None)
    if given is None and (other := next((key for key in call if call[key] and isinstance(call[key], dict)), None)):
        raise ValueError(f"a call has {other!r} and no 'arguments'")
    return given


def _listed(value: object) -> list[object]:
    """Returns the values in a list, in a text of JSON lines, or the one that is given, with numbers as numbers."""
    whole = parsed(value)
    if isinstance(whole, str):
        whole = list(map(parsed, filter(str.strip, whole.splitlines())))
    entries = map(parsed, whole) if isinstance(whole, list) else [] if whole is None else [whole]
    return [json.loads(encodable(as_text(entry))) if isinstance(entry, dict) else entry for entry in entries]


@lru_cache(maxsize=16)
def _tools_in(text: str) -> Tools:
    return tools_in(_listed(text))


def _listed_in(system: str) -> Tools:
    for text in _LISTING.findall(system) if "<tools>" in system else ():
        try:
            return _tools_in(text)
        except ValueError:
            continue
    return ()


def _without_listing(system: str) -> str:
    paragraphs = _LISTING.sub("<tools>", system).split("\n\n")
    return "\n\n".join(each for each in paragraphs if not _ABOUT_TOOLS.search(each.strip())).strip()


def _untagged(message: Message, number: int) -> Iterator[Message]:
    """Yields a message with the calls that it has in Hermes' tags, or a message for each result in them."""
    thought, closed, said = message.content.rpartition("</think>")
    if message.role == "assistant" and "<tool_call>" in said and not message.calls:
        if "<tool_call>" in (rest := _CALL.sub("", said)):
            raise UntrainableError(f"in message {number}, a <tool_call> is not closed")
        if not all(map(_listed, _CALL.findall(said))):
            raise UntrainableError(f"in message {number}, a <tool_call> is empty")
        calls = (call for text in _CALL.findall(said) for call in read_calls(text, f"message {number}"))
        content = thought + closed + "\n\n" + rest.strip() if closed else rest.strip()
        yield replace(message, content=content, calls=tuple(calls))
    elif message.role in ("tool", "user") and _are_results(message.content):
        yield from (Message("tool", text) for text in _RESULT.findall(message.content))
    else:
        yield message


def _are_results(text: str) -> bool:
    return "<tool_response>" in text and not _RESULT.sub("", text).strip()


def _checked(message: Message, tools: Tools, where: Where, findings: Findings, must_fit: bool) -> Message:
    """Returns a message with its calls as the decoder writes them. One that is not to be imitated may hold a slip."""
    calls: Sequence[Call] = [without_nulls(call, tools) if fault_of(call, tools) else call for call in message.calls]
    if must_fit and (fault := next(filter(None, (fault_of(call, tools) for call in calls)), None)):
        findings.warn(where, "rows with a call that does not fit its tool are skipped. Mend the call or the tool.")
        raise UntrainableError(fault)
    return replace(message, calls=tuple(as_decoded(call, tools) for call in calls)) if calls else message
