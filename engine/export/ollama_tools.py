"""Finds what a chat template writes around tools, calls and results, and writes the same as Go actions.

Ollama sorts the keys of an object, and keeps only a schema's usual keywords. So its prompts are tiletune's only as far
as docs/tools.md says.
"""

import json
import re
from contextlib import suppress
from typing import NamedTuple

from tiletune.engine.export.go_text import text_action
from tiletune.engine.export.layout import Layout
from tiletune.engine.export.tuned import TunedModel
from tiletune.engine.text.chat import Message, offering
from tiletune.engine.text.plain_tools import after_plain_tools
from tiletune.engine.text.tools import Call, Tool

# Unicode noncharacters stand in for the messages. A result has a quote, which shows whether it is written as JSON.
_SYSTEM, _QUESTION, _REPLY, _LISTING, _RESULT = "\ufde0", "\ufde1", "\ufde2", "\ufde4", '\ufde5"'
_TOOLS, _CALL = (Tool("first_tool"), Tool("other_tool")), Call("first_tool", "{}")

# One tool, as text/plain_tools.py lists it.
_PLAIN_TOOL = r"""{{ .Function.Name }}({{ $schema := .Function.Parameters }}{{ $comma := "" }}
    {{- range $name, $each := $schema.Properties }}{{ $comma }}{{ $comma = ", " }}{{ $name }}{{ $mark := "?" }}
      {{- range $schema.Required }}{{ if eq . $name }}{{ $mark = "" }}{{ end }}{{ end }}{{ $mark }}{{ ": " }}
      {{- if .Enum }}{{ range $at, $value := .Enum }}{{ if $at }}|{{ end }}{{ json $value }}{{ end }}
      {{- else }}{{ range $at, $type := .Type }}{{ if $at }}|{{ end }}{{ $type }}{{ else }}any{{ end }}{{ end }}
      {{- with .Items }} {{ json . }}{{ end }}{{ with .Properties }} {{ json . }}{{ end }}
      {{- with .AnyOf }} {{ json . }}{{ end }}{{ with .Description }} [{{ . }}]{{ end }}
    {{- end }}){{ with .Function.Description }} {{ . }}{{ end }}{{ with $schema.Defs }} {{ json . }}{{ end }}"""
_ARGUMENTS = r"""{{ "{" }}{{ $comma := "" }}
      {{- range $name, $value := .Function.Arguments }}{{ $comma }}{{ $comma = ", " }}
        {{- json $name }}: {{ json $value }}
      {{- end }}{{ "}" }}"""


class Opening(NamedTuple):
    """Holds all that precedes the first question's text: some actions, and then a text."""

    actions: str
    last_text: str


class ToolActions(NamedTuple):
    """Holds the parts of a Go template that a model with tools needs."""

    tag: str  # by which Ollama learns what starts a call
    opening: Opening
    with_system: Opening | None
    calls: str  # for a reply that has some
    result: str  # for a message of the role `tool`. It needs `$previous`, the role of the message before.
    after_results: str


def tool_actions(model: TunedModel, layout: Layout, added_bos: str) -> ToolActions:
    form, question = model.tokenizer.call_form, Message("user", _QUESTION)

    def written(*messages: Message) -> str:
        return model.prompt(*offering(_TOOLS, messages))

    def opening(*messages: Message) -> Opening:
        text = written(*messages, question).partition(_QUESTION)[0].removeprefix(added_bos)
        is_plain = bool(after_plain_tools(model.tokenizer.chat_template))
        (start, gap), (resume, end) = (_span(text, tool, is_plain=is_plain) for tool in _TOOLS)
        each = (
            "{{ if $at }}" + text_action(text[gap:resume]) + "{{ end }}" + (_PLAIN_TOOL if is_plain else "{{ json . }}")
        )
        actions = {_SYSTEM: "{{ .System }}", _LISTING: "{{ range $at, $_ := .Tools }}" + each + "{{ end }}"}
        *pieces, last = re.split(f"([{_SYSTEM}{_LISTING}])", text[:start] + _LISTING + text[end:])
        return Opening("".join(actions.get(piece) or text_action(piece) for piece in pieces), last)

    said = re.search(f"{_REPLY}(.*?){re.escape(form.write(_CALL))}", written(question, _reply(_REPLY)), re.DOTALL)
    calls = "{{ with .Content }}{{ . }}" + text_action(said[1]) + "{{ end }}" if said else ""
    calls += "{{ range $at, $_ := .ToolCalls }}{{ if $at }}" + text_action(form.joint or "") + "{{ end }}"
    calls += text_action(form.opening) + "{{ .Function.Name }}" + text_action(form.between)
    calls += _ARGUMENTS + text_action(form.closing) + "{{ end }}"

    loop = written(question, _reply(""), *[Message("tool", _RESULT)] * 2).rpartition(form.write(_CALL))[2]
    shown = _RESULT if _RESULT in loop else json.dumps(_RESULT, ensure_ascii=False)
    first, later, closing = loop.removeprefix(layout.reply.after).removesuffix(layout.asking).split(shown)
    result = '{{ if eq $previous "tool" }}' + text_action(later) + "{{ else }}" + text_action(first) + "{{ end }}"
    return ToolActions(
        tag="{{- if false }}{{ if .ToolCalls }}" + form.tag + "{{ end }}{{ end -}}",
        opening=opening(),
        with_system=opening(Message("system", _SYSTEM)) if layout.system else None,
        calls=text_action(layout.reply.before) + calls + text_action(layout.reply.after),
        result=result + ("{{ $text }}" if shown == _RESULT else "{{ json $text }}"),
        after_results='{{ if eq $previous "tool" }}' + text_action(closing) + "{{ end }}",
    )


def _reply(said: str) -> Message:
    return Message("assistant", said, calls=(_CALL,))


def _span(text: str, tool: Tool, *, is_plain: bool) -> tuple[int, int]:
    """Returns where a prompt lists a tool: as a line of the plain form, or as the widest JSON around its name."""
    at = text.rindex(tool.name)
    for start in (start for start in range(at) if text[start] == "{" and not is_plain):
        with suppress(ValueError):
            if (end := json.JSONDecoder().raw_decode(text, start)[1]) > at:
                return start, end
    return at, at + len(tool.name) + (len("()") if is_plain else 0)
