"""Takes an answer out of what a labelling tool wraps around it in a flat export, such as Label Studio's CSV."""

from tiletune.engine.data.formats.label_studio import members_of
from tiletune.engine.data.formats.values import parsed

_KINDS = ("rating", "number", "taxonomy")  # which Label Studio writes as a list of one object


def unwrapped(cell: object) -> object:
    """Returns the choices, the rating or the number in a cell. Any other cell stays as it is.

    Of Argilla's responses, the last that was submitted counts.
    """
    if isinstance(cell, str) and not cell.startswith(("[{", '{"choices"', "{'choices'")):
        return cell
    value = parsed(cell)
    if isinstance(value, dict):
        return value["choices"] if value.keys() == {"choices"} and _are_texts(value["choices"]) else cell
    if not isinstance(value, list) or not value or not all(isinstance(each, dict) for each in value):
        return cell
    if all(each.keys() >= {"user_id", "value"} for each in value):
        return next((each["value"] for each in reversed(value) if each.get("status") in (None, "submitted")), None)
    if len(value) == len(value[0]) == 1 and (kind := next(iter(value[0]))) in _KINDS:
        members = members_of(value[0], kind)
        return members[0] if len(members) == 1 else members
    return cell


def _are_texts(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)
