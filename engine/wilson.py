"""Bounds a share by Wilson's interval, which holds for few rows, and for shares near 0 or 1."""

from typing import Any

import numpy as np


def wilson_bounds(right: Any, rows: Any, z: float) -> tuple[Any, Any]:
    """Returns the lower and the upper bound at `z` standard errors. The counts may be numbers or arrays."""
    centre = (right + z * z / 2) / (rows + z * z)
    radius = z * np.sqrt(right * (rows - right) / rows + z * z / 4) / (rows + z * z)
    return centre - radius, centre + radius
