"""Deals a corpus's examples to training and validation."""

import hashlib
import math
import shutil
import tempfile
from array import array
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tiletune.engine.data.summary import ExamplePreview, SplitSize
from tiletune.engine.data.tokens.corpus import Corpus, Lengths, Marked
from tiletune.engine.data.tokens.dataset import preview
from tiletune.engine.data.tokens.holdout import HeldOut
from tiletune.engine.data.tokens.trimming import Trimmer
from tiletune.engine.text.tokenizer import Tokenizer

_PREVIEW_EXAMPLES, _PREVIEW_TOKENS = 3, 1025


class SplitWriter(ExitStack):
    """Writes one split's two files. Conversations wait in a scratch file, since they are stored after all text."""

    def __init__(self, folder: Path, name: str) -> None:
        super().__init__()
        self._bounds_path = folder / f"{name}.bounds"
        self._tokens = self.enter_context((folder / f"{name}.tokens").open("wb"))
        self._conversations = self.enter_context(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115
        self._text_tokens = self._reply_tokens = 0
        self._lengths = array("q")
        self.shared_prefix = np.zeros(0, np.int32)  # the untrained tokens that all conversations start with

    def add_text(self, piece: Marked) -> None:
        self._tokens.write(piece.data)
        self._text_tokens += len(piece)

    def add_conversations(self, marked: Marked, lengths: Lengths) -> None:
        """Stores conversations, whose tokens come end to end."""
        if not len(lengths):
            return
        self._conversations.write(marked.data)
        starts = np.cumsum(lengths) - lengths
        shared = (self.shared_prefix if self._lengths else marked)[: lengths.min()]
        differs = (marked[starts[:, None] + np.arange(len(shared))] != shared).any(axis=0) | (shared >= 0)
        self.shared_prefix = shared[: differs.argmax()] if differs.any() else shared
        self._lengths.extend(lengths.tolist())
        self._reply_tokens += int(np.count_nonzero(marked >= 0) - np.count_nonzero(marked[starts] >= 0))

    def finish(self, sequence_length: int) -> SplitSize:
        """Appends the conversations to the text, writes the bounds, and returns the split's size."""
        self._conversations.seek(0)
        shutil.copyfileobj(self._conversations, self._tokens)
        self._tokens.flush()
        self._bounds_path.write_bytes(np.cumsum([self._text_tokens, *self._lengths], dtype="<i8").data)
        text, conversations = max(0, self._text_tokens - 1), len(self._lengths)
        return SplitSize(
            sequences=math.ceil(text / sequence_length) + conversations,
            tokens=text + sum(self._lengths) - conversations,
            trained_tokens=text + self._reply_tokens,
        )


class Splitter:
    """Deals examples to the splits, and gathers their fingerprint and previews on the way."""

    def __init__(self, tokenizer: Tokenizer, trimmer: Trimmer) -> None:
        self._tokenizer, self._trimmer = tokenizer, trimmer
        self.previews: list[ExamplePreview] = []
        self.held_out_hashes: set[int] = set()  # of those conversations whose openings are known
        self._fingerprint, self._tokens = hashlib.sha256(), 0
        self._held_out_rows, self._held_out_tokens = hashlib.sha256(), hashlib.sha256()

    def split(self, corpus: Corpus, train: SplitWriter, validation: SplitWriter, chosen: HeldOut) -> None:
        """Writes what is `chosen` to `validation`, and all else to `train`."""
        is_held_out = chosen.examples | (train is validation)
        for run in corpus.runs():
            if corpus.is_conversation[run.start]:
                self._split_conversations(corpus, run, train, validation, is_held_out[run.start : run.stop])
            else:
                writer = validation if is_held_out[run.start] else train
                self._split_document(corpus, run.start, writer, validation, chosen.tail)
                if train is not validation and run.start < _PREVIEW_EXAMPLES:
                    self._add_preview(next(corpus.read(corpus.bounds[run.start], corpus.bounds[run.stop])))

    def _split_conversations(
        self, corpus: Corpus, run: range, train: SplitWriter, validation: SplitWriter, held_out: NDArray[np.bool_]
    ) -> None:
        bounds = corpus.bounds[run.start : run.stop + 1]
        whole = np.concatenate(list(corpus.read(bounds[0], bounds[-1])))
        marked, lengths = self._trimmer.once_split(whole, np.diff(bounds), map(corpus.where, run))
        for place in np.flatnonzero(held_out).tolist():
            self._note_held_out(corpus, run[place])
        by_token = np.repeat(held_out, lengths)
        train.add_conversations(self._counted(marked)[~by_token], lengths[~held_out])
        validation.add_conversations(marked[by_token], lengths[held_out])
        self._held_out_tokens.update(marked[by_token & (marked >= 0)].data)
        if train is not validation and run.start < _PREVIEW_EXAMPLES:
            for example in np.split(marked, np.cumsum(lengths[: _PREVIEW_EXAMPLES - run.start]))[:-1]:
                self._add_preview(example)

    def _split_document(
        self, corpus: Corpus, example: int, writer: SplitWriter, validation: SplitWriter, tail: range
    ) -> None:
        start, end = corpus.bounds[example], corpus.bounds[example + 1]
        if writer is validation:
            self._note_held_out(corpus, example)
        elif end == tail.stop:
            self._held_out_rows.update(ascii(corpus.where(example)).encode())
        cut = tail.start if end == tail.stop else end
        for piece in corpus.read(start, cut):
            writer.add_text(self._counted(piece))
            if writer is validation:
                self._held_out_tokens.update(piece.data)
        for piece in corpus.read(cut, end):
            validation.add_text(self._counted(piece))
            self._held_out_tokens.update(piece.data)

    def _note_held_out(self, corpus: Corpus, example: int) -> None:
        if corpus.hashes[example] in corpus.openings:
            self.held_out_hashes.add(corpus.hashes[example])
        self._held_out_rows.update(ascii(corpus.where(example)).encode())

    def _add_preview(self, marked: Marked) -> None:
        truncated = len(marked) > _PREVIEW_TOKENS
        self.previews.append(preview(marked[:_PREVIEW_TOKENS], self._tokenizer, truncated=truncated))

    def count_as_held_out(self, corpus: Corpus, rows: int) -> None:
        """Adds the first rows to the fingerprint of those that are scored."""
        self._held_out_rows.update(b"".join(ascii(("out of fold", corpus.where(row))).encode() for row in range(rows)))

    def found(self, corpus: Corpus) -> dict[str, object]:
        """Returns the fields of the summary that describe the examples split so far."""
        conversations = sum(corpus.is_conversation)
        return {
            "kind": "conversations" if conversations == len(corpus) else "mixed" if conversations else "text",
            "examples": len(corpus),
            "tokens": self._tokens,
            "fingerprint": self._fingerprint.hexdigest(),
        }

    def found_held_out(self) -> dict[str, object]:
        """Returns the fields of the summary by which two datasets are known to hold the same examples out."""
        return {
            "validation_rows_fingerprint": self._held_out_rows.hexdigest(),
            "validation_tokens_fingerprint": self._held_out_tokens.hexdigest(),
        }

    def _counted(self, piece: Marked) -> Marked:
        """Adds tokens to the fingerprint and the count, and returns them unchanged."""
        self._fingerprint.update(piece.data)
        self._tokens += len(piece)
        return piece
