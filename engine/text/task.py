"""Defines a model's task: the kind of answer that it gives. The task is stored with a dataset and with its model."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from tiletune.engine.record import Record
from tiletune.engine.text.chat import Message
from tiletune.engine.text.settings import damaged, read_object
from tiletune.engine.text.tokenizer import Tokenizer
from tiletune.engine.text.tools import Tools, tools_in

TaskName = Literal["text", "reply", "label", "json", "tags", "number", "spans", "search", "preference"]
Precision = Annotated[float, Field(gt=0, lt=1)]

TASK_FILE = "tiletune_task.json"  # beside a tuned model's config.json


class Columns(Record):
    """Says how a row of the training file became a prompt, and where its answer was."""

    text_column: str | None = None
    prompt_column: str | None = None
    prompt_template: str | None = None  # which builds the prompt in place of those two
    context_columns: tuple[str, ...] = ()  # which add to the prompt, so that a file must have them
    label_column: str | None = None
    completion_column: str | None = None
    label_separator: str | None = Field(default=None, exclude_if=lambda separator: separator is None)
    answer_columns: tuple[str, ...] = Field(default=(), exclude_if=lambda names: not names)  # each a tag, kind or key


class EncoderUse(Record):
    """Says how an encoder reads a text: in windows, each between the same tokens, whose states are then pooled."""

    pooling: Literal["mean", "cls"]
    window: int = Field(ge=1)  # the most tokens in one, with those around the text
    opening: tuple[int, ...]  # such as [CLS], and any prompt
    closing: tuple[int, ...]


class NumberScale(Record):
    """Describes the numbers that a model was trained on. Its head gives a number's distance from `mean` in spreads."""

    mean: float
    spread: float = Field(gt=0)  # their standard deviation
    mean_error: float  # of always giving the mean


class Task(Record):
    """Says what a model answers with. engine/tasks/ has a file for each name."""

    format_version: Literal[1, 2] = 2
    name: TaskName
    labels: tuple[str, ...] = ()  # or tags, or kinds of span; spelled as in the training file, the commonest first
    json_schema: dict[str, Any] | None = None  # the shape that the training file's replies have
    columns: Columns = Columns()  # format 1 has none
    system: str | None = None  # the message that the chat template gives to a conversation that has none
    encoder: EncoderUse | None = None  # None for a causal model
    scale: NumberScale | None = Field(default=None, exclude_if=lambda scale: scale is None)
    # The default of its predictions and evaluations.
    min_precision: Precision | None = Field(default=None, exclude_if=lambda precision: precision is None)
    # Those that most training rows offered, in OpenAI's shape.
    tools: tuple[dict[str, Any], ...] = Field(default=(), exclude_if=lambda tools: not tools)

    @property
    def usual_tools(self) -> Tools:
        return tools_in(self.tools)


def read_task(folder: Path) -> Task | None:
    """Returns the task that a model's folder records. A base model has none, and nor has a model of release 0.1.0."""
    fields = read_object(folder / TASK_FILE)
    try:
        return Task.model_validate(fields, extra="ignore") if fields else None
    except ValidationError as error:
        raise damaged(TASK_FILE, "a newer tiletune wrote it, or it was changed") from error


def reply_tokens(tokenizer: Tokenizer, reply: str) -> tuple[int, ...]:
    """Returns the tokens by which a model is trained to give a reply, with the one that ends its turn."""
    tokens, trained = tokenizer.encode_conversation([Message("user", "Hello"), Message("assistant", reply)])
    return tuple(token for token, is_trained in zip(tokens, trained, strict=True) if is_trained)


def text_of(messages: Iterable[Message]) -> str:
    """Returns what an encoder reads of a prompt."""
    return "\n".join([message.content for message in messages if message.role != "system"])
