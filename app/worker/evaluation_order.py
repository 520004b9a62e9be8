"""The order to answer the rows of an evaluation whose file has been surveyed."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Self

from tiletune.app.answering.rows import Answered, answers, predictor_for
from tiletune.app.processes.order import Move, ShouldStop, config_files, model_files, own_files
from tiletune.engine.backends.protocol import Backend
from tiletune.engine.data.asking import AskedRow, read_rows
from tiletune.engine.data.items import Findings
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.reading import Source
from tiletune.engine.durable import Workspace
from tiletune.engine.errors import StoppedError
from tiletune.engine.models.lora import Adapter
from tiletune.engine.models.model import CausalModel
from tiletune.engine.models.weights import ADAPTER_FILE, MODEL_FILE, Weights, load_model
from tiletune.engine.text.rules import TokenRules
from tiletune.engine.text.task import Task
from tiletune.engine.text.tokenizer import Tokenizer, load_tokenizer
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.memory import evaluation_bytes
from tiletune.engine.training.spec import Host


@dataclass(frozen=True)
class EvaluationOrder:
    """Answers the rows of a file that earlier attempts have left. `Order` explains the methods."""

    model_folder: Path
    checkpoint_folder: Path | None
    tokenizer_folder: Path
    chat_template: str
    rules: TokenRules
    source: Source
    options: DataOptions
    trained_task: Task | None  # a base model has none, and its file decides the `task`
    task: Task
    answered_rows: int

    def files(self) -> list[Path]:
        files = [self.source.path, *config_files(self.tokenizer_folder)]
        if not self.checkpoint_folder:
            return [*files, *model_files(self.model_folder)]
        files += own_files(self.checkpoint_folder)
        if (self.checkpoint_folder / MODEL_FILE).is_file():
            return [*files, *config_files(self.model_folder), self.checkpoint_folder / MODEL_FILE]
        return [*files, *model_files(self.model_folder), self.checkpoint_folder / ADAPTER_FILE]

    def memory_bytes(self) -> int:
        adapter = self.checkpoint_folder / ADAPTER_FILE if self.checkpoint_folder else None
        quantization = Adapter.open(adapter).lora.quantization if adapter and adapter.is_file() else None
        return evaluation_bytes(self.model_folder, quantization)

    def moved(self, move: Move) -> Self:
        return replace(
            self,
            model_folder=move(self.model_folder),
            checkpoint_folder=move(self.checkpoint_folder) if self.checkpoint_folder else None,
            tokenizer_folder=move(self.tokenizer_folder),
            source=Source(move(self.source.path), self.source.name),
        )

    def run(self, host: Host, should_stop: ShouldStop, workspace: Workspace) -> Iterator[Answered]:
        backend = choose_backend(host)
        model, _ = load_model(Weights(self.model_folder, self.checkpoint_folder), backend)
        tokenizer = load_tokenizer(self.tokenizer_folder, self.chat_template, self.rules)
        return self.answers(model, backend, tokenizer, should_stop)

    def answers(
        self,
        model: CausalModel,
        backend: Backend,
        tokenizer: Tokenizer,
        should_stop: ShouldStop,
        kept_rows: Iterable[AskedRow] | None = None,
    ) -> Iterator[Answered]:
        """Does what `run` does, for a caller that has loaded the model and the tokenizer, and may have the rows."""

        def rows() -> Iterable[AskedRow]:
            context_length = model.body.context_length
            return kept_rows or read_rows(
                self.source, self.options, self.trained_task, tokenizer, context_length, Findings()
            )

        with suppress(StoppedError):
            predictor = predictor_for(self.task, (model, backend, tokenizer), rows, should_stop)
            yield from answers(predictor, islice(rows(), self.answered_rows, None), self.source.name, should_stop)
