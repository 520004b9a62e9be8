"""Holds the tables of one upload to the same columns and labels, as if they were one table."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath

from tiletune.engine.data.detection.profile import ENOUGH_ROWS, Profile, is_conversation
from tiletune.engine.data.formats.values import comparable
from tiletune.engine.data.items import Entry, Findings, Where
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.prompt_template import template_names
from tiletune.engine.data.reading import Source, read_entries
from tiletune.engine.data.rows import names
from tiletune.engine.data.rows.fields import reading_of, unclear
from tiletune.engine.data.rows.names import folded, is_numbered, listed
from tiletune.engine.errors import DataError

_TABLES = (".csv", ".tsv", ".xlsx", ".jsonl", ".ndjson", ".parquet", ".xls", ".xlsb", ".ods", ".numbers")


def tables_of(source: Source, options: DataOptions, findings: Findings) -> list[Profile]:
    """Describes each table of a zip, the longest first. A JSON file of one record, which may be metadata, is none."""
    tables: dict[str, Profile] = {}
    try:
        for entry in read_entries(source, options, findings, documents=False, held_out=False):
            if findings.format != "zip":
                break
            if isinstance(entry, Entry) and not entry.fault:
                table = tables.get(entry.where.file) or Profile(Where(entry.where.file))
                tables[entry.where.file] = table
                if table.rows < ENOUGH_ROWS:
                    table.add(entry)
                    table.has_conversations = table.has_conversations or is_conversation(entry, options)
    except DataError:  # which the reading proper reports
        return []
    found = [table for table in tables.values() if table.rows > 1 or _is_named_as_a_table(table.where.file)]
    shared = frozenset.intersection(*(frozenset(map(folded, table.columns)) for table in found)) if found else None
    for table in found:
        table.shared = shared
    return sorted(found, key=lambda table: -table.rows)


def _is_named_as_a_table(file: str) -> bool:
    return PurePosixPath(file).suffix.casefold() in _TABLES


def check_none_is_lost(findings: Findings) -> None:
    """Refuses a zip of which a table cannot be read."""
    for file, error in findings.unreadable.items():
        if _is_named_as_a_table(file) or file.casefold().endswith(".json"):
            raise error


def check_replies(tables: Sequence[Profile]) -> None:
    """Refuses a table beside conversations, unless it plainly holds documents: no labels, and none of their columns."""
    model = next((table for table in tables if table.has_conversations), None)
    if not model:
        return
    needed = reading_of(model.columns, DataOptions()) or model.columns
    for table in tables:
        own = reading_of(table.columns, DataOptions())
        has_documents = own and own.text and not model.find(own.text) and not names.label_names(table.columns)
        if not table.has_conversations and not has_documents:
            raise _lacks(table, [name for name in needed if not table.find(name)], model, "completion_column")


def for_all_tables(found: DataOptions, given: DataOptions, tables: Sequence[Profile]) -> DataOptions:
    """Returns the options that read one answer and one text from every table. Refuses a table that lacks either."""
    answer = found.label_column or found.completion_column
    option = "label_column" if found.label_column else "completion_column"
    assert answer
    _check_all_have([answer], tables, option)
    if is_numbered(answer) and found.label_column:
        _check_places(answer, tables)
    if given.text_column or given.prompt_column or given.prompt_template or found.completion_column:
        _check_all_have(found.columns, tables, "text_column")
        return found
    text = _shared_text(answer, tables)
    if text and found.prompt_template and names.among(template_names(found.prompt_template), [folded(text)]):
        _check_all_have(found.columns, tables, "text_column")
        return found
    return found.model_copy(update={"text_column": text, "prompt_template": None})


def with_all_columns(options: DataOptions, tables: Sequence[Profile]) -> DataOptions:
    """Returns options that name several columns as the answer. Refuses a table that lacks one of their columns."""
    _check_all_have(options.columns, tables, "answer_columns")
    return options


def _shared_text(answer: str, tables: Sequence[Profile]) -> str | None:
    """Returns the column of texts that all tables have, or None if each has its own usual name for it."""
    owns = [table.text_column([table.find(answer)]) for table in tables]
    texts = list(dict.fromkeys(filter(None, owns)))

    def chars_a_row(table: Profile, name: str | None) -> float:
        column = table.find(name)
        return table.columns[column].text_chars / table.rows if column else -1

    pairs = list(zip(tables, owns, strict=True))
    for text in texts:
        if all(table.find(text) and chars_a_row(table, text) >= chars_a_row(table, own) for table, own in pairs):
            return text
    usual = set(names.among(texts, (*names.TEXT, *names.PROMPT))) - set(names.among(texts, names.BYSTANDERS))
    if all(own in usual and len(names.among(table.columns, {*map(folded, texts)})) == 1 for table, own in pairs):
        return None
    model, longest = max(pairs, key=lambda pair: chars_a_row(*pair))
    _check_all_have([longest or "text"], tables, "text_column")
    odd = next(table for table, own in pairs if folded(own or "") != folded(longest or ""))
    raise _out_of_place(odd, longest or "text", model, "text_column")


def _check_all_have(columns: Sequence[str], tables: Sequence[Profile], option: str) -> None:
    for name in columns:
        model = next((table for table in tables if table.find(name)), None)
        for table in tables:
            if model and not table.find(name):
                if is_numbered(name) and not model.has_header and table.has_header:
                    raise _lacks(model, list(table.columns), table, option)
                raise _lacks(table, [name], model, option)


def _check_places(label: str, tables: Sequence[Profile]) -> None:
    """Refuses a table without a header in which the labels' place holds something else."""
    model, *others = tables
    known = list(model.columns[model.find(label) or label].values or ())
    for table in others:
        shares = {name: column.share_of(known) for name, column in table.columns.items()}
        if len(table.columns) != len(model.columns) or shares[table.find(label) or label] < max(shares.values()):
            raise _out_of_place(table, label, model, "label_column")


def _lacks(table: Profile, lacking: Sequence[str], model: Profile, option: str) -> DataError:
    if table.is_table and not table.has_header and model.has_header:
        cause = f"this has no header, so its columns cannot be matched with those of {model.where}."
        cure = f"Add a first row that names them, with {listed(lacking)}, or leave the file out."
    else:
        cause = f"this lacks {listed(lacking)}, which {model.where} has."
        cure = f"Add or rename its columns, set data.{option} to one that all files have, or leave the file out."
    return unclear(cause, list(table.columns), table.where, option, cure)


def _out_of_place(table: Profile, name: str, model: Profile, option: str) -> DataError:
    cause = f"{name!r} does not seem to hold the same here as in {model.where}."
    cure = f"Give the files a header with the same names, or set data.{option}."
    return unclear(cause, list(table.columns), table.where, option, cure)


def varying_roles(options: DataOptions, tables: Sequence[Profile]) -> tuple[str, ...]:
    """Returns the options that no one name can be recorded for, since the tables call them by different usual names."""
    readings = filter(None, (reading_of(table.columns, options) for table in tables))
    answered = [fields for fields in readings if fields.label or not fields.text]
    if len({tuple(map(folded, (*fields.question, fields.completion or ""))) for fields in answered}) < 2:
        return ()
    return ("text_column", "prompt_column", "completion_column")


def respelled(
    files_by_label: Mapping[str, set[str]], labels: Iterable[str], tables: Sequence[Profile]
) -> dict[str, str]:
    """Returns the labels that are another in a different case, with that one. No file may have both spellings.

    The spelling of the most files is kept or, among equals, that of the longest table, so that all are of one style.
    """
    places = {table.where.file: place for place, table in enumerate(tables)}

    def rank(label: str) -> tuple[int, int]:
        return -len(files_by_label[label]), min(places.get(file, len(tables)) for file in files_by_label[label])

    labels = sorted(labels, key=rank)
    files: defaultdict[str, list[str]] = defaultdict(list)
    firsts: dict[str, str] = {}
    for label in labels:
        files[comparable(label)] += files_by_label[label]
        firsts.setdefault(comparable(label), label)
    merged = {key for key, each in files.items() if len(each) == len(set(each))}
    return {label: firsts[key] for label in labels if (key := comparable(label)) in merged and firsts[key] != label}
