"""Runs a command on a saved folder in the command's own process, and gives what the service would reply."""

import secrets
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from tiletune.app.cli.client import Json
from tiletune.app.cli.display import tell
from tiletune.app.cli.service import read_settings

if TYPE_CHECKING:  # the command line starts without numpy
    from tiletune.app.library.evaluating import Evaluation
    from tiletune.app.library.model import Model


def evaluate(folder: str, file: Path, fields: Json) -> Json:
    from tiletune.app.library.evaluating import sitting

    with sitting(_load(folder).asker(), file, fields.get("min_precision"), fields["data"]) as own:
        return _reply(own.result(own.rows()))


def predict(folder: str, file: Path, output: Path, fields: Json) -> Json:
    try:
        evaluation = _load(folder).predict_file(file, output, **fields)
    except KeyboardInterrupt:
        tell("Run the same command again to go on.")
        raise
    return {name: value for name, value in _reply(evaluation).items() if name != "mistakes"}


def compare(old: str, new: str, file: Path, fields: Json, most_rows: int) -> Json:
    """Holds one model in memory at a time."""
    from tiletune.app.library.comparing import answers_of, compared

    before, after = (answers_of(_load(model).asker(), file, fields["data"]) for model in (old, new))
    return compared(before, after, most_rows)


def completion(folder: str, body: Json) -> Iterator[Json]:
    """Yields a chunk for each step, with the `usage` so far. Without `stream`, one chunk has all."""
    from tiletune.app.answering.orders import Progress
    from tiletune.app.planning.request_faults import parsed
    from tiletune.app.schemas.choices import Choices
    from tiletune.app.schemas.generation import Completion, CompletionRequest, Usage
    from tiletune.app.schemas.orders import order_of

    model = _load(folder)
    request, pieces = parsed(CompletionRequest, body | {"model": model.name}), []
    choices = Choices(request, request.prompts)
    head: Json = {"id": f"cmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": model.name}
    for step in model.steps(order_of(request)):
        assert isinstance(step, Progress)
        pieces += step.pieces
        if pieces and (request.stream or step.is_last):
            usage = Usage.of(step.prompt_tokens, pieces[-1].tokens)
            reply = Completion(**head, choices=[choices.for_completion(pieces)], usage=usage)
            yield reply.model_dump()
            pieces = []


def _load(folder: str) -> "Model":
    from tiletune.app.library.model import Model
    from tiletune.app.library.names import open_model

    return Model(open_model(Path(folder), None), read_settings().machine)


def _reply(evaluation: "Evaluation") -> Json:
    progress = {"rows": evaluation.total_rows, "total_rows": evaluation.total_rows}
    return evaluation.model_dump(mode="json") | {"object": "evaluation", "status": "succeeded", "progress": progress}
