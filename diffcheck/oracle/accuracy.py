"""How far results are from their float64 values. Reproducers carry a copy of this file."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


def weighted_error(got: np.ndarray, value: np.ndarray, weights: np.ndarray) -> float:
    """A root mean square, over the elements that have a weight."""
    counted = weights > 0
    with np.errstate(all="ignore"):
        errors = (got[counted].astype(np.float64) - value[counted]) * weights[counted]
        return float(np.sqrt(np.mean(errors**2))) if errors.size else 0.0


class ErrorLimit(NamedTuple):
    """For one output of several calls. `errors` are those of the old kernel."""

    name: str
    place: int
    values: tuple[np.ndarray, ...]
    weights: tuple[np.ndarray, ...]
    errors: tuple[float, ...]
    most: float  # times those

    def ratio(self, calls: Sequence[Sequence[np.ndarray]]) -> float:
        """The median, which one lucky or unlucky rounding does not move."""
        each = zip(calls, self.values, self.weights, self.errors, strict=True)
        return float(np.median([weighted_error(x[self.place], v, w) / e for x, v, w, e in each]))

    def problem(self, calls: Sequence[Sequence[np.ndarray]]) -> str | None:
        if (ratio := self.ratio(calls)) < self.most:
            return None
        return f"the error of {self.name} against float64 is {ratio:.3g} times the old kernel's"
