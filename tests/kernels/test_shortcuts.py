"""The kernels of the backward pass's shortcuts: 8-bit products, 16-bit moments, and gradients of some rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.operands import forms, in_form, normal, seeds, sides
from tests.runs import relative_error
from tiletune.engine.kernels import int8
from tiletune.engine.kernels.arrays import AdamWStep, Factor, Rows
from tiletune.engine.kernels.bfloat16 import BFLOAT16, largest_magnitude, rounded, to_bfloat16, to_float32
from tiletune.engine.kernels.native import NativeOps
from tiletune.engine.kernels.quantized import quantize
from tiletune.engine.kernels.reference import Ops

twin = Ops()
some = settings(max_examples=min(20, settings().max_examples))


def in_int8(ops, a, b, **extras):
    out = ops.empty((len(a), b.shape[1]))
    ops.matmul(a, b if isinstance(b, Factor) else Factor(b), out, int8=True, **extras)
    return out


def step_of(weight, mean, variance, dtype=np.float32, keep=0.99, number=7):
    return AdamWStep(
        weight.copy(), mean.astype(dtype), variance.astype(dtype), 0.5, 0.9, 0.999, keep, 0.1, 1e-8, number
    )


def bits(step):
    return [x.tobytes() for x in step[:3]]


@some
@given(sides, sides, sides, forms, forms, seeds)
def test_a_product_has_the_twins_bits_whether_or_not_it_was_packed_once(ops, m, k, n, a_form, b_form, seed):
    a, b = normal(seed, (m, k), (k, n))
    left, right = in_form(a, a_form), Factor(in_form(b, b_form))
    ours, expected = in_int8(ops, left, right), int8.product(rounded(a), rounded(b))
    np.testing.assert_array_equal(in_int8(ops, left, right, packed=ops.pack_once(right)), ours)
    if ops.kernel == "portable":  # with no fused multiply-add, a value on a tie may round the other way
        assert relative_error(ours, expected) < 2e-3
    else:
        np.testing.assert_array_equal(ours, expected)


@some
@given(sides, sides, forms, seeds)
def test_a_gram_matrix_has_the_bits_of_the_whole_product(ops, m, k, form, seed):
    x = in_form(*normal(seed, (m, k)), form)
    np.testing.assert_array_equal(ops.upper_gram(x, int8=True), np.triu(in_int8(ops, x, x.T)))


def test_a_quantised_weight_gives_the_bits_of_its_values_and_an_adapter_stays_wide(ops):
    a, values, low, up, add = normal(0, (20, 70), (70, 96), (20, 5), (5, 96), (20, 96))
    weight = Factor(quantize(values, "q4_0"))
    alone = in_int8(ops, a, weight)
    np.testing.assert_array_equal(alone, in_int8(ops, a, weight.view))
    with_extras = in_int8(ops, a, weight, plus=(low, up), add=add)
    np.testing.assert_allclose(with_extras - alone - add, rounded(low) @ rounded(up), atol=1e-3)


@pytest.mark.parametrize("size", [1e-20, 1, 1e20])
@pytest.mark.parametrize(("outlier", "offset", "limit"), [(1, 0, 0.011), (30, 0, 0.015), (1, 30, 0.01)])
def test_neither_an_outlier_nor_a_common_offset_costs_digits(ops, size, outlier, offset, limit):
    a, b = normal(0, (20, 512), (512, 30))
    a[:, 7] *= outlier
    a, b = rounded((a + offset) * np.float32(size)), rounded(b)
    assert relative_error(in_int8(ops, a, b) / np.float64(size), a @ b / np.float64(size)) < limit


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_zeros_stay_zero_and_what_is_not_finite_spoils_only_its_own_row_or_column(ops, value):
    a, b = normal(0, (9, 300), (300, 30))
    a[2] = 0
    assert not in_int8(ops, a, b)[2].any()
    a[5, 270], b[3, 11] = value, value
    np.testing.assert_array_equal(np.isfinite(in_int8(ops, a, b)), np.outer(np.arange(9) != 5, np.arange(30) != 11))


@some
@given(sides, sides, seeds)
def test_narrow_moments_are_rounded_as_the_twins_are(ops, m, n, seed):
    gradient, weight, mean, root = normal(seed, *[(m, n)] * 4)
    ours, expected = (step_of(weight, mean, root**2 + 1, BFLOAT16, number=seed) for _ in "ab")
    ops.adamw(ours, gradient)
    twin.adamw(expected, gradient)
    np.testing.assert_allclose(ours.weight, expected.weight, atol=1e-6)
    for x, y in zip(ours[1:3], expected[1:3], strict=True):  # float32's last bit decides a few
        np.testing.assert_allclose(to_float32(x), to_float32(y), rtol=2**-7, atol=1e-6)
        assert np.count_nonzero(x != y) <= 1 + x.size // 1000


def test_each_narrow_variance_decays_although_no_step_takes_half_a_digit_off(ops):
    ones = np.ones((3, 40), np.float32)
    step = step_of(ones, ones, ones, BFLOAT16)
    for number in range(1, 701):
        ops.adamw(step._replace(number=number), 0 * ones)
    np.testing.assert_allclose(to_float32(step.variance), 0.999**700, rtol=0.03)


@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16])
@pytest.mark.parametrize("keep", [1, 0.99])
def test_the_gradient_of_some_rows_gives_the_bits_of_the_dense_one(ops, dtype, keep):
    weight, mean, root, values, a, b = normal(0, *[(70, 50)] * 3, (3, 50), (70, 60), (60, 50))
    mean[10:40], root[20:50] = 0, 0  # only the rows from 20 to 40 are at rest
    rows = Rows(np.int32([2, 25, 69]), values)
    ours, dense, fused, apart = (step_of(weight, mean, root**2, dtype, keep) for _ in "abcd")
    ops.adamw(ours, rows)
    ops.adamw(dense, rows.add_to(np.zeros_like(weight)))
    assert bits(ours) == bits(dense)
    ops.matmul_adamw(fused, a, b, rows, int8=True)
    ops.adamw(apart, rows.add_to(in_int8(ops, a, b)))
    assert bits(fused) == bits(apart)


def test_any_thread_count_gives_the_same_bits(ops):
    a, b, weight, mean = normal(0, (150, 300), (300, 333), (150, 333), (150, 333))
    found = []
    for on in (NativeOps(ops.kernel, threads) for threads in (1, 2, 5)):
        on.matmul_adamw(step := step_of(weight, mean, mean**2, BFLOAT16), a, b, int8=True)
        found.append([*bits(step), in_int8(on, a, b, packed=on.pack_once(Factor(b))).tobytes()])
    assert found[0] == found[1] == found[2]


@some
@given(sides, sides, st.integers(1, 40), seeds)
def test_columns_are_measured_and_taken(ops, m, width, count, seed):
    x, scales = normal(seed, (m, width), (count,))
    columns = np.random.default_rng(seed).integers(0, width, count, np.int32)
    taken = ops.take_columns(to_bfloat16(x), columns, scales)
    np.testing.assert_array_equal(to_float32(taken), rounded(twin.take_columns(rounded(x), columns, scales)))
    np.testing.assert_allclose(ops.column_sums(x, squared=True), twin.column_sums(x, squared=True), rtol=1e-5)


def test_arrays_that_do_not_agree_never_reach_a_kernel(ops):
    x, wider = np.ones((4, 40), np.float32), np.ones((40, 70), np.float32)
    for call in (
        lambda: in_int8(ops, x, x.T, packed=ops.pack_once(Factor(wider))),
        lambda: ops.take_columns(to_bfloat16(x), np.int32([40]), x[0, :1]),
        lambda: ops.adamw(step_of(x, x, x)._replace(mean=to_bfloat16(x)), x),
        lambda: ops.adamw(step_of(x, x, x), Rows(np.int32([0, 1]), x[:1])),
    ):
        with pytest.raises(ValueError, match=r"expected|do not agree"):
            call()


@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16])
@pytest.mark.parametrize("values", [[0], [1, -3], [-1, 3], [-2, -1], [1, -np.inf], [-np.nan, 1], [np.nan, -1]])
def test_the_largest_magnitude(dtype, values):
    np.testing.assert_equal(largest_magnitude(np.array(values, dtype)), np.abs(values).max())
