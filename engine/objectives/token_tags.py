"""The loss of a class for each token, as spans need it.

A long text is read in windows that overlap. Each token counts once, in a window that has its neighbours on both sides.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.data.tokens.dataset import Labelled
from tiletune.engine.errors import StoppedError
from tiletune.engine.kernels.arrays import Floats, Ints
from tiletune.engine.models.batch import Batch
from tiletune.engine.models.body import Body
from tiletune.engine.models.model import PooledModel
from tiletune.engine.objectives.pooled import PASS_TOKENS, EncoderLoss, Texts, normalised, normalised_backward
from tiletune.engine.text.task import EncoderUse

_MARGIN_SHARE = 0.125  # of a window, at each end that is not the text's: read, but counted in the next window


class _Window(NamedTuple):
    tokens: Ints
    own: range  # the places in `tokens` of those that count here


class TokenLoss(EncoderLoss):
    """An example's `label` has the number of each token's class."""

    def count(self, examples: Sequence[Labelled]) -> int:
        return sum(len(example.inputs) for example in examples)

    def summed_loss(
        self, model: PooledModel, backend: Backend, examples: Sequence[Labelled], gradient_scale: float | None = None
    ) -> float:
        targets, total = np.concatenate([example.label for example in examples], dtype=np.int32), 0.0
        for batch in _batches([each.inputs for each in examples], self._use, backend, training=bool(gradient_scale)):
            states = model.body.forward(batch)
            vectors = normalised(states, backend)
            logits = model.head.logits(vectors, backend)
            own, targets = np.split(targets, [len(logits)])
            dlogits = np.empty_like(logits)
            total += backend.ops.cross_entropy(logits, own, dlogits, gradient_scale or 0).sum(dtype=np.float64)
            if gradient_scale:
                dvectors = model.head.logits_backward(dlogits, vectors, backend)
                model.body.backward(normalised_backward(dvectors, states, backend), batch)
        return float(total)


def token_vectors(
    body: Body, backend: Backend, texts: Texts, use: EncoderUse, should_stop: Callable[[], object]
) -> Iterator[Floats]:
    """Yields what a head reads of each token of each text, in order, a pass at a time."""
    for batch in _batches(texts, use, backend, training=False):
        if should_stop():
            raise StoppedError
        yield normalised(body.forward(batch), backend)


def _batches(texts: Texts, use: EncoderUse, backend: Backend, *, training: bool) -> Iterator[Batch]:
    def batch(windows: list[_Window]) -> Batch:
        starts = np.cumsum([0, *(len(window.tokens) for window in windows)])
        rows = [start + np.array(window.own) for start, window in zip(starts, windows, strict=False)]
        wanted = np.concatenate(rows, dtype=np.int32, casting="unsafe")
        return Batch(backend, [each.tokens for each in windows], wanted=wanted, training=training, looks_ahead=True)

    group: list[_Window] = []
    tokens = 0
    for text in texts:
        for window in _windows(text, use):
            if group and tokens + len(window.tokens) > PASS_TOKENS:
                yield batch(group)
                group, tokens = [], 0
            group.append(window)
            tokens += len(window.tokens)
    if group:
        yield batch(group)


def _windows(text: Sequence[int] | Ints, use: EncoderUse) -> Iterator[_Window]:
    room = use.window - len(use.opening) - len(use.closing)
    margin, done = int(room * _MARGIN_SHARE), 0
    while done < len(text):
        first = max(0, min(done - margin, len(text) - room))
        end = len(text) if first + room >= len(text) else first + room - margin
        tokens = np.array([*use.opening, *text[first : first + room], *use.closing], np.int32)
        yield _Window(tokens, range(len(use.opening) + done - first, len(use.opening) + end - first))
        done = end
