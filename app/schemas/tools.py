"""The parts of a chat's request and reply that concern tools, in OpenAI's shapes."""

import secrets
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field

from tiletune.engine.record import Record
from tiletune.engine.text.tools import Call

MAX_TOOLS = 128


class _Part(Record):
    model_config = ConfigDict(extra="ignore")  # clients add their own marks, such as `parsed_arguments`


class Function(_Part):
    """This describes a function. Its calls keep to `parameters` whether or not `strict` is set."""

    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = Field(default=None, description="This is a JSON schema of the arguments.")


class Tool(_Part):
    """A tool is a function that the model may call."""

    type: Literal["function"] = "function"
    function: Function


class FunctionName(_Part):
    """This names one of the request's functions."""

    name: str


class NamedTool(_Part):
    """This names one of the request's tools. As `tool_choice`, it asks for one call of that tool."""

    type: Literal["function"] = "function"
    function: FunctionName


class AllowedTools(_Part):
    """The model sees all tools, and may call only these."""

    mode: Literal["auto", "required"]
    tools: list[NamedTool] = Field(min_length=1, max_length=MAX_TOOLS)


class AllowedToolsChoice(_Part):
    """This choice limits the calls to some of the request's tools."""

    type: Literal["allowed_tools"]
    allowed_tools: AllowedTools


ToolChoice = Literal["none", "auto", "required"] | NamedTool | AllowedToolsChoice


class FunctionCall(_Part):
    """This holds the function's name and its arguments."""

    name: str
    arguments: Annotated[str | dict[str, Any], Field(description="In a reply, this is a JSON object as a text.")] = "{}"


class ToolCall(_Part):
    """This is one call. A `tool` message gives its result, under its `id`."""

    id: str | None = None
    type: Literal["function"] = "function"
    function: FunctionCall

    @classmethod
    def of(cls, call: Call, **fields: Any) -> Self:
        return cls(id=f"call_{secrets.token_hex(12)}", function=FunctionCall(**call._asdict()), **fields)


class ToolCallDelta(ToolCall):
    """A call is streamed in one delta, once it is whole."""

    index: int = Field(description="This is its place among the message's calls.")
