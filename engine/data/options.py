"""Defines a job's `data` field, which says how its files are read, split and ordered."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from tiletune.engine.data.prompt_template import template_names
from tiletune.engine.record import Record

Format = Literal["text", "jsonl", "json", "csv", "tsv", "xlsx", "parquet", "docx", "pdf", "html", "zip"]


class FileOptions(Record):
    """Says how one file is read.

    An option that is null is detected from the file. In a zip, each option holds for every member that it can apply
    to.
    """

    format: Format | None = None
    encoding: str | None = Field(default=None, min_length=1, max_length=40, examples=["windows-1252"])
    delimiter: str | None = Field(default=None, pattern=r'^[^"\r\n]$', description="One character.")
    sheet: str | None = Field(default=None, min_length=1, max_length=200, description="A worksheet's name.")
    header: bool | None = Field(default=None, description="Whether a table's first row is a header.")
    text_column: str | None = Field(default=None, min_length=1, max_length=200)
    prompt_column: str | None = Field(default=None, min_length=1, max_length=200)
    completion_column: str | None = Field(default=None, min_length=1, max_length=200)
    label_column: str | None = Field(
        default=None,
        min_length=1,
        max_length=200,
        description="The column to predict from the text. It implies the task `label`.",
    )


class FileReading(Record):
    """Says how a file was read. The names are those of the options that would change it."""

    format: Format | None
    encoding: str | None
    delimiter: str | None
    sheet: str | None
    sheets: tuple[str, ...] | None
    header: bool | None
    columns: tuple[str, ...] | None
    text_column: str | None
    prompt_column: str | None
    completion_column: str | None
    label_column: str | None


class DataOptions(FileOptions):
    """Says how a job's training file is read, split and ordered. An option that is null is detected from the file."""

    prompt_template: str | None = Field(
        default=None,
        min_length=1,
        max_length=16_000,
        description="Builds the prompt from columns, whose names stand in braces. It replaces `prompt_column`.",
        examples=["Subject: {subject}\n{body}"],
    )
    system: str | None = Field(
        default=None,
        max_length=16_000,
        description="The system message of conversations that have none. It stays with the model. "
        "Null leaves this to the chat template, and an empty string means none at all.",
    )
    thinking: bool | None = Field(
        default=None,
        description="Whether a model such as Qwen3 thinks before it replies. It stays with the model. Null means that "
        "it does if most of the training file's conversations have free replies with reasoning.",
    )
    special_tokens: bool = Field(
        default=False, description="Whether spellings such as `<|im_start|>` in the data are read as those tokens."
    )
    max_examples: int | None = Field(
        default=None, ge=1, le=2**40, description="Trains on a seeded sample of this many examples. Null takes all."
    )
    template: Literal["chat", "raw"] = Field(
        default="chat", description="`raw` joins prompt and completion as typed, with no chat template."
    )
    validation_fraction: float = Field(
        default=0.1, ge=0, lt=1, description="The share held out, when there is no validation file."
    )
    max_held_out: int | None = Field(
        default=500,
        ge=1,
        le=2**40,
        description="The most rows that the share holds out for the tasks `label` and `json`, though every label is "
        "covered first. Null sets no limit, and is the default if `validation_fraction` is given.",
    )
    split_by: Literal["tokens", "rows"] = Field(
        default="tokens",
        description="`rows` holds out the same rows whatever the model, the prompt's layout, the seed and "
        "`max_examples`. `max_held_out` then limits the share of every task.",
    )
    shuffle: bool = True

    @property
    def columns(self) -> list[str]:
        """Returns the names of all columns that the options ask for."""
        named = (self.text_column, self.prompt_column, self.completion_column, self.label_column)
        return [*filter(None, named), *(template_names(self.prompt_template) if self.prompt_template else ())]

    @model_validator(mode="before")
    @classmethod
    def _a_given_share_has_no_limit(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and "validation_fraction" in fields:
            return {"max_held_out": None} | fields
        return fields

    @field_validator("prompt_template")
    @classmethod
    def _template_holds_only_names(cls, template: str | None) -> str | None:
        if template is not None:
            template_names(template)
        return template

    @model_validator(mode="after")
    def _columns_agree(self) -> Self:
        if self.prompt_template and (self.text_column or self.prompt_column):
            raise ValueError("prompt_template builds the prompt, so leave out text_column and prompt_column")
        if self.label_column and (self.prompt_column or self.completion_column):
            raise ValueError("label_column goes with text_column, so leave out prompt_column and completion_column")
        if self.label_column and self.label_column == self.text_column:
            raise ValueError("set two different columns as text_column and label_column")
        if self.prompt_template:
            return self
        pair = self.prompt_column, self.completion_column
        if any(pair) and (self.text_column or not all(pair) or pair[0] == pair[1]):
            raise ValueError("set either text_column, or two different columns as prompt_column and completion_column")
        return self
