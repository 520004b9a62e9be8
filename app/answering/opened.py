"""A model on its way into memory: first its files are opened, and then its weights are read."""

from pathlib import Path
from typing import Any, NamedTuple

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.durable import storage_errors
from tiletune.engine.errors import ModelError
from tiletune.engine.export.saved import check_whole, read_record, template_in_card
from tiletune.engine.models.model import Model
from tiletune.engine.models.weights import Weights, load_model
from tiletune.engine.text.task import Columns, Task, read_task
from tiletune.engine.text.tokenizer import Tokenizer, load_tokenizer
from tiletune.engine.training.config_folder import trained_rules


class Loaded(NamedTuple):
    """Holds a model that is ready to answer. A base model has no task, unless it is an export of tiletune's."""

    model: Model[Any]
    tokenizer: Tokenizer
    task: Task | None


class Opened(NamedTuple):
    """Holds a model whose weights are open but not yet read. `folder` is where its tokenizer is from."""

    weights: Weights
    folder: Path
    tokenizer: Tokenizer
    task: Task | None

    def load(self, backend: Backend) -> Loaded:
        return Loaded(load_model(self.weights, backend)[0], self.tokenizer, self.task)


def saved_task(folder: Path) -> Task | None:
    """Returns the task of a model's folder, with what an earlier release wrote only in its card."""
    task = read_task(folder)
    if task and task.format_version == 1 and (template := template_in_card(folder)):
        return task.model_copy(update={"columns": Columns(prompt_template=template)})
    return task


def open_folder(folder: Path) -> Opened:
    """Opens a folder that tiletune saved, in any release, or that of a base model."""
    with storage_errors(folder):
        record = read_record(folder)
        if record and record.format != "transformers":
            raise ModelError(
                f"{folder} has the format {record.format}, which is for other programs. Save the model in the default "
                f"format, which tiletune loads: tiletune download {record.job_id} --output FOLDER",
                param="model",
                code="unsupported_model",
            )
        if not record and not (folder / "config.json").is_file():
            message = f"{folder} is not a model's folder: it has no config.json. Give one that tiletune saved."
            raise ModelError(message, param="model", code="model_not_found")
        task = saved_task(folder)
        if record:
            check_whole(folder, record)
        tokenizer = load_tokenizer(folder, rules=trained_rules(folder) if record else None)
        return Opened(Weights(folder), folder, tokenizer, task)
