"""erf of a whole array, which numpy lacks, to within a few ulps of float64."""

import functools
import math
from typing import Any

import numpy as np

_END = 6  # from here on, erf rounds to 1
_NODES_PER_UNIT = 2048  # so close that the first term left out is below a rounding


def plain_erf(x: Any) -> np.ndarray:
    """erf at the nearest node, plus the integral of its slope from there, by the midpoint rule."""
    x = np.asarray(x, np.float64)
    size = np.abs(x).clip(0, _END)
    node = np.rint(size * _NODES_PER_UNIT)
    width = size - node / _NODES_PER_UNIT
    square = (size - width / 2) ** 2
    with np.errstate(invalid="ignore", under="ignore"):  # NaN takes any node, and stays NaN
        curvature = (square - 0.5) * width**2 / 6
        integral = np.exp(-square) * (1 + curvature) * (2 / math.sqrt(math.pi)) * width
        at_node = _at_nodes().take(node.astype(np.intp), mode="clip")
    return np.asarray(np.copysign(at_node + integral, x))


@functools.cache
def _at_nodes() -> np.ndarray:
    return np.array([math.erf(n / _NODES_PER_UNIT) for n in range(_END * _NODES_PER_UNIT + 1)])
