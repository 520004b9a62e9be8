"""Reads an evaluation's file once before any row is answered, so that its size and its faults are known at once."""

import codecs
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np

from tiletune.app.planning.formulas import could_run
from tiletune.app.planning.survey import AnyColumns, Survey
from tiletune.engine.data.asking import AskedRow
from tiletune.engine.data.detection.labelled_files import with_named_format
from tiletune.engine.data.detection.readers import CellKeeper
from tiletune.engine.data.formats.grid import MAX_COLUMNS
from tiletune.engine.data.formats.values import comparable, encodable
from tiletune.engine.data.items import Document, Findings, Item
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.reading import Source, read_items
from tiletune.engine.data.tokens.layout import with_template
from tiletune.engine.data.tokens.question import Passage
from tiletune.engine.errors import DataError
from tiletune.engine.tasks.registry import type_of
from tiletune.engine.text.chat import RAW_TEMPLATE, up_to_scored_reply
from tiletune.engine.text.counts import counted
from tiletune.engine.text.rules import TokenRules
from tiletune.engine.text.task import Task
from tiletune.engine.text.thinking import chosen_thinking
from tiletune.engine.text.tokenizer import Tokenizer, load_tokenizer

TrainingFile = tuple[Source, DataOptions]

_LAYOUT_OPTIONS = {"template", "system", "thinking", "special_tokens"}  # which a tuned model's tokenizer has in it


class _Prompts:
    """Remembers prompts by their hashes, in 8 bytes each. Case and spacing do not count."""

    def __init__(self, prompts: Iterable[str]) -> None:
        self._hashes = np.sort(np.fromiter((hash(comparable(prompt)) for prompt in prompts), np.int64))

    def __contains__(self, prompt: str) -> bool:
        wanted = hash(comparable(prompt))
        return bool(self._hashes.searchsorted(wanted, "left") < self._hashes.searchsorted(wanted, "right"))


def has_same_layout(options: DataOptions, trained: DataOptions) -> bool:
    """Tells whether a tuned model's own tokenizer is the one that training with these options would use."""
    return options.model_dump(include=_LAYOUT_OPTIONS) == trained.model_dump(include=_LAYOUT_OPTIONS)


def tokenizer_for(options: DataOptions, task: Task, own: Tokenizer, base_folder: Path) -> Tokenizer:
    """Returns the tokenizer that training with these options would use, in place of a model's own."""
    rules = TokenRules(version=own.rules.version, special_tokens=options.special_tokens)
    tokenizer = load_tokenizer(base_folder, RAW_TEMPLATE if options.template == "raw" else None, rules)
    thinks = chosen_thinking(own.chat_template) if options.thinking is None else options.thinking
    if options.system is None:
        options = options.model_copy(update={"system": task.system})
    form = type_of(task)
    return with_template(tokenizer, options, form, bool(thinks) and form.has_prompts and not form.has_one_answer)


def survey(source: Source, rows: Iterable[AskedRow], findings: Findings, training: TrainingFile | None) -> Survey:
    """Counts a file's rows, and lists its columns. `findings` are those that reading the rows fills."""
    first: AskedRow | None = None
    trained = cache(lambda: _training_prompts(training, first))  # only a file with answers needs them
    columns: dict[str, str] = {}  # each with its heading
    total = asked = with_answers = shared = guarded = 0
    for row in rows:
        first = first or row
        total += 1
        guarded += sum(map(could_run, row.cells.values()))
        asked += isinstance(row.question, Passage) or bool(len(row.question.prompt))
        if len(row.question.answer):
            with_answers += 1
            shared += row.prompt in (trained() or ())
        columns |= {name: encodable(row.headings.get(name, name)) for name in row.cells if name not in columns}
        if len(columns) > MAX_COLUMNS:
            raise DataError(f"{source.name} has over {MAX_COLUMNS:,} different columns. Remove some.", param="file")
    if not asked or not first:
        cause = f"{source.name} has no row to ask the model about.{_first_skipped(findings)}"
        raise DataError(f"{cause} Add rows, or check the columns.", param="file", code="empty_data")
    warnings = list(findings.warnings)
    if findings.skipped.count:
        warnings.append(f"{findings.skipped.count:,} skipped, with no prediction or score.{_first_skipped(findings)}")
    if shared:
        warnings.append(
            f"{shared:,} of the {counted(with_answers, 'row')} with an answer {'is' if shared == 1 else 'are'} also in "
            "the model's training file, which flatters its scores. Score it on rows that it has not seen."
        )
    return Survey(
        rows=total,
        skipped_rows=total - asked,
        format=findings.format,
        encoding=findings.encoding,
        delimiter=findings.delimiter,
        sheet=findings.sheet,
        sheets=findings.sheets,
        has_header=bool(first.headings) if findings.format in ("csv", "tsv", "xlsx") else None,
        read_as=AnyColumns(**dict(first.options)),
        byte_order_mark=not is_unmarked_utf8(source, findings),
        columns=tuple(columns),
        header=tuple(columns.values()),
        guarded_cells=guarded + sum(map(could_run, columns.values())),
        rows_in_training=shared if with_answers and trained() is not None else None,
        notes=tuple(findings.notes),
        warnings=tuple(warnings),
    )


def _training_prompts(training: TrainingFile | None, like: AskedRow | None) -> _Prompts | None:
    """Reads the prompts of a training file again, since its dataset may be gone. Returns None if that fails."""
    if not training:
        return None
    source, options = training
    try:
        options = with_named_format(source, options) if options.labelling else options
        if like and like.options.known.cells:
            options = options.knowing(cells=CellKeeper())
        options = options.knowing(has_pairs=bool(like and like.options.known.has_pairs))
        return _Prompts(map(_prompt_of, read_items(source, options, Findings())))
    except (DataError, FileNotFoundError):  # an earlier release read it otherwise, or it has just been deleted
        return None


def is_unmarked_utf8(source: Source, findings: Findings) -> bool:
    """Tells whether a file that has been read is text in UTF-8 with no byte order mark."""
    if findings.format == "zip" or not findings.encoding:
        return False
    is_utf8 = codecs.lookup(findings.encoding).name in ("utf-8", "utf-8-sig", "ascii")
    with source.path.open("rb") as file:
        return is_utf8 and file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8


def _prompt_of(item: Item) -> str:
    if isinstance(item, Document):
        return item.whole_text() or ""
    messages = up_to_scored_reply(item.messages)
    return messages[-2].content if len(messages) > 1 else ""


def _first_skipped(findings: Findings) -> str:
    for place in findings.skipped.places:
        return f" The first to be skipped is {', '.join(filter(None, (place.file, place.location)))}: {place.reason}."
    return ""
