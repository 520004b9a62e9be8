"""Every operation of a training step in plain float32 numpy: the `cpu` backend, and the twin of each C kernel.

M counts the tokens of a batch, whose sequences lie end to end. An operation whose result feeds only matmuls
returns an `Array`: the C kernels give bfloat16 there, since the matmul would round to it anyway.
"""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np

from tiletune.engine.kernels.arrays import AdamWStep, Array, Factor, Floats, Ints, Rows, Sequences
from tiletune.engine.kernels.bfloat16 import BFLOAT16, round_moment, to_float32
from tiletune.engine.kernels.quantized import Quantized, row_pieces
from tiletune.engine.kernels.tape import Tape

Activation = Literal["gelu", "silu", "erf_gelu"]  # the first is GELU's tanh form

_WIDENED_AT_ONCE = 1 << 22  # values of a quantised factor
_GELU_LINEAR = 1.5957691216  # 2 · √(2/π)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR


class Ops:
    kernel = "numpy"
    _tape: Tape | None = None

    def empty(self, shape: tuple[int, ...], *, for_matmul: bool = False) -> Array:
        """Allocates an array. `for_matmul` marks values that feed only matmuls, and so may be held in bfloat16."""
        return np.empty(shape, np.float32)

    @contextmanager
    def taping(self, tape: Tape | None) -> Iterator[None]:
        """Records the calls of C kernels and of `taped` on a tape, or on none, as they run."""
        before, self._tape = self._tape, tape
        try:
            yield
        finally:
            self._tape = before

    def taped(self, function: Callable[..., Array], *arguments: Any) -> Array:
        """Returns what a function returns. If a tape is being recorded, the call goes on it as a whole."""
        if not (tape := self._tape):
            return function(*arguments)
        with self.taping(None):
            result = function(*arguments)
        tape.add_function(result, function, *arguments)
        return result

    def scale(self, x: Floats, factor: float) -> None:
        """Multiplies x by a number, in place."""
        self.taped(operator.imul, x, factor)

    def add(self, x: Floats, y: Floats) -> None:
        """Adds y to x, in place."""
        self.taped(operator.iadd, x, y)

    def matmul(
        self,
        a: Array,
        b: Factor,
        out: Array,
        *,
        plus: tuple[Array, Array] | None = None,
        bias: Floats | None = None,
        add: Floats | None = None,
        decoding: bool = False,
    ) -> None:
        """Writes a · b + plus[0] · plus[1] + bias + add to `out`, which may be `add` itself.

        `decoding` says that `a` has few rows. The C kernels then sum in another order, which needs no packing.
        """
        product = _product(a, b)
        if plus is not None:
            product += plus[0] @ plus[1]
        for term in (bias, add):
            if term is not None:
                product += term
        out[...] = product

    def upper_gram(self, x: Array) -> Floats:
        """Returns x · xᵀ, with zeros below the diagonal."""
        return np.triu(x @ x.T)

    def adamw(self, step: AdamWStep, gradient: Floats | Rows) -> None:
        weight, mean, variance = step.weight, to_float32(step.mean), to_float32(step.variance)
        g = (gradient.add_to(np.zeros_like(weight)) if isinstance(gradient, Rows) else gradient) * step.gradient_scale
        mean *= step.beta1
        mean += (1 - step.beta1) * g
        variance *= step.beta2
        variance += (1 - step.beta2) * g * g
        weight *= step.keep
        weight -= step.step * mean / (np.sqrt(variance) + step.epsilon)
        if step.mean.dtype == BFLOAT16:
            step.mean[...], step.variance[...] = round_moment(mean, step.number), round_moment(variance, step.number)

    def matmul_adamw(self, step: AdamWStep, a: Array, b: Array, more: Rows | None = None) -> None:
        """Makes an AdamW step with the gradient a · b + more."""
        self.adamw(step, more.add_to(a @ b) if more else a @ b)

    def column_sums(self, x: Array, *, squared: bool = False) -> Floats:
        sums: Floats = (x * x if squared else x).sum(axis=0)
        return sums

    def take_columns(self, x: Array, columns: Ints, scales: Floats) -> Array:
        """Returns some columns of x, each times its scale."""
        return x[:, columns] * scales

    def inner_product(self, a: Floats, b: Floats) -> float:
        """Returns the sum of a · b over all elements. It goes by rows, since one long float32 sum loses digits."""
        return float(np.einsum("...i,...i->...", a, b).sum(dtype=np.float64))

    def norm(
        self, x: Floats, weight: Floats, bias: Floats | None, epsilon: float, centred: bool, *, for_matmul: bool = True
    ) -> Array:
        """Applies LayerNorm to each row, or RMSNorm if it is not `centred`."""
        y = _normalise(x, epsilon, centred)[0] * weight
        return y if bias is None else y + bias

    def norm_backward(
        self, dy: Floats, x: Floats, weight: Floats, epsilon: float, centred: bool, add: Floats | None
    ) -> tuple[Floats, Floats, Floats]:
        """Returns the gradients of x (plus `add`), the weight and the bias."""
        unit, deviation = _normalise(x, epsilon, centred)
        g = dy * weight
        dx = g - unit * (g * unit).mean(axis=1, keepdims=True)
        if centred:
            dx -= g.mean(axis=1, keepdims=True)
        dx /= deviation
        return dx if add is None else dx + add, (dy * unit).sum(axis=0), dy.sum(axis=0)

    def gelu(self, x: Floats, activation: Activation = "gelu") -> Array:
        """Applies GELU. Its tanh form is written here with a sigmoid."""
        if activation == "erf_gelu":
            return x * _normal_distribution(x)[0]
        return x * _sigmoid(x * (_GELU_LINEAR + _GELU_CUBIC * x * x))

    def gelu_backward(self, dy: Floats, x: Floats, activation: Activation = "gelu") -> Array:
        if activation == "erf_gelu":
            gate, density = _normal_distribution(x)
            return dy * (gate + x * density)
        gate = _sigmoid(x * (_GELU_LINEAR + _GELU_CUBIC * x * x))
        slope: Floats = gate * (1 + x * (1 - gate) * (_GELU_LINEAR + 3 * _GELU_CUBIC * x * x))
        return dy * slope

    def glu(self, x: Floats, up: Floats, activation: Activation) -> Array:
        """Returns activation(x) · up. With SiLU this is called SwiGLU, and with GELU it is GeGLU."""
        if activation != "silu":
            return self.gelu(x, activation) * up
        return x * _sigmoid(x) * up

    def glu_backward(self, dy: Floats, x: Floats, up: Floats, activation: Activation) -> tuple[Array, Array]:
        """Returns the gradients of x and of up."""
        if activation != "silu":
            return self.gelu_backward(dy * up, x, activation), dy * self.gelu(x, activation)
        gate = _sigmoid(x)
        return dy * up * gate * (1 + x * (1 - gate)), dy * x * gate

    def rope(self, x: Array, cosine: Floats, sine: Floats) -> Floats:
        """Rotates the pair (i, i + D/2) of each head of x (M, H·D), by the angles' cosine and sine (M, D/2)."""
        low, high = np.split(x.reshape(len(x), -1, 2 * cosine.shape[1]), 2, axis=2)
        cos, sin = cosine[:, None], sine[:, None]
        return np.concatenate([low * cos - high * sin, high * cos + low * sin], axis=2).reshape(x.shape)

    def attention(
        self, q: Floats, k: Floats, v: Floats, sequences: Sequences, head_size: int, window: int | None = None
    ) -> Array:
        """Attends with q (M, H·D) to k and v (keys, KV·D), within each sequence.

        With a `window`, a query sees only that many keys, of which its own is the last. One that looks ahead sees
        as many on its other side.
        """
        KV, out = k.shape[1] // head_size, np.empty_like(q)
        for queries, keys in sequences.rows():
            qs, ks, vs = (_heads(x, KV, head_size) for x in (q[queries], k[keys], v[keys]))
            out[queries] = _join_heads(_attention_weights(qs, ks, window, sequences.looks_ahead) @ vs)
        return out

    def attention_backward(
        self,
        dy: Floats,
        q: Floats,
        k: Floats,
        v: Floats,
        sequences: Sequences,
        head_size: int,
        window: int | None = None,
    ) -> Array:
        """Returns the gradients of q, k and v, side by side. All three have M rows."""
        KV = k.shape[1] // head_size
        dq, dk, dv = np.empty_like(q), np.zeros_like(k), np.zeros_like(v)
        for queries, keys in sequences.rows():
            dys, qs, ks, vs = (_heads(x, KV, head_size) for x in (dy[queries], q[queries], k[keys], v[keys]))
            p = _attention_weights(qs, ks, window, sequences.looks_ahead)  # (KV, G, queries, keys)
            dp = dys @ vs.mT
            dscores = p * (dp - (p * dp).sum(axis=-1, keepdims=True)) * head_size**-0.5
            dq[queries] = _join_heads(dscores @ ks)
            dk[keys] += _join_heads((dscores.mT @ qs).sum(axis=1, keepdims=True))
            dv[keys] += _join_heads((p.mT @ dys).sum(axis=1, keepdims=True))
        return np.hstack([dq, dk, dv])

    def cross_entropy(self, logits: Floats, targets: Ints, gradient: Array | None, scale: float) -> Floats:
        """Returns each row's loss, and writes the gradient of scale · Σ loss. The logits are overwritten."""
        at_targets = np.arange(len(logits)), targets
        logits -= logits.max(axis=1, keepdims=True)
        target_logits = logits[at_targets]
        sums = np.exp(logits, out=logits).sum(axis=1)
        if gradient is not None:
            logits[at_targets] -= sums
            np.multiply(logits, (scale / sums)[:, None], out=gradient)
        losses: Floats = np.log(sums) - target_logits
        return losses


def _product(a: Array, b: Factor) -> Array:
    """Returns a · b. A quantised b is widened some rows at a time."""
    if not isinstance(b.values, Quantized):
        return a @ b.view
    product = np.zeros((len(a), b.shape[1]), np.float32)
    for rows in row_pieces(b.values.shape, _WIDENED_AT_ONCE):
        if b.transposed:
            product[:, rows] = a @ b.values[rows].T
        else:
            product += a[:, rows] @ b.values[rows]
    return product


def _heads(x: Floats, kv_heads: int, head_size: int) -> Floats:
    """Reshapes (T, KV·G·D) to (KV, G, T, D), where G query heads share each key head."""
    return x.reshape(len(x), kv_heads, -1, head_size).transpose(1, 2, 0, 3)


def _join_heads(x: Floats) -> Floats:
    """Undoes `_heads`."""
    return x.transpose(2, 0, 1, 3).reshape(x.shape[2], -1)


def _attention_weights(q: Floats, k: Floats, window: int | None, looks_ahead: bool) -> Floats:
    """Returns the weights (…, queries, keys). The queries are the last positions."""
    queries, keys = q.shape[-2], k.shape[-2]
    scores = q @ k.mT * q.shape[-1] ** -0.5
    if queries > 1:
        ahead = (window or keys) - 1 if looks_ahead else 0
        scores[..., ~np.tri(queries, keys, keys - queries + ahead, dtype=bool)] = -np.inf
    if window:
        scores[..., np.tri(queries, keys, keys - queries - window, dtype=bool)] = -np.inf
    weights: Floats = np.exp(scores - scores.max(axis=-1, keepdims=True))
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights


def _normalise(x: Floats, epsilon: float, centred: bool) -> tuple[Floats, Floats]:
    if centred:
        x = x - x.mean(axis=1, keepdims=True)
    deviation = np.sqrt((x * x).mean(axis=1, keepdims=True) + epsilon)
    return x / deviation, deviation


def _normal_distribution(x: Floats) -> tuple[Floats, Floats]:
    """Returns the normal distribution's function within 1e-7, by Abramowitz and Stegun's 26.2.17, and its density."""
    density: Floats = np.exp(-0.5 * x * x) * np.float32(0.3989422804)
    t = 1 / (1 + 0.2316419 * np.abs(x))
    series = 0.319381530 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429)))
    tail = density * series * t
    return np.where(x < 0, tail, 1 - tail), density


def _sigmoid(x: Array) -> Floats:
    gate: Floats = 1 / (1 + np.exp(np.minimum(-x, 88)))
    return gate
