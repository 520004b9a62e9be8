"""Defines a job's `data` field, which says how its files are read, split and ordered."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, Protocol, Self

from pydantic import Field, PrivateAttr, field_validator, model_validator

from tiletune.engine.data.prompt_template import template_names
from tiletune.engine.record import Record

Format = Literal[
    "text", "jsonl", "json", "csv", "tsv", "xlsx", "parquet", "docx", "pdf", "html", "zip", "fasttext", "conll", "rasa"
]


class CellReader(Protocol):
    """Reads a row whose answer is more than the text of one cell. It is made for one task and one file."""

    @property
    def is_verbatim(self) -> bool:
        """Tells whether the text's cell must come as it was typed, with its own line ends."""

    def text(self, cell: object) -> str:
        """Returns what the model reads of the text's cell."""

    def answer(self, cells: Mapping[str, object], text_cell: object) -> str:
        """Returns the answer as text/answers.py spells it, or "" for none. Raises UntrainableError for a faulty one."""


class Known(NamedTuple):
    """Holds what decides how a file is read, and follows from its task or its model and not from an option."""

    cells: CellReader | None = None
    names_classes: bool = True  # whether a Parquet file's numbered classes get the names in its metadata
    is_earlier: bool = False  # whether the file is read as it was under token rules 1 to 3
    has_pairs: bool = False  # whether a row's rejected reply is read too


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
        description="The column to predict from the text, for `label`, `tags`, `number` and `spans`. Any column may be "
        "a path into a record, as `data.text`.",
    )
    label_separator: str | None = Field(
        default=None, min_length=1, max_length=10, description="What parts the tags in one cell. It implies `tags`."
    )
    answer_columns: tuple[Annotated[str, Field(min_length=1, max_length=200)], ...] | None = Field(
        default=None,
        min_length=1,
        max_length=1000,
        description="Several columns as the answer: one 0-or-1 column for each tag, or the fields to extract.",
    )
    decimal_mark: Literal[".", ","] | None = Field(default=None, description="Says how `number` reads 1,250 or 1.250.")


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
    label_separator: str | None = None
    answer_columns: tuple[str, ...] | None = None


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
        description="The most rows that the share holds out for a task that is scored, though every label is "
        "covered first. Null sets no limit, and is the default if `validation_fraction` is given.",
    )
    split_by: Literal["tokens", "rows"] = Field(
        default="tokens",
        description="`rows` holds out the same rows whatever the model, the prompt's layout, the seed and "
        "`max_examples`. `max_held_out` then limits the share of every task.",
    )
    shuffle: bool = True

    _known: Known = PrivateAttr(Known())

    @property
    def known(self) -> Known:
        return self._known

    def knowing(self, **known: Any) -> Self:
        """Returns the options with some fields of `known` changed. Copies keep those, and JSON does not."""
        options = self.model_copy()
        options._known = self._known._replace(**known)
        return options

    @property
    def labelling(self) -> list[str]:
        """Returns the columns that are to be predicted from a text."""
        return [*filter(None, [self.label_column]), *(self.answer_columns or ())]

    @property
    def columns(self) -> list[str]:
        """Returns the names of all columns that the options ask for."""
        named = (self.text_column, self.prompt_column, self.completion_column, *self.labelling)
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
        if self.answer_columns and (self.label_column or self.prompt_column or self.completion_column):
            raise ValueError("answer_columns goes with text_column, so leave out the other columns")
        if self.answer_columns and len({self.text_column, *self.answer_columns}) <= len(self.answer_columns):
            raise ValueError("name each column once in text_column and answer_columns")
        if self.prompt_template:
            return self
        pair = self.prompt_column, self.completion_column
        if any(pair) and (self.text_column or not all(pair) or pair[0] == pair[1]):
            raise ValueError("set either text_column, or two different columns as prompt_column and completion_column")
        return self
