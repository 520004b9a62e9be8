"""Keeps what a label model knows when it is trained further on a file with other labels."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from tiletune.engine.data.detection.answers import with_one_answer
from tiletune.engine.data.detection.form import Form
from tiletune.engine.data.detection.matching import matched, with_format, with_reader
from tiletune.engine.data.detection.survey import Survey
from tiletune.engine.data.items import Conversation, Findings, Item, Read, Where
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.reading import Source, read_items
from tiletune.engine.data.rows.names import listed
from tiletune.engine.data.tokens.likeness import Likeness
from tiletune.engine.errors import DataError
from tiletune.engine.text.task import Task


class Parent(NamedTuple):
    """Describes the tuned model that a job starts from."""

    task: Task
    files: tuple[tuple[Source, DataOptions], ...] = ()  # those of its line's training files that are left, newest first

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels that a later job keeps."""
        return self.task.labels if self.task.name == "label" else ()

    def system_for(self, form: Form, options: DataOptions) -> str | None:
        """Returns the system message that a later job inherits. A template that is made anew starts without one."""
        is_anew = form.chat_template or options.template == "raw"
        return self.task.system if not is_anew or form.name == self.task.name else None


def parent_rows(read: Read, parent: Parent, found: Survey, form: Form, file: Where, cause: str) -> Read:
    """Returns a reader of the parent's rows. Of a text that several files have, only the newest file's rows count."""
    readings = [
        (source, _as_the_new_file(source, own, found.options, parent.task, form)) for source, own in parent.files
    ]

    def rows(_: Findings) -> Iterator[Item]:
        seen = set(map(_text_of, read(Findings())))
        for reading in readings:
            newer = frozenset(seen)
            for row in with_one_answer(read_items(*reading, Findings()), Findings(), found.labels):
                if (text := _text_of(row)) not in newer:
                    seen.add(text)
                    yield row

    if readings:
        names = listed([source.name for source, _ in readings])
        cure = "None of those is held out. For these labels alone, start from a base model."
        found.findings.note(file, f"{cause}, and the rows of {names} are trained too. {cure}")
    return rows


def _text_of(row: Item) -> int:
    assert isinstance(row, Conversation)  # each has a label
    return Likeness([row.messages[-2].content]).value


def warn_of_labels_without_rows(labels: list[str], file: Where, findings: Findings) -> None:
    """Warns of the parent's labels that no row has."""
    if labels:
        lost = f"the model keeps the labels {listed(labels)}, but will stop giving them, since no row has them and"
        cure = "Add the earlier rows to this file, or start from a base model for these labels alone."
        findings.warn(file, f"{lost} the file that taught them is not among the uploads. {cure}")


def _as_the_new_file(source: Source, own: DataOptions, new: DataOptions, task: Task, form: Form) -> DataOptions:
    """Returns the options that give an earlier file's prompts the new file's form, if its columns allow that.

    Otherwise the form alone would tell the old labels from the new ones.
    """
    own = with_format(source, own.knowing(is_earlier=new.known.is_earlier), task, form)
    if own.prompt_template != new.prompt_template and own.label_column:
        question = {"prompt_template": new.prompt_template, "text_column": new.text_column}
        with suppress(DataError):
            return matched(source, own.model_copy(update=question), task, form, Findings())
    return with_reader(source, own, task, form, Findings())
