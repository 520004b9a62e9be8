"""The order to answer the rows of an evaluation whose file has been surveyed."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Self

from tiletune.app.processes.order import Move, ShouldStop, config_files, model_files, own_files
from tiletune.app.store.evaluation_rows import AnsweredRow
from tiletune.app.worker.messages import Answered
from tiletune.engine.backends.protocol import Backend
from tiletune.engine.data.asking import AskedRow, read_rows
from tiletune.engine.data.formats.values import encodable
from tiletune.engine.data.items import Findings
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.reading import Source
from tiletune.engine.data.tokens.question import Question
from tiletune.engine.durable import Workspace
from tiletune.engine.errors import StoppedError
from tiletune.engine.evaluation.predictor import QUESTIONS_AT_ONCE
from tiletune.engine.evaluation.scores import Prediction
from tiletune.engine.models.lora import Adapter
from tiletune.engine.models.model import CausalModel
from tiletune.engine.models.weights import ADAPTER_FILE, MODEL_FILE, Weights, load_model
from tiletune.engine.operating_system import clock_while_awake
from tiletune.engine.tasks.registry import type_of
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
        predictor = type_of(self.task).predictor(self.task, model, backend, tokenizer)
        all_rows = kept_rows or read_rows(
            self.source, self.options, self.trained_task, tokenizer, model.body.context_length, Findings()
        )
        rows, began = islice(all_rows, self.answered_rows, None), clock_while_awake()
        with suppress(StoppedError):
            while group := _next_group(rows, predictor.least_tokens):
                predictions = predictor.predict([row.question for row in group], should_stop)
                answered = [answered_row(*pair, self.source.name) for pair in zip(group, predictions, strict=True)]
                ended = clock_while_awake()
                yield Answered(answered, ended - began)
                began = ended


def _next_group(rows: Iterator[AskedRow], least_tokens: int) -> list[AskedRow]:
    """Takes the rows that are answered and stored together."""
    group = list(islice(rows, QUESTIONS_AT_ONCE))
    tokens = sum(map(tokens_of, group))
    while tokens < least_tokens and (row := next(rows, None)):
        group.append(row)
        tokens += tokens_of(row)
    return group


def tokens_of(row: AskedRow) -> int:
    """Counts a row's tokens. A row that is skipped counts as one."""
    return max(1, len(row.question.answer) + (len(row.question.prompt) if isinstance(row.question, Question) else 0))


def answered_row(row: AskedRow, prediction: Prediction, filename: str) -> AnsweredRow:
    """Returns a row as it is stored, with its place in the upload of that name."""
    where = row.where
    member = where.file.removeprefix(filename).removeprefix("/")  # of a zip
    place = f"{where.unit} {where.number}" if where.unit else ""
    return AnsweredRow(
        number=row.number,
        cells=row.cells,
        prompt=row.prompt,
        expected=row.question.expected,
        prediction=prediction,
        location=encodable(", ".join(filter(None, (member, place)))) or f"document {row.number}",
        file_row=where.number if where.unit == "row" and not member else None,
    )
