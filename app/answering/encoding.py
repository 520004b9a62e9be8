"""The work that an encoder does for one order, in parts, so that a short order never waits long behind a large one."""

import base64
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Literal, TypeVar

from pydantic import Field

from tiletune.app.answering.opened import Loaded
from tiletune.app.answering.orders import EmbeddingOrder
from tiletune.app.answering.predicting import Predicting, Predictions
from tiletune.engine.backends.protocol import Backend
from tiletune.engine.errors import DataError, SettingError
from tiletune.engine.evaluation.predictor import Predictor
from tiletune.engine.objectives.contrastive import unit
from tiletune.engine.record import Record
from tiletune.engine.tasks.search import Searcher, embeddings
from tiletune.engine.text.chat import Message
from tiletune.engine.text.task import EncoderUse, Task

_PART_TOKENS = 2048
_CHARS_A_TOKEN = 4

_Item = TypeVar("_Item")


class Embedding(Record):
    """This is one input's vector, whose length is 1."""

    object: Literal["embedding"] = "embedding"
    index: int
    embedding: list[float] | str = Field(description="In base64, it is little-endian float32.")


class EmbeddingUsage(Record):
    """The usage counts the inputs' tokens."""

    prompt_tokens: int
    total_tokens: int


class Embeddings(Record):
    """This list has a vector for each input, in their order."""

    object: Literal["list"] = "list"
    model: str
    data: list[Embedding]
    usage: EmbeddingUsage


Work = Generator[None, None, Predictions | Embeddings]


def search_task(loaded: Loaded) -> Task:
    """Returns the task as which any encoder embeds and searches, whatever it was tuned for."""
    if loaded.task and loaded.task.name == "search":
        return loaded.task
    use: EncoderUse | None = loaded.tokenizer.encoder_use(loaded.model.body.context_length, embeds=True)
    if not use:
        cure = "Name an encoder, such as sentence-transformers/all-MiniLM-L6-v2."
        raise SettingError(
            f"This model is causal, and gives no vectors. {cure}", param="model", code="unsupported_model"
        )
    return Task(name="search", encoder=use)


def embedding(order: EmbeddingOrder, loaded: Loaded, backend: Backend) -> Work:
    use, width = search_task(loaded).encoder, loaded.model.body.tokens.width
    assert use
    if (order.dimensions or 0) > width:
        raise SettingError(f"This model's vectors have {width:,} dimensions. Ask for no more.", param="dimensions")
    if blank := [index for index, text in enumerate(order.inputs) if not text.strip()]:
        raise DataError(
            f"The input {blank[0]:,} is blank. Give it a text.", param=f"input.{blank[0]}", code="blank_input"
        )
    data: list[Embedding] = []
    tokens = 0
    for part in _parts(order.inputs, _estimated_tokens):
        texts = [loaded.tokenizer.encode_prompt([Message("user", order.inputs[index])]) for index in part]
        vectors = embeddings(loaded.model, backend, use, texts)
        for index, vector in zip(
            part, unit(vectors[:, : order.dimensions]) if order.dimensions else vectors, strict=True
        ):
            value = base64.b64encode(vector.astype("<f4").tobytes()).decode() if order.as_base64 else vector.tolist()
            data.append(Embedding(index=index, embedding=value))
        tokens += sum(map(len, texts))
        if part.stop < len(order.inputs):
            yield
    return Embeddings(model=order.model, data=data, usage=EmbeddingUsage(prompt_tokens=tokens, total_tokens=tokens))


def predicting(own: Predicting, predictor: Predictor, passages: Sequence[str]) -> Work:
    if isinstance(predictor, Searcher):
        for part in _parts(passages, _estimated_tokens):
            predictor.add_passages(passages[part.start : part.stop])
            yield
    for part in _parts(own.questions, lambda question: len(question.prompt)):
        for number, prediction in zip(part, predictor.predict(own.questions[part.start : part.stop]), strict=True):
            own.take_whole(number, prediction)
        if part.stop < len(own.questions):
            yield
    return own.finished()


def _estimated_tokens(text: str) -> int:
    return 2 + len(text) // _CHARS_A_TOKEN


def _parts(items: Sequence[_Item], tokens_of: Callable[[_Item], int]) -> Iterator[range]:
    first = tokens = 0
    for at, item in enumerate(items, 1):
        tokens += tokens_of(item)
        if tokens >= _PART_TOKENS or at == len(items):
            yield range(first, at)
            first, tokens = at, 0
