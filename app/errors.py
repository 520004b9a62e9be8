"""Faults as the API reports them."""

import re
from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field

from tiletune.engine.errors import EngineError
from tiletune.engine.record import Record

_STATUSES = {
    "model_not_found": 404,
    "base_model_changed": 409,
    "damaged_checkpoint": 409,
    "damaged_rows": 409,
    "newer_checkpoint": 409,
    "newer_record": 409,
    "database_busy": 503,
    "no_process": 503,
    "storage_error": 503,
    "insufficient_disk": 507,
}
_TYPES = {401: "authentication_error", 403: "permission_error", 404: "not_found_error", 409: "conflict_error"}
# For the kinds of fault whose message from pydantic names a Python type or shows a regular expression.
_CAUSES = {
    "model_type": "it should be an object",
    "model_attributes_type": "it should be an object",
    "dataclass_type": "it should be an object",
    "dict_type": "it should be an object",
    "list_type": "it should be a list",
    "tuple_type": "it should be a list",
    "set_type": "it should be a list",
    "frozen_set_type": "it should be a list",
    "none_required": "it should be null",
    "string_pattern_mismatch": "it should have another form",
}


class ApiError(EngineError):
    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message, param=param, code=code)
        self.status = status


class Fault(Record):
    """An error, with a stable `code` and the field to change as `param`."""

    message: str = Field(description="The cause and the cure.")
    type: str
    param: str | None
    code: str
    choices: list[str] | None = Field(
        default=None,
        description="The columns or sheets to choose from.",
        exclude_if=lambda choices: choices is None,
    )

    @classmethod
    def of(cls, error: EngineError) -> Self:
        status = status_of(error)
        kind = _TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
        message = error.message.encode(errors="replace").decode()
        return cls(message=message, type=kind, param=error.param, code=error.code, choices=error.choices)


class ErrorBody(Record):
    """The body of every response that is an error."""

    error: Fault


def status_of(error: EngineError) -> int:
    return error.status if isinstance(error, ApiError) else _STATUSES.get(error.code, 400)


def cause_of(fault: Mapping[str, Any]) -> str:
    """Returns what pydantic found wrong with a value, as a clause in JSON's terms."""
    cause: str = _CAUSES.get(fault["type"], fault["msg"]).removeprefix("Value error, ").removesuffix(".")
    cause = re.sub(r"^\w+ should", "it should", cause) if fault["type"] != "value_error" else cause
    if fault["type"] == "literal_error":
        spellings = {"None": "null", "True": "true", "False": "false"}
        cause = re.sub(r"(?<= )(None|True|False)\b", lambda word: spellings[word[0]], cause)
    return cause[:1].lower() + cause[1:].replace(" after validation", "")


def unexpected(error: Exception) -> str:
    """Returns what a process did that met an error that nothing expected. Python's words for it belong in the log."""
    if isinstance(error, MemoryError):
        return "ran out of memory. Close other programs, or take a smaller model"
    return "failed with an error of its own. The service's log has the details"


def not_found(kind: str, identifier: str, param: str | None = None) -> ApiError:
    message = f"There is no {kind} {identifier[:100]!r}. Check the id against the list of {kind}s."
    return ApiError(404, f"{kind}_not_found", message, param)


def conflict(code: str, message: str, param: str | None = None) -> ApiError:
    return ApiError(409, code, message, param)
