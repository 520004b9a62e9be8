"""Finds how a validation file is read, which may be otherwise than its training file."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tiletune.engine.data.detection.matching import matched, with_format, with_reader
from tiletune.engine.data.detection.survey import Survey
from tiletune.engine.data.items import Findings
from tiletune.engine.data.options import DataOptions, FileOptions
from tiletune.engine.data.plan import Inputs, blaming, examples_of, nothing_left
from tiletune.engine.data.prompt_template import rename_columns, template_names
from tiletune.engine.data.reading import Source
from tiletune.engine.errors import DataError
from tiletune.engine.tasks.registry import type_of
from tiletune.engine.text.task import Columns, Task

_OF_ONE_FILE = {"format", "encoding", "delimiter", "sheet", "header", "label_separator", "decimal_mark"}
_FILE_OPTION = re.compile(rf"\bdata\.(?=(?:{'|'.join(FileOptions.model_fields)})\b)")


def validation_options(source: Source, inputs: Inputs, found: Survey, findings: Findings) -> DataOptions:
    """Returns the options that read a validation file. Raises DataError if they give no example.

    What `validation_options` leaves open is as the training file's options say, if the file can be read so, and is
    otherwise found. Text that is valid UTF-8 is hardly ever anything else, and a header is always found anew.
    """
    given = inputs.validation_options or FileOptions()
    own = given.model_dump(include=_OF_ONE_FILE, exclude_none=True)
    inherited = inputs.options.model_dump(include=_OF_ONE_FILE - {"header"}, exclude_none=True)
    trials = [inherited | {"encoding": "utf-8"}] * ("encoding" in inherited) + [inherited] * bool(inherited)

    def reading(layout: dict[str, object], findings: Findings) -> DataOptions:
        options = found.options.model_copy(update=dict.fromkeys(_OF_ONE_FILE) | layout | own)
        options, trial = _with_columns(source, options, given, found, findings), Findings()
        if next(examples_of(source, options, found, trial, held_out=True), None) is None:
            raise nothing_left(source, trial)
        return options

    for layout in trials:
        with suppress(DataError):
            reading(layout, Findings())
            return reading(layout, findings)
    return reading({}, findings)


@contextmanager
def blaming_the_validation_file() -> Iterator[None]:
    """Makes an error name the validation file's own options, since `data` would change the training file's."""
    try:
        with blaming("validation_file"):
            yield
    except DataError as error:
        error.message = for_the_validation_file(error.message)
        error.args, error.param = (error.message,), for_the_validation_file(error.param or "")
        if error.param.startswith("data."):  # such as a column of the template, which this file lacks
            error.param = "validation_data.text_column" if error.choices else "validation_file"
        raise


def for_the_validation_file(message: str) -> str:
    return _FILE_OPTION.sub("validation_data.", message)


def _with_columns(
    source: Source, options: DataOptions, given: FileOptions, found: Survey, findings: Findings
) -> DataOptions:
    """Returns the options with the columns that are given, and the others matched to the training file's."""
    question, answer = given.text_column or given.prompt_column, given.label_column or given.completion_column
    needed = Columns(context_columns=found.findings.context_columns or ())
    name = found.task or ("text" if given.text_column and not answer else "reply")
    task = Task(name=name, labels=found.labels, columns=needed)
    form = type_of(task)
    options = with_format(source, options, task, form)
    if given.answer_columns and not (form.has_label_column or form.has_objects):
        message = f"The task {name!r} has its answer in one column. Leave data.answer_columns out."
        raise DataError(message, param="data.answer_columns")
    if given.answer_columns:
        several = {"text_column": options.text_column or options.prompt_column, "answer_columns": given.answer_columns}
        options = options.model_copy(
            update=several | dict.fromkeys(("prompt_column", "completion_column", "label_column"))
        )
    options = _named(options, task, question, answer)
    is_settled = question and (answer or given.answer_columns or not form.has_prompts)
    if not is_settled and (options.columns or needed.context_columns):
        options = matched(source, options, task, form, findings)
        if not question and not answer:
            return options
        options = _named(options, task, question, answer)
    return with_reader(source, options, task, form, findings)


def _named(options: DataOptions, task: Task, question: str | None, answer: str | None) -> DataOptions:
    """Returns the options with these columns in their roles. A template of one column takes the question's."""
    form = type_of(task)
    if answer and options.answer_columns:
        question = question or options.text_column
        options = options.model_copy(update={"answer_columns": None, "text_column": None})
    is_labelled = form.has_label_column or options.answer_columns
    is_pair = (form.has_prompts and not is_labelled) or bool(options.completion_column)
    columns: dict[str, str | None] = {}
    if question and options.prompt_template and len(template_names(options.prompt_template)) == 1:
        columns["prompt_template"] = rename_columns(options.prompt_template, question)
    elif question:
        columns = {"prompt_template": None, "prompt_column" if is_pair else "text_column": question}
    if answer and form.has_prompts:
        columns["completion_column" if is_pair else "label_column"] = answer
    return options.model_copy(update=columns)
