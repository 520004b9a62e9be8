"""Puts what pydantic finds wrong with a request into words that name the field and the cure."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from tiletune.app.errors import ApiError, cause_of
from tiletune.app.planning.field_names import models_in, suggestion

_Request = TypeVar("_Request", bound=BaseModel)


def parsed(schema: type[_Request], fields: Mapping[str, Any]) -> _Request:
    """Returns a request, or raises the error that its route would give."""
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        raise explain([{**fault, "loc": ("body", *fault["loc"])} for fault in error.errors()], [schema]) from None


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
