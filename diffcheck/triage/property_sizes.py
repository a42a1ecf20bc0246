"""Shrinks a case on which a property does not hold, by its layouts and sizes.

Its values stay. Simpler ones would bring ties and exact sums, which hide such a fault or mimic it.
"""

import dataclasses
import time

from ..faults import Trigger
from ..generate.case import Case
from ..shrinking.slicing import resized
from .inquiry import Inquiry

_LADDER = sorted({1, 2, 3, 4, *(2**power + step for power in range(3, 24) for step in (0, 1))})
_RECHECKED = 3
_USUAL = 16  # a size that is no trigger, where there is no example


def shrink_property(inquiry: Inquiry) -> None:
    finding, start = inquiry.finding, inquiry.finding.shrunk
    own = inquiry.executor.property_of(start.case)
    shrinker = _Shrinker(inquiry, own.is_statistical)
    if start.case.layouts and "contiguous" in inquiry.domain.layouts:
        shrinker.adopts(dataclasses.replace(start.case, layouts={}))
    for axis in own.axes_in_order(inquiry.executor, start.case):
        shrinker.least(axis)
    finding.minimal = shrinker.has_time
    # What earlier calls left in the worker may have helped, and a reproducer has none of that.
    # A fault of chance may not show again at the very size at which it first did.
    for case in dict.fromkeys([*shrinker.adopted[: -_RECHECKED - 1 : -1], start.case]):
        if confirmed := inquiry.if_alike(inquiry.run_fresh(case)):
            finding.minimal &= case is finding.shrunk.case or case is not start.case
            finding.shrunk = confirmed
            break
    else:
        finding.shrunk, finding.flaky, finding.minimal = start, True, False
    finding.hints = list(finding.shrunk.hints)
    finding.depends = shrinker.depends()
    finding.trigger = shrinker.trigger()


class _Shrinker:
    def __init__(self, inquiry: Inquiry, is_statistical: bool) -> None:
        self._is_statistical = is_statistical
        self._inquiry, self._deadline = inquiry, time.monotonic() + inquiry.seconds
        self.adopted: list[Case] = []
        self._below: dict[str, int] = {}  # by axis, the size next below, at which it held

    @property
    def has_time(self) -> bool:
        return time.monotonic() < self._deadline

    @property
    def _case(self) -> Case:
        return self._inquiry.finding.shrunk.case

    def least(self, axis: str) -> None:
        """From below, as a fault may lie in a band of sizes. Then between two rungs."""
        low = 0
        for size in _LADDER:
            if size >= self._case.sizes[axis] or self._adopts_at(axis, size):
                break
            low = size
        while (middle := (low + self._case.sizes[axis]) // 2) > low:
            low = low if self._adopts_at(axis, middle) else middle

    def _adopts_at(self, axis: str, size: int) -> bool:
        case = resized(self._inquiry.domain, self._case, {axis: size}, "head", {})
        if case is None or not 0 < case.sizes[axis] < self._case.sizes[axis]:
            return False
        if (is_failing := self.adopts(case)) is False:
            self._below[axis] = max(self._below.get(axis, 0), case.sizes[axis])
        return bool(is_failing)

    def adopts(self, case: Case) -> bool | None:
        """False if the property holds there."""
        inquiry = self._inquiry
        if not (self.has_time and inquiry.within(case)):
            return None
        verdict = inquiry.run(case)
        if not inquiry.if_alike(verdict):
            return False if verdict.passed else None
        if self._is_statistical and not inquiry.if_alike(inquiry.run(case)):
            return None  # a pin of it would show the fault only now and then
        self.adopted.append(verdict.case)
        inquiry.finding.shrunk, before = verdict, inquiry.finding.original.case.elements
        inquiry.progress(f"shrinking: {before:,} -> {case.elements:,} elements")
        return True

    def _is_unusual(self, axis: str) -> bool:
        example = self._inquiry.executor.problem.example
        return self._case.sizes[axis] > (example.sizes if example else {}).get(axis, _USUAL)

    def depends(self) -> list[str]:
        return [
            f"passes at {axis}={size}"
            for axis, size in self._below.items()
            if size < self._case.sizes[axis]
            and (self._is_unusual(axis) or not self._is_statistical)
        ]

    def trigger(self) -> list[Trigger]:
        case = self._case
        needs_shape = any(map(self._is_unusual, case.sizes))
        has_layout = case.layouts and "contiguous" in self._inquiry.domain.layouts
        needs = {Trigger.SHAPE: needs_shape, Trigger.LAYOUT: has_layout}
        return [trigger for trigger, is_needed in needs.items() if is_needed]
