"""The record of what is in an evaluation's file."""

from typing import Any, Self

from pydantic import model_validator

from tiletune.engine.data.options import DataOptions, Format
from tiletune.engine.record import Record


class AnyColumns(DataOptions):
    """These options say how a file is read for a model, whose own columns may complete theirs."""

    @model_validator(mode="after")
    def _columns_agree(self) -> Self:
        """Takes any columns. Those of a request are checked once the model's own have been added to them."""
        return self


class Survey(Record):
    """What a first reading of an evaluation's file found. An earlier release may lack a field that has a default."""

    rows: int
    skipped_rows: int | None = None  # those of them about which the model is not asked
    format: Format | None
    encoding: str | None = None
    delimiter: str | None
    sheet: str | None = None
    sheets: tuple[str, ...] | None = None
    has_header: bool | None = None
    read_as: AnyColumns | None = None  # the options that give the same rows again
    byte_order_mark: bool = True  # whether a CSV of its rows starts with one
    columns: tuple[str, ...]
    header: tuple[str, ...] = ()  # the columns' names as they were typed
    guarded_cells: int | None = None  # the file's own that a spreadsheet could run, with the header's
    guarded_predictions: int = 0  # the same of the predictions, which are counted as their rows are stored
    rows_in_training: int | None
    notes: tuple[str, ...]
    warnings: tuple[str, ...]

    @property
    def answer_column(self) -> str | None:
        return (self.read_as.label_column or self.read_as.completion_column) if self.read_as else None

    def shown(self) -> dict[str, Any]:
        """Returns the fields that an evaluation has in the API."""
        fields = self.model_dump(exclude={"rows", "guarded_predictions"})
        if self.guarded_cells is not None:
            fields["guarded_cells"] += self.guarded_predictions
        return fields

    def without_text(self) -> "Survey":
        """Returns the survey without all that holds the file's text, for a file that is deleted."""
        emptied = dict.fromkeys(("columns", "header", "notes", "warnings"), ())
        return self.model_copy(update=emptied | dict.fromkeys(("sheet", "sheets", "read_as")))
