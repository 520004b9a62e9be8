import numpy as np
import pytest

from tiletune.engine.kernels.bfloat16 import BFLOAT16
from tiletune.engine.kernels.native import NativeOps, kernel_names


class UnpooledOps(NativeOps):
    """Each result is an allocation of its own, so that a sanitizer sees a write past its end."""

    def empty(self, shape, *, for_matmul=False):
        return np.full(shape, np.nan, BFLOAT16 if for_matmul else np.float32)


@pytest.fixture(scope="module", params=kernel_names())
def ops(request):
    return UnpooledOps(request.param, 3)
