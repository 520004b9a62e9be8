"""The routes that generate text: /v1/completions and /v1/chat/completions."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.sse import format_sse_event

from tiletune.app.answering.orders import Progress
from tiletune.app.api.answering import Answering
from tiletune.app.api.service import ServiceOf
from tiletune.app.api.streaming import EVENT_STREAM, ClosingStream, event, while_connected
from tiletune.app.errors import ErrorBody, Fault
from tiletune.app.schemas import generation as schemas
from tiletune.app.schemas.choices import Choices
from tiletune.app.schemas.orders import order_of
from tiletune.engine.errors import EngineError
from tiletune.engine.generation.decode import Piece

router = APIRouter(prefix="/v1", tags=["generation"])

# Builds a reply, or one chunk of it, from the pieces of each of its choices.
Builder = Callable[[Sequence[Sequence[Piece]], schemas.Usage | None], schemas.Reply]


@router.post("/completions", response_model=schemas.Completion, responses={200: {"content": EVENT_STREAM}})
async def create_completion(body: schemas.CompletionRequest, request: Request, service: ServiceOf) -> Response:
    """Continue a prompt, or answer it if the model was tuned on conversations. A list of prompts is decoded together.

    With `stream`, the text comes as server-sent events, and the last one is `[DONE]`.
    """
    answering = Answering(service, order_of(body))
    steps, head, choices = answering.steps(), _head("cmpl", answering), Choices(body, body.prompts)

    def reply(pieces: Sequence[Sequence[Piece]], usage: schemas.Usage | None) -> schemas.Completion:
        return schemas.Completion(**head(), choices=list(map(choices.for_completion, pieces)), usage=usage)

    return await while_connected(request, _stream(body, steps, choices, reply) if body.stream else _whole(steps, reply))


@router.post("/chat/completions", response_model=schemas.ChatCompletion, responses={200: {"content": EVENT_STREAM}})
async def create_chat_completion(body: schemas.ChatRequest, request: Request, service: ServiceOf) -> Response:
    """Write the assistant's next message in a conversation.

    The messages go through the template that the model was trained with. With `stream`, the reply comes as server-sent
    events, and the last one is `[DONE]`.
    """
    answering = Answering(service, order_of(body))
    steps, head, choices = answering.steps(), _head("chatcmpl", answering), Choices(body)

    def chunk(pieces: Sequence[Sequence[Piece]], usage: schemas.Usage | None) -> schemas.ChatChunk:
        return schemas.ChatChunk(**head(), choices=list(map(choices.for_chat_chunk, pieces)), usage=usage)

    def reply(pieces: Sequence[Sequence[Piece]], usage: schemas.Usage | None) -> schemas.ChatCompletion:
        return schemas.ChatCompletion(**head(), choices=list(map(choices.for_chat, pieces)), usage=usage)

    return await while_connected(request, _stream(body, steps, choices, chunk) if body.stream else _whole(steps, reply))


def _head(prefix: str, answering: Answering) -> Callable[[], dict[str, Any]]:
    """Returns what gives the fields that all chunks of one reply share, once its model has begun."""
    fields = {"id": f"{prefix}-{secrets.token_hex(12)}", "created": int(time.time())}
    return lambda: fields | {"model": answering.model}


async def _whole(steps: AsyncGenerator[Progress], reply: Builder) -> Response:
    """Returns the reply once all its choices are complete."""
    by_choice: dict[tuple[int, int], list[Piece]] = defaultdict(list)
    async with aclosing(steps):
        async for progress in steps:
            for piece in progress.pieces:
                by_choice[piece.prompt, piece.choice].append(piece)
    pieces = [by_choice[key] for key in sorted(by_choice)]
    usage = schemas.Usage.of(progress.prompt_tokens, sum(own[-1].tokens for own in pieces))
    # With many log-probabilities this takes a while, for which the other requests must not wait.
    text = await asyncio.to_thread(lambda: reply(pieces, usage).model_dump_json())
    return Response(text, media_type="application/json")


async def _stream(
    body: schemas.GenerationRequest, steps: AsyncGenerator[Progress], choices: Choices, chunk: Builder
) -> Response:
    """Returns a response that sends each piece as an event, once the first piece has been generated."""

    async def events() -> AsyncGenerator[bytes]:
        tokens = 0
        async with aclosing(steps):
            progress = await anext(steps)
            yield b""
            while True:
                pieces = choices.for_stream(progress.pieces)
                yield b"".join(event(chunk([[piece]], None).model_dump()) for piece in pieces)
                tokens += sum(piece.tokens for piece in progress.pieces if piece.finish_reason)
                if progress.is_last:
                    break
                try:
                    progress = await anext(steps)
                except EngineError as error:
                    yield event(ErrorBody(error=Fault.of(error)).model_dump())
                    return
        if body.stream_options and body.stream_options.include_usage:
            yield event(chunk([], schemas.Usage.of(progress.prompt_tokens, tokens)).model_dump())
        yield format_sse_event(data_str="[DONE]")

    stream = events()
    await anext(stream)  # a fault before the first token is raised here, while it can still be the response
    return ClosingStream(stream, "text/event-stream")
