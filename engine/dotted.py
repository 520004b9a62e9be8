"""Sets fields by their dotted names, such as `lora.rank`."""

from collections.abc import Mapping
from typing import Any

from tiletune.engine.errors import SettingError


def with_fields(body: Mapping[str, Any], fields: Mapping[str, Any], *, strict: bool = False) -> dict[str, Any]:
    """Returns a copy of a body with some fields set, in their order.

    An object takes the place of a plain value or a null whose field is set. With `strict`, that is refused.
    """
    changed = dict(body)
    for name, value in fields.items():
        *parents, last = name.split(".")
        place = changed
        for parent in parents:
            is_object = isinstance(inner := place.get(parent, {}), dict)
            if strict and not is_object:
                raise SettingError(f"{parent} has no fields, so {name} cannot be set.")
            place[parent] = dict(inner) if is_object else {}
            place = place[parent]
        place[last] = value
    return changed
