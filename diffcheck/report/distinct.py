"""Gathers the failures of one kernel's dtypes into distinct faults, the worst first."""

from collections.abc import Sequence
from typing import NamedTuple

from ..faults import WRONG_NUMBERS
from ..results import Failure, Result, gravity


class DistinctFault(NamedTuple):
    result: Result
    failure: Failure
    also_in: list[str]  # the further dtypes that have it


def by_kernel(results: Sequence[Result]) -> list[list[Result]]:
    groups: dict[tuple[str, ...], list[Result]] = {}
    for result in results:
        key = (result.operator, result.implementation, result.backend, result.device)
        groups.setdefault(key, []).append(result)
    return list(groups.values())


def distinct_faults(results: Sequence[Result]) -> list[DistinctFault]:
    """`results` are of one kernel."""
    found: list[DistinctFault] = []
    for result in results:
        open_to = [fault for fault in found if fault.result.dtype != result.dtype]
        left = list(result.failures)
        # The closest pairs first, so that two faults of one sort do not trade partners.
        for likeness in (_has_the_same_shapes, _is_of_the_same_sort):
            for failure in list(left):
                same = next((f for f in open_to if likeness(f.failure, failure)), None)
                if same is not None:
                    same.also_in.append(result.dtype)
                    open_to = [fault for fault in open_to if fault is not same]
                    left = [other for other in left if other is not failure]
        found += [DistinctFault(result, failure, []) for failure in left]
    return sorted(found, key=lambda fault: gravity(fault.failure, fault.result.failures))


def _has_the_same_shapes(first: Failure, second: Failure) -> bool:
    return _is_of_the_same_sort(first, second) and first.shapes == second.shapes


def _is_of_the_same_sort(first: Failure, second: Failure) -> bool:
    """A narrower type may need a larger case, or a threshold in bytes may allow one."""
    few, many = sorted((first.elements, second.elements))
    near = many <= 4 * few + 16 or "shape" not in first.trigger
    kinds_agree = first.kind == second.kind or {first.kind, second.kind} <= set(WRONG_NUMBERS)
    return kinds_agree and first.trigger == second.trigger and near
