"""Reads a file's rows as texts, each with its label or its tags if it has any. It needs no model."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tiletune.app.limits import LIMITS
from tiletune.app.planning.job_settings import Choice
from tiletune.app.planning.model_choice import encoder_for
from tiletune.engine.data.asking import RowReader
from tiletune.engine.data.detection.matching import matched
from tiletune.engine.data.detection.survey import Survey, survey
from tiletune.engine.data.detection.texts import Texts
from tiletune.engine.data.formats.grid import MAX_COLUMNS
from tiletune.engine.data.formats.values import encodable
from tiletune.engine.data.items import Conversation, Document, Entry, Findings, Item, Where
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.reading import Source, read_entries
from tiletune.engine.data.rows.labels import MAX_LABELS, commonest_first, is_placeholder, merged, speller
from tiletune.engine.data.rows.listed_texts import by_lines
from tiletune.engine.data.rows.names import first, folded, is_prediction, listed
from tiletune.engine.errors import DataError
from tiletune.engine.tasks.registry import type_of
from tiletune.engine.text.answers import tags_in
from tiletune.engine.text.chat import Message
from tiletune.engine.text.task import Task, text_of

LabelTask = Literal["label", "tags"]

TUNED = (
    "The encoder has been tuned. If that was on these rows, it hides their wrong labels and flatters any accuracy. "
    "The model auto has not."
)
_FEW_ROWS = 10  # of a label, for a head to learn it without one of them
_OTHER_TASKS = re.compile(r", or (?:set task to|leave task out)[^.]*| (?:If|To) [^.]*, set task to [^.]*\.")


class TextRow(NamedTuple):
    number: int  # among the rows of data, from 1, as an evaluation counts them
    cells: dict[str, str]
    text: str  # what an encoder reads. It is empty if the row is skipped.
    labels: tuple[str, ...] | None  # its one label or its tags, or None if it has no answer
    where: Where
    is_hidden: bool  # in its worksheet


class FileTexts(NamedTuple):
    task: LabelTask
    rows: list[TextRow]
    labels: tuple[str, ...]  # those that were given, and then the file's others, the commonest first
    columns: dict[str, str]  # each with its heading as it was typed
    answer_column: str | None  # if the file has one column with its labels
    options: DataOptions  # with the columns that were read
    findings: Findings
    encoder: Choice  # which `auto` stands for


def read_texts(
    source: Source, options: DataOptions, labels: Sequence[str] = (), task: LabelTask | None = None
) -> FileTexts:
    """Reads every row. Raises DataError if none has a text, or if it is not clear which column holds it.

    With `labels`, the file needs none of its own. Without them, it is read as a job with this `task` would read it.
    """
    findings, is_named = Findings(), bool(options.labelling or options.completion_column)
    own_labels: tuple[str, ...] = ()
    if not labels:
        found = _as_labelled(source, options, task)
        task, options, findings = "tags" if found.task == "tags" else "label", found.options, found.findings
        own_labels = found.labels
    task = task or "label"
    posed, file = Task(name=task, labels=tuple(labels) or own_labels), Where(source.name)
    options = matched(source, options, posed, type_of(posed), findings)
    reader, sample = RowReader(options, posed, findings), Texts()
    rows: list[TextRow] = []
    columns: dict[str, str] = {}
    entries = by_lines(read_entries(source, options, findings), findings, keeps_paragraphs=False)
    for number, entry in enumerate(entries, 1):
        cells, item = reader.read(entry)
        text, answer = _text_and_answer(item, task)
        if text:
            sample.add(Conversation(entry.where, [Message("user", text), Message("assistant", "")]))
        headings, is_hidden = (entry.headings, entry.hidden) if isinstance(entry, Entry) else ({}, False)
        rows.append(TextRow(number, cells, text, answer, entry.where, is_hidden))
        if not cells.keys() <= columns.keys():
            columns |= {name: encodable(headings.get(name, name)) for name in cells if name not in columns}
        if number > LIMITS.labeling_rows or len(columns) > MAX_COLUMNS:
            raise file.error(f"this has over {LIMITS.labeling_rows:,} rows or {MAX_COLUMNS:,} columns. Split it.")
    if not sample.rows:
        raise file.error("no row has a text. Add rows, or check the columns.")

    column = first(columns, [folded(options.label_column or options.completion_column or "")]) or None
    if not is_named and column and is_prediction(column):
        cure = "If a person has confirmed them, name it in data.label_column."
        raise file.error(f"{column!r} holds a model's guesses, which are not taken for labels. {cure}")
    rows = _spelled(rows, tuple(labels))
    own = Counter(label for row in rows for label in row.labels or ())
    if labels and not is_named and 2 * own.total() > len(rows) and own.keys().isdisjoint(labels):
        cause = f"{column!r} has none of the labels, so it is taken for something else."
        findings.note(file, f"{cause} If it has the answers, set data.label_column.")
        rows, own, column = [row._replace(labels=None) for row in rows], Counter(), None
    known = tuple(dict.fromkeys([*labels, *commonest_first(own)]))
    if len(known) > MAX_LABELS:
        raise file.error(f"there are over {MAX_LABELS:,} different labels. Name another column.", "data.label_column")
    return FileTexts(task, rows, known, columns, column, options, findings, encoder_for(sample))


def about_rare_labels(found: FileTexts) -> list[str]:
    """Warns of the labels whose rows a check doubts only because they are so few."""
    counts = Counter(label for row in found.rows for label in row.labels or ())
    if not (rare := [label for label in found.labels if 0 < counts[label] < _FEW_ROWS]):
        return []
    return [f"A label with under {_FEW_ROWS} rows is often doubted even where it is right: {listed(rare)}."]


def _as_labelled(source: Source, options: DataOptions, task: LabelTask | None) -> Survey:
    """Finds a file's labels or tags. A refusal offers no other task, since none can be chosen here."""
    try:
        found = survey(source, options, task, held_out=True)
        return found if found.task in ("label", "tags") else survey(source, options, "label", held_out=True)
    except DataError as error:
        error.message = _OTHER_TASKS.sub("", error.message)
        error.args = (error.message,)
        raise


def _text_and_answer(item: Item | None, task: LabelTask) -> tuple[str, tuple[str, ...] | None]:
    if not item:
        return "", None
    if isinstance(item, Document):
        return encodable("".join(item.chunks)), None
    text, answer = encodable(text_of(item.messages[:-1])), encodable(item.messages[-1].content.strip())
    if not text.strip():
        return "", None
    return text, (tuple(tags_in(answer)) if task == "tags" else (answer,)) if answer else None


def _spelled(rows: list[TextRow], given: tuple[str, ...]) -> list[TextRow]:
    """Gives each label one spelling. Beside labels that were given, another such as N/A stands for a missing one."""
    counts, as_given = Counter(label for row in rows for label in row.labels or ()), speller(given)
    as_in_file = speller(tuple(merged(counts)))
    spellings = {label: as_given(as_in_file(label)) for label in counts}
    missing = {label for label in spellings.values() if given and label not in given and is_placeholder(label)}

    def spelled(labels: tuple[str, ...]) -> tuple[str, ...] | None:
        return tuple(sorted({spellings[label] for label in labels} - missing)) or None

    return [row._replace(labels=spelled(row.labels)) if row.labels else row for row in rows]
