"""Factors and shapes for the tests of the kernels."""

import numpy as np
from hypothesis import strategies as st

from tiletune.engine.kernels.bfloat16 import to_bfloat16

sides = st.one_of(st.integers(1, 70), st.sampled_from([128, 255, 257, 530, 800]))
seeds = st.integers(0, 2**32 - 1)
forms = st.sampled_from(["float32", "float32.T", "bfloat16", "bfloat16.T"])


def normal(seed, *shapes):
    random = np.random.default_rng(seed)
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def in_form(x, form):
    x = to_bfloat16(x) if form.startswith("bfloat16") else x
    return np.asfortranarray(x) if form.endswith(".T") else x
