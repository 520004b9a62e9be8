"""Defines a tool and a call of one, and the one way in which an answer that has calls is spelled."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

_NAME = re.compile(r"[\w.:/ -]{1,128}")  # templates write a name between quotes, and do not escape it
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")  # OpenAI's, Anthropic's and MCP's
_NAMING_KEYWORDS = ("properties", "patternProperties", "additionalProperties")
_OPENING, _CLOSING = "<tool_call>\n", "\n</tool_call>"


class Tool(NamedTuple):
    """Describes a function that a model may call."""

    name: str
    description: str | None = None
    parameters: str | None = None  # a JSON schema, as JSON

    @property
    def definition(self) -> dict[str, Any]:
        """Returns the tool in OpenAI's shape."""
        fields = self._asdict() | {"parameters": self.parameters and json.loads(self.parameters)}
        return {"type": "function", "function": {key: value for key, value in fields.items() if value is not None}}


Tools = tuple[Tool, ...]


class Call(NamedTuple):
    """Holds one call of a tool."""

    name: str
    arguments: str  # a JSON object

    @property
    def fields(self) -> dict[str, Any]:
        return {"name": self.name, "arguments": json.loads(self.arguments)}


def as_json(value: object) -> str:
    """Writes JSON as chat templates do. Raises ValueError for a number that is not finite."""
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def tools_in(definitions: Iterable[object]) -> Tools:
    """Reads definitions, in OpenAI's shape or as bare functions. Raises ValueError, whose text names the fault."""
    tools: dict[str, Tool] = {}
    for number, definition in enumerate(definitions, 1):
        function = (definition.get("function") or definition) if isinstance(definition, dict) else None
        if not isinstance(function, dict) or not _is_name(name := function.get("name")):
            raise ValueError(f"tool {number} has no name of letters, digits and underscores")
        description = function.get("description")
        parameters = next((function[key] for key in _SCHEMA_KEYS if function.get(key) is not None), None)
        if not isinstance(description, str | None) or not isinstance(parameters, dict | None):
            raise ValueError(f"the tool {name!r} needs a text as its description, and an object as its parameters")
        listing, required = ((parameters or {}).get(key) for key in ("properties", "required"))
        if not isinstance(listing, dict | None) or not isinstance(required, list | None):
            raise ValueError(f"the tool {name!r} needs an object as its 'properties', and a list as its 'required'")
        if parameters and _is_bare_listing(parameters):
            raise ValueError(f"the tool {name!r} needs its arguments under 'properties', within its parameters")
        tool = Tool(str(name), description, None if parameters is None else as_json(_without_nulls(parameters)))
        if tools.setdefault(tool.name, tool) != tool:
            raise ValueError(f"two tools are named {name!r}")
    return tuple(tools.values())


def call_of(name: object, arguments: object) -> Call:
    """Builds a call from arguments that are an object, or its JSON. Raises ValueError, whose text names the fault."""
    if not _is_name(name):
        raise ValueError("a call names no tool")
    try:
        value = json.loads(arguments.strip() or "{}") if isinstance(arguments, str) else arguments
        if isinstance(value, dict | None):
            return Call(str(name), as_json(value or {}))
    except (ValueError, RecursionError):
        pass
    raise ValueError(f"the arguments for {name!r} are not a JSON object")


def calls_answer(said: str, calls: Sequence[Call]) -> str:
    """Spells a reply as Hermes does: what it says, and then each call within <tool_call> tags."""
    spelled = [f"{_OPENING}{as_json(call.fields)}{_CLOSING}" for call in calls]
    return "\n".join([said, *spelled] if said else spelled)


def calls_in(answer: str) -> list[Call]:
    """Returns the calls that `calls_answer` spelled. JSON holds no line end, so no argument can pass for a tag."""
    calls = []
    for text in re.findall(f"{_OPENING}(.*){_CLOSING}", answer):
        try:
            fields = json.loads(text)
            calls.append(call_of(fields["name"], fields["arguments"]))
        except (ValueError, KeyError, TypeError, RecursionError):  # a reply that only speaks of the tags
            continue
    return calls


def _is_name(name: object) -> bool:
    return isinstance(name, str) and _NAME.fullmatch(name) is not None


def _is_bare_listing(parameters: dict[str, Any]) -> bool:
    """Tells whether parameters are the arguments by their names. As a schema, that would name none, and allow all."""
    kinds = {type(value) for value in parameters.values() if value is not None}
    return kinds == {dict} and not any(parameters.get(key) is not None for key in _NAMING_KEYWORDS)


def _without_nulls(part: object) -> object:
    """Drops the nulls that Parquet gives a schema for the keys of other rows' schemas."""
    if isinstance(part, dict):
        kept = {key: value for key, value in part.items() if value is not None or key in ("default", "const")}
        return {key: _without_nulls(value) for key, value in kept.items()}
    return list(map(_without_nulls, part)) if isinstance(part, list) else part
