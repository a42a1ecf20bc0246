"""The terms of a long sum that count toward its error. See ../long_sums.py."""

import math
from collections.abc import Sequence
from typing import Any

from ..long_sums import LONG, SHORT, UNCANCELLED, aligned_roundings
from .arrays import Arrays
from .rules import Step, Way
from .values import Function

_DEVIATIONS = 8  # of a sum of random roundings
_SAMPLE = 65_521  # terms of a lone sum, from which the rest are estimated


def counted_terms(
    arrays: Arrays,
    step: Step,
    function: Function,
    operands: Sequence[Any],
    masses: Sequence[Any],
    unit: float,
    is_random: bool,
) -> list[Any]:
    """For each result of a step that sums `step.terms` terms. `masses` sums their magnitudes."""
    floats, library = [x for x in operands if arrays.is_inexact(x)], arrays.library
    if step.terms <= SHORT or len(masses) > 1 or any(map(arrays.is_complex, floats)):
        return [step.terms] * len(masses)
    is_mean = step.rule.way is Way.MEAN
    weight = step.terms if is_mean else 1
    count = None
    if any((x == 0).any() for x in floats):
        given = (arrays.nonzero(x) if arrays.is_inexact(x) else x for x in operands)
        count = abs(function(*given)[0]) * weight
    terms = count
    is_long = step.terms > (2 * SHORT if is_random else LONG)
    if is_long and step.rule.way is not Way.MATRIX and len(operands) == 1:
        rounding = arrays.peak(masses[0]) * weight * unit
        if 0 < rounding < math.inf:
            is_lone = math.prod(masses[0].shape) == 1
            x = operands[0].reshape(-1)[:: step.terms // _SAMPLE | 1] if is_lone else operands[0]

            def add_up(x: Any) -> Any:
                return x.mean() * step.terms if is_lone else function(x)[0] * weight

            aligned = aligned_roundings(library, x, add_up, step.terms, rounding)
            if is_lone:  # an addition loses no more than its term
                aligned = library.minimum(aligned, 2 * add_up((abs(x) / rounding).clip(None, 1)))
            # A term adds four roundings to the tolerance, or one inside a composite.
            uncancelled = _DEVIATIONS * math.sqrt(step.terms) if is_random else UNCANCELLED
            terms = aligned / (1 if step.inside else 4) + min(uncancelled, UNCANCELLED)
            terms = terms if count is None else library.minimum(terms, count)
    if terms is None:
        return [step.terms]
    if is_mean and count is not None:  # it may be taken about one term, and err by that one's size
        terms = terms + step.terms / count.clip(1, None)
    return [(terms + SHORT).clip(None, step.terms)]
