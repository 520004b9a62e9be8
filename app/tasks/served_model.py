"""A loaded model as the routes see it: its task decides the template, the defaults and the kind of answer."""

from dataclasses import dataclass
from typing import Any

from tiletune.app.child.messages import Failure
from tiletune.app.models import Loaded
from tiletune.app.schemas.generation import DEFAULT_MAX_TOKENS
from tiletune.app.tasks.generation_messages import Order, Progress, Reports
from tiletune.engine.backends.protocol import Backend
from tiletune.engine.data.items import Findings, Where
from tiletune.engine.data.prompting import as_trained
from tiletune.engine.data.trimming import Trimmer
from tiletune.engine.errors import DataError, EngineError, SettingError
from tiletune.engine.evaluation.predictor import LONGEST_ANSWER_TOKENS
from tiletune.engine.generation.cache import CachedModel
from tiletune.engine.generation.decoder import Decoder, Request
from tiletune.engine.generation.labels import LabelTree
from tiletune.engine.generation.sampling import Sampling
from tiletune.engine.text.chat import Message
from tiletune.engine.text.task import Task
from tiletune.engine.text.tokenizer import Tokenizer


@dataclass
class _Open:
    """Holds what is counted of an order that is not finished."""

    number: int
    prompt_tokens: int
    unfinished_texts: int


class ServedModel:
    """Turns orders into the decoder's requests, and the decoder's steps into reports."""

    def __init__(self, loaded: Loaded, backend: Backend) -> None:
        self._tokenizer, self._task = loaded.tokenizer, loaded.task or Task(name="text")
        self._without_thinking = self._tokenizer.with_thinking(False)
        self._labels = LabelTree(self._tokenizer, self._task.labels) if self._task.name == "label" else None
        self._decoder = Decoder(CachedModel(loaded.model, backend), self._tokenizer)
        self._context_length = loaded.model.context_length
        self._open: dict[Request, _Open] = {}

    @property
    def numbers(self) -> list[int]:
        """Lists the orders that are not finished."""
        return [each.number for each in self._open.values()]

    def add(self, number: int, order: Order) -> None:
        # A schema holds from a reply's first token, and so leaves no room for thinking.
        tokenizer = self._tokenizer if order.may_think and asked_schema(order) is None else self._without_thinking
        prompts = self._prompts(order, tokenizer)
        request = Request(prompts, self._sampling(order), order.choices, self._labels)
        self._decoder.add(request)
        self._open[request] = _Open(number, sum(map(len, prompts)), len(prompts) * order.choices)

    def remove(self, number: int) -> None:
        for request in [request for request, each in self._open.items() if each.number == number]:
            self._decoder.remove(request)
            del self._open[request]

    def step(self) -> Reports:
        reports: Reports = {}
        for request, outcome in self._decoder.step().items():
            own = self._open[request]
            if isinstance(outcome, EngineError):
                own.unfinished_texts = 0
                reports[own.number] = Failure.of(outcome)
            else:
                own.unfinished_texts -= sum(piece.finish_reason is not None for piece in outcome)
                reports[own.number] = Progress(outcome, own.prompt_tokens, is_last=not own.unfinished_texts)
            if not own.unfinished_texts:
                del self._open[request]
        return reports

    def _prompts(self, order: Order, tokenizer: Tokenizer) -> list[list[int]]:
        """Returns the tokens of each prompt. A model that answers gets those that an evaluation gives it."""
        if self._task.name == "text" and order.template == "chat":
            return list(map(tokenizer.encode_prompt, order.conversations))
        if self._task.name == "text" or order.template == "raw":
            return [tokenizer.encode_opening(messages[0].content) for messages in order.conversations]
        prompts = []
        for place, messages in enumerate(order.conversations):
            try:
                prompts.append(self._fitted(as_trained(self._task.columns, messages), tokenizer))
            except DataError as error:
                error.param = f"{order.param}.{place}" if len(order.conversations) > 1 else order.param
                raise
        return prompts

    def _fitted(self, messages: list[Message], tokenizer: Tokenizer) -> list[int]:
        """Encodes a prompt. A text to be labelled loses its end if it must, as it does in training."""
        if self._labels:
            trimmer = Trimmer(tokenizer, self._context_length, Findings(), "label")
            if fitted := trimmer.fit_prompt(messages, max(map(len, self._labels.tokens.values())), Where("")):
                return fitted[1]
        return tokenizer.encode_prompt(messages)

    def _sampling(self, order: Order) -> Sampling:
        """Fills in what an order leaves open. A `json` model decodes as its scores were taken."""
        schema, kind = asked_schema(order), order.response_format and order.response_format.type
        defaults: dict[str, Any] = {"max_tokens": DEFAULT_MAX_TOKENS}
        if self._task.name == "label" and schema is not None:
            message = "This model answers with one of its labels, and not with JSON. Leave `response_format` out."
            raise SettingError(message, param="response_format", code="unsupported_parameter")
        if self._task.name == "json":
            defaults = {"max_tokens": LONGEST_ANSWER_TOKENS, "temperature": 0}
            if kind in (None, "json_object"):
                schema = self._task.json_schema or schema
        return Sampling(**defaults | order.options, json_schema=schema)


def asked_schema(order: Order) -> dict[str, Any] | None:
    """Returns the schema that an order itself asks for, if it asks for JSON."""
    asked = order.response_format
    if not asked or asked.type == "text":
        return None
    return asked.json_schema.content if asked.json_schema else {"type": "object"}
