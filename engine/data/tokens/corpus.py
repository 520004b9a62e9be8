"""Keeps a file's examples as tokens in a scratch file, until they are split."""

import json
import tempfile
from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import groupby, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiletune.engine.data.items import Unit, Where
from tiletune.engine.data.tokens.tool_rows import ToolRows
from tiletune.engine.text.chat import Message

# A token that is not trained is stored as ~id, which is negative.
Marked = NDArray[np.int32]
Lengths = NDArray[np.int64]  # of examples whose tokens lie end to end

_PIECE_TOKENS = 1 << 20
_RUN_TOKENS = 1 << 18
_OPENINGS_KEPT = 12
_quoted = json.JSONEncoder().encode


class Hashes(NamedTuple):
    """Identifies an example. Examples that are alike in one of these stay on one side of the split."""

    whole: int
    prompt: int  # of what precedes the last reply. A document has its whole hash here.


class Corpus(ExitStack):
    """Stores tokenized examples on disk, with some 40 bytes in memory for each.

    Example i is the tokens from `bounds[i]` up to `bounds[i + 1]`. Leaving the `with` block deletes the scratch file.
    """

    def __init__(self, scratch: Path) -> None:
        super().__init__()
        self._file = self.enter_context(tempfile.TemporaryFile(dir=scratch))  # noqa: SIM115
        self._texts = self.enter_context(tempfile.TemporaryFile(dir=scratch))  # noqa: SIM115
        self.tool_rows = ToolRows(self.enter_context(tempfile.TemporaryFile(dir=scratch)))  # noqa: SIM115
        self.bounds = array("q", [0])
        self.is_conversation = array("b")
        self.hashes = array("Q")
        self.prompt_hashes = array("Q")
        self.labels: dict[str, int] = {}  # numbered as they were met, if the replies are labels
        self.label_numbers = array("I")
        self.names: Counter[str] = Counter()  # the rows that have each tag, or each kind of span
        # An example's place is kept as an index into a list of files and units, and its number there.
        self._origins: list[tuple[str, Unit | None]] = []
        self._origin_indexes, self._numbers = array("I"), array("q")
        # The messages before the first reply, for the conversations with the lowest hashes, which are held out first.
        self.openings: dict[int, list[Message]] = {}
        self._highest_opening = 0

    def __len__(self) -> int:
        return len(self.hashes)

    def add_document(self, where: Where, pieces: Iterable[Marked], hashes: Callable[[], Hashes]) -> None:
        """Stores a document's tokens, which come in pieces. `hashes` is asked once they have all come."""
        tokens = sum(self._file.write(piece.data) for piece in pieces) // 4
        self._add(where, tokens, hashes(), conversation=False)

    def add_conversation(self, where: Where, marked: Marked, messages: list[Message], hashes: Hashes) -> None:
        """Stores a conversation's tokens, and may keep its opening messages as a prompt to sample from."""
        self._file.write(marked.data)
        self.tool_rows.add(len(self.hashes), messages)
        self._add(where, len(marked), hashes, conversation=True)
        if len(self.openings) < _OPENINGS_KEPT or hashes.whole <= self._highest_opening:
            self._remember_opening(hashes.whole, messages)

    def add_label(self, label: str) -> None:
        """Records the label of the next conversation that has none."""
        self.label_numbers.append(self.labels.setdefault(label, len(self.labels)))

    def add_texts(self, answer: str, text: str) -> None:
        """Records the conversation that was stored last, for a model whose tokens cannot give it back."""
        self._texts.write(f"[{_quoted(answer)}, {_quoted(text)}]\n".encode())

    def text_lines(self) -> Iterator[bytes]:
        """Yields what `add_texts` recorded: for each conversation, a line with a JSON list of its answer and text."""
        self._texts.seek(0)
        return iter(self._texts)

    def label_counts(self) -> dict[str, int]:
        """Returns each label with the number of its rows: the commonest first, and equals in alphabetical order."""
        counts = zip(self.labels, np.bincount(np.array(self.label_numbers, np.int64)).tolist(), strict=True)
        return dict(sorted([*counts, *self.names.items()], key=lambda pair: (-pair[1], pair[0])))

    def label_ranks(self) -> NDArray[np.int64]:
        """Returns the place of each example's label in `label_counts`. Without labels, every example has 0."""
        if not self.labels:
            return np.zeros(len(self), np.int64)
        ranks = {label: rank for rank, label in enumerate(self.label_counts())}
        return np.array([ranks[label] for label in self.labels], np.int64).take(self.label_numbers)

    def read(self, start: int, end: int) -> Iterator[Marked]:
        """Yields the tokens from `start` up to `end`, in pieces of a bounded size."""
        for first in range(start, end, _PIECE_TOKENS):
            self._file.seek(4 * first)
            yield np.frombuffer(self._file.read(4 * min(_PIECE_TOKENS, end - first)), np.int32)

    def runs(self) -> Iterator[range]:
        """Yields all examples in order: each document alone, and conversations in runs of a bounded size."""
        first = 0
        for is_conversation, alike in groupby(self.is_conversation):
            stop = first + len(list(alike))
            while first < stop:
                room = _RUN_TOKENS if is_conversation else -1
                end = max(first + 1, bisect_right(self.bounds, self.bounds[first] + room, first, stop + 1) - 1)
                yield range(first, end)
                first = end

    def where(self, example: int) -> Where:
        """Returns the place in the user's files that an example came from."""
        file, unit = self._origins[self._origin_indexes[example]]
        return Where(file, unit, self._numbers[example])

    def file_numbers(self) -> NDArray[np.int64]:
        """Returns a number for each example, which those of one file share."""
        numbers: dict[str, int] = {}
        by_origin = [numbers.setdefault(file, len(numbers)) for file, _ in self._origins]
        return np.array(by_origin, np.int64).take(self._origin_indexes)

    def _remember_opening(self, key: int, messages: list[Message]) -> None:
        self.openings[key] = list(takewhile(lambda message: message.role != "assistant", messages))
        if len(self.openings) > _OPENINGS_KEPT:
            del self.openings[max(self.openings)]
        self._highest_opening = max(self.openings)

    def _add(self, where: Where, tokens: int, hashes: Hashes, *, conversation: bool) -> None:
        self.bounds.append(self.bounds[-1] + tokens)
        self.is_conversation.append(conversation)
        self.hashes.append(hashes.whole)
        self.prompt_hashes.append(hashes.prompt)
        if not self._origins or self._origins[-1] != where[:2]:
            self._origins.append((where.file, where.unit))
        self._origin_indexes.append(len(self._origins) - 1)
        self._numbers.append(where.number)
