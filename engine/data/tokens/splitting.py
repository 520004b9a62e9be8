"""Deals a corpus's examples to training and validation."""

import hashlib
import math
import shutil
import tempfile
from array import array
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from tiletune.engine.data.summary import ExamplePreview, SplitSize
from tiletune.engine.data.tokens.corpus import Corpus, Marked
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

    def add_conversation(self, marked: Marked) -> None:
        self._conversations.write(marked.data)
        shared = self.shared_prefix[: len(marked)] if self._lengths else marked
        differs = (shared != marked[: len(shared)]) | (shared >= 0)
        self.shared_prefix = shared[: differs.argmax()] if differs.any() else shared
        self._lengths.append(len(marked))
        self._reply_tokens += int(np.count_nonzero(marked[1:] >= 0))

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
        held_out, tail = chosen
        for example in range(len(corpus)):
            start, end = corpus.bounds[example], corpus.bounds[example + 1]
            writer = validation if held_out[example] else train
            if writer is validation and corpus.hashes[example] in corpus.openings:
                self.held_out_hashes.add(corpus.hashes[example])
            if writer is validation or end == tail.stop:
                self._held_out_rows.update(ascii(corpus.where(example)).encode())
            if corpus.is_conversation[example]:
                marked = self._trimmer.once_split(np.concatenate(list(corpus.read(start, end))), corpus.where(example))
                writer.add_conversation(self._counted(marked))
                if writer is validation:
                    self._held_out_tokens.update(marked[marked >= 0].data)
            else:
                cut = tail.start if end == tail.stop else end
                for piece in corpus.read(start, cut):
                    writer.add_text(self._counted(piece))
                    if writer is validation:
                        self._held_out_tokens.update(piece.data)
                for piece in corpus.read(cut, end):
                    validation.add_text(self._counted(piece))
                    self._held_out_tokens.update(piece.data)
            if train is not validation and example < _PREVIEW_EXAMPLES:
                whole = marked if corpus.is_conversation[example] else next(corpus.read(start, end))
                truncated = len(whole) > _PREVIEW_TOKENS
                self.previews.append(preview(whole[:_PREVIEW_TOKENS], self._tokenizer, truncated=truncated))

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
