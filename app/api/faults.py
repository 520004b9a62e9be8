"""Turns every error into a response of the shape {"error": {"message", "type", "param", "code"}}."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from tiletune.app.api.field_names import models_in, suggestion
from tiletune.app.errors import ApiError, ErrorBody, Fault, cause_of, status_of, unexpected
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


def explain(faults: Sequence[Mapping[str, Any]], models: Sequence[type[BaseModel]]) -> ApiError:
    """Returns one of pydantic's faults as an error that names the field and the cure.

    A misspelt name comes first, since it may be why another field is missing.
    """
    fault = next((fault for fault in faults if fault["type"] == "extra_forbidden"), faults[0])
    location = list(fault["loc"][1:])
    unknown = str(location.pop()) if fault["type"] == "extra_forbidden" else None
    path: list[str] = []
    inner, description = models, None
    for part in location:  # pydantic names a union's branch too, which is left out
        fields = [model.model_fields[part] for model in inner if part in model.model_fields]
        if fields or isinstance(part, int) or not path:
            path.append(str(part))
        if fields:
            inner = [model for field in fields for model in models_in(field.annotation)]
            description = fields[0].description
    if unknown is not None:
        param = ".".join(filter(None, [*path, unknown]))[:200]
        message = f"There is no field `{param}`. {suggestion(unknown, path, models)}"
        return ApiError(400, "unknown_field", message, param)
    param = ".".join(path)
    if not param and fault["type"] != "value_error":
        return ApiError(400, "invalid_body", "The body must be a JSON object, sent as Content-Type: application/json.")
    if fault["type"] == "missing":
        return ApiError(400, "missing_field", f"`{param}` is required. Add it.", param)
    subject, shown = f"`{param}`" if param else "The body", _shown(fault["input"])
    if fault["type"] == "string_pattern_mismatch":
        message = f"{subject} cannot be {shown}. {description or '/docs gives its form.'}"
    else:
        message = f"{subject} is wrong: {cause_of(fault)}{f', not {shown}' if shown else ''}."
    return ApiError(400, "invalid_value", message, param or None)


def _shown(value: object) -> str | None:
    """Returns the start of a single value as JSON spells it, or None for an object or a list."""
    if isinstance(value, str):
        return repr(value[:60] + "…" * (len(value) > 60))
    return json.dumps(value)[:60] if isinstance(value, int | float | None) else None
