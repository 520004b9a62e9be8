"""Each C kernel that this CPU can run, against its numpy twin."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import int16
from tests.operands import forms, in_form, normal, seeds, sides
from tiletune.engine.errors import SettingError
from tiletune.engine.kernels.arrays import AdamWStep, Factor, Sequences
from tiletune.engine.kernels.bfloat16 import BFLOAT16, rounded, to_bfloat16, to_float32
from tiletune.engine.kernels.native import NativeOps, choose_kernel, kernel_names
from tiletune.engine.kernels.quantized import quantize
from tiletune.engine.kernels.reference import Ops

ATTENDS_IN_BFLOAT16 = {"avx512_bf16", "neon_bf16"}
twin = Ops()
plain_forms = st.sampled_from(["float32", "bfloat16"])
several = sides.filter(lambda side: side > 1)  # one column counts as a stored row, and does not go to the dot kernel


def left(ops, a):
    """The values that a kernel multiplies, for a left factor."""
    return int16.rounded(rounded(a)) if ops.kernel in int16.KERNELS else rounded(a)


def right(ops, b):
    return left(ops, b.T).T


def product(ops, a, b):
    out = ops.empty((len(a), b.shape[1]))
    ops.matmul(a, Factor(b), out)
    return out


def assert_close(ours, expected, scale=1.0):
    """Within float32's error on terms of that scale, and half a unit of bfloat16 where that is the result."""
    np.testing.assert_allclose(
        to_float32(ours), expected, rtol=2**-8 if ours.dtype == BFLOAT16 else 1e-5, atol=1e-5 * scale
    )


@given(sides, sides, sides, forms, forms, st.booleans(), seeds)
def test_matmul(ops, m, k, n, a_form, b_form, with_extras, seed):
    a, b, low, up, bias, add = normal(seed, (m, k), (k, n), (m, 5), (5, n), (n,), (m, n))
    ours, expected = ops.empty((m, n)), twin.empty((m, n))
    extras = {"bias": bias, "add": add} if with_extras else {}
    ops.matmul(in_form(a, a_form), Factor(in_form(b, b_form)), ours, plus=(low, up) if extras else None, **extras)
    plus = (left(ops, low), right(ops, up)) if extras else None
    twin.matmul(left(ops, a), Factor(right(ops, b)), expected, plus=plus, **extras)
    assert_close(ours, expected, k**0.5)


@given(sides, st.sampled_from([32, 96, 288]), sides, st.sampled_from(["q8_0", "q4_0"]), st.booleans(), seeds)
def test_a_quantised_weight_gives_the_bits_of_its_values(ops, m, width, rows, kind, transposed, seed):
    (values,) = normal(seed, (rows, width))
    values[::3] *= 1e-4  # the scales of these rows are subnormal in float16
    weight = Factor(quantize(values, kind), transposed=transposed)
    (a,) = normal(seed, (m, weight.shape[0]))
    ours, decoded = ops.empty((m, weight.shape[1])), ops.empty((m, weight.shape[1]))
    ops.matmul(a, weight, ours)
    np.testing.assert_array_equal(ours, product(ops, a, weight.view))
    if transposed:
        ops.matmul(a, weight, decoded, decoding=True)
        assert_close(decoded, rounded(a) @ rounded(weight), width**0.5)


@pytest.mark.parametrize("sizes", [(1e-25, 1), (1e-16, 1e-16), (1e-9, 1), (1, 1), (1e25, 1), (1e-25, 1e25)])
@pytest.mark.parametrize("outlier", [1, 1e3])
def test_a_product_is_close_to_the_exact_one_at_any_size_and_with_outliers(ops, sizes, outlier):
    a, b = normal(0, (20, 600), (600, 30))
    a[:, 7] *= outlier
    a, b = (rounded(x * np.float32(size)).astype(np.float64) for x, size in zip((a, b), sizes, strict=True))
    error = product(ops, np.float32(a), np.float32(b)) - a @ b
    lengths = np.outer(np.linalg.norm(a, axis=1), np.linalg.norm(b, axis=0))
    assert np.abs(error / lengths).max() < 2**-13  # rounding one operand to bfloat16 costs up to 2^-9


@pytest.mark.parametrize("value", [1, 1.3984375, 1.40625, 1.421875, 1.9921875, -1.9921875])
@pytest.mark.parametrize("k", [1, 2, 128, 256, 1024])
def test_no_sum_overflows_where_all_products_have_one_sign(ops, k, value):
    """Of 256 equal integers, 1.3984375 gives the largest. At its scale, 1.421875 would be the first to overflow."""
    a = np.full((5, k), value, np.float32)
    np.testing.assert_allclose(product(ops, a, a.T), k * value**2, rtol=k * 2**-24)  # float32 rounds each sum


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_zeros_stay_zero_and_what_is_not_finite_spoils_only_its_own_row_or_column(ops, value):
    a, b = normal(0, (9, 300), (300, 30))
    a[2], b[:, 4] = 0, 0
    clean = product(ops, a, b)
    assert not clean[2].any()
    assert not clean[:, 4].any()
    a[5, 270], b[3, 11] = value, value
    spoilt, untouched = product(ops, a, b), np.outer(np.arange(9) != 5, np.arange(30) != 11)
    np.testing.assert_array_equal(np.isfinite(spoilt), untouched)
    np.testing.assert_array_equal(spoilt[untouched], clean[untouched])


@pytest.mark.parametrize("scale", [np.nan, np.inf])
@pytest.mark.parametrize("decoding", [False, True])
def test_a_block_whose_scale_is_not_finite_spoils_only_its_own_column(ops, scale, decoding):
    a, values = normal(0, (3, 64), (30, 64))
    weight, out = quantize(values, "q8_0"), ops.empty((3, 30))
    weight.blocks.view(np.float16)[11, 0] = scale
    ops.matmul(a, Factor(weight).T, out, decoding=decoding)
    np.testing.assert_array_equal(np.isfinite(out), [np.arange(30) != 11] * 3)


@given(
    st.integers(1, 11), st.sampled_from([32, 96, 576]), several, *[plain_forms] * 2, st.sampled_from([0, 3, 20]), seeds
)
def test_the_decoding_matmul(ops, m, k, n, a_form, b_form, rank, seed):
    a, b, bias, add, low, up = normal(seed, (m, k), (k, n), (n,), (m, n), (m, rank), (n, rank))
    ours, expected = ops.empty((m, n)), rounded(a) @ rounded(b) + bias + add
    weight, plus = Factor(in_form(b, f"{b_form}.T")), (low, up.T) if rank else None
    ops.matmul(in_form(a, a_form), weight, ours, plus=plus, bias=bias, add=add, decoding=True)
    assert_close(ours, expected + (rounded(low) @ rounded(up).T if rank else 0), k**0.5)


@pytest.mark.parametrize("decoding", [False, True])
def test_a_row_has_the_same_bits_alone_and_among_others(ops, decoding):
    a, b, low, up = normal(0, (7, 576), (576, 70), (7, 8), (70, 8))
    weight, together, alone = Factor(in_form(b, "bfloat16.T")), ops.empty((7, 70)), ops.empty((7, 70))
    ops.matmul(a, weight, together, plus=(low, up.T), decoding=decoding)
    for row in (slice(at, at + 1) for at in range(7)):
        ops.matmul(a[row], weight, alone[row], plus=(low[row], up.T), decoding=decoding)
    np.testing.assert_array_equal(alone, together)


@given(sides, sides, st.booleans(), st.booleans(), st.booleans(), seeds)
def test_weights_are_centred_and_dithered_to_the_bit(ops, rows, columns, centred, dither, transposed, seed):
    values, centre = normal(seed, (rows, columns), (columns,))
    weight = Factor(values, centre if centred else None, dither, transposed)
    out = ops.empty(weight.shape)
    ops.matmul(np.eye(len(out), dtype=np.float32), weight, out)
    np.testing.assert_array_equal(out, right(ops, rounded(weight)))


@given(sides, sides, forms, seeds)
def test_upper_gram(ops, m, k, form, seed):
    (x,) = normal(seed, (m, k))
    assert_close(ops.upper_gram(in_form(x, form)), twin.upper_gram(left(ops, x)), k**0.5)


@given(sides, sides, sides, forms, st.booleans(), seeds)
def test_adamw(ops, m, k, n, form, fused, seed):
    a, b, weight, mean, root = normal(seed, (m, k), (k, n), (m, n), (m, n), (m, n))
    ours, expected = (
        AdamWStep(weight.copy(), mean.copy(), root**2 + 1, 0.5, 0.9, 0.999, 0.99, 0.1, 1e-8) for _ in "ab"
    )
    if fused:
        ops.matmul_adamw(ours, in_form(a, form), in_form(b, form))
    else:
        ops.adamw(ours, left(ops, a) @ right(ops, b))
    twin.matmul_adamw(expected, left(ops, a), right(ops, b))
    for x, y in zip(ours[:3], expected[:3], strict=True):
        np.testing.assert_allclose(x, y, rtol=2e-5, atol=1e-5 * k**0.5)


@given(sides, sides.filter(lambda width: width > 3), st.booleans(), seeds)
def test_norm(ops, m, width, centred, seed):
    x, dy, add, weight, bias = normal(seed, (m, width), (m, width), (m, width), (width,), (width,))
    arguments = x, weight, bias if centred else None, 1e-5, centred
    assert_close(ops.norm(*arguments), twin.norm(*arguments))
    arguments = dy, x, weight, 1e-5, centred, add if centred else None
    for ours, expected in zip(ops.norm_backward(*arguments), twin.norm_backward(*arguments), strict=True):
        assert_close(ours, expected, m**0.5 + 2)


@given(sides, sides, st.sampled_from([1, 60]), seeds)
def test_activations_and_sums(ops, m, width, spread, seed):
    x, up, dy = normal(seed, *[(m, width)] * 3)
    x *= spread
    for form in ("gelu", "erf_gelu"):
        assert_close(ops.gelu(x, form), twin.gelu(x, form))
        assert_close(ops.gelu_backward(dy, x, form), twin.gelu_backward(dy, x, form))
    for gated in ((x, up, "silu"), (x, up, "gelu"), (x, up, "erf_gelu")):
        assert_close(ops.glu(*gated), twin.glu(*gated))
        for ours, expected in zip(ops.glu_backward(dy, *gated), twin.glu_backward(dy, *gated), strict=True):
            assert_close(ours, expected)
    assert_close(ops.column_sums(to_bfloat16(dy)), twin.column_sums(rounded(dy)), m**0.5)
    assert ops.inner_product(up, up + dy) == pytest.approx(twin.inner_product(up, up + dy), rel=1e-5, abs=1e-5)


def test_the_exact_gelu_follows_erf(ops):
    """The tanh form is up to 5e-4 away."""
    x = np.float32([[*np.linspace(-9, 9, 3601), -1e30, -1e4, -1e-20, 1e-20, 1e4, 1e30]])
    wide = x.astype(np.float64)
    gate = (1 + np.vectorize(math.erf)(wide / 2**0.5)) / 2
    slope = gate + wide * np.exp(-wide * wide / 2) / math.sqrt(2 * math.pi)
    for each in (ops, twin):
        with np.errstate(over="ignore"):
            assert_close(each.gelu(x, "erf_gelu"), wide * gate, 0.1)
            assert_close(each.gelu_backward(np.ones_like(x), x, "erf_gelu"), slope, 0.1)


@given(sides, st.integers(1, 4), st.integers(1, 40), seeds)
def test_rope(ops, m, heads, half, seed):
    x, angles = normal(seed, (m, 2 * heads * half), (m, half))
    assert_close(ops.rope(x, np.cos(angles), np.sin(angles)), twin.rope(x, np.cos(angles), np.sin(angles)))


def assert_attends_in_bfloat16(ops, dy, q, k, v, sequences, size, window):
    """The twin gets rounded inputs. The kernel also rounds the weights and their gradients, each by at most 2^-8."""
    ours = ops.attention(q, k, v, sequences, size, window), ops.attention_backward(dy, q, k, v, sequences, size, window)
    scale = 1 / np.sqrt(np.float32(size))
    dy, q, k, v = rounded(dy), rounded(q * scale) / scale, rounded(k), rounded(v)
    expected = twin.attention(q, k, v, sequences, size, window)
    bound = 2**-8 * (abs(expected) + twin.attention(q, k, abs(v), sequences, size, window)) + 1e-5
    np.testing.assert_array_less(abs(to_float32(ours[0]) - expected), bound)
    expected = twin.attention_backward(dy, q, k, v, sequences, size, window)
    np.testing.assert_allclose(to_float32(ours[1]), expected, rtol=2**-8, atol=2**-8 * max(3, abs(expected).max()))


@given(
    st.lists(st.integers(1, 130), min_size=1, max_size=3),
    st.integers(1, 2),
    st.integers(1, 3),
    st.integers(1, 70) | st.sampled_from([64, 128]),  # the usual head sizes, for which decoding has code of its own
    st.booleans(),
    st.none() | st.integers(1, 140),
    seeds,
)
def test_attention(ops, lengths, kv_heads, group, size, shares_keys, window, seed):
    m, random = sum(lengths), np.random.default_rng(seed)
    keys = [random.permutation(m)[: random.integers(length, m + 1)] for length in lengths]
    sequences = Sequences.of(lengths, keys if shares_keys else None)
    q, dy, k, v = normal(seed, *[(m, kv_heads * group * size)] * 2, *[(m, kv_heads * size)] * 2)
    arguments = q, k, v, sequences, size, window
    if ops.kernel in ATTENDS_IN_BFLOAT16:
        assert_attends_in_bfloat16(ops, dy, *arguments)
    else:
        assert_close(ops.attention(*arguments), twin.attention(*arguments))
        assert_close(ops.attention_backward(dy, *arguments), twin.attention_backward(dy, *arguments), 3)
    arguments = q[: len(keys)], k, v, Sequences.of([1] * len(keys), keys, decoding=True), size, window
    assert_close(ops.attention(*arguments), twin.attention(*arguments))


@given(
    st.lists(st.integers(1, 130), min_size=1, max_size=3),
    st.integers(1, 3),
    st.integers(4, 70) | st.sampled_from([32, 64]),  # in smaller heads, bfloat16's error can outgrow a sum that cancels
    st.none() | st.integers(1, 140),
    seeds,
)
def test_attention_that_looks_ahead(ops, lengths, heads, size, window, seed):
    q, dy, k, v = normal(seed, *[(sum(lengths), heads * size)] * 4)
    arguments = q, k, v, Sequences.of(lengths)._replace(looks_ahead=True), size, window
    if ops.kernel in ATTENDS_IN_BFLOAT16:
        assert_attends_in_bfloat16(ops, dy, *arguments)
    else:
        assert_close(ops.attention(*arguments), twin.attention(*arguments))
        assert_close(ops.attention_backward(dy, *arguments), twin.attention_backward(dy, *arguments), 3)


@pytest.mark.parametrize("window", [None, 1, 2, 9, 65])
@pytest.mark.parametrize("length", [1, 7, 33, 131])
def test_a_query_that_looks_ahead_sees_as_far_on_each_side_and_no_padding(ops, length, window):
    """With equal scores and one-hot values, a query's result shows which keys it saw."""
    zeros, sequences = np.zeros((length, length), np.float32), Sequences.of([length])._replace(looks_ahead=True)
    seen = abs(np.subtract.outer(np.arange(length), np.arange(length))) < (window or length)
    for each in (ops, twin):
        weights = each.attention(zeros, zeros, np.eye(length, dtype=np.float32), sequences, length, window)
        assert_close(weights, seen / seen.sum(axis=1, keepdims=True))


def test_the_lane_after_an_odd_last_query_adds_nothing_to_the_gradients(ops):
    sequences = Sequences.of([7, 1], [np.arange(8), np.arange(1)])  # with a window of 1, an eighth query sees no key
    assert np.isfinite(to_float32(ops.attention_backward(*normal(0, *[(8, 12)] * 4), sequences, 12, 1))).all()


@pytest.mark.parametrize("window", [None, 1, 21, 64])
def test_a_query_has_the_same_bits_wherever_its_sequence_is_cut(ops, window):
    q, k, v = normal(0, *[(100, 2400)] * 3)  # many heads, since rounding the result hides most differences
    whole = ops.attention(q, k, v, Sequences.of([100]), 12, window)
    for cut in (7, 45, 64, 99):
        rest = ops.attention(q[cut:], k, v, Sequences.of([100 - cut], [np.arange(100)]), 12, window)
        np.testing.assert_array_equal(rest, whole[cut:])


@given(st.integers(1, 9), sides, seeds)
def test_cross_entropy(ops, m, vocabulary, seed):
    logits = 20 * normal(seed, (m, vocabulary))[0] - 100
    targets = np.random.default_rng(seed).integers(0, vocabulary, m, np.int32)
    ours, expected = ops.empty(logits.shape, for_matmul=True), twin.empty(logits.shape)
    assert_close(
        ops.cross_entropy(logits.copy(), targets, ours, 0.5), twin.cross_entropy(logits, targets, expected, 0.5)
    )
    assert_close(ours, expected, 0.1)


@pytest.mark.parametrize("kernel", kernel_names())
@pytest.mark.parametrize("form", ["float32", "bfloat16"])
def test_any_thread_count_gives_the_same_bits(kernel, form):
    a, b, weight, mean = normal(0, (301, 700), (700, 333), (301, 333), (301, 333))
    a = in_form(a, form)

    def bits(threads):
        ops = NativeOps(kernel, threads)
        step = AdamWStep(weight.copy(), mean.copy(), np.ones_like(mean), 0.5, 0.9, 0.999, 0.99, 0.1, 1e-8)
        ops.matmul_adamw(step, a, b)
        inner = np.float64(ops.inner_product(b, b[::-1].copy()))
        return tuple(x.tobytes() for x in (product(ops, a, b), ops.upper_gram(a), inner, *step[:3]))

    assert len({bits(threads) for threads in (1, 2, 5, 16)}) == 1


@pytest.mark.parametrize("kernel", kernel_names())
@pytest.mark.parametrize("keys", [None, [np.arange(40), np.r_[:20, 40:70]]], ids=["own keys", "shared keys"])
def test_any_thread_count_gives_the_same_gradients_of_attention(kernel, keys):
    q, dy, k, v = normal(0, *[(70, 120)] * 2, *[(70, 40)] * 2)
    arguments = dy, q, k, v, Sequences.of([40, 30], keys), 20
    assert len({NativeOps(kernel, threads).attention_backward(*arguments).tobytes() for threads in (1, 2, 5)}) == 1


def test_shapes_that_do_not_agree_never_reach_a_kernel(ops):
    x = np.ones((4, 6), np.float32)
    for call in (
        lambda: ops.matmul(x, Factor(x), ops.empty((4, 6))),
        lambda: ops.matmul(x.astype(np.float64), Factor(x).T, ops.empty((4, 4))),
        lambda: ops.cross_entropy(x, np.array([0, 1, 2, 6], np.int32), None, 1),
        lambda: ops.attention(x, x, x, Sequences(np.array([0, 9, 4], np.int32)), 3),
        lambda: ops.attention(x, x, x, Sequences.of([4], [np.array([0, 1, 2, 4])]), 3),
        lambda: ops.attention(x, x, x, Sequences.of([4], [np.array([0, 1, 2])]), 3),
        lambda: ops.attention(x, x, x, Sequences.of([4], decoding=True), 3),
        lambda: ops.attention(x, x, x, Sequences.of([4]), 3, -1),
        lambda: ops.attention(x, x, x, Sequences.of([4], [np.arange(4)])._replace(looks_ahead=True), 3),
        lambda: ops.norm(x, x[0, :5], None, 1e-5, True),
        lambda: ops.gelu(x[:, ::2]),
        lambda: ops.gelu(x.astype(np.float16)),
        lambda: ops.gelu(x.astype(">f4")),
        lambda: ops.matmul(x, Factor(x).T, np.broadcast_to(x[0, :4], (4, 4))),
        lambda: ops.inner_product(x, x[1:]),
    ):
        with pytest.raises(ValueError, match=r"expected|do not agree"):
            call()


def test_an_unknown_kernel_is_refused_with_the_choices():
    with pytest.raises(SettingError, match="portable"):
        choose_kernel("amx")


def test_rounding_ties_to_even_and_dither_is_right_on_average():
    assert rounded(np.float32([[1 + 2**-8, 1 + 3 * 2**-8]])).tolist() == [[1, 1 + 2**-6]]
    nudged = np.full((300, 300), 1 + 2**-12, np.float32)
    assert rounded(nudged).mean() == 1
    assert rounded(Factor(nudged, dither=True)).mean(dtype=np.float64) - 1 == pytest.approx(2**-12, rel=0.02)
