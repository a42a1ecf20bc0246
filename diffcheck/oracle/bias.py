"""Decides when a 16-bit result is tested for bias. The test itself is in agreement.py.

A 16-bit tolerance is several roundings wide, so a mistake of 1% fits inside it. But over many
elements rounding averages out, and a mistake does not.
"""

from collections.abc import Sequence

import numpy as np

from ..dtypes import FLOATS, is_16_bit, limits
from ..faults import Fault
from .agreement import Bias, Expected, bias_of
from .contract import FAST_MATH, FLUSH, FP8_FAST_SUMS, FP8_SUMS, REFORMULATED, Arithmetic

BIAS = "bias"  # the cause of such a fault
_ENOUGH_TO_CLEAR = 2048  # elements
_MOST_ELEMENTS, _FEWEST_ELEMENTS = 4096, 32
# Of an output's size. By the golden ratio, so that no row length lines up with them.
_SHARES = np.sort(np.arange(_MOST_ELEMENTS) * 0.6180339887498949 % 1)
_ONE_SIDED = {FLUSH, FP8_SUMS, FP8_FAST_SUMS, REFORMULATED}  # allowances that need not average out


def rounding_type(expected: Expected, arithmetic: Arithmetic) -> str | None:
    """The 16-bit type whose rounding this output is held to, or None if it is not tested."""
    contract = arithmetic.contract.for_output(expected.name)
    if (
        expected.dtype not in FLOATS
        or expected.value.size < _FEWEST_ELEMENTS
        or contract.tolerance is not None
        or is_16_bit(contract.accumulate)
        or contract.allow & _ONE_SIDED
        or arithmetic.rounds
        or arithmetic.quantises
        or arithmetic.undecided
    ):
        return None
    narrow = [dtype for dtype in (contract.dtype, expected.dtype) if is_16_bit(dtype)]
    dtype = max(narrow, key=lambda dtype: limits(dtype).unit, default=None)
    # A hardware tanh is off by as much as a float16 rounding.
    return None if dtype == "float16" and contract.allows(FAST_MATH) else dtype


def tested_positions(size: int) -> np.ndarray:
    if size <= _MOST_ELEMENTS:
        return np.arange(size)
    positions = (_SHARES * size).astype(np.int64)
    return np.asarray(positions[np.diff(positions, prepend=-1) > 0])


def testable(expected: Expected, positions: np.ndarray) -> np.ndarray:
    """Which of those elements are judged, and normal numbers of the output's type."""
    size = np.abs(expected.value.take(positions))
    smallest = max(limits(expected.dtype).smallest_normal, 1e-25)
    normal = (size >= smallest) & (size < expected.largest / 2)
    return np.asarray(normal & np.isfinite(expected.tolerance.take(positions)))


def may_be_biased(
    expected: Sequence[Expected], outputs: Sequence[np.ndarray], arithmetic: Arithmetic
) -> bool:
    """A cheap first look, which allows one rounding. It blames nothing."""
    for want, got in zip(expected, outputs, strict=True):
        if (dtype := rounding_type(want, arithmetic)) is None:
            continue
        positions, unit = tested_positions(want.value.size), limits(dtype).unit
        positions = positions[testable(want, positions)]
        shares = want.tolerance.take(positions) / np.abs(want.value.take(positions))
        bias = Bias(positions, np.maximum(shares, unit) ** -2, unit, unit, is_16_bit(want.dtype))
        if bias_of(want._replace(bias=bias), got):
            return True
    return False


def still_leans(fault: Fault, passed: Sequence[Expected]) -> bool:
    """Whether a case that passed looked biased as that fault is, if not beyond doubt."""
    return fault.cause == BIAS and any(e.name == fault.output and e.bias for e in passed)


def could_hide(fault: Fault, passed: Sequence[Expected]) -> bool:
    """Whether a case may have passed only because it cannot show that fault."""
    is_small = any(e.name == fault.output and e.value.size < _ENOUGH_TO_CLEAR for e in passed)
    return (fault.cause == BIAS and is_small) or still_leans(fault, passed)
