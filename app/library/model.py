"""A model in the caller's own process. It gives the answers that the service's routes give."""

import base64
import warnings
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import PositiveInt

from tiletune.app.answering.encoding import Embeddings
from tiletune.app.answering.orders import AnyOrder, EmbeddingOrder, Order, PredictionOrder, Progress
from tiletune.app.answering.predicting import Predicted, Predictions
from tiletune.app.answering.served_model import ServedModel
from tiletune.app.library.names import Found, StrPath, open_model
from tiletune.app.library.passages import passages_of
from tiletune.app.library.rows import Rows, values_of
from tiletune.app.library.turns import turn
from tiletune.app.limits import LIMITS
from tiletune.app.planning.request_faults import parsed
from tiletune.engine.data.rows.prompting import input_columns
from tiletune.engine.errors import EngineError
from tiletune.engine.export.options import ExportDtype, ExportFormat
from tiletune.engine.generation.decode import Piece
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.record import Record
from tiletune.engine.text.task import Precision, TaskName
from tiletune.engine.text.tools import calls_answer
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.spec import Host

if TYPE_CHECKING:  # what only some methods need is imported by them, so that a program's first answer comes sooner
    from tiletune.app.library.evaluating import Asker, Evaluation
    from tiletune.app.schemas.generation import AssistantMessage
    from tiletune.engine.training.events import Results


class _Wanted(Record):
    min_precision: Precision | None
    redact: bool
    passages: list[str] | None


class _Texts(Record):
    texts: list[str]
    dimensions: PositiveInt | None


def load(model: StrPath, *, threads: int | None = None, data_dir: StrPath | None = None) -> "Model":
    """Loads a saved folder, which needs no server, database or network.

    A name that is no folder is a hub's model, or an alias, a job or a model in the data directory.
    """
    return Model(open_model(model, data_dir), parsed(Host, {"threads": threads}), data_dir)


class Model:
    """Answers in this process. Several threads may call it, and so may the children of a fork."""

    def __init__(self, found: Found, host: Host, data_dir: StrPath | None = None) -> None:
        self.name = found.name
        self._load_again = partial(load, found.folder or found.name, threads=host.threads, data_dir=data_dir)
        self._opened, self._task = found.opened, found.opened.task
        with turn():
            self._backend = choose_backend(host)
            self._loaded = found.opened.load(self._backend)
        self._served = ServedModel(self._loaded, self._backend)

    def __reduce__(self) -> tuple[Callable[[], "Model"], tuple[()]]:
        """A pickle holds only where the model is, and loads it from there."""
        return self._load_again, ()

    def __repr__(self) -> str:
        return f"<tiletune.Model {self.name}: {self.task or 'a base model'}>"

    @property
    def task(self) -> TaskName | None:
        """The kind of answer that it gives, or None for a base model."""
        return self._task.name if self._task else None

    @property
    def labels(self) -> tuple[str, ...]:
        return self._task.labels if self._task else ()

    @property
    def tools(self) -> list[dict[str, Any]]:
        """The tools that most of its training rows offered, in OpenAI's shape."""
        return [tool.definition for tool in self._task.usual_tools] if self._task else []

    @property
    def input_columns(self) -> list[str]:
        """The columns that each input must have. It is empty if an input is a plain text."""
        return input_columns(self._task.columns) if self._task else []

    @property
    def results(self) -> "Results | None":
        """What its training measured, if its folder records that."""
        from tiletune.app.library.saving import card_in

        return card.results if (card := card_in(self._opened.folder)) else None

    def predict(
        self,
        inputs: object,
        *,
        min_precision: float | None = None,
        redact: bool = False,
        passages: Rows | None = None,
        passage_column: str | None = None,
    ) -> list[Predicted]:
        """Answers each text or row, as POST /v1/predictions does. One that cannot be read gets its own `error`."""
        fields = {
            "min_precision": min_precision,
            "redact": redact,
            "passages": passages_of(passages, passage_column, self._task),
        }
        values, wanted = values_of(inputs), dict(parsed(_Wanted, fields))
        size = len(values) + 1 if passages is not None else LIMITS.prediction_inputs  # so that they are read once
        answers: list[Predicted] = []
        for first in range(0, len(values), size):
            (reply,) = self.steps(PredictionOrder(self.name, values[first : first + size], **wanted))
            assert isinstance(reply, Predictions)
            answers += [replace(each, index=first + each.index) for each in reply.data] if first else reply.data
            for warning in reply.warnings:
                warnings.warn(warning, stacklevel=2)
        return answers

    def embed(self, texts: str | Iterable[str], *, dimensions: int | None = None) -> Floats:
        """Returns a row of unit length for each text, as POST /v1/embeddings does. Any encoder has these."""
        wanted = parsed(_Texts, {"texts": values_of(texts), "dimensions": dimensions})
        (reply,) = self.steps(EmbeddingOrder(self.name, wanted.texts, wanted.dimensions, as_base64=True))
        assert isinstance(reply, Embeddings)
        vectors = bytearray().join(base64.b64decode(str(each.embedding)) for each in reply.data)
        return np.frombuffer(vectors, "<f4").reshape(-1, dimensions or self._loaded.model.body.tokens.width)

    def generate(self, prompt: str | Sequence[Mapping[str, Any]], **fields: Any) -> str:
        """Writes the text for a prompt, or the reply to some messages. It takes the fields of those two routes."""
        from tiletune.app.schemas.generation import ChatRequest, CompletionRequest
        from tiletune.app.schemas.orders import order_of

        fields = {"model": self.name} | fields
        if isinstance(prompt, str) and not fields.get("tools"):
            order = order_of(parsed(CompletionRequest, fields | {"prompt": prompt}))
        else:
            order = order_of(parsed(ChatRequest, fields | {"messages": _turns(prompt)}))
        pieces = self._pieces(order)
        return calls_answer("".join(piece.text for piece in pieces), [call for each in pieces for call in each.calls])

    def chat(self, messages: str | Sequence[Any], **fields: Any) -> "AssistantMessage":
        """Returns the next message, with any `tool_calls`. It takes the chat route's fields, such as `tools`."""
        from tiletune.app.schemas.choices import Choices
        from tiletune.app.schemas.generation import ChatRequest
        from tiletune.app.schemas.orders import order_of

        body = parsed(ChatRequest, {"model": self.name} | fields | {"messages": _turns(messages)})
        return Choices(body).for_chat(self._pieces(order_of(body))).message

    def _pieces(self, order: Order) -> list[Piece]:
        with closing(self.steps(replace(order, choices=1))) as steps:
            return [piece for step in steps if isinstance(step, Progress) for piece in step.pieces]

    def evaluate(
        self,
        file: Rows,
        *,
        min_precision: float | None = None,
        passages: Rows | None = None,
        passage_column: str | None = None,
        **data: Any,
    ) -> "Evaluation":
        """Scores the model on rows that have the right answers. It takes an evaluation's `data` as keywords."""
        from tiletune.app.library.evaluating import evaluate

        return evaluate(self.asker(), file, min_precision, data, passages_of(passages, passage_column, self._task))

    def predict_file(
        self,
        file: StrPath,
        output: StrPath,
        *,
        min_precision: float | None = None,
        redact: bool = False,
        passages: Rows | None = None,
        passage_column: str | None = None,
        **data: Any,
    ) -> "Evaluation":
        """Writes a file again, with an answer on each row. After an interruption, the same call goes on."""
        from tiletune.app.library.evaluating import predict_file

        path = Path(output).expanduser()
        return predict_file(self.asker(), file, path, min_precision, data, passages, passage_column, redact=redact)

    def save(self, output: StrPath, *, format: ExportFormat = "transformers", dtype: ExportDtype = "float32") -> Path:
        """Writes a saved folder again, in a format for another program."""
        from tiletune.app.library.saving import save_again

        return save_again(self._opened, Path(output), format, dtype)

    def steps(self, order: AnyOrder) -> Generator[Progress | Predictions | Embeddings]:
        """Yields what the model's steps give for an order. This is internal."""
        with turn():
            try:
                self._served.add(0, order)
                while self._served.numbers:
                    if isinstance(report := self._served.step().get(0), EngineError):
                        raise report
                    if report:
                        yield report
            finally:
                self._served.remove(0)

    def asker(self) -> "Asker":
        """Returns what answers a file's rows. This is internal."""
        from tiletune.app.library.evaluating import Asker

        return Asker(self.name, self._opened, self._loaded.model, self._backend)


def _turns(messages: str | Sequence[Any]) -> object:
    """Returns messages as a request holds them. A text is the user's, and a reply of `chat` may be sent back."""
    if isinstance(messages, str):
        return [{"role": "user", "content": messages}]
    if not isinstance(messages, Sequence):  # the request's own check says what is wrong
        return messages
    return [each.model_dump() if isinstance(each, Record) else each for each in messages]
