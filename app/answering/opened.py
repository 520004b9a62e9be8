"""A model on its way into memory: first its files are opened, and then its weights are read."""

from pathlib import Path
from typing import Any, NamedTuple

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.models.model import Model
from tiletune.engine.models.weights import Weights, load_model
from tiletune.engine.text.task import Task
from tiletune.engine.text.tokenizer import Tokenizer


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
