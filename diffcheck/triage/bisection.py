"""Shrinks a large failure by its sizes alone, as the array reducer would be too slow."""

import time

from ..generate.arguments import Sizes
from ..generate.domain import show_sizes
from ..model import Verdict
from ..shrinking.slicing import resized
from .inquiry import Finding, Inquiry


def bisect(inquiry: Inquiry) -> None:
    finding, bisection = inquiry.finding, _Bisection(inquiry)
    if not (inquiry.is_large or finding.at_sizes):
        return
    bisection.run()
    if inquiry.is_large:
        finding.minimal, finding.depends = bisection.finished, bisection.depends()
    else:  # the large one is of no more use, and takes much memory
        vars(finding).update(vars(Finding.of(finding.shrunk)))


class _Bisection:
    def __init__(self, inquiry: Inquiry) -> None:
        self._inquiry, self._finding, self._domain = inquiry, inquiry.finding, inquiry.domain
        self._deadline = time.monotonic() + inquiry.seconds
        self._tried: dict[tuple[int, ...], bool] = {}  # and whether it passed
        self._below: dict[str, int] = {}  # by axis, the largest size that did not fail
        self.finished = True

    @property
    def _sizes(self) -> Sizes:
        return self._finding.shrunk.case.sizes

    def run(self) -> None:
        """It stops at an ordinary size, where the reducer does better."""
        axes = list(self._sizes)
        for axis in axes:  # an axis that does not matter makes all later tries cheap
            self._try(axis, 1)
        for axis in sorted(axes, key=lambda axis: -self._sizes[axis]):
            low = 0
            while (middle := (low + self._sizes[axis]) // 2) > low:
                low = low if self._try(axis, middle) else middle
        for axis, size in list(self._below.items()):  # other axes have shrunk since
            self._try(axis, size)

    def depends(self) -> list[str]:
        below = ((axis, size, {**self._sizes, axis: size}) for axis, size in self._below.items())
        return [f"passes at {a}={n}" for a, n, at in below if self._tried.get(tuple(at.values()))]

    def _try(self, axis: str, size: int) -> bool:
        """Returns whether the failure is still there."""
        domain = self._domain
        space = domain.space_of(self._sizes)
        sizes = space and space.nearest({**self._sizes, axis: size})
        if not sizes or not 0 < sizes[axis] < self._sizes[axis]:
            return False
        key = tuple(sizes.values())
        if key in self._tried or domain.cost(self._sizes) <= domain.budget:
            return False
        if time.monotonic() > self._deadline:
            self.finished = False
            return False
        self._inquiry.progress(f"shrinking: trying {show_sizes(sizes)}")
        verdict = self._run_at(sizes)
        self._tried[key] = verdict is not None and verdict.passed
        if verdict is not None and verdict.fails_as(self._inquiry.fault):
            self._finding.shrunk = verdict
            return True
        self._below[axis] = max(self._below.get(axis, 0), sizes[axis])
        return False

    def _run_at(self, sizes: Sizes) -> Verdict | None:
        inquiry, make, original = self._inquiry, self._finding.at_sizes, self._finding.original.case
        case = make(sizes) if make else resized(self._domain, original, sizes, "head", {})
        if case is None or not inquiry.within(case):
            return None
        executor = inquiry.executor
        return executor.run(case, inquiry.contract, repeats=executor.least_repeats)
