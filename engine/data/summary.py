"""Defines the data part of a preview, which says what was found in the files and what of it will be trained."""

from typing import Any, Literal

from pydantic import Field, model_validator

from tiletune.engine.data.options import Format
from tiletune.engine.record import Record
from tiletune.engine.text.task import Columns, TaskName

FEW_ROWS = 2000  # a tenth of fewer gives a score only within several points, so an encoder is scored out of fold


class Place(Record):
    """Says where an example was skipped or trimmed, and why."""

    file: str = Field(description="The upload's name, and in a zip the member's after it.")
    location: str | None = Field(description="Such as `line 3` or `row 7`; null for a whole file.")
    reason: str


class Tally(Record):
    """Counts the examples that were skipped or trimmed, and lists the first few."""

    count: int = 0
    places: tuple[Place, ...] = Field(default=(), description="The first few.")


class SplitSize(Record):
    """Gives the size of the training split or the validation split."""

    sequences: int = Field(description="Blocks of text and conversations: what a batch is made of.")
    tokens: int = Field(description="Computed in one pass, prompts included.")
    trained_tokens: int


class LabelCount(Record):
    """Counts the rows of the training file that have one label, with those that are held out."""

    label: str
    count: int


class ToolCount(Record):
    """Counts the calls of one tool that the training file teaches, with those that are held out."""

    name: str
    calls: int


class DataSummary(Record):
    """Describes how the files were read, and how much of them will be trained on."""

    format: Format
    encoding: str | None
    delimiter: str | None
    sheet: str | None
    sheets: tuple[str, ...] | None = Field(default=None, description="All of a workbook's, read or not.")
    columns: tuple[str, ...] | None = Field(description="A table's header, or the first record's keys.")
    text_column: str | None
    prompt_column: str | None
    completion_column: str | None
    label_column: str | None = None
    label_separator: str | None = Field(default=None, description="What parts the tags in one cell.")
    answer_columns: tuple[str, ...] | None = Field(default=None, description="These make the answer together.")
    header: bool | None = Field(default=None, description="Whether the table has a header. Null if it is no table.")
    prompt_template: str | None = Field(default=None, description="Builds the prompt from columns; given or found.")
    context_columns: tuple[str, ...] | None = Field(default=None, description="These add to nearly all prompts.")
    kind: Literal["text", "conversations", "mixed"]
    task: TaskName
    labels: tuple[LabelCount, ...] | None = Field(
        default=None, description="The labels, tags or kinds of span, the commonest first."
    )
    tools: tuple[ToolCount, ...] | None = Field(
        default=None, description="Those that rows offer, the most called first."
    )
    examples: int = Field(description="Documents and conversations kept from the training file.")
    tokens: int = Field(description="In those examples, with their end-of-text tokens.")
    sequence_length: int
    shared_prefix_tokens: int = Field(default=0, description="How many tokens all training prompts start with.")
    for_encoder: bool = Field(default=False, description="Whether an encoder reads the texts, whole and in windows.")
    out_of_fold_rows: int = Field(
        default=0, description="The training rows that are each scored by a model trained without it, if any are."
    )
    keeps_head: bool = Field(
        default=False, description="Whether a tuned encoder's head is the start, since its own rows are not at hand."
    )
    train: SplitSize
    validation: SplitSize
    skipped: Tally
    trimmed: Tally
    notes: tuple[str, ...] = Field(description="Guesses and oddities that are worth a look.")
    warnings: tuple[str, ...] = Field(default=(), description="Each names something in the data that is not learnt.")
    fingerprint: str = Field(description="SHA-256 of the examples' token ids and loss masks.")
    validation_rows_fingerprint: str | None = Field(
        default=None, description="SHA-256 of the held-out examples' places in their file."
    )
    validation_tokens_fingerprint: str | None = Field(
        default=None, description="SHA-256 of the token ids that the validation loss is taken over."
    )

    @property
    def scored_rows(self) -> int:
        """Counts the examples on which a run is measured."""
        return self.out_of_fold_rows or self.validation.sequences

    @property
    def used_columns(self) -> Columns:
        """Returns the columns that made the prompts and their answers."""
        return Columns(**self.model_dump(include=set(Columns.model_fields), exclude_none=True))

    @model_validator(mode="before")
    @classmethod
    def _task_follows_from_the_kind(cls, fields: Any) -> Any:
        """Gives a task to a summary that has none, as those of release 0.1.0 do."""
        if isinstance(fields, dict) and not fields.get("task"):
            return fields | {"task": "text" if fields.get("kind") == "text" else "reply"}
        return fields


class Segment(Record):
    """Holds a run of an example's text whose tokens are all trained, or all untrained."""

    text: str
    trained: bool


class ExamplePreview(Record):
    """Shows one example as the model will see it, divided into trained and untrained text."""

    segments: tuple[Segment, ...]
    truncated: bool = Field(description="Whether the example, as trained, holds more than is shown here.")
