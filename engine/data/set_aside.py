"""Finds the rows and the files that their owner has set aside, and that are therefore not trained."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from pathlib import PurePosixPath

from tiletune.engine.data import names
from tiletune.engine.data.items import Entry, Findings, Where
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.values import truth

_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
_TO_VALIDATE = "To measure the model on them, evaluate it on a file of them, or give that as the validation file."

Why = tuple[str, str]  # the reason for leaving a row out, and how to use it
_HIDDEN: Why = ("it is hidden in its sheet", "To train on them, unhide them and clear any filter.")
IN_TEST_FILE: Why = ("its file is named as a held-out split", f"To train on them, rename the file. {_TO_VALIDATE}")


class SetAside:
    """Leaves rows out of one upload's training, and counts them."""

    def __init__(self, options: DataOptions, findings: Findings) -> None:
        self._asked, self._findings = tuple(options.columns), findings
        self._counts: Counter[tuple[str, Why]] = Counter()
        self._columns: tuple[str, ...] = ()
        self._splits: list[str] = []  # among those columns

    def takes(self, entry: Entry) -> bool:
        """Leaves a row out if it is hidden or is marked for testing, and tells whether it did."""
        if entry.columns is not self._columns:
            self._columns, self._splits = entry.columns, _split_columns(entry.columns, self._asked)
        why = _HIDDEN if entry.hidden else None
        for name in self._splits:
            if _marks_for_testing(name, entry.cells.get(name)):
                why = f"{name!r} marks it for testing", f"To train on them, remove that column. {_TO_VALIDATE}"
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
                error = Where(file).error(f"no row is left to train on, since a row is not trained if {reason}. {cure}")
                error.code = "empty_data"
                raise error
            rows = "1 row is" if count == 1 else f"{count:,} rows are"
            self._findings.note(Where(file), f"{rows} left out, since a row is not trained if {reason}. {cure}")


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

    Among tables any such pair counts. Folders and texts must be named alike otherwise, so that a note on a blood test
    is not lost for one on a train journey.
    """
    places = {name: list(_splits_in(name)) for name in members}
    trained = {place for each in places.values() for split, place in each if split == "train"}
    return {name for name, each in places.items() if any(s == "test" and place in trained for s, place in each)}


def _splits_in(name: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yields each split that a part of a path names, with what the path of its partner would have in common."""
    path = PurePosixPath(name)
    suffix = path.suffix.casefold()
    parts = [*path.parent.parts, *([path.stem] if suffix in (*_TABLES, ".txt") else [])]
    for depth, part in enumerate(parts):
        words = names.letters_of(part)
        if len(splits := _splits_among(words)) == 1:
            kind = "folder" if depth < len(path.parent.parts) else "table" if suffix in _TABLES else "text"
            others = () if kind == "table" else (word for word in words if not names.split_named(word))
            yield splits.pop(), (*parts[:depth], "/", kind, *others)


def _splits_among(words: Iterable[str]) -> set[str]:
    return {split for word in words if (split := names.split_named(word))}
