"""Checks a call against its tool's schema, and orders its arguments as the decoder writes them."""

import json
from functools import lru_cache
from typing import Any

from tiletune.engine.text.tools import Call, Tool, Tools, as_json

_COMPOSING = ("$ref", "allOf", "anyOf", "oneOf", "patternProperties")  # these may name further arguments
_FAULT_CHARS = 200


def schema_of(tool: Tool) -> dict[str, Any]:
    """Returns the schema of a tool's arguments. It takes only those that the tool names, unless it says otherwise."""
    schema: dict[str, Any] = json.loads(tool.parameters or "{}")
    is_listed = ("properties" in schema or not schema) and schema.keys().isdisjoint(_COMPOSING)
    return ({"additionalProperties": False} if is_listed else {}) | schema | {"type": "object"}


def fault_of(call: Call, tools: Tools, *, is_decoded: bool = False) -> str | None:
    """Says why a call is not valid, or returns None if it is.

    The decoder reads some schemas that the validator does not. A call that `is_decoded` passes by such a one.
    """
    if not (tool := _named(call.name, tools)):
        return f"{call.name!r} is not among the tools"
    try:
        error = next(_validator(tool).iter_errors(json.loads(call.arguments)), None)
    except Exception as failure:  # a schema is a program, and can fail in any way
        if is_decoded:
            return None
        return f"the schema of {call.name!r} cannot be used: {getattr(failure, 'message', failure)}"[:_FAULT_CHARS]
    if error is None:
        return None
    place = f" at {'.'.join(map(str, error.absolute_path))!r}" if error.absolute_path else ""
    return f"the call of {call.name!r} breaks its schema{place}: {error.message}"[:_FAULT_CHARS]


def as_decoded(call: Call, tools: Tools) -> Call:
    """Returns a call with its arguments in the schema's order, which is the only one that the decoder can write."""
    if not (tool := _named(call.name, tools)):
        return call
    schema = schema_of(tool)
    return Call(call.name, as_json(_ordered(json.loads(call.arguments), schema, schema)))


def without_nulls(call: Call, tools: Tools) -> Call:
    """Drops the null arguments that a tool does not require. Parquet gives each call those of all the others."""
    tool = _named(call.name, tools)
    needed = schema_of(tool).get("required", []) if tool else []
    arguments = json.loads(call.arguments).items()
    return Call(call.name, as_json({key: value for key, value in arguments if value is not None or key in needed}))


def _named(name: str, tools: Tools) -> Tool | None:
    return next((tool for tool in tools if tool.name == name), None)


@lru_cache(maxsize=256)
def _validator(tool: Tool) -> Any:
    """Returns a validator of the latest draft that a tool's schema keeps to."""
    import jsonschema  # only a process that meets a call needs it
    from referencing import Registry

    schema, faults = schema_of(tool), []
    for draft in (jsonschema.Draft202012Validator, jsonschema.Draft7Validator, jsonschema.Draft4Validator):
        try:
            draft.check_schema(schema)
            return draft(schema, registry=Registry())  # an empty registry fetches no `$ref` from the network
        except jsonschema.SchemaError as fault:
            faults.append(fault)
    raise faults[0]


def _ordered(value: object, schema: object, root: dict[str, Any]) -> object:
    branches = _branches(schema, root)
    if isinstance(value, list):
        items = next((branch["items"] for branch in branches if "items" in branch), None)
        return [_ordered(each, items, root) for each in value]
    if not isinstance(value, dict):
        return value
    listings = [branch["properties"] for branch in branches if isinstance(branch.get("properties"), dict)]
    properties: dict[str, Any] = max(listings, key=lambda listing: len(value.keys() & listing), default={})
    keys = [*(key for key in properties if key in value), *(key for key in value if key not in properties)]
    return {key: _ordered(value[key], properties.get(key), root) for key in keys}


def _branches(schema: object, root: dict[str, Any], depth: int = 3) -> list[dict[str, Any]]:
    """Returns a schema, with those that it refers to or offers a choice of."""
    if not isinstance(schema, dict) or not depth:
        return []
    inner = [each for key in ("anyOf", "oneOf", "allOf") if isinstance(schema.get(key), list) for each in schema[key]]
    if "$ref" in schema:
        target: object = root
        for step in str(schema["$ref"]).split("/")[1:]:
            target = target.get(step) if isinstance(target, dict) else None
        inner.append(target)
    return [schema, *(branch for each in inner for branch in _branches(each, root, depth - 1))]
