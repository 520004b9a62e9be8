"""Keeps a reply's calls to their tools' schemas, and takes them out of its text as each becomes whole."""

import codecs
import json
from typing import Any

from tiletune.engine.errors import SettingError
from tiletune.engine.generation.grammar import HEADER, Guide, check_grammar, json_rule, value_rules
from tiletune.engine.generation.sampling import Calling
from tiletune.engine.text.call_form import CallForm
from tiletune.engine.text.tokenizer import Tokenizer
from tiletune.engine.text.tool_schemas import fault_of, schema_of
from tiletune.engine.text.tools import Call, Tool, Tools, as_json, calls_answer

# Arguments are spaced as chat templates write them. A keyword that the library lacks is left to `CallReader`.
_OPTIONS = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False, "lenient": True}
_ANY, _SPACE = "/(?s:.*)/", r"/[ \n]{0,4}/"


def check_tools(tools: Tools) -> None:
    """Refuses tools whose schemas cannot be compiled, by a trial in another process. This needs no model."""
    rules = [f"tool_{at}: {_arguments(tool)}" for at, tool in enumerate(tools)]
    check_grammar("\n".join([HEADER + "start: " + _either(len(tools)), *rules]), "tools")


def call_guide(tokenizer: Tokenizer, calling: Calling, schema: dict[str, Any] | None) -> Guide | None:
    """Returns what keeps a reply to its calls. One that makes none is free text, or else JSON of the `schema`.

    Calls that are given as text are of a file's own tools, and a schema among those that cannot be compiled must not
    end a job. Such a reply has no guide.
    """
    try:
        return Guide(tokenizer, _grammar(tokenizer.call_form, calling, schema), "tools")
    except SettingError:
        if calling.as_text:
            return None
        raise


def _grammar(form: CallForm, calling: Calling, schema: dict[str, Any] | None) -> str:
    mark = json.dumps(form.tag or form.opening)
    # The library's lexer never goes back, so a text is kept from all that would pass for the start of a call.
    before = _ANY if form.tag else r"/\s*/"
    text = value_rules(schema) if schema is not None else f"reply: SAID\nSAID: {_ANY} & ~({before} {mark} {_ANY})\n"
    if not calling.tools:
        return f"{HEADER}start: reply\n{text}"
    if schema is not None and not form.tag and not calling.is_required:
        message = "This model's calls are bare JSON, so it cannot choose between `tools` and a JSON `response_format`."
        raise SettingError(f"{message} Send one of them.", param="response_format", code="unsupported_parameter")
    may_speak_first = form.tag and not calling.is_required and schema is None
    rest = json.dumps(form.opening.removeprefix(form.tag)) if form.tag not in ("", form.opening) else ""
    more = calling.is_parallel and form.joint is not None
    lines = [
        f"{HEADER}start: {'calls' if calling.is_required else 'reply | calls'}",
        f"calls: opening {rest} call {f'({json.dumps(str(form.joint) + form.opening)} call)*' if more else ''}",
        f"opening[lazy]: {_ANY if may_speak_first else _SPACE} {mark}",
        f"call: ({_either(len(calling.tools))}) {json.dumps(form.closing) if form.closing else ''}",
    ]
    for at, tool in enumerate(calling.tools):
        lines += [f"tool_{at}: {json.dumps(tool.name + form.between)} of_{at}", f"of_{at}: {_arguments(tool)}"]
    return "\n".join([*lines, text])


def _either(tools: int) -> str:
    return " | ".join(f"tool_{at}" for at in range(tools))


def _arguments(tool: Tool) -> str:
    return json_rule(schema_of(tool), _OPTIONS, "tools")


class CallReader:
    """Divides a reply into what it says and its calls. A call comes out only once it is whole and valid."""

    def __init__(self, form: CallForm, calling: Calling) -> None:
        self._form, self._calling, self._mark = form, calling, form.tag or form.opening
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""  # a call that has begun, or what may yet turn out to lead to one
        self._has_spoken = self._has_called = False

    def add(self, data: bytes, *, last: bool) -> tuple[str, tuple[Call, ...]]:
        """Returns the text and the calls that some more bytes settle. A call that the end cuts off is dropped."""
        self._held += self._decoder.decode(data, final=last)
        said, calls = "", list[Call]()
        while (start := self._start_of_call()) is not None:
            said += self._saying(self._held[:start].rstrip())
            self._held = self._held[start:]
            if not (call := self._whole_call()):
                return said, tuple(calls)
            apart = "\n" if self._has_spoken else ""
            if fault_of(call, self._calling.tools, is_decoded=True):
                said += self._saying(f'{apart}{{"name": {as_json(call.name)}, "arguments": {call.arguments}}}')
            elif self._calling.as_text:
                said += self._saying(apart + calls_answer("", [call]))
            else:
                calls.append(call)
            self._has_called = True
        is_all_text = last and not self._has_called and not self._calling.is_required
        settled = len(self._held) if is_all_text else len(self._held[: self._open_end()].rstrip())
        said += self._saying(self._held[:settled])
        self._held = self._held[settled:]
        return said, tuple(calls)

    def _saying(self, text: str) -> str:
        self._has_spoken |= bool(text)
        return text

    def _may_start_at(self, at: int) -> bool:
        is_first = (self._has_called or not self._has_spoken) and not self._held[:at].strip()
        return bool(self._form.tag) or is_first

    def _start_of_call(self) -> int | None:
        at = self._held.find(self._mark)
        return at if at >= 0 and self._may_start_at(at) else None

    def _open_end(self) -> int:
        """Returns where the held text starts to look like the start of a call."""
        held = self._held
        starts = (at for at in range(len(held)) if self._mark.startswith(held[at:]) and self._may_start_at(at))
        return next(starts, len(held))

    def _whole_call(self) -> Call | None:
        """Takes a call off the held text, if that starts with a whole one."""
        form = self._form
        name, _, rest = self._held.removeprefix(form.opening).partition(form.between)
        if form.closing not in rest:
            return None
        try:
            end = json.JSONDecoder().raw_decode(rest)[1]
            as_json(json.loads(rest[:end]))  # refuses a number that is too large to be finite
        except (ValueError, RecursionError):
            return None
        if not rest.startswith(form.closing, end):
            return None
        self._held = rest[end + len(form.closing) :]
        return Call(name, rest[:end])
