"""Errors of steps whose insides do not show: solves, FFTs, and operations without a rule.

Such a step is taken to be backward stable: it gives nearly the right result for nearly the right
operands. `terms` is the length of the longest sum that it may hide.
"""

import math
from typing import Any

from .arrays import Arrays
from .jumps import finite
from .rules import Step, Way

_OPERAND_UNITS = 8
_FILL_IN_UNITS = 4
_MOST_MIXED = 1024  # terms; any algorithm for longer transforms adds in a tree
_ILL_CONDITIONED = 0.1  # a change in a solution, over its size


def operand_units(step: Step) -> float:
    return _OPERAND_UNITS + 2 * math.sqrt(step.terms)


def fill_in(arrays: Arrays, matrix: Any) -> Any:
    """In roundings. Elimination mixes rows, so a small entry errs by the size of the large ones."""
    return _FILL_IN_UNITS * _largest(arrays, matrix, by_matrix=True)


def result_units(arrays: Arrays, step: Step, exact: Any) -> Any:
    if not arrays.is_inexact(exact):
        return 0.0
    rule, size = step.rule, finite(arrays, abs(exact))
    units = (size + rule.absolute) * (step.terms / 2)
    if rule.normwise:
        largest = _largest(arrays, exact, by_matrix=rule.way is Way.SOLVE)
        units = units + largest * (rule.normwise + min(step.terms, _MOST_MIXED))
    return units


def unless_ill_conditioned(arrays: Arrays, exact: Any, sample: Any, top: float) -> Any:
    """NaN for a system whose solution is lost, as a kernel's may then be of any size."""
    library = arrays.library
    change = library.nan_to_num(abs(sample - exact), nan=top, posinf=top)
    size = _largest(arrays, exact, by_matrix=True)
    lost = (_largest(arrays, change, by_matrix=True) > _ILL_CONDITIONED * size) | (size > top)
    return library.where(lost, math.nan, sample)


def _largest(arrays: Arrays, x: Any, by_matrix: bool) -> Any:
    size = finite(arrays, abs(x))
    if not size.shape or 0 in size.shape:
        return size
    axes = tuple(range(size.ndim))
    return arrays.library.amax(size, axes[-2:] if by_matrix else axes, keepdims=True)
