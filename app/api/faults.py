"""Turns every error into a response of the shape {"error": {"message", "type", "param", "code"}}."""

from collections.abc import Mapping

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from tiletune.app.errors import ApiError, ErrorBody, Fault, status_of, unexpected
from tiletune.app.planning.field_names import models_in
from tiletune.app.planning.request_faults import explain
from tiletune.engine import durable
from tiletune.engine.errors import EngineError


def error_response(error: EngineError, headers: Mapping[str, str] | None = None) -> JSONResponse:
    """Returns an error as a response, with the headers that its status calls for."""
    status = status_of(error)
    response = JSONResponse(ErrorBody(error=Fault.of(error)).model_dump(), status, headers)
    if status == 401:
        response.headers["www-authenticate"] = "Bearer"
    elif status in (409, 429, 507):
        response.headers["x-should-retry"] = "false"
    return response


def add_handlers(app: FastAPI) -> None:
    """Makes the application answer every kind of exception in the API's shape."""

    @app.exception_handler(EngineError)
    async def known(_: Request, error: EngineError) -> JSONResponse:
        return error_response(error)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> JSONResponse:
        hints = [hint for name, hint in request.scope["endpoint"].__annotations__.items() if name != "return"]
        return error_response(explain(error.errors(), [model for hint in hints for model in models_in(hint)]))

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> JSONResponse:
        message = f"{request.method} {request.url.path[:200]}: {error.detail}. /docs lists the routes."
        return error_response(ApiError(error.status_code, "invalid_route", message), error.headers)

    @app.exception_handler(ClientDisconnect)
    async def abandoned(*_: object) -> JSONResponse:
        return error_response(ApiError(400, "incomplete_request", "The request was cut off. Send it again."))

    @app.exception_handler(OSError)
    async def storage(_: Request, error: OSError) -> JSONResponse:
        return error_response(durable.storage_fault(error, "the data directory"))

    @app.exception_handler(Exception)
    async def unknown(_: Request, error: Exception) -> JSONResponse:
        return error_response(ApiError(500, "internal_error", f"tiletune {unexpected(error)}."))
