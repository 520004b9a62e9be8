"""Decides, before any token is made, what is read from a job's files and how it is put to the model."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

from tiletune.engine.data.detection.form import Form
from tiletune.engine.data.detection.survey import Survey, survey
from tiletune.engine.data.items import Findings, Item, Read, Where
from tiletune.engine.data.options import DataOptions, FileOptions
from tiletune.engine.data.reading import Source, read_items
from tiletune.engine.data.rows.labels import Spellings, are_numbered
from tiletune.engine.data.tokens import layout
from tiletune.engine.data.tokens.parent import Parent, parent_rows
from tiletune.engine.data.tokens.tokenizing import Tokenizing
from tiletune.engine.data.tokens.trimming import Trimmer
from tiletune.engine.errors import DataError
from tiletune.engine.tasks.registry import form_named, on_encoder
from tiletune.engine.text.task import EncoderUse, TaskName
from tiletune.engine.text.tokenizer import Tokenizer


class Inputs(NamedTuple):
    """Holds all that decides a dataset, but for the model's tokenizer. `prepare` explains the fields."""

    training: Source
    validation: Source | None
    options: DataOptions
    sequence_length: int | None = None
    context_length: int = 1
    task: TaskName | None = None
    seed: int = 0
    validation_options: FileOptions | None = None
    parent: Parent | None = None  # if the model has been tuned before
    may_fold: bool = True  # whether a small file may be scored out of fold, which gives no score along the way
    survey: Survey | None = None  # of the training file by these options, if it has been made already

    @property
    def share_is_left_open(self) -> bool:
        """Tells whether the task chooses what is held out. A share that was asked for is held out as asked."""
        options = self.options
        is_default = options.max_held_out and options.validation_fraction == DataOptions().validation_fraction
        return bool(is_default and options.split_by != "rows" and not self.validation)

    def folds(self, rows: int, form: Form) -> bool:
        """Tells whether an encoder trains on all of so many rows."""
        return self.may_fold and self.share_is_left_open and rows < form.folds_below


class Plan(NamedTuple):
    """Holds what was decided."""

    survey: Survey
    read: Read  # yields the examples to train on or to hold out, each time anew
    tokenizer: Tokenizer  # with the tuned model's chat template
    system: str | None = None  # the message that this template gives to a conversation that has none
    kept_labels: tuple[str, ...] = ()  # which the model has even if no row does
    borrowed: Read | None = None  # yields rows that the model has seen before, which are therefore never held out
    tokenizing: type[Tokenizing] = Tokenizing
    trimmer: type[Trimmer] = Trimmer
    encoder: EncoderUse | None = None

    @property
    def form(self) -> Form:
        return form_named(self.survey.task)


def plan_for(inputs: Inputs, tokenizer: Tokenizer) -> Plan:
    """Finds the task, the rows and the chat template."""
    with blaming("training_file"):
        plan = plan_reading(inputs, tokenizer)
        if plan.encoder:
            return plan
        found, file = plan.survey, Where(inputs.training.name)
        system = layout.system_message(plan.read, inputs.options, tokenizer, plan.form, file, found.findings)
        if system is None and inputs.parent:
            system = inputs.parent.system_for(plan.form, inputs.options)
        thinks = layout.thinks(plan.read, inputs.options, tokenizer, plan.form)
    options = inputs.options.model_copy(update={"system": system})
    return plan._replace(tokenizer=layout.with_template(tokenizer, options, plan.form, thinks), system=system)


def plan_reading(inputs: Inputs, tokenizer: Tokenizer) -> Plan:
    """Finds the task and the rows, for a tokenizer whose chat template is settled."""
    known = inputs.parent.labels if inputs.parent else ()
    found = survey_of(inputs)
    usual = form_named(found.task)
    kept = known if usual.has_labels else ()
    spellings = Spellings(kept)
    own = [spellings.find(label) or label for label in found.labels]
    found.labels = tuple(dict.fromkeys([*own, *kept]))
    read: Read = partial(examples_of, inputs.training, found.options, found)
    plan = Plan(found, read, tokenizer, kept_labels=kept, tokenizing=usual.tokenizing, trimmer=usual.trimmer)
    use = tokenizer.encoder_use(inputs.context_length, inputs.sequence_length, embeds=plan.form.has_passages)
    if plan.form.needs_encoder and not use:
        cure = "Leave model out, or name an encoder, such as sentence-transformers/all-MiniLM-L6-v2."
        if not inputs.task:
            cure += " To keep this model, set task to 'label' for each whole cell as one label, or else to 'reply'."
        raise DataError(
            f"The task {plan.form.name!r} needs an encoder, and this model is causal. {cure}", param="model"
        )
    if inputs.parent and kept and (use or set(kept) != set(own)):
        cause = "an encoder's head is fitted anew" if use else "the labels differ from the model's, so it keeps its own"
        borrowed = parent_rows(read, inputs.parent, found, plan.form, Where(inputs.training.name), cause)
        plan = plan._replace(borrowed=borrowed)
    if use:
        form = on_encoder(plan.form.name)
        if option := causal_option(inputs.options):
            message = f"data.{option} is for a causal model, and an encoder reads the bare text. Leave it out."
            raise DataError(message, param=f"data.{option}")
        plan = plan._replace(tokenizing=form.tokenizing, trimmer=form.trimmer, encoder=use)
    return plan


def survey_of(inputs: Inputs) -> Survey:
    """Surveys the training file. A tuned model keeps its numbered labels, and a task of which labels are a case."""
    if inputs.survey:
        return inputs.survey
    parent, options = inputs.parent, inputs.options
    if parent and are_numbered(parent.task.labels):
        options = options.knowing(names_classes=False)
    found = survey(inputs.training, options, inputs.task, has_labels=bool(parent and parent.labels))
    if parent and parent.task.name in ("tags", "number") and found.task == "label" and not inputs.task:
        with suppress(DataError):
            return survey(inputs.training, options, parent.task.name)
    return found


def causal_option(options: DataOptions) -> str | None:
    """Returns the name of an option that is set, and that only a causal model can follow."""
    is_set = {"system": options.system, "thinking": options.thinking, "template": options.template == "raw"}
    return next((name for name, value in is_set.items() if value), None)


def examples_of(
    source: Source, options: DataOptions, found: Survey, findings: Findings, *, held_out: bool = False
) -> Iterator[Item]:
    """Yields a file's examples, in the form that the task trains."""
    return form_named(found.task).examples(read_items(source, options, findings, held_out=held_out), found, findings)


@contextmanager
def blaming(param: str) -> Iterator[None]:
    """Gives `param` as its field to an error that names no field of the job."""
    try:
        yield
    except DataError as error:
        error.param = error.param or param
        raise


def nothing_left(source: Source, findings: Findings) -> DataError:
    """Builds the error for a file that gives no example."""
    causes = ""
    for place in [place for place in findings.skipped.places if place.file.startswith(source.name)][:3]:
        location = f"{place.file}, {place.location}" if place.location else place.file
        causes += f" {location} is skipped: {place.reason}."
    # A refusal has no preview to show the warnings in, and they hold the cures for rows that are skipped.
    warned = "".join(f" {text}" for text in [text for text in findings.warnings if text.startswith(source.name)][:3])
    message = f"{source.name} has nothing to train on.{causes} Add text, or check the columns.{warned}"
    return DataError(message, code="empty_data")
