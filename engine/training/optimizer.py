"""AdamW, with clipping by the norm of the whole gradient."""

import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tiletune.engine.backends.protocol import Arithmetic, Backend
from tiletune.engine.kernels.arrays import AdamWStep, Array
from tiletune.engine.models.gradients import Parameter, gradient_norm

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
_LEAST_NARROW_VALUES = 1 << 16  # the moments of a smaller tensor, such as an adapter's, cost neither time nor memory


def has_narrow_moments(arithmetic: Arithmetic, values: int) -> bool:
    """Tells whether the moments of a tensor with so many values are held in bfloat16."""
    return arithmetic != "bfloat16" and values >= _LEAST_NARROW_VALUES


class AdamW:
    def __init__(
        self, parameters: Mapping[str, Parameter], backend: Backend, weight_decay: float, max_grad_norm: float | None
    ) -> None:
        self.parameters = parameters
        self.moments: dict[str, Array] = {
            f"{name}.{kind}": backend.ops.empty(x.shape, for_matmul=has_narrow_moments(backend.arithmetic, x.size))
            for name, x in ((name, parameter.values) for name, parameter in parameters.items())
            for kind in ("mean", "variance")
        }
        with ThreadPoolExecutor(backend.threads) as pool:  # a gigabyte of fresh pages takes seconds
            list(pool.map(lambda moment: moment.view(np.uint8).fill(0), self.moments.values()))
        self._weight_decay = weight_decay
        self._max_grad_norm = max_grad_norm

    def update(self, step: int, learning_rate: float) -> None:
        """Updates every tensor by its gradient, and clears the gradients. Steps count from 1."""
        scale = 1.0
        if self._max_grad_norm is not None:
            scale = min(self._max_grad_norm / (gradient_norm(self.parameters.values()) + 1e-6), 1.0)
        variance_correction = math.sqrt(1 - BETA2**step)
        step_size, epsilon = learning_rate * variance_correction / (1 - BETA1**step), EPSILON * variance_correction
        for name, parameter in self.parameters.items():
            keep = 1 - learning_rate * self._weight_decay if parameter.values.ndim > 1 else 1.0
            tensors = parameter.values, self.moments[f"{name}.mean"], self.moments[f"{name}.variance"]
            parameter.apply(AdamWStep(*tensors, scale, BETA1, BETA2, keep, step_size, epsilon, step))
