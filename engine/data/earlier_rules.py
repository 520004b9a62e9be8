"""Makes a begun job's dataset again if it was lost, by the rules of the release that first made it.

All that only earlier releases' datasets need is here. Up to version 3, the tables of a zip are not held to the same
columns and labels, no labelling tool's export is known, and a label keeps the spaces around it. Under versions 1 and 2,
examples are the same only if their tokens are, and a conversation is always one example.
Version 1 also knows no tasks and no markers, and trims by tokens.
"""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tiletune.engine.data.detection.survey import Survey, survey
from tiletune.engine.data.formats.values import truth
from tiletune.engine.data.items import Document, Entry, Findings, Item, Where
from tiletune.engine.data.plan import Inputs, Plan, examples_of, plan_reading
from tiletune.engine.data.prepare import cached
from tiletune.engine.data.reading import Source, read_entries
from tiletune.engine.data.rows.names import MARKS, among, folded
from tiletune.engine.data.tokens.corpus import Corpus, Hashes, Lengths, Marked
from tiletune.engine.data.tokens.dataset import Dataset, token_ids
from tiletune.engine.data.tokens.likeness import Likeness
from tiletune.engine.data.tokens.tokenizing import Tokenizing
from tiletune.engine.data.tokens.trimming import Trimmer
from tiletune.engine.tasks.registry import type_of
from tiletune.engine.text.chat import Message
from tiletune.engine.text.task import Task
from tiletune.engine.text.tokenizer import Tokenizer


def prepare_again(inputs: Inputs, tokenizer: Tokenizer, task: Task, cache: Path) -> Dataset:
    """Returns a job's dataset. The tokenizer and the task are those that its run recorded."""
    return cached(inputs, tokenizer, cache, partial(_plan, task))


def _plan(task: Task, inputs: Inputs, tokenizer: Tokenizer) -> Plan:
    if tokenizer.rules.version < 4:
        inputs = inputs._replace(options=inputs.options.knowing(is_earlier=True, names_classes=False))
    if tokenizer.rules.version == 1:
        found = Survey(None, inputs.options)
        read = partial(examples_of, inputs.training, inputs.options, found, held_out=True)
        return Plan(found, read, tokenizer, task.system, tokenizing=_FirstTokenizing, trimmer=_FirstTrimmer)
    inputs = inputs._replace(task=task.name)
    if tokenizer.rules.version == 3:
        has_labels = bool(inputs.parent and inputs.parent.task.labels)
        found = survey(inputs.training, inputs.options, task.name, has_labels=has_labels, matches_tables=False)
        inputs = inputs._replace(survey=found)
    if tokenizer.rules.version > 2:
        return plan_reading(inputs, tokenizer)._replace(system=task.system)
    if type_of(task).has_labels and task.columns.text_column:  # it joined no columns
        columns = task.columns.model_dump(include={"text_column", "label_column"})
        inputs = inputs._replace(options=inputs.options.model_copy(update=columns))
    found = survey(inputs.training, inputs.options, inputs.task, held_out=True)
    found = replace(found, json_schema=task.json_schema)
    read = partial(_second_rows, inputs.training, found)
    return Plan(found, read, tokenizer, task.system, tokenizing=_SecondTokenizing)


def _second_rows(source: Source, found: Survey, findings: Findings) -> Iterator[Item]:
    """Yields the rows as version 2 read them: with labels as they are typed, and with every mark's name as a mark."""

    def is_marked(entry: Entry) -> bool:
        marks = set(among(entry.cells, MARKS)) - {*found.options.columns, *among(entry.cells, ["label"])}
        return any(truth(entry.cells[name]) == MARKS[folded(name)] for name in marks)

    entries = read_entries(source, found.options, Findings(), documents=False)
    marked = {entry.where for entry in entries if isinstance(entry, Entry) and is_marked(entry)}
    items = examples_of(source, found.options, replace(found, labels=()), findings, held_out=True)
    return (item for item in items if item.where not in marked)


class _Exact(Likeness):
    def add(self, text: str) -> None:
        self._digest.update(text.encode(errors="replace"))


class _SecondTokenizing(Tokenizing):
    likeness = _Exact

    def _examples(self, messages: list[Message], where: Where) -> Iterator[list[Message]]:
        yield messages

    def _hashes(self, messages: list[Message], marked: Marked) -> Hashes:
        prompt = token_ids(marked[: np.flatnonzero(marked < 0).max(initial=-1) + 1])
        return Hashes(_hash(marked), _hash(prompt))

    def _store_document(self, where: Where, chunks: Iterable[str], corpus: Corpus) -> None:
        tokens = np.concatenate(list(self._document_tokens(chunks)))
        corpus.add_document(where, [tokens], lambda: Hashes(_hash(tokens), _hash(tokens)))


class _FirstTokenizing(_SecondTokenizing):
    def unmarked(self, message: Message, where: Where) -> Message:
        return message

    def _chunks(self, document: Document) -> Iterator[str]:
        return iter(document.chunks)


class _FirstTrimmer(Trimmer):
    def fit(self, messages: list[Message], where: Where) -> tuple[list[Message], Marked]:
        return messages, self._encode(messages)

    def once_split(self, marked: Marked, lengths: Lengths, places: Iterable[Where]) -> tuple[Marked, Lengths]:
        kept = list(map(self._cut, np.split(marked, np.cumsum(lengths)[:-1]), places))
        return np.concatenate(kept), np.array(list(map(len, kept)), np.int64)

    def _cut(self, marked: Marked, where: Where) -> Marked:
        """Cuts the start of the prompt, down to its last token, and only then the end of the reply."""
        front = min(max(0, len(marked) - 1 - self.sequence_length), int(np.flatnonzero(marked < 0).max(initial=0)))
        kept = marked[front : front + self.sequence_length + 1]
        if len(kept) < len(marked):
            lost = len(marked) - len(kept)
            self.trimmed.add(where, f"it lost {lost:,} tokens, to fit a sequence_length of {self.sequence_length:,}")
        return kept


def _hash(tokens: Marked) -> int:
    return int.from_bytes(hashlib.blake2b(np.asarray(tokens, "<i4").tobytes(), digest_size=8).digest(), "little")
