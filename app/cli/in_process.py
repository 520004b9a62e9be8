"""Runs a command in its own process, and gives what the service would reply."""

import secrets
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from tiletune.app.child.imports import lasting_objects
from tiletune.app.cli.client import Json, connect
from tiletune.app.cli.display import tell
from tiletune.app.cli.jobs import save_model
from tiletune.app.cli.model_names import is_saved, job_of
from tiletune.app.cli.service import read_settings

if TYPE_CHECKING:  # the command line starts without numpy
    from tiletune.app.library.evaluating import Evaluation
    from tiletune.app.library.model import Model


def evaluate(model: "Model", file: Path, fields: Json, passages: Path | None, passage_column: str | None) -> Json:
    from tiletune.app.library.evaluating import sitting
    from tiletune.app.library.passages import passages_of

    asker = model.asker()
    texts = passages_of(passages, passage_column, asker.opened.task)
    with sitting(asker, file, fields.get("min_precision"), fields["data"], texts) as own:
        return _reply(own.result(own.rows()))


def predict(model: "Model", file: Path, output: Path, fields: Json) -> Json:
    try:
        evaluation = model.predict_file(file, output, **fields)
    except KeyboardInterrupt:
        tell("Run the same command again to go on.")
        raise
    return {name: value for name, value in _reply(evaluation).items() if name != "mistakes"}


@contextmanager
def loaded(model: str, url: str | None, data_dir: Path | None, *, is_folder: bool) -> Iterator["Model"]:
    """Loads a model by any form of name. The one that a service at `url` holds is downloaded for as long as needed."""
    if is_folder or is_saved(model):
        yield _load(model)
        return
    if not url:
        yield _load(model, data_dir, is_folder=False)
        return
    with tempfile.TemporaryDirectory() as scratch:
        with connect(url, data_dir) as api:
            described = api.get(f"/models/{quote(model)}")
            name = described["alias_of"] or described["id"]
            if described["job_id"]:
                job_id, checkpoint = job_of(api, model, "chosen")
                name = str(save_model(api, job_id, Path(scratch), "transformers", checkpoint))
        yield _load(name, data_dir, is_folder=bool(described["job_id"]))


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


def _load(name: str, data_dir: Path | None = None, *, is_folder: bool = True) -> "Model":
    with lasting_objects():
        from tiletune.app.library.model import Model
        from tiletune.app.library.names import open_model

    return Model(open_model(Path(name) if is_folder else name, data_dir), read_settings().machine)


def _reply(evaluation: "Evaluation") -> Json:
    progress = {"rows": evaluation.total_rows, "total_rows": evaluation.total_rows}
    return evaluation.model_dump(mode="json") | {"object": "evaluation", "status": "succeeded", "progress": progress}
