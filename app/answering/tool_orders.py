"""Decides what a model does with a request's tools. Chat programs send theirs to whichever model is chosen."""

from dataclasses import replace

from tiletune.app.answering.orders import Order
from tiletune.engine.errors import SettingError
from tiletune.engine.generation.sampling import Calling
from tiletune.engine.tasks.registry import type_of
from tiletune.engine.text.chat import Message, offering, tools_of, uses_tools
from tiletune.engine.text.task import Task
from tiletune.engine.text.tokenizer import Tokenizer
from tiletune.engine.text.tool_schemas import as_decoded


def with_tools_settled(order: Order, task: Task | None, tokenizer: Tokenizer) -> Order:
    """Returns an order for a reply with the tools that the model is to see, and the calls that it may make.

    A model that has not learnt calls replies as if no tool fitted, unless a call is required. A completion has no field
    for tools, so it gets the model's own.
    """
    if order.param == "prompt" and task and task.tools:
        conversations = [offering(task.usual_tools, messages) for messages in order.conversations]
        return replace(order, conversations=conversations, calling=Calling(tools=task.usual_tools, as_text=True))
    if not any(map(uses_tools, order.conversations)):
        return order
    is_required = bool(order.calling and order.calling.is_required)
    bare = replace(order, conversations=[offering((), messages) for messages in order.conversations], calling=None)
    if task and (type_of(task).has_one_answer or task.encoder or not type_of(task).has_prompts):
        cause = f"This model's task is {task.name!r}, and it calls no tools."
        if is_required:
            raise SettingError(f"{cause} Leave `tool_choice` out.", param="tool_choice", code="unsupported_parameter")
        if any(map(uses_tools, bare.conversations)):
            raise SettingError(f"{cause} Leave calls and results out.", param="messages", code="unsupported_parameter")
        return bare
    if not is_required and not tokenizer.has_tools:
        return bare
    return replace(order, conversations=list(map(_as_trained, order.conversations)))


def _as_trained(messages: list[Message]) -> list[Message]:
    tools = tools_of(messages)
    return [replace(message, calls=tuple(as_decoded(call, tools) for call in message.calls)) for message in messages]
