"""A loaded model as the routes see it: its task decides the template, the defaults and the kind of answer."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

from tiletune.app.answering import encoding
from tiletune.app.answering.opened import Loaded
from tiletune.app.answering.orders import (
    CONTINUATION_TOKENS,
    AnyOrder,
    EmbeddingOrder,
    Order,
    PredictionOrder,
    Progress,
)
from tiletune.app.answering.predicting import Predicting, Predictions
from tiletune.app.answering.tool_orders import with_tools_settled
from tiletune.engine import machine
from tiletune.engine.backends.protocol import Backend
from tiletune.engine.data.formats.values import encodable
from tiletune.engine.data.items import Findings, Where
from tiletune.engine.data.rows.prompting import as_trained, input_messages
from tiletune.engine.data.tokens.question import Question
from tiletune.engine.errors import DataError, EngineError, SettingError
from tiletune.engine.evaluation.predictor import Predictor
from tiletune.engine.evaluation.review import promise_of
from tiletune.engine.generation.cache import token_bytes
from tiletune.engine.generation.decoder import Request, Serving
from tiletune.engine.generation.sampling import Calling, Sampling
from tiletune.engine.tasks.base import answer_sampling
from tiletune.engine.tasks.registry import check_has_head, form_named, type_of
from tiletune.engine.tasks.spans import redaction_note
from tiletune.engine.text.chat import Message
from tiletune.engine.text.task import Task, text_of
from tiletune.engine.text.thinking import chosen_thinking
from tiletune.engine.text.tokenizer import Tokenizer

_PROMISES_KEPT = 16

Reports = dict[int, Progress | Predictions | encoding.Embeddings | EngineError]  # by the orders' numbers


@dataclass
class _Open:
    """Holds what is counted of an order that is not finished."""

    number: int
    prompt_tokens: int
    unfinished_texts: int
    predicting: Predicting | None = None


class ServedModel:
    """Turns orders into the decoder's requests, and the decoder's steps into reports."""

    def __init__(self, loaded: Loaded, backend: Backend) -> None:
        self._tokenizer, self._task = loaded.tokenizer, loaded.task or Task(name="text")
        # By whether an order asks for thinking. A model that was tuned without has not learnt its task with it.
        self._tokenizers = {None: self._tokenizer, False: self._tokenizer.with_thinking(False)}
        may_think = chosen_thinking(self._tokenizer.chat_template) is not False
        self._tokenizers[True] = self._tokenizer.with_thinking(may_think)
        self._type = type_of(self._task)
        self._loaded, self._backend = loaded, backend
        self._encoding: dict[int, encoding.Work] = {}  # by the orders' numbers
        self._context_length = loaded.model.body.context_length
        trimmer = self._type.trimmer(self._tokenizer, self._context_length, Findings(), self._type, self._task.labels)
        self._label_tokens = trimmer.longest_label
        # A long context's cache can be larger than the machine, and a reply that repeats itself would fill it.
        self._reply_tokens = max(
            CONTINUATION_TOKENS, machine.available_memory_bytes() // 2 // token_bytes(loaded.model)
        )
        self._promise_of = lru_cache(_PROMISES_KEPT)(partial(promise_of, loaded.task, loaded.model.calibration))
        self._answering = self._type if loaded.task else form_named("reply")  # which a base model does if it is asked
        self._open: dict[Request, _Open] = {}

    @cached_property
    def _predictor(self) -> Predictor:
        """It is made only when it is needed, since an encoder with no head still embeds."""
        check_has_head(self._loaded.model, self._loaded.task)
        return self._type.predictor(self._task, self._loaded.model, self._backend, self._tokenizer)

    @cached_property
    def _decoder(self) -> Serving:
        if not (decoder := self._predictor.decoder()):
            message = (
                f"This model's task is {self._task.name!r}, and it writes no text. Ask it through /v1/predictions."
            )
            raise SettingError(message, param="model", code="unsupported_model")
        return decoder

    @property
    def numbers(self) -> list[int]:
        """Lists the orders that are not finished."""
        return [*self._encoding, *(each.number for each in self._open.values())]

    def add(self, number: int, order: AnyOrder) -> None:
        if isinstance(order, EmbeddingOrder):
            self._encoding[number] = encoding.embedding(order, self._loaded, self._backend)
            return
        if isinstance(order, PredictionOrder):
            self._add_predictions(number, order)
            return
        decoder = self._decoder
        is_reply = bool(self._task.encoder) or (order.template == "chat" if order.template else self._type.has_prompts)
        if is_reply:
            order = with_tools_settled(order, self._loaded.task, self._tokenizer)
            prompts = self._prompts(order)
        else:
            prompts = [self._tokenizer.encode_opening(messages[0].content) for messages in order.conversations]
        request = Request(prompts, self._sampling(order, is_reply=is_reply), order.choices)
        decoder.add(request)
        self._open[request] = _Open(number, sum(map(len, prompts)), len(prompts) * order.choices)

    def remove(self, number: int) -> None:
        self._encoding.pop(number, None)
        for request in [request for request, each in self._open.items() if each.number == number]:
            self._decoder.remove(request)
            del self._open[request]

    def step(self) -> Reports:
        reports: Reports = {}
        for number, work in list(self._encoding.items()):
            try:
                next(work)
            except (StopIteration, EngineError) as end:
                reports[number] = end if isinstance(end, EngineError) else end.value
                del self._encoding[number]
        for request, outcome in (self._decoder.step() if self._open else {}).items():
            own = self._open[request]
            if isinstance(outcome, EngineError):
                own.unfinished_texts = 0
                reports[own.number] = outcome
            else:
                own.unfinished_texts -= sum(piece.finish_reason is not None for piece in outcome)
                if not own.predicting:
                    reports[own.number] = Progress(outcome, own.prompt_tokens, is_last=not own.unfinished_texts)
                else:
                    own.predicting.take(outcome)
                    if not own.unfinished_texts:
                        reports[own.number] = own.predicting.finished()
            if not own.unfinished_texts:
                del self._open[request]
        return reports

    def _add_predictions(self, number: int, order: PredictionOrder) -> None:
        """Has each input answered as in an evaluation: trimmed alike, greedily, and under the model's schema."""
        form, task = self._answering, self._task
        if order.passages is not None or form.has_passages:
            task = encoding.search_task(self._loaded)
            form = type_of(task)
        # A searcher holds one order's passages.
        predictor = (
            form.predictor(task, self._loaded.model, self._backend, self._tokenizer)
            if form.has_passages
            else self._predictor
        )
        if not form.has_prompts:
            message = "This model continues texts, and has no answer to predict. Ask it through /v1/completions."
            raise SettingError(message, param="model", code="unsupported_model")
        trimmer = form.trimmer(self._tokenizer, self._context_length, Findings(), form)
        room, tools = self._label_tokens or trimmer.answer_room, task.usual_tools

        def question_of(given: object) -> Question:
            if fitted := trimmer.fit_prompt(
                input_messages(task.columns, given, verbatim=form.is_verbatim, tools=tools), room, Where("")
            ):
                return Question(fitted[1], text=encodable(text_of(fitted[0])))
            cause = f"The input leaves no room for an answer in the model's {self._context_length:,} tokens."
            raise DataError(f"{cause} Shorten it.", code="context_length_exceeded")

        predicting = Predicting(order, question_of, self._promise_of(order.min_precision), form)
        if order.redact:
            predicting.warnings.append(redaction_note(task, self._loaded.model.calibration))
        if form.needs_encoder or not predicting.questions:
            self._encoding[number] = encoding.predicting(predicting, predictor, order.passages or ())
            return
        sampling = answer_sampling(task, calling=Calling(tools=tools, as_text=True) if tools else None)
        request = Request([question.prompt for question in predicting.questions], sampling)
        self._decoder.add(request)
        self._open[request] = _Open(number, 0, len(request.prompts), predicting)

    def _prompts(self, order: Order) -> list[list[int]]:
        """Returns the tokens that ask for each reply. A tuned model gets those that an evaluation gives it."""
        # A schema or a required call holds from a reply's first token, and so leaves no room for thinking.
        is_free = order.schema is None and not (order.calling and order.calling.is_required)
        tokenizer = self._tokenizers[order.thinking if is_free else False]
        if used := set(order.template_variables).intersection(re.findall(r"\w+", tokenizer.chat_template)):
            message = (
                f"The model's chat template has `{min(used)}`, but only `enable_thinking` can be set. Leave it out."
            )
            raise SettingError(message, param=f"chat_template_kwargs.{min(used)}", code="unsupported_parameter")
        if not self._type.has_prompts:
            return list(map(tokenizer.encode_prompt, order.conversations))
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
        if self._type.has_labels:
            trimmer = self._type.trimmer(tokenizer, self._context_length, Findings(), self._type)
            if fitted := trimmer.fit_prompt(messages, self._label_tokens, Where("")):
                return fitted[1]
        return tokenizer.encode_prompt(messages)

    def _sampling(self, order: Order, *, is_reply: bool) -> Sampling:
        """Fills in what an order leaves open. A model of JSON or tools decodes as its scores were taken."""
        schema, kind = order.schema, order.response_format
        defaults: dict[str, Any] = {"max_tokens": self._reply_tokens if is_reply else CONTINUATION_TOKENS}
        if self._type.has_labels and schema is not None:
            message = "This model answers with one of its labels, and not with JSON. Leave `response_format` out."
            raise SettingError(message, param="response_format", code="unsupported_parameter")
        if self._type.has_objects:
            defaults = {"max_tokens": self._reply_tokens, "temperature": 0}
            if kind in (None, "json_object"):
                schema = self._task.json_schema or schema
        if self._task.tools:
            defaults["temperature"] = 0
        return Sampling(**defaults | order.options, json_schema=schema, calling=order.calling)
