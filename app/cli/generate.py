"""`tiletune generate` prints what a model writes for one prompt."""

import json
import sys
from collections.abc import Iterable
from typing import Annotated

from typer import Argument, Option

from tiletune.app.cli import in_process
from tiletune.app.cli.client import Api, AsJson, Json, Url
from tiletune.app.cli.display import printable
from tiletune.app.cli.model_names import Model, model_name, service_for
from tiletune.app.cli.service import DataDir


def generate(
    model: Model,
    prompt: Annotated[str, Argument(help="A text, or a JSON object of the columns that the model was trained on.")],
    chat: Annotated[bool, Option("--chat", help="Make the prompt a user's message, whatever the model.")] = False,
    max_tokens: Annotated[int | None, Option(help="By default a reply runs to its end.")] = None,
    temperature: float | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    stop: Annotated[list[str] | None, Option(help="Ends the text. May be given several times.")] = None,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Continue a prompt, or answer it if the model was tuned on conversations."""
    body: Json = {"prompt": prompt, "template": "chat" if chat else None, "stream": not as_json}
    body |= {"max_tokens": max_tokens, "temperature": temperature, "top_p": top_p, "seed": seed, "stop": stop}
    finish_reason, tokens = None, 0
    with service_for([model], url, data_dir) as api:
        for chunk in _chunks(api, model, body) if api else in_process.completion(model, body):
            for choice in chunk["choices"]:
                text = printable(choice["text"]) if sys.stdout.isatty() else choice["text"]
                print(json.dumps(chunk) if as_json else text, end="", flush=True)
                finish_reason = choice["finish_reason"]
            if chunk["usage"]:
                tokens = chunk["usage"]["completion_tokens"]
    print(flush=True)
    if finish_reason == "length":
        print(f"The text was cut after {tokens:,} tokens. {_cure(tokens, max_tokens)}", file=sys.stderr)


def _chunks(api: Api, model: str, body: Json) -> Iterable[Json]:
    body = body | {"model": model_name(api, model)}
    if not body["stream"]:
        return [api.post("/completions", json=body)]
    events = api.events("POST", "/completions", json=body | {"stream_options": {"include_usage": True}})
    return (chunk for _, chunk in events)


def _cure(tokens: int, max_tokens: int | None) -> str:
    from tiletune.app.answering.orders import CONTINUATION_TOKENS

    if tokens == (max_tokens or CONTINUATION_TOKENS):
        return "For more, give a higher --max-tokens."
    return "The model has no room for more. Shorten the prompt, or ask for less."
