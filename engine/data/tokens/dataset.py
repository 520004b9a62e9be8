"""Opens a prepared dataset, and serves its examples from memory-mapped tokens.

A dataset has a training split and a validation split, and each split is two files. NAME.tokens holds int32 ids: first
all documents joined, and then the conversations. A token that is not trained is "marked", which means that it is
stored as ~id, a negative number. NAME.bounds holds int64 offsets: where the documents end, and then where each
conversation ends. An encoder's dataset also has NAME.rows (whole_texts.py). dataset.json describes the splits, and
checksums.json has a CRC-32 of each file.
"""

import json
import math
from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tiletune.engine import checksums
from tiletune.engine.data.options import FileReading
from tiletune.engine.data.summary import DataSummary, ExamplePreview, Segment, SplitSize
from tiletune.engine.record import Record
from tiletune.engine.text.rules import FIRST_RULES, TokenRules
from tiletune.engine.text.task import Task
from tiletune.engine.text.tokenizer import Tokenizer

Ints = NDArray[np.int32]

MANIFEST_FILE = "dataset.json"
CHECKSUMS_FILE = "checksums.json"

_SPLITS = ("train", "validation")
_FILES = (MANIFEST_FILE, *(f"{split}.{kind}" for split in _SPLITS for kind in ("tokens", "bounds")))


class Manifest(Record):
    """Describes a prepared dataset. It is stored as dataset.json."""

    format_version: Literal[1, 2, 3] = 3
    summary: DataSummary
    examples: tuple[ExamplePreview, ...]
    chat_template: str
    rules: TokenRules = FIRST_RULES  # format 1 has no such field
    task: Task | None = None  # nor this one
    prompts: dict[str, list[int]]  # to sample from: held out, if anything is
    validation_reading: FileReading | None = None  # of a validation file, from format 3


class Example(NamedTuple):
    """Holds one sequence's input tokens and, for each, the next token that the model should predict."""

    inputs: Ints
    targets: Ints  # −1 where the next token is not trained

    @property
    def trained_tokens(self) -> int:
        return int(np.count_nonzero(self.targets >= 0))

    @property
    def untrained_opening(self) -> int:
        """Returns how many inputs come before the first one whose next token is trained."""
        return int(np.argmax(self.targets >= 0))


class Labelled(NamedTuple):
    """Holds a text's tokens, without those that go around each window, and what its task's loss is to reach."""

    inputs: Ints
    label: Any  # such as the number of its label

    @property
    def trained_tokens(self) -> int:
        return len(self.inputs)


class Row(NamedTuple):
    """Describes an encoder's example as it was in the file."""

    label: str  # or any other answer
    text: str  # for one label, only its start
    likeness: int  # a hash that equal texts share


class Examples(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


def token_ids(marked: Ints) -> Ints:
    """Returns the plain ids of tokens, undoing the ~id that marks the untrained ones."""
    return np.where(marked < 0, ~marked, marked)


def preview(marked: Ints, tokenizer: Tokenizer, *, truncated: bool) -> ExamplePreview:
    """Decodes an example into runs of text that are trained or not, to be shown to the user."""
    segments = []
    for trained, run in groupby(marked.tolist(), lambda token: token >= 0):
        text = tokenizer.decode(token if trained else ~token for token in run)
        segments.append(Segment(text=text, trained=trained))
    return ExamplePreview(segments=tuple(segments), truncated=truncated)


class Split:
    """Serves the training or the validation examples by index: first the blocks of text, then the conversations.

    With a sequence length of T, block i is tokens i·T to i·T + T inclusive.
    """

    def __init__(self, folder: Path, name: str, sequence_length: int) -> None:
        self._path, self._length = folder / f"{name}.tokens", sequence_length
        self._bounds: NDArray[np.int64] = np.fromfile(folder / f"{name}.bounds", "<i8")
        self.blocks = math.ceil(max(0, int(self._bounds[0]) - 1) / sequence_length)

    @cached_property
    def _tokens(self) -> "np.memmap[Any, np.dtype[np.int32]]":
        return np.memmap(str(self._path), "<i4", "r")  # it would resolve a Path, which not every drive allows

    def __len__(self) -> int:
        return self.blocks + len(self._bounds) - 1

    def __getitem__(self, index: int) -> Example:
        if index < self.blocks:
            start, end = index * self._length, min((index + 1) * self._length + 1, self._bounds[0])
        else:
            start, end = self._bounds[index - self.blocks], self._bounds[index - self.blocks + 1]
        marked = np.array(self._tokens[start:end])
        return Example(token_ids(marked[:-1]), np.maximum(marked[1:], -1))

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        """Returns the number of input tokens in each example."""
        starts = np.arange(self.blocks) * self._length
        block_lengths = np.minimum(self._length, self._bounds[0] - 1 - starts)
        return np.concatenate([block_lengths, np.diff(self._bounds) - 1])

    def rows(self) -> Iterator[Row]:
        """Yields what an encoder's dataset keeps of each example besides its tokens."""
        with self._path.with_suffix(".rows").open("rb") as file:
            yield from map(Row._make, map(json.loads, file))

    def has_size(self, size: SplitSize) -> bool:
        """Tells whether the files hold as much as the manifest says."""
        counts = len(self), self.lengths.sum(), self._path.stat().st_size
        return bool(counts == (size.sequences, size.tokens, 4 * self._bounds[-1]))

    def spread(self, max_tokens: int | None) -> list[int]:
        """Returns the indexes of evenly spaced examples that hold about `max_tokens`, or all indexes for None."""
        count = len(self)
        if count and max_tokens is not None:
            count = min(count, max(1, round(max_tokens / self.lengths.mean())))
        return [place * len(self) // count for place in range(count)]


class Dataset:
    """Opens the manifest and both splits of a folder that `prepare` wrote."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        manifest = Manifest.model_validate_json((folder / MANIFEST_FILE).read_bytes())
        self.summary, self.examples = manifest.summary, manifest.examples
        self.chat_template, self.prompts = manifest.chat_template, manifest.prompts
        self.rules, self.validation_reading = manifest.rules, manifest.validation_reading
        self.task = manifest.task or Task(name=self.summary.task)
        self.train = Split(folder, "train", self.summary.sequence_length)
        self.validation = Split(folder, "validation", self.summary.sequence_length)


def write_checksums(folder: Path) -> None:
    """Records a checksum of each of a dataset's files, by which `open_if_whole` notices damage."""
    (folder / CHECKSUMS_FILE).write_text(json.dumps(_checksums(folder)))


def open_if_whole(folder: Path) -> Dataset | None:
    """Opens a dataset, or returns None if it is missing or damaged and so has to be made again.

    Release 0.1.0 wrote no checksums. Its datasets are checked by their sizes.
    """
    try:
        if (folder / CHECKSUMS_FILE).exists():
            whole = json.loads((folder / CHECKSUMS_FILE).read_bytes()) == _checksums(folder)
            return Dataset(folder) if whole else None
        dataset = Dataset(folder)
        sizes = dataset.summary
        whole = dataset.train.has_size(sizes.train) and dataset.validation.has_size(sizes.validation)
        return dataset if whole else None
    except (FileNotFoundError, IndexError, ValueError):
        return None


def _checksums(folder: Path) -> dict[str, int]:
    return {
        name: checksums.of_file(folder / name) for name in (*_FILES, *(path.name for path in folder.glob("*.rows")))
    }
