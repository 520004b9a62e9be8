"""Makes the hyperparameters of a request and of a job from the engine's, where each one is declared."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import Field, Strict, create_model
from pydantic.fields import FieldInfo

from tiletune.engine.record import Record
from tiletune.engine.training.spec import Hyperparameters

Auto = Literal["auto"]

_MULTIPLIER = FieldInfo(annotation=float, gt=0, le=1e12, description="The default rate is multiplied by this.")


def _record(define: Callable[[str, FieldInfo], tuple[object, object]]) -> Any:
    """Returns a record of the engine's fields and the rate's multiplier, each with the type and default it is given."""
    fields: dict[str, Any] = {}
    for name, field in Hyperparameters.model_fields.items():
        fields[name] = define(name, field)
        if name == "learning_rate":
            fields["learning_rate_multiplier"] = define("learning_rate_multiplier", _MULTIPLIER)
    return create_model("Fields", __base__=Record, **fields)


def _asked(name: str, field: Any) -> tuple[object, object]:
    """Keeps a field's limits, takes no text for a number, and allows `auto` and null."""
    default = Field(default=None if name == "max_steps" else "auto", description=field.description)
    if get_origin(field.annotation) is Literal:
        return Literal[field.annotation, Auto] | None, default
    number, *_ = get_args(field.annotation) or [field.annotation]  # without its None
    limits = [Field(gt=0, le=1e6)] if name == "max_grad_norm" else field.metadata  # the engine takes larger norms
    return Annotated[number, *limits, Strict()] | Auto | None, default


def _stored(name: str, field: Any) -> tuple[object, object]:
    """Drops a field's limits, so that whatever was once stored can be read."""
    if name == "max_steps":
        return field.annotation, None
    if name == "beta":  # which only one task has
        return field.annotation, Field(default=None, exclude_if=lambda beta: beta is None)
    return field.annotation | Auto, "auto" if field.is_required() else field.default


class AskedHyperparameters(_record(_asked)):  # type: ignore[misc]
    """These are the hyperparameters as a request gives them. Each `auto` is resolved once the files are validated."""

    def given(self) -> dict[str, Any]:
        """Returns the values that were chosen. Null counts only for `max_grad_norm`, where it turns clipping off."""
        chosen = {name: value for name, value in self if value != "auto"}
        return {name: value for name, value in chosen.items() if value is not None or name == "max_grad_norm"}


class JobHyperparameters(_record(_stored)):  # type: ignore[misc]
    """A job's hyperparameters. Each `auto` is replaced by its value once the files are validated."""
