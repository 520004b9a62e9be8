"""Limits the size of requests' bodies, and checks those that hold JSON."""

import json
from collections.abc import AsyncGenerator

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tiletune.app.api.faults import error_response
from tiletune.app.errors import ApiError
from tiletune.app.limits import LIMITS
from tiletune.engine.data.formats.json_stream import depth_of


class JsonBodies:
    """A middleware that reads every body but an upload's, and refuses one that is too large or is not plain JSON."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST" or scope["path"] == "/v1/files":
            return await self._app(scope, receive, send)
        try:
            unread: list[Message] = [{"type": "http.request", "body": await _checked_body(Request(scope, receive))}]
        except ApiError as error:
            return await error_response(error)(scope, receive, send)
        except ClientDisconnect:
            return None

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return await self._app(scope, replay, send)


async def limited_stream(request: Request, most_bytes: int, refusal: ApiError) -> AsyncGenerator[bytes]:
    """Yields a request's body, and raises `refusal` as soon as its declared or its real size passes the limit."""
    # Starlette's body limit cannot do this: over a declared size, it replaces any response with one in plain text.
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise refusal
    async for chunk in request.stream():
        most_bytes -= len(chunk)
        if most_bytes < 0:
            raise refusal
        yield chunk


async def _checked_body(request: Request) -> bytes:
    """Returns a request's body, if it is JSON that is within the limits and can be stored and sent again."""
    too_large = ApiError(413, "body_too_large", "A JSON body may be 1 MiB at most. Upload data to /v1/files.")
    body = b"".join([chunk async for chunk in limited_stream(request, LIMITS.json_body_bytes, too_large)])
    too_deep = ApiError(400, "invalid_json", f"The body is nested more than {LIMITS.json_depth} deep. Flatten it.")
    try:
        content = json.loads(body or b"null")
        json.dumps(content, allow_nan=False, ensure_ascii=False).encode()  # fails on NaN and on half a surrogate pair
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        cause = ascii(str(error))[1:-1]
        raise ApiError(400, "invalid_json", f"The body is not valid JSON: {cause}. Mend it.") from None
    if depth_of(content) > LIMITS.json_depth:
        raise too_deep
    return body
