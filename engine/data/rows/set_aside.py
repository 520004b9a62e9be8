"""Finds the rows and the files that their owner has set aside, and that are therefore not trained."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import PurePosixPath

from tiletune.engine.data.formats.values import as_text, is_blank, truth
from tiletune.engine.data.items import Document, Entry, Findings, Where
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.rows import names
from tiletune.engine.data.rows.examples import MARKED
from tiletune.engine.errors import DataError

TABLES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
_SHARD = re.compile(r"[-_]\d+-of-\d+.*")
_FILLERS = ("data", "dataset", "set", "split", "part")  # in a file's name
_TO_VALIDATE = "To measure the model on them, evaluate it on a file of them, or give that as the validation file."

Why = tuple[str, str]  # the reason for leaving a row out, and what to do to train on it
_HIDDEN: Why = ("it is hidden in its sheet", "unhide them and clear any filter.")
IN_TEST_FILE: Why = ("its file is named as a held-out split", f"rename the file. {_TO_VALIDATE}")


class SetAside:
    """Leaves rows out of one upload's training, and counts them. `read_all` reads the upload anew, with every row."""

    def __init__(
        self, options: DataOptions, findings: Findings, read_all: Callable[[], Iterable[Entry | Document]]
    ) -> None:
        self._asked, self._findings = tuple(options.columns), findings
        self._holds_splits = cache(lambda name: are_splits(_cells_of(name, read_all())))
        self._counts: Counter[tuple[str, Why]] = Counter()
        self._columns: tuple[str, ...] = ()
        self._splits: list[str] = []  # among those columns

    def takes(self, entry: Entry) -> bool:
        """Leaves a row out if it is hidden or is marked for testing, and tells whether it did."""
        if entry.columns is not self._columns:
            self._columns, self._splits = entry.columns, _split_columns(entry.columns, self._asked)
        why = _HIDDEN if entry.hidden else None
        for name in self._splits:
            if _marks_for_testing(name, entry.cells.get(name)) and self._holds_splits(name):
                why = f"{name!r} marks it for testing", f"remove or rename that column. {_TO_VALIDATE}"
        if why:
            self.add(entry.where, why)
        return bool(why)

    def add(self, where: Where, why: Why) -> None:
        """Counts a row as left out."""
        self._counts[where.file, why] += 1
        self._findings.skipped.add(where, why[0])

    def report(self, *, is_all: bool) -> None:
        """Notes how many rows were left out and how to use them. Raises an error if they are all that there is."""
        for (file, (reason, cure)), count in self._counts.items():
            if is_all:
                cause = f"no row is left to train on, since a row is not trained if {reason}."
                error = Where(file).error(f"{cause} Upload the training split, or {cure}")
                error.code = "empty_data"
                raise error
            cause = f"{_left_out(count)}, since a row is not trained if {reason}."
            self._findings.note(Where(file), f"{cause} To train on them, {cure}")


def warn_of_marks(file: Where, findings: Findings) -> None:
    """Warns of the rows that were skipped for a mark whose name, such as `skip`, may have been meant otherwise."""
    for reason, count in findings.skipped.reasons.items():
        name = reason.removesuffix(MARKED)
        if name != reason and names.folded(name[1:-1]) in names.EVERYDAY_MARKS:
            cure = "If it means something else, rename that column. If it is the answer, name it in data.label_column."
            findings.warn(file, f"{_left_out(count)}, since {name} marks a row not to be trained. {cure}")


def _left_out(count: int) -> str:
    return "1 row is left out" if count == 1 else f"{count:,} rows are left out"


def are_splits(values: Iterable[object]) -> bool:
    """Tells whether nearly all of a column's values name splits: by a word, by a number, or as true and false."""
    texts = (as_text(value) for value in values if not isinstance(value, bytes) and not is_blank(value))
    named = Counter(bool(names.split_named(text)) or text.isdigit() or truth(text) is not None for text in texts)
    return named[True] >= 0.9 * named.total() > 0


def _cells_of(name: str, entries: Iterable[Entry | Document]) -> Iterator[object]:
    with suppress(DataError):  # which the reading proper reports
        yield from (entry.cells.get(name) for entry in entries if isinstance(entry, Entry) and not entry.fault)


@lru_cache(maxsize=8)
def _split_columns(columns: tuple[str, ...], asked: tuple[str, ...]) -> list[str]:
    taken = set(map(names.folded, asked))
    return [name for name in columns if names.is_split(name) and names.folded(name) not in taken]


def _marks_for_testing(name: str, value: object) -> bool:
    if names.words_of(name)[0] == "is":  # as in is_test
        return bool(truth(value))
    return isinstance(value, str) and names.split_named(value) == "test"


def held_out_members(members: Collection[str]) -> set[str]:
    """Returns the members of a zip that are a held-out split, such as `test.csv` beside `train.csv`.

    They must be named alike otherwise, so that `blood_test.csv` is not lost for `staff_training.csv`. A folder called
    `training` is a split only if all beside it are, since among others it is a subject.
    """
    folders = {folder for name in members for folder in PurePosixPath(name).parents if folder.name}
    mixed = {folder.parent for folder in folders if not _splits_among(names.letters_of(folder.name))}
    subjects = {folder for folder in folders if folder.parent in mixed and "training" in names.letters_of(folder.name)}
    places = {name: list(_splits_in(name)) for name in members if subjects.isdisjoint(PurePosixPath(name).parents)}
    trained = {place for each in places.values() for split, place in each if split == "train"}
    return {name for name, each in places.items() if any(s == "test" and place in trained for s, place in each)}


def _splits_in(name: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yields each split that a part of a path names, with what the path of its partner would have in common."""
    path = PurePosixPath(name)
    suffix = path.suffix.casefold()
    parts = [*path.parent.parts, *([path.stem] if suffix in (*TABLES, ".txt") else [])]
    for depth, part in enumerate(parts):
        words = [word for word in names.letters_of(_SHARD.sub("", part)) if len(word) > 1 and word not in _FILLERS]
        if len(splits := _splits_among(words)) == 1:
            kind = "folder" if depth < len(path.parent.parts) else "table" if suffix in TABLES else "text"
            others = (word for word in words if not names.split_named(word))
            yield splits.pop(), (*parts[:depth], "/", kind, *others)


def _splits_among(words: Iterable[str]) -> set[str]:
    return {split for word in words if (split := names.split_named(word))}
