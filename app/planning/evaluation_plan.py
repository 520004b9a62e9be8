"""Chooses the options by which an evaluation reads its file, from its request and the model's training."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from tiletune.app.errors import cause_of
from tiletune.engine.data.options import DataOptions
from tiletune.engine.errors import DataError, SettingError
from tiletune.engine.tasks.registry import form_named
from tiletune.engine.text.task import Columns

_OF_ONE_FILE = {"format", "encoding", "delimiter", "sheet", "header", "label_separator", "decimal_mark", "max_examples"}
# Each of these says where a row's question is, or where its answer is.
_QUESTION_FIELDS = {"text_column", "prompt_column", "prompt_template"}
_ANSWER_FIELDS = {"label_column", "completion_column", "answer_columns"}


def given_options(asked: DataOptions | None) -> dict[str, Any]:
    """Checks the options that a request gives, and returns them by name."""
    given = asked.model_dump(exclude_unset=True) if asked else {}
    if given.get("max_examples"):
        message = "An evaluation answers every row. Leave data.max_examples out, or upload fewer rows."
        raise SettingError(message, param="data.max_examples")
    return given


def with_columns(options: DataOptions, columns: Columns) -> DataOptions:
    """Returns the options with the columns that a training found."""
    template = options.prompt_template or columns.prompt_template
    found = columns.model_dump(include=_ANSWER_FIELDS | _QUESTION_FIELDS, exclude_none=True)
    if template:
        found |= dict.fromkeys(_QUESTION_FIELDS) | {"prompt_template": template}
    try:
        return DataOptions.model_validate(options.model_dump() | found)
    except ValidationError:  # a zip whose members have columns of several kinds, which are then found again
        return options


def options_of(training: DataOptions | None, given: dict[str, Any]) -> DataOptions:
    """Returns the trained options under the given ones. A given column replaces any that has the same role."""
    trained = training.model_dump(exclude=_OF_ONE_FILE) if training else {}
    for role in (_QUESTION_FIELDS, _ANSWER_FIELDS):
        if role & given.keys():
            trained = {name: None if name in role else value for name, value in trained.items()}
    try:
        return DataOptions.model_validate(_paired(trained | given) if trained else given)
    except ValidationError as error:
        cause = cause_of(error.errors()[0])
        kept = [f"{name} {trained[name]!r}" for name in sorted(_QUESTION_FIELDS | _ANSWER_FIELDS) if trained.get(name)]
        origin = f" The model's training gives it {' and '.join(kept)}." if kept else ""
        raise SettingError(f"`data` is wrong: {cause}.{origin}", param="data", code="invalid_value") from None


def no_answers(filename: str, evaluation: Mapping[str, Any], *, as_flag: bool) -> DataError:
    """Builds the error for a file that cannot be scored, with the cure as a command or a program would have it."""
    option = "label_column" if form_named(evaluation["task"]).has_label_column else "completion_column"
    option, filler = (f"--{option.replace('_', '-')}", "tiletune predict") if as_flag else (option, "predict_file")
    columns = f" Its columns are {', '.join(map(repr, evaluation['columns'][:30]))}." if evaluation["columns"] else ""
    cure = f"Name the column that holds them with {option}, or fill them in with `{filler}`."
    notes = "".join(f"\nNote: {note}" for note in evaluation["notes"])
    return DataError(f"{filename} has no answers to score against.{columns} {cure}{notes}", code="no_answers")


def _paired(fields: dict[str, Any]) -> dict[str, Any]:
    """Names the question's column and the answer's by fields that go together.

    A tuned model's task is settled, so it reads a `text_column` as a `prompt_column`, and the other way round.
    """
    text, prompt = fields["text_column"], fields["prompt_column"]
    label, completion = fields["label_column"], fields["completion_column"]
    if (text and prompt) or (label and completion):
        return fields
    if fields["answer_columns"]:
        return fields | {"text_column": text or prompt, "prompt_column": None}
    if completion and (text or prompt or fields["prompt_template"]):
        return fields | {"text_column": None, "prompt_column": text or prompt}
    labelled = {"text_column": text or prompt, "label_column": label or completion}
    return fields | labelled | {"prompt_column": None, "completion_column": None}
