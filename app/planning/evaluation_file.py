"""Reads an evaluation's file once before any row is answered, so that its size and its faults are known at once."""

import codecs
from collections.abc import Callable, Iterable
from functools import cache

import numpy as np

from tiletune.app.planning.evaluation_plan import trained_options
from tiletune.app.planning.formulas import could_run
from tiletune.app.planning.survey import AnyColumns, Survey
from tiletune.app.store import files
from tiletune.app.store.database import Database
from tiletune.app.store.records import JobRecord
from tiletune.engine.data.asking import AskedRow
from tiletune.engine.data.formats.grid import MAX_COLUMNS
from tiletune.engine.data.formats.values import comparable, encodable
from tiletune.engine.data.items import Document, Findings, Item
from tiletune.engine.data.reading import Source, read_items
from tiletune.engine.errors import DataError
from tiletune.engine.text.counts import counted


class Prompts:
    """Remembers prompts by their hashes, in 8 bytes each. Case and spacing do not count."""

    def __init__(self, prompts: Iterable[str]) -> None:
        self._hashes = np.sort(np.fromiter((hash(comparable(prompt)) for prompt in prompts), np.int64))

    def __contains__(self, prompt: str) -> bool:
        wanted = hash(comparable(prompt))
        return bool(self._hashes.searchsorted(wanted, "left") < self._hashes.searchsorted(wanted, "right"))


def survey(
    source: Source, rows: Iterable[AskedRow], findings: Findings, training_prompts: Callable[[], Prompts | None]
) -> Survey:
    """Counts a file's rows, and lists its columns. `findings` are those that reading the rows fills."""
    trained = cache(training_prompts)  # only a file with answers needs them
    columns: dict[str, str] = {}  # each with its heading
    total = asked = with_answers = shared = guarded = 0
    first: AskedRow | None = None
    for row in rows:
        first = first or row
        total += 1
        guarded += sum(map(could_run, row.cells.values()))
        asked += bool(len(row.question.prompt) or len(row.question.answer))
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
        byte_order_mark=not _is_unmarked_utf8(source, findings),
        columns=tuple(columns),
        header=tuple(columns.values()),
        guarded_cells=guarded + sum(map(could_run, columns.values())),
        rows_in_training=shared if with_answers and trained() is not None else None,
        notes=tuple(findings.notes),
        warnings=tuple(warnings),
    )


def training_prompts(database: Database, job: JobRecord | None) -> Prompts | None:
    """Returns the prompts of a job's training file, or None if there is no such file that can be read.

    The file is read again, since the job's dataset is only a cache, which may have been pruned.
    """
    with database.read() as db:
        file = job and files.find(db, job.settings.training_file)
    if not job or not file:
        return None
    items = read_items(Source(database.data.files / file.id, file.filename), trained_options(job), Findings())
    try:
        return Prompts(map(_prompt_of, items))
    except (DataError, FileNotFoundError):  # an earlier release read it otherwise, or it has just been deleted
        return None


def _is_unmarked_utf8(source: Source, findings: Findings) -> bool:
    """Tells whether a file that has been read is text in UTF-8 with no byte order mark."""
    if findings.format == "zip" or not findings.encoding:
        return False
    is_utf8 = codecs.lookup(findings.encoding).name in ("utf-8", "utf-8-sig", "ascii")
    with source.path.open("rb") as file:
        return is_utf8 and file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8


def _prompt_of(item: Item) -> str:
    if isinstance(item, Document):
        return item.whole_text() or ""
    return item.messages[-2].content if len(item.messages) > 1 else ""


def _first_skipped(findings: Findings) -> str:
    for place in findings.skipped.places:
        return f" The first to be skipped is {', '.join(filter(None, (place.file, place.location)))}: {place.reason}."
    return ""
