"""Takes the passages of a search as a Python program has them: texts, a file, or rows."""

import os
import tempfile
from pathlib import Path

from tiletune.app.library.rows import Rows, source_of, values_of
from tiletune.engine.data.detection.profile import profile_of
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.passages import read_passages
from tiletune.engine.data.rows.names import listed
from tiletune.engine.errors import DataError
from tiletune.engine.text.task import Task


def passages_of(given: Rows | None, column: str | None, task: Task | None) -> list[str] | None:
    """Returns the passages' texts. One string is a file's path, and each of several is a passage.

    Without a `column`, the one that the model was trained on is read if it is there.
    """
    if given is None:
        if column:
            raise DataError("passage_column names a column of the passages. Give those too.", param="passages")
        return None
    values = values_of(given)
    if isinstance(given, str | os.PathLike) or not all(isinstance(value, str | None) for value in values):
        with tempfile.TemporaryDirectory() as scratch:
            source = source_of(values, Path(scratch))[0]
            if column and not (profile := profile_of(source, DataOptions(), is_head_enough=True)).find(column):
                cure = f"Name one of {listed(list(profile.columns))}." if profile.columns else "Name none."
                raise DataError(f"{source.name} has no column {column!r}. {cure}", param="passage_column")
            values = read_passages(source, column or (task.columns.completion_column if task else None))
    if not any(value and value.strip() for value in values):
        raise DataError("There are no passages to search. Give some.", param="passages", code="no_passages")
    return [value or "" for value in values]
