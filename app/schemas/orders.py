"""Turns a request for text into the order that a model takes."""

from tiletune.app.answering.orders import Order
from tiletune.app.schemas.generation import ChatRequest, CompletionRequest
from tiletune.app.schemas.tools import AllowedToolsChoice, NamedTool
from tiletune.engine.errors import SettingError
from tiletune.engine.generation.sampling import Calling, Sampling
from tiletune.engine.text.chat import Message, in_call_order, offering
from tiletune.engine.text.tools import Tools, call_of, tools_in


def order_of(body: CompletionRequest | ChatRequest) -> Order:
    calling = None
    if isinstance(body, ChatRequest):
        tools = _tools_of(body)
        calling = _calling_of(body, tools)
        conversations, max_tokens = [offering(tools, _messages_of(body))], body.max_completion_tokens or body.max_tokens
    else:
        conversations, max_tokens = [[Message("user", prompt)] for prompt in body.prompts], body.max_tokens
    options = body.model_dump(include=set(Sampling.model_fields)) | {
        "max_tokens": max_tokens,
        "stop": [body.stop] if isinstance(body.stop, str) else body.stop,
        "logprobs": body.listed_tokens is not None,
        "top_logprobs": body.listed_tokens,
    }
    asked, schema = body.response_format, None
    if asked and asked.type != "text":
        schema = asked.json_schema.content if asked.json_schema else {"type": "object"}
    return Order(
        model=body.model,
        conversations=conversations,
        param="messages" if isinstance(body, ChatRequest) else "prompt",
        template="chat" if isinstance(body, ChatRequest) else body.template,
        choices=body.n or 1,
        options={name: value for name, value in options.items() if value is not None},
        response_format=asked.type if asked else None,
        thinking=body.thinking,
        template_variables=list(body.chat_template_kwargs.model_extra or ()) if body.chat_template_kwargs else [],
        schema=schema,
        calling=calling,
    )


def _tools_of(body: ChatRequest) -> Tools:
    try:
        return tools_in(tool.model_dump() for tool in body.tools)
    except ValueError as error:
        raise SettingError(f"`tools` cannot be used, since {error}. Mend it.", param="tools") from None


def _messages_of(body: ChatRequest) -> list[Message]:
    messages = []
    for place, each in enumerate(body.messages):
        try:
            calls = tuple(call_of(call.function.name, call.function.arguments) for call in each.tool_calls)
        except ValueError as error:
            param = f"messages.{place}.tool_calls"
            raise SettingError(f"In `{param}`, {error}. Send each call back as it came.", param=param) from None
        messages.append(Message("system" if each.role == "developer" else each.role, each.text, calls=calls))
    ids = [[call.id for call in each.tool_calls] or [each.tool_call_id] for each in body.messages]
    return in_call_order(messages, ids)


def _calling_of(body: ChatRequest, tools: Tools) -> Calling | None:
    """Returns the calls that `tool_choice` allows, or None if there are no tools to choose from."""
    choice, is_parallel = body.tool_choice, body.parallel_tool_calls
    if isinstance(choice, NamedTool):
        mode, names, is_parallel = "required", [choice.function.name], False
    elif isinstance(choice, AllowedToolsChoice):
        mode, names = choice.allowed_tools.mode, [each.function.name for each in choice.allowed_tools.tools]
    else:
        mode, names = choice, [] if choice == "none" else [tool.name for tool in tools]
    if unknown := [name for name in names if all(tool.name != name for tool in tools)]:
        message = f"`tool_choice` names {unknown[0][:128]!r}, which is not among `tools`. Add it, or name another."
        raise SettingError(message, param="tool_choice")
    if mode == "required" and not tools:
        raise SettingError("`tool_choice` requires a call, and there are no `tools`. Send some.", param="tool_choice")
    allowed = tuple(tool for tool in tools if tool.name in names)
    return Calling(tools=allowed, is_required=mode == "required", is_parallel=is_parallel) if tools else None
