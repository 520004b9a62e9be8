"""Runs a Jinja chat template in a sandbox, with the settings that transformers gives it."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from tiletune.engine.errors import DataError, ModelError


def literal(text: str) -> str:
    """Returns a Jinja expression whose value is the text."""
    return json.dumps(text, ensure_ascii=False)


def compile_template(source: str, variables: Mapping[str, str]) -> Callable[..., str]:
    """Compiles a template into a function of the messages, of whether to ask for a reply, and of any tools."""
    # Imported here, since a process that only handles plain text never needs it.
    from jinja2 import TemplateError
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def raise_exception(message: str) -> NoReturn:
        raise TemplateError(message)

    def tojson(value: Any, ensure_ascii: bool = False, **layout: Any) -> str:
        return json.dumps(value, ensure_ascii=ensure_ascii, **layout)

    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    sandbox.filters["tojson"] = tojson
    # transformers' own {% generation %} block only marks what it encloses.
    source = re.sub(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})", r"\1with\2", source)
    try:
        template = sandbox.from_string(source, {**variables, "raise_exception": raise_exception})
    except (TemplateError, RecursionError) as error:
        raise unusable(str(error)) from error
    template.globals = dict(template.globals)  # each rendering copies them, which is slow from a ChainMap

    def render(messages: Sequence[Mapping[str, Any]], add_generation_prompt: bool, tools: object = None) -> str:
        try:
            return template.render(
                messages=messages, add_generation_prompt=add_generation_prompt, tools=tools, documents=None
            )
        except Exception as error:  # a template is a program, and can fail in any way
            raise DataError(
                f"The model's chat template refuses this conversation: {str(error).rstrip('.')}. "
                "Check the roles and their order."
            ) from error

    return render


def unusable(cause: str) -> ModelError:
    """Builds the error for a chat template that cannot be trained with."""
    return ModelError(
        f"The model's chat template cannot be used: {cause}. Use plain text, or choose another model.",
        param="model",
        code="unsupported_model",
    )
