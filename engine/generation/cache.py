"""The KV cache, and the passes through a model that attend to it.

The keys and values of all sequences lie in one table for each layer, a row for each token. A sequence is a list of
rows, so sequences that start alike share theirs, and going on from one in two ways copies nothing.

With the C kernels, a sequence's bits do not depend on which others share its passes.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.errors import StoppedError
from tiletune.engine.kernels.arrays import Array, Floats, Ints
from tiletune.engine.kernels.tape import Tape
from tiletune.engine.models.batch import Batch
from tiletune.engine.models.model import CausalModel
from tiletune.engine.models.prefixes import PrefixTree

PASS_TOKENS = 256  # enough for the kernels' full speed, and few enough that a stop takes effect soon
_TAPED_ROWS = 4  # with more, Python is a small share of a step, and a tape would keep much memory


def token_bytes(model: CausalModel) -> int:
    """Returns what one token takes in a model's cache: its keys and values in every block, in float32."""
    return 2 * 4 * model.body.key_width * len(model.body.blocks)


class _Tables:
    """Holds each layer's keys and values, and counts the sequences that use each row."""

    def __init__(self) -> None:
        self._users = np.zeros(0, np.int32)
        self._layers: dict[object, tuple[Floats, Floats]] = {}

    def free_rows(self, count: int) -> Ints:
        """Returns the lowest rows that no sequence uses. The tables grow if there are too few."""
        if not self._users.any():
            self._users, self._layers = np.zeros(0, np.int32), {}
        if (missing := count - int(np.count_nonzero(self._users == 0))) > 0:
            self._users = np.pad(self._users, (0, max(missing, len(self._users) // 2)))
        return np.flatnonzero(self._users == 0)[:count].astype(np.int32)

    def count_user(self, rows: Ints, change: int) -> None:
        self._users[rows] += change

    def store(self, layer: object, rows: Ints, k: Floats, v: Floats) -> tuple[Floats, Floats]:
        """Writes some rows, and returns all the layer's keys and values."""
        keys, values = self._layers.get(layer) or (k[:0], v[:0])
        if len(keys) < len(self._users):
            keys, values = self._layers[layer] = self._grown(keys), self._grown(values)
        keys[rows], values[rows] = k, v
        return keys, values

    def _grown(self, table: Floats) -> Floats:
        grown = np.empty((len(self._users), table.shape[1]), np.float32)
        grown[: len(table)] = table
        return grown


class Cache:
    """Stands for a sequence that a model has read. It never changes, and its rows are free once it is dropped."""

    def __init__(self, tables: _Tables, rows: Ints, states: Array) -> None:
        self.rows = rows
        self.states = states  # the final states of the tokens that it was last given, or only of the last one
        self._tables = tables
        tables.count_user(rows, 1)

    def __len__(self) -> int:
        return len(self.rows)

    def __del__(self) -> None:
        self._tables.count_user(self.rows, -1)


class _Run(NamedTuple):
    """Holds tokens that are still to be computed, at the end of a sequence."""

    tokens: Ints
    keys: Ints  # the rows of the sequence, up to the last of these tokens
    wanted: int  # how many of the last tokens' final states are needed


class _CachedBatch(Batch):
    def __init__(self, backend: Backend, tables: _Tables, runs: Sequence[_Run], *, decoding: bool) -> None:
        ends = np.cumsum([len(run.tokens) for run in runs])
        wanted = [np.arange(end - run.wanted, end) for run, end in zip(runs, ends, strict=True)]
        super().__init__(
            backend,
            [run.tokens for run in runs],
            keys=[run.keys for run in runs],
            wanted=np.concatenate(wanted, dtype=np.int32),
            decoding=decoding,
        )
        self._tables = tables
        self._new_rows = np.concatenate([run.keys[-len(run.tokens) :] for run in runs])

    def attend(self, layer: object, q: Floats, k: Floats, v: Floats, head_size: int, window: int | None) -> Array:
        return self.ops.taped(self._store_and_attend, layer, q, k, v, head_size, window)

    def take_over(self, other: "_CachedBatch") -> None:
        """Takes the tokens and the rows of another batch of the same shape."""
        self.tokens, self.positions = other.tokens, other.positions
        self.sequences, self._new_rows = other.sequences, other._new_rows

    def _store_and_attend(
        self, layer: object, q: Floats, k: Floats, v: Floats, head_size: int, window: int | None
    ) -> Array:
        return super().attend(layer, q, *self._tables.store(layer, self._new_rows, k, v), head_size, window)


class _TapedStep:
    """Takes a decoding step on a tape, and repeats it for later batches of the same size."""

    def __init__(self, model: CausalModel, batch: _CachedBatch) -> None:
        self._batch, self._tape = batch, Tape()
        with batch.ops.taping(self._tape):
            self.states = model.body.forward(batch)

    def repeat(self, batch: _CachedBatch) -> None:
        """Overwrites `states` with another batch's."""
        self._batch.take_over(batch)
        self._tape.replay()


class CachedModel:
    """Runs a model, whose weights do not change meanwhile, on sequences that grow.

    `should_stop` is asked before each pass, and StoppedError then raised.
    """

    def __init__(self, model: CausalModel, backend: Backend) -> None:
        self.model, self.backend = model, backend
        self._tables = _Tables()
        self._taped: _TapedStep | None = None

    def read(self, prompts: Sequence[Sequence[int]], should_stop: Callable[[], object] = lambda: False) -> list[Cache]:
        """Reads prompts, none of which is empty. What several of them start with is computed once."""
        tree = PrefixTree()
        placed = [tree.add(prompt, len(prompt) - 1) for prompt in prompts]
        rows = self._tables.free_rows(tree.row_count)
        runs = [
            _Run(np.array(prompt[place.shared :], np.int32), rows[place.rows], wanted=1)
            for prompt, place in zip(prompts, placed, strict=True)
        ]
        return self._compute(runs, should_stop)

    def extend(
        self,
        caches: Sequence[Cache],
        additions: Sequence[Sequence[int]],
        should_stop: Callable[[], object] = lambda: False,
    ) -> list[Cache]:
        """Adds at least one token to each sequence, and keeps the final state of every added token."""
        return self._compute(self._runs_after(caches, additions), should_stop)

    def step(self, caches: Sequence[Cache], tokens: Sequence[int]) -> list[Cache]:
        """Adds one token to each sequence, with the kernels for decoding."""
        return self._compute(self._runs_after(caches, [[token] for token in tokens]), lambda: False, decoding=True)

    def logits(self, caches: Sequence[Cache]) -> Floats:
        """Returns the logits of each sequence's next token, up to a shift of each row."""
        return self.model.head.logits(np.stack([cache.states[-1] for cache in caches]), self.backend, decoding=True)

    def _runs_after(self, caches: Sequence[Cache], additions: Sequence[Sequence[int]]) -> list[_Run]:
        rows, runs = self._tables.free_rows(sum(map(len, additions))), []
        for cache, tokens in zip(caches, additions, strict=True):
            own, rows = rows[: len(tokens)], rows[len(tokens) :]
            runs.append(_Run(np.array(tokens, np.int32), np.concatenate([cache.rows, own]), wanted=len(tokens)))
        return runs

    def _compute(
        self, runs: Sequence[_Run], should_stop: Callable[[], object], *, decoding: bool = False
    ) -> list[Cache]:
        states: list[list[Array]] = [[] for _ in runs]
        for pieces in _passes(runs):
            if should_stop():
                raise StoppedError
            batch = _CachedBatch(self.backend, self._tables, list(pieces.values()), decoding=decoding)
            computed = self._forward(batch)
            for index, piece in pieces.items():
                states[index].append(computed[: piece.wanted].copy())
                computed = computed[piece.wanted :]
        return [
            Cache(self._tables, run.keys, np.concatenate(parts)[-run.wanted :])
            for run, parts in zip(runs, states, strict=True)
        ]

    def _forward(self, batch: _CachedBatch) -> Array:
        if not (batch.decoding and len(batch.tokens) <= _TAPED_ROWS and self.backend.can_tape):
            return self.model.body.forward(batch)
        if self._taped and len(self._taped.states) == len(batch.tokens):
            self._taped.repeat(batch)
        else:
            self._taped = _TapedStep(self.model, batch)
        return self._taped.states


def _passes(runs: Sequence[_Run]) -> Iterator[dict[int, _Run]]:
    """Cuts runs, in order, into passes of about equal size. Each pass has its pieces by the indexes of their runs."""
    total = sum(len(run.tokens) for run in runs)
    size = math.ceil(total / math.ceil(total / PASS_TOKENS)) if total else 0
    pieces: dict[int, _Run] = {}
    room = size
    for index, (tokens, keys, wanted) in enumerate(runs):
        while len(tokens):
            now, tokens = tokens[:room], tokens[room:]
            # A pass must give some state, so each piece gives that of its last token at least.
            pieces[index] = _Run(now, keys[: len(keys) - len(tokens)], min(wanted, len(now)))
            room -= len(now)
            if not room:
                yield pieces
                pieces, room = {}, size
    if pieces:
        yield pieces
