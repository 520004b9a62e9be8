"""Makes a begun job's dataset again if it was lost, by the rules of the release that first made it.

All that only earlier releases' datasets need is here. Under versions 1 and 2, examples are the same only if their
tokens are, and a conversation is always one example. Version 1 also knows no tasks and no markers, and trims by tokens.
"""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tiletune.engine.data.corpus import Corpus, Hashes, Marked
from tiletune.engine.data.dataset import Dataset, token_ids
from tiletune.engine.data.encoder import Encoder
from tiletune.engine.data.items import Document, Where
from tiletune.engine.data.likeness import Likeness
from tiletune.engine.data.plan import Inputs, Plan, examples_of, plan_reading
from tiletune.engine.data.prepare import cached
from tiletune.engine.data.survey import Survey
from tiletune.engine.data.trimming import Trimmer
from tiletune.engine.text.chat import Message
from tiletune.engine.text.task import Task
from tiletune.engine.text.tokenizer import Tokenizer


def prepare_again(inputs: Inputs, tokenizer: Tokenizer, task: Task, cache: Path) -> Dataset:
    """Returns a job's dataset. The tokenizer and the task are those that its run recorded."""
    return cached(inputs, tokenizer, cache, partial(_plan, task))


def _plan(task: Task, inputs: Inputs, tokenizer: Tokenizer) -> Plan:
    if tokenizer.rules.version == 1:
        found = Survey(None, inputs.options)
        read = partial(examples_of, inputs.training, inputs.options, found, held_out=True)
        return Plan(found, read, tokenizer, task.system, encoder=_FirstEncoder, trimmer=_FirstTrimmer)
    inputs = inputs._replace(task=task.name)
    if tokenizer.rules.version > 2:
        return plan_reading(inputs, tokenizer)._replace(system=task.system)
    if task.name == "label" and task.columns.text_column:  # it joined no columns
        columns = task.columns.model_dump(include={"text_column", "label_column"})
        inputs = inputs._replace(options=inputs.options.model_copy(update=columns))
    plan = plan_reading(inputs._replace(parent=None), tokenizer, held_out=True)
    found = replace(plan.survey, json_schema=task.json_schema)
    return plan._replace(survey=found, system=task.system, encoder=_SecondEncoder)


class _Exact(Likeness):
    def add(self, text: str) -> None:
        self._digest.update(text.encode(errors="replace"))


class _SecondEncoder(Encoder):
    likeness = _Exact

    def _examples(self, messages: list[Message], where: Where) -> Iterator[list[Message]]:
        yield messages

    def _hashes(self, messages: list[Message], marked: Marked) -> Hashes:
        prompt = token_ids(marked[: np.flatnonzero(marked < 0).max(initial=-1) + 1])
        return Hashes(_hash(marked), _hash(prompt))

    def _store_document(self, where: Where, chunks: Iterable[str], corpus: Corpus) -> None:
        tokens = np.concatenate(list(self._document_tokens(chunks)))
        corpus.add_document(where, [tokens], lambda: Hashes(_hash(tokens), _hash(tokens)))


class _FirstEncoder(_SecondEncoder):
    def unmarked(self, message: Message, where: Where) -> Message:
        return message

    def _chunks(self, document: Document) -> Iterator[str]:
        return iter(document.chunks)


class _FirstTrimmer(Trimmer):
    def fit(self, messages: list[Message], where: Where) -> tuple[list[Message], Marked]:
        return messages, self._encode(messages)

    def once_split(self, marked: Marked, where: Where) -> Marked:
        """Cuts the start of the prompt, down to its last token, and only then the end of the reply."""
        front = min(max(0, len(marked) - 1 - self.sequence_length), int(np.flatnonzero(marked < 0).max(initial=0)))
        kept = marked[front : front + self.sequence_length + 1]
        if len(kept) < len(marked):
            lost = len(marked) - len(kept)
            self.trimmed.add(where, f"it lost {lost:,} tokens, to fit a sequence_length of {self.sequence_length:,}")
        return kept


def _hash(tokens: Marked) -> int:
    return int.from_bytes(hashlib.blake2b(np.asarray(tokens, "<i4").tobytes(), digest_size=8).digest(), "little")
