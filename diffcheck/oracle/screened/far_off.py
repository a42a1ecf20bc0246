"""Tells at a glance that a result is nowhere near. It steers the work, and blames nothing."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from ...dtypes import FLOATS
from ..expectation import Expectation
from ..judge import malformed

FAR = 1 / 16  # of the output's largest value
_MANY = 1 / 64  # of its elements
_SAMPLE = 2**19  # elements of each output, which is more than an excerpt has


def is_far_off(
    expectation: Expectation, outputs: Sequence[np.ndarray], vanishing: Collection[str]
) -> bool:
    each = _errors(expectation, outputs, vanishing)
    return any((errors > FAR).sum() > _MANY * errors.size for errors in each)


def largest_error(
    expectation: Expectation, outputs: Sequence[np.ndarray], vanishing: Collection[str]
) -> float:
    each = _errors(expectation, outputs, vanishing)
    return max((float(errors.max(initial=0.0)) for errors in each), default=0.0)


def _errors(
    expectation: Expectation, outputs: Sequence[np.ndarray], vanishing: Collection[str]
) -> Iterator[np.ndarray]:
    """Over each output's largest value. Right results differ by ties, draws and vanishing sums."""
    is_random = any(expected.other for expected in expectation.outputs)
    if is_random or expectation.arithmetic.selects or malformed(expectation, outputs):
        return
    for expected, whole in zip(expectation.outputs, outputs, strict=True):
        if expected.dtype in FLOATS and expected.name not in vanishing:
            sample = slice(None, None, whole.size // _SAMPLE | 1)
            got, value = (x.flat[sample].astype(np.float64) for x in (whole, expected.value))
            is_number = np.abs(value) < expected.largest
            errors = np.nan_to_num(np.abs(got - value)[is_number], nan=np.inf)
            yield errors / (np.max(np.abs(value[is_number]), initial=0.0) + 1e-300)
