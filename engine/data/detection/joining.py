"""Chooses the columns of text that make a prompt together, such as a ticket's subject and its body."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice, takewhile

from tiletune.engine.data.detection.profile import Profile
from tiletune.engine.data.formats.values import as_text, comparable
from tiletune.engine.data.items import Entry, Findings
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.reading import Source, read_entries
from tiletune.engine.data.rows import names
from tiletune.engine.data.rows.cells import is_prose
from tiletune.engine.data.rows.names import folded

_MOST_COLUMNS = 8
_ROWS_SAMPLED, _CHARS_SAMPLED = 500, 1000  # the latter of each cell
_LEAST_FILLED = 0.1  # of the rows
_ROWS_EACH = 5  # a column whose values fill so many rows is a category, however wordy they are

_Sample = Sequence[Mapping[str, str]]


def columns_of_text(source: Source, options: DataOptions, profile: Profile, text: str, answer: str) -> list[str]:
    """Returns the column `text` with those that are to be joined to it: a subject first, and else in order.

    Those are named as a text or its subject, or hold varied prose. None of them is about a person or a place, is
    written once the answer is known, gives the answer away, or is a part of the text.
    """
    others = [name for name in _candidates(profile, text, answer) if _may_add(profile, name)][: 2 * _MOST_COLUMNS]
    others = [name for name in others if profile.shared is None or folded(name) in profile.shared]
    if not others:
        return [text]
    findings = Findings()
    found = read_entries(source, options, findings, documents=False, held_out=False)
    entries = (entry for entry in found if isinstance(entry, Entry) and not entry.fault)
    if profile.shared is not None:  # the other tables have these columns too, however they spell them
        entries = (entry for entry in entries if entry.where.file == profile.where.file)
    columns, sample = set(others), []
    for entry in islice(entries, _ROWS_SAMPLED):
        columns.intersection_update(entry.columns if entry.in_table else columns)
        sample.append({name: _text_in(entry, name) for name in (*others, text, answer)})
    for entry in entries if findings.format == "zip" else ():  # a table that lacks one of them would be lost whole
        columns.intersection_update(entry.columns if entry.in_table else columns)
    added = [name for name in others if name in columns and _adds_text(profile, name, answer, sample)]
    added = [name for name in added if not _is_derived(name, text, answer, sample)]
    chosen = {text, *added[: _MOST_COLUMNS - 1]}
    return sorted((name for name in profile.columns if name in chosen), key=lambda name: not names.is_subject(name))


def _candidates(profile: Profile, text: str, answer: str) -> list[str]:
    """Returns the other columns or, beside a text with a usual name, those that are plainly a part of the input."""
    free = profile.free([text, answer])
    if not names.is_text(text) or names.is_subject(text):
        return free
    before = set(takewhile(answer.__ne__, profile.columns))
    return [name for name in free if names.is_input(name) or (name in before and not names.is_remark(name))]


def _text_in(entry: Entry, name: str) -> str:
    value = entry.cells.get(name)
    return "" if isinstance(value, bytes) else as_text(value)[:_CHARS_SAMPLED].strip()


def _may_add(profile: Profile, name: str) -> bool:
    column = profile.columns[name]
    is_text = column.text_chars and 2 * (column.dates_and_ids + column.objects) < column.filled
    is_varied = column.values is None or len(column.values) > 1
    has_other_role = names.label_names([name]) or names.is_split(name) or folded(name) in (*names.MARKS, *names.SYSTEM)
    if has_other_role or names.is_personal(name) or names.is_afterthought(name):
        return False
    is_one = len(names.among(profile.columns, [folded(name)])) == 1  # so that a template's name finds it
    return bool(is_text) and is_varied and is_one and column.filled >= _LEAST_FILLED * profile.rows


def _adds_text(profile: Profile, name: str, answer: str, sample: _Sample) -> bool:
    pairs = [(row[name], comparable(row[answer])) for row in sample if row[name]]
    if names.is_text(name):
        return 2 * sum(comparable(text) == label for text, label in pairs) < len(pairs)
    spells_answer = sum(_spells(comparable(text), label) for text, label in pairs) > 0.8 * len(pairs)
    is_mostly_prose = 2 * sum(is_prose(text) for text, _ in pairs) > len(pairs)
    return is_mostly_prose and not spells_answer and not profile.columns[name].has_few_values(_ROWS_EACH)


def _is_derived(name: str, text: str, answer: str, sample: _Sample) -> bool:
    """Tells whether a column is a part of the text, or has a few values of which each stands for one label."""
    rows = {(row[text], row[name], comparable(row[answer])) for row in sample if row[name]}
    if sum(_words(cell).casefold() in _words(whole).casefold() for whole, cell, _ in rows) > 0.8 * len(rows):
        return True
    pairs = Counter((cell, label) for _, cell, label in rows if label)
    commonest = {cell: count for (cell, _), count in reversed(pairs.most_common())}
    is_telling = len({label for _, label in pairs}) > 1 or len(commonest) == 1  # sorted rows may show just one label
    has_few_values = _ROWS_EACH * len(commonest) <= pairs.total()
    return is_telling and has_few_values and sum(commonest.values()) >= 0.98 * pairs.total()


def _spells(text: str, label: str) -> bool:
    """Tells whether a text has a label in it as whole words."""
    return bool(label) and f" {_words(label)} " in f" {_words(text)} "


def _words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text))
