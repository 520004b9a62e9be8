"""The tile-accurate array is the oracle for the fast kernels and for the ledger."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import int16
from tiletune.engine.backends.weight import Weight
from tiletune.engine.kernels import int8
from tiletune.engine.kernels.bfloat16 import rounded
from tiletune.engine.kernels.native import kernel_names
from tiletune.engine.kernels.reference import Ops
from tiletune.engine.npu.arithmetic import to_bfp16, xdna1_multiply_add
from tiletune.engine.npu.array import TileArray
from tiletune.engine.npu.devices import DEVICES
from tiletune.engine.npu.exact import ExactNpuBackend
from tiletune.engine.npu.ledger import Ledger, fixed_design
from tiletune.engine.npu.options import NpuOptions
from tiletune.engine.npu.plan import Design
from tiletune.engine.npu.recorder import Call, Recorder
from tiletune.engine.npu.tiles import HardwareLimitError
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.spec import Host

shapes = st.tuples(st.integers(1, 150), st.integers(1, 70), st.integers(1, 150))
options = st.builds(
    NpuOptions,
    device=st.sampled_from(["xdna1", "xdna2"]),
    tile=st.sampled_from([(16, 8, 16), (32, 24, 8), (64, 64, 32)]),
    c_buffers=st.sampled_from([1, 2]),
    exact=st.just(True),
)


def factors(shape):
    random = np.random.default_rng(shape)
    return random.standard_normal(shape[:2], np.float32), random.standard_normal(shape[1:], np.float32)


@settings(max_examples=25)
@given(shapes, options)
def test_the_fast_path_agrees_with_the_array(shape, npu):
    a, b = map(rounded, factors(shape))
    exact = TileArray(fixed_design(npu)).matmul(a, b)
    bound = (shape[1] + 8) * 2.0**-23 * (np.abs(a) @ np.abs(b))
    if npu.device == "xdna2":  # each factor is off by up to 2⁻⁷ of the largest of its eight
        bound += 2.0**-7 * (np.abs(a).max() * np.abs(b).sum(0) + 1.01 * np.abs(b).max() * np.abs(a).sum(1)[:, None])
    # The integer kernels move each factor by up to 2⁻¹⁵ of its row's or column's norm.
    row_norms, column_norms = np.linalg.norm(a, axis=1), np.linalg.norm(b, axis=0)
    integers = 2.0**-15 * (np.outer(row_norms, np.abs(b).sum(0)) + np.outer(np.abs(a).sum(1), column_norms))
    for kernel in kernel_names():
        fast = choose_backend(Host(kernel=kernel)).matmul(a, Weight.plain(b), "forward")
        assert (np.abs(fast - exact) <= bound + integers * (kernel in int16.KERNELS)).all()


def assert_ledger_equals_array(calls, npu):
    array, ledger = TileArray(fixed_design(npu)), Ledger(npu)
    for shape in calls:
        a, b = factors(shape)
        np.testing.assert_allclose(array.matmul(a, b), a @ b, atol=0.1 * shape[1] ** 0.5 + 0.1)
    ledger.add_step([Call(*shape, "forward", False, 0.1) for shape in calls], 1.0, 1.0, 1.0)
    report = ledger.report()
    assert report.counts.traffic.model_dump() | {"reconfigurations": report.counts.reconfigurations} == array.counted
    assert report.array.l1.used_bytes == array.cores[0, 0].memory.used_bytes
    assert report.array.l2.used_bytes == array.memory_tiles[0].memory.used_bytes
    return report


@settings(max_examples=12)
@given(st.lists(shapes, min_size=1, max_size=2), options)
def test_the_ledger_equals_what_the_array_counted(calls, npu):
    assert_ledger_equals_array([*calls, calls[-1], calls[0]], npu)


def test_a_shape_too_wide_for_the_dma_is_split(monkeypatch):
    npu = NpuOptions(tile=(256, 8, 16), exact=True)
    assert assert_ledger_equals_array([(3, 8, 2100)], npu).counts.traffic.dispatches == 3
    monkeypatch.setattr(Design, "widest", 4096)
    with pytest.raises(HardwareLimitError, match="20 bits"):
        TileArray(fixed_design(npu)).matmul(*factors((3, 8, 2101)))


@pytest.mark.parametrize(
    ("device", "tile", "shape", "int8_tile"),
    [
        ("xdna1", (8, 64, 16), (40, 520, 70), (8, 128, 16)),  # several blocks along each axis
        ("xdna2", (16, 24, 8), (5, 300, 70), (16, 32, 8)),  # k does not divide a block
        ("xdna1", (4, 600, 4), (17, 257, 3), (4, 256, 4)),  # k is more than a block, and n less than an instruction
        ("xdna1", (256, 32, 12), (3, 260, 1010), (256, 64, 12)),  # too wide for one dispatch
    ],
)
def test_int8_products_are_the_reference_to_the_bit_and_counted_as_planned(device, tile, shape, int8_tile):
    npu, (a, b) = NpuOptions(device=device, tile=tile, exact=True), factors(shape)
    a[0, -1] = np.inf
    array, ledger = TileArray(fixed_design(npu)), Ledger(npu)
    np.testing.assert_array_equal(array.matmul(a, b, "int8"), int8.product(rounded(a), rounded(b)))
    ledger.add_step([Call(*shape, "input_gradient", False, 0.1, int8=True)], 1.0, 1.0, 1.0)
    report = ledger.report()
    assert report.counts.traffic.model_dump() | {"reconfigurations": report.counts.reconfigurations} == array.counted
    assert report.int8.tile == int8_tile
    assert report.int8.l1.used_bytes == array.cores[0, 0].memory.used_bytes <= report.array.l1.used_bytes
    assert report.int8.l2.used_bytes == array.memory_tiles[0].memory.used_bytes <= report.array.l2.used_bytes


def test_the_exact_backend_mixes_types_as_the_ledger_counts_them():
    class Int8Backward(ExactNpuBackend):
        def is_int8(self, rows, b, role):
            return role != "forward"

    updates, ops, npu = [], Ops(), NpuOptions(tile=(4, 128, 8), exact=True)
    ops.adamw = lambda step, gradient: updates.append(gradient)
    exact, ledger = Int8Backward(ops, 1, npu), Ledger(npu)
    (a, b), backend = map(rounded, factors((9, 256, 7))), Recorder(exact)
    with backend.recording() as calls:
        forward = backend.matmul(a, Weight.plain(b), "forward")
        backend.update(None, a, b)
        backend.update(None, -a, b)
        both = backend.matmul(a, Weight.plain(b), "input_gradient", plus=(a, b))
    np.testing.assert_allclose(forward, a @ b, atol=1e-3)
    np.testing.assert_array_equal(updates, [int8.product(a, b), int8.product(-a, b)])
    np.testing.assert_array_equal(both, int8.product(a, b) + forward)
    ledger.add_step(calls, 1.0, 1.0, 1.0)
    counts = ledger.report().counts
    assert counts.reconfigurations == 3  # the padded shape is always the same
    assert counts.traffic.model_dump() | {"reconfigurations": 3} == exact.array.counted


def test_buffers_must_fit_in_l1():
    with pytest.raises(HardwareLimitError):
        TileArray(Design(DEVICES["xdna1"], (64, 64, 64), 2))


def test_xdna1_rounds_each_term_before_adding():
    ones = np.ones((8, 1), np.float32)
    # Each term is 3/4 of the sum's last place, and rounds up. Exactly, they would add 6.
    assert xdna1_multiply_add(np.float32([[2**23]]), np.full((1, 8), 0.75, np.float32), ones) == 2**23 + 8
    # Ordered float32 would keep the small term, once the large ones had cancelled.
    assert xdna1_multiply_add(np.float32([[0]]), np.float32([[2**24, -(2**24), 0.5, 0, 0, 0, 0, 0]]), ones) == 0


def test_bfp16_shares_the_largest_exponent():
    block = np.float32([[4, 1.03125, 0.03125, 0.09375, -7.96875, 7.96875, 0, 2]])
    assert to_bfp16(block, axis=1).tolist() == [[4, 1, 0, 0.125, -8, 7.9375, 0, 2]]
