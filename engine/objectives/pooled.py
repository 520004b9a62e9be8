"""The losses that are taken from one vector for each text: of one label, of tags and of a number.

A text is read in windows, whose states are pooled together. The vector is their sum, centred and scaled as by a
LayerNorm with no weights, which is a form that transformers' own classifiers can be made to compute.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.data.tokens.dataset import Labelled
from tiletune.engine.errors import StoppedError
from tiletune.engine.kernels.arrays import Array, Floats, Ints
from tiletune.engine.models.batch import Batch
from tiletune.engine.models.body import Body
from tiletune.engine.models.model import PooledModel
from tiletune.engine.objectives.protocol import Objective
from tiletune.engine.text.task import EncoderUse

PASS_TOKENS = 1024
EPSILON = 1e-12
_SMOOTHING = 0.05  # the share of a row's target that is spread over all labels

Texts = Sequence[Sequence[int] | Ints]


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


class TextSums:
    """Sums the states of each text's tokens. With `training`, it can take the gradient of those sums back.

    All passes but the last are then made twice, so that memory does not grow with the texts (Gao and others, 2021).
    """

    def __init__(self, body: Body, backend: Backend, texts: Texts, use: EncoderUse, *, training: bool) -> None:
        self._parts = body, backend
        self._use, self.sums = use, np.zeros((len(texts), body.tokens.width), np.float32)
        *self._earlier, last = _passes(texts, use)
        for windows in self._earlier:
            _Pass(body, backend, windows, use, training=False).add_to(self.sums)
        self._last = _Pass(body, backend, last, use, training)
        self._last.add_to(self.sums)

    def backward(self, dsums: Floats) -> None:
        self._last.backward(dsums)
        for windows in self._earlier:
            _Pass(*self._parts, windows, self._use, training=True).backward(dsums)


def text_sums(body: Body, backend: Backend, texts: Texts, use: EncoderUse, should_stop: Callable[[], object]) -> Floats:
    """Returns the sum of each text's states, whose bits do not depend on the other texts."""
    sums = np.zeros((len(texts), body.tokens.width), np.float32)
    for windows in _passes(texts, use):
        if should_stop():
            raise StoppedError
        _Pass(body, backend, windows, use, training=False).add_to(sums)
    return sums


def text_vectors(
    body: Body, backend: Backend, texts: Texts, use: EncoderUse, should_stop: Callable[[], object] = lambda: False
) -> Floats:
    """Returns what a head reads of each text."""
    return normalised(text_sums(body, backend, texts, use, should_stop), backend)


def normalised(x: Floats, backend: Backend) -> Floats:
    return backend.ops.norm(x, np.ones(x.shape[1], np.float32), None, EPSILON, True, for_matmul=False)


def normalised_backward(dvectors: Floats, x: Floats, backend: Backend) -> Floats:
    return backend.ops.norm_backward(dvectors, x, np.ones_like(x[0]), EPSILON, True, None)[0]


class EncoderLoss(Objective[Labelled]):
    """Has one term for each text, unless a subclass says otherwise."""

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

    def token_losses(self, model: PooledModel, backend: Backend, examples: Sequence[Labelled]) -> list[Floats]:
        return [np.array([self.summed_loss(model, backend, [example])], np.float32) for example in examples]


class PooledLoss(EncoderLoss):
    def summed_loss(
        self, model: PooledModel, backend: Backend, examples: Sequence[Labelled], gradient_scale: float | None = None
    ) -> float:
        training = gradient_scale is not None
        read = TextSums(model.body, backend, [example.inputs for example in examples], self._use, training=training)
        vectors, targets = normalised(read.sums, backend), np.array([example.label for example in examples])
        losses, doutputs = self.losses(model.head.logits(vectors, backend), targets, gradient_scale or 0, backend)
        if training:
            dvectors = model.head.logits_backward(doutputs, vectors, backend)
            read.backward(normalised_backward(dvectors, read.sums, backend))
        return float(losses.sum(dtype=np.float64))

    @abstractmethod
    def losses(self, outputs: Floats, targets: Array, scale: float, backend: Backend) -> tuple[Floats, Floats]:
        """Returns each text's loss, and `scale` times the gradient of the head's outputs."""


class PooledLabelLoss(PooledLoss):
    def losses(self, outputs: Floats, targets: Array, scale: float, backend: Backend) -> tuple[Floats, Floats]:
        dlogits = np.empty_like(outputs)
        losses = backend.ops.cross_entropy(outputs, targets.astype(np.int32), dlogits, scale)
        dlogits -= scale * _SMOOTHING / outputs.shape[1]
        dlogits[np.arange(len(targets)), targets] += scale * _SMOOTHING
        return losses, dlogits


class TagLoss(PooledLoss):
    """Sums each tag's own logistic loss. A target has a 1 or a 0 for each tag."""

    def losses(self, outputs: Floats, targets: Array, scale: float, backend: Backend) -> tuple[Floats, Floats]:
        return tag_losses(outputs, targets), (sigmoid(outputs) - targets) * np.float32(scale)


class NumberLoss(PooledLoss):
    """Takes the squared error. A target is in spreads from the mean."""

    def losses(self, outputs: Floats, targets: Array, scale: float, backend: Backend) -> tuple[Floats, Floats]:
        errors = outputs - targets[:, None].astype(np.float32)
        return errors[:, 0] ** 2, errors * np.float32(2 * scale)


def sigmoid(logits: Floats) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


def tag_losses(logits: Floats, targets: Array) -> Floats:
    return np.asarray(np.logaddexp(0, np.where(targets, -logits, logits)).sum(axis=1))


def _passes(texts: Texts, use: EncoderUse) -> Iterator[list[_Window]]:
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
