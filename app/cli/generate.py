"""`tiletune generate` prints what a model writes for one prompt."""

import json
import sys
from typing import Annotated

from typer import Option

from tiletune.app.cli.client import AsJson, Json, Url, connect
from tiletune.app.cli.display import printable
from tiletune.app.cli.model_names import Model, model_name
from tiletune.app.cli.service import DataDir


def generate(
    model: Model,
    prompt: str,
    chat: Annotated[bool, Option("--chat", help="Make the prompt a user's message, whatever the model.")] = False,
    max_tokens: int | None = None,
    temperature: float | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    stop: Annotated[list[str] | None, Option(help="Ends the text. May be given several times.")] = None,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Continue a prompt, or answer it if the model was tuned on conversations."""
    with connect(url, data_dir) as api:
        model = model_name(api, model)
        body: Json = {"model": model, "prompt": prompt, "template": "chat" if chat else None, "stream": not as_json}
        body |= {"max_tokens": max_tokens, "temperature": temperature, "top_p": top_p, "seed": seed, "stop": stop}
        if as_json:
            print(json.dumps(api.post("/completions", json=body)))
            return
        for _, chunk in api.events("POST", "/completions", json=body):
            text = chunk["choices"][0]["text"]
            print(printable(text) if sys.stdout.isatty() else text, end="", flush=True)
        print()
