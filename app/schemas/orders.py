"""Turns a request for text into the order that a model takes."""

from tiletune.app.answering.orders import Order
from tiletune.app.schemas.generation import ChatRequest, CompletionRequest
from tiletune.engine.generation.sampling import Sampling
from tiletune.engine.text.chat import Message


def order_of(body: CompletionRequest | ChatRequest) -> Order:
    if isinstance(body, ChatRequest):
        messages = [Message("system" if each.role == "developer" else each.role, each.text) for each in body.messages]
        conversations, max_tokens = [messages], body.max_completion_tokens or body.max_tokens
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
    )
