"""How much an expectation says about one output."""

from typing import NamedTuple

import numpy as np

from ..dtypes import ALL_FLOATS, limits
from .agreement import Expected

# As shares of the size. By the golden ratio, so that no row length lines up with the sample.
_SAMPLE = np.arange(2048) * 0.6180339887498949 % 1
_NEAR_ZERO = 2.0**-10  # a tolerance that says something even of an answer of 0


class Sharpness(NamedTuple):
    judged: bool  # some element has a tolerance
    telling: bool  # and one that a wrong answer would be likely to exceed
    has_answer: bool  # some element is finite and not 0
    # For the median of such elements, were it alone wrong:
    zeros_caught: bool
    one_percent_caught: bool
    relative: float = np.inf  # its tolerance, as a share of its value

    @property
    def vacuous(self) -> bool:
        """Whether 0 would pass for most of the answer."""
        return self.has_answer and not self.zeros_caught


def sharpness_of(expected: Expected) -> Sharpness:
    sampled = _measured(expected, *_sample(expected))
    if expected.value.size <= _SAMPLE.size or (sampled.telling and sampled.has_answer):
        return sampled
    return _measured(expected, expected.value.reshape(-1), expected.tolerance.reshape(-1))


def sample_positions(size: int) -> np.ndarray | slice:
    return (_SAMPLE * size).astype(int) if size > _SAMPLE.size else slice(None)


def _sample(expected: Expected) -> tuple[np.ndarray, np.ndarray]:
    """Values and their tolerances. Of a small output, all of them."""
    kept = sample_positions(expected.value.size)
    return expected.value.reshape(-1)[kept], expected.tolerance.reshape(-1)[kept]


def relative_tolerance(expected: Expected) -> float:
    """The smallest error, as a share of the value, that a tenth of the answer would show."""
    value, tolerance = _sample(expected)
    size = np.abs(value.astype(np.float64))
    if not (answers := has_answer(expected, size)).any():
        return 0.0
    return float(np.quantile(tolerance[answers] / size[answers], 0.1, method="lower"))


def _measured(expected: Expected, value: np.ndarray, tolerance: np.ndarray) -> Sharpness:
    size, judged = np.abs(value.astype(np.float64)), np.isfinite(tolerance)
    answers = has_answer(expected, size)
    count = int(np.count_nonzero(answers))
    zeros, percent = (
        int(np.count_nonzero(answers & (size * part > tolerance))) for part in (1, 0.01)
    )
    telling = judged & ~((size <= tolerance) & (tolerance > _NEAR_ZERO))
    shares = tolerance[answers] / size[answers]
    median = float(np.partition(shares, count // 2)[count // 2]) if count else np.inf
    caught = 2 * zeros > count, 2 * percent > count
    return Sharpness(bool(judged.any()), bool(telling.any()), count > 0, *caught, median)


def has_answer(expected: Expected, size: np.ndarray) -> np.ndarray:
    """Where a value of this magnitude is finite in the output's type, and not stored as 0."""
    smallest = 1.0
    if expected.dtype in ALL_FLOATS:
        storage = limits(expected.dtype)
        flushes = storage.smallest_normal < 1e-30
        smallest = storage.smallest_normal if flushes else storage.smallest_subnormal
    return np.asarray((size <= expected.largest) & (size >= smallest))
