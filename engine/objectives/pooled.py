"""The loss of an encoder's labels, which is taken from one vector for each text.

A text is read in windows, whose states are pooled together. The vector is their sum, centred and scaled as by a
LayerNorm with no weights, which is a form that transformers' own classifiers can be made to compute.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.data.tokens.dataset import Labelled
from tiletune.engine.errors import StoppedError
from tiletune.engine.kernels.arrays import Floats, Ints
from tiletune.engine.models.batch import Batch
from tiletune.engine.models.body import Body
from tiletune.engine.models.model import PooledModel
from tiletune.engine.objectives.protocol import Objective
from tiletune.engine.text.task import EncoderUse

PASS_TOKENS = 1024
EPSILON = 1e-12
_SMOOTHING = 0.05  # the share of a row's target that is spread over all labels


class _Window(NamedTuple):
    text: int  # its number
    tokens: Ints


class _Pass:
    """Reads some windows, and adds each one's states to its text's sum. A first token stands for all of its window."""

    def __init__(
        self, body: Body, backend: Backend, windows: Sequence[_Window], use: EncoderUse, training: bool
    ) -> None:
        self._body, self._takes_first = body, use.pooling == "cls"
        self._texts = np.array([window.text for window in windows])
        self._lengths = np.array([len(window.tokens) for window in windows], np.int32)
        self._starts = np.cumsum(self._lengths, dtype=np.int32) - self._lengths
        sequences, wanted = [window.tokens for window in windows], self._starts if self._takes_first else None
        self._batch = Batch(backend, sequences, wanted=wanted, training=training, looks_ahead=True)
        self._states = body.forward(self._batch)

    def add_to(self, sums: Floats) -> None:
        for at, (text, start, length) in enumerate(zip(self._texts, self._starts, self._lengths, strict=True)):
            states = self._states[at] * length if self._takes_first else self._states[start : start + length].sum(0)
            sums[text] += states

    def backward(self, dsums: Floats) -> None:
        dwindows, lengths = dsums[self._texts], self._lengths
        dstates = dwindows * lengths[:, None].astype(np.float32) if self._takes_first else dwindows.repeat(lengths, 0)
        self._body.backward(dstates, self._batch)


def text_vectors(
    body: Body,
    backend: Backend,
    texts: Sequence[Sequence[int] | Ints],
    use: EncoderUse,
    should_stop: Callable[[], object] = lambda: False,
) -> Floats:
    """Returns each text's vector, whose bits do not depend on the other texts."""
    sums = np.zeros((len(texts), body.tokens.width), np.float32)
    for windows in _passes(texts, use):
        if should_stop():
            raise StoppedError
        _Pass(body, backend, windows, use, training=False).add_to(sums)
    return _normalised(sums, backend)


class PooledLabelLoss(Objective[Labelled]):
    def __init__(self, use: EncoderUse) -> None:
        self._use = use

    def count(self, examples: Sequence[Labelled]) -> int:
        return len(examples)

    def passes(self, examples: Iterable[Labelled], most_tokens: int) -> Iterator[list[Labelled]]:
        group: list[Labelled] = []
        tokens, around = 0, len(self._use.opening) + len(self._use.closing)
        for example in examples:
            if group and tokens + around + len(example.inputs) > min(most_tokens, PASS_TOKENS):
                yield group
                group, tokens = [], 0
            group.append(example)
            tokens += around + len(example.inputs)
        if group:
            yield group

    def summed_loss(
        self, model: PooledModel, backend: Backend, examples: Sequence[Labelled], gradient_scale: float | None = None
    ) -> float:
        """A text that needs several passes has all but its last made twice, so that memory does not grow with it."""
        body, use, training = model.body, self._use, gradient_scale is not None
        *earlier, last = _passes([example.inputs for example in examples], use)
        sums = np.zeros((len(examples), body.tokens.width), np.float32)
        for windows in earlier:
            _Pass(body, backend, windows, use, training=False).add_to(sums)
        kept = _Pass(body, backend, last, use, training)
        kept.add_to(sums)

        vectors, labels = _normalised(sums, backend), np.array([example.label for example in examples], np.int32)
        logits = model.head.logits(vectors, backend)
        dlogits, scale = np.empty_like(logits), gradient_scale or 0
        losses = backend.ops.cross_entropy(logits, labels, dlogits, scale)
        if training:
            dlogits -= scale * _SMOOTHING / logits.shape[1]
            dlogits[np.arange(len(labels)), labels] += scale * _SMOOTHING
            dvectors = model.head.logits_backward(dlogits, vectors, backend)
            dsums = backend.ops.norm_backward(dvectors, sums, np.ones_like(sums[0]), EPSILON, True, None)[0]
            kept.backward(dsums)
            for windows in earlier:
                _Pass(body, backend, windows, use, training).backward(dsums)
        return float(losses.sum(dtype=np.float64))

    def token_losses(self, model: PooledModel, backend: Backend, examples: Sequence[Labelled]) -> list[Floats]:
        return [np.array([self.summed_loss(model, backend, [example])], np.float32) for example in examples]


def _normalised(sums: Floats, backend: Backend) -> Floats:
    return backend.ops.norm(sums, np.ones(sums.shape[1], np.float32), None, EPSILON, True, for_matmul=False)


def _passes(texts: Sequence[Sequence[int] | Ints], use: EncoderUse) -> Iterator[list[_Window]]:
    """Cuts each text into the fewest windows, of equal lengths, and groups those into passes."""
    opening, closing = np.array(use.opening, np.int32), np.array(use.closing, np.int32)
    room = use.window - len(opening) - len(closing)
    group: list[_Window] = []
    tokens = 0
    for number, text in enumerate(texts):
        count = max(1, -(-len(text) // room))
        for at in range(count):
            part = text[at * len(text) // count : (at + 1) * len(text) // count]
            window = np.concatenate([opening, part, closing], dtype=np.int32)
            if group and tokens + len(window) > PASS_TOKENS:
                yield group
                group, tokens = [], 0
            group.append(_Window(number, window))
            tokens += len(window)
    if group:
        yield group
