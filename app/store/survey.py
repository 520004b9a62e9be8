"""The record of what is in an evaluation's file."""

from tiletune.engine.data.options import Format
from tiletune.engine.record import Record


class Survey(Record):
    """What a first reading of an evaluation's file found."""

    rows: int
    format: Format | None
    delimiter: str | None
    byte_order_mark: bool = True  # whether a CSV of its rows starts with one
    columns: tuple[str, ...]
    header: tuple[str, ...] = ()  # the columns' names as they were typed
    rows_in_training: int | None
    notes: tuple[str, ...]
    warnings: tuple[str, ...]

    def without_text(self) -> "Survey":
        """Returns the survey without all that holds the file's text, for a file that is deleted."""
        return self.model_copy(update=dict.fromkeys(("columns", "header", "notes", "warnings"), ()))
