import numpy as np

from tiletune.engine.kernels.arena import Arena


def test_memory_is_reused_only_once_every_view_is_gone():
    arena = Arena()
    first = arena.empty((10_000,))
    address, view = first.ctypes.data, first[10:].reshape(10, -1).T
    del first
    assert not np.shares_memory(arena.empty((10_000,)), view)
    del view
    assert arena.empty((20_000,)).ctypes.data == address


def test_live_arrays_never_overlap_and_freed_gaps_join():
    arena, random, live = Arena(), np.random.default_rng(0), {}
    start = arena.empty((10_000,)).ctypes.data
    for number in range(2000):
        live[random.integers(30)] = array = arena.empty((int(random.integers(1, 20_000)),))
        array.fill(number)
    assert all(array.min() == array.max() for array in live.values())
    del live, array
    assert arena.empty((1_000_000,)).ctypes.data == start
