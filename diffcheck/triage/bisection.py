"""Shrinks a large failure by its sizes alone, as the array reducer would be too slow."""

import time

from ..faults import Kind
from ..generate.arguments import Sizes
from ..generate.case import Case
from ..generate.domain import Domain, show_sizes
from ..model import AtSizes, Verdict
from ..oracle.screened.far_off import FAR, largest_error
from ..shrinking.slicing import resized
from .inquiry import Finding, Inquiry

_SLIGHT = FAR / 8  # a few roundings in bfloat16


def bisect(inquiry: Inquiry) -> None:
    finding = inquiry.finding
    if not (inquiry.is_large or finding.at_sizes):
        return
    bisection = _Bisection(inquiry)
    bisection.run()
    if inquiry.is_large:
        finding.minimal, finding.depends = bisection.finished, bisection.depends()
    else:  # the large one is of no more use, and takes much memory
        vars(finding).update(vars(Finding.of(finding.shrunk)))


def case_at(domain: Domain, large: Case, sizes: Sizes, make: AtSizes | None) -> Case | None:
    return make(sizes) if make else resized(domain, large, sizes, "head", {})


class _Bisection:
    def __init__(self, inquiry: Inquiry) -> None:
        self._inquiry, self._finding, self._domain = inquiry, inquiry.finding, inquiry.domain
        self._deadline = time.monotonic() + inquiry.seconds
        self._tried: dict[tuple[int, ...], bool] = {}  # and whether it passed
        self._below: dict[str, int] = {}  # by axis, the largest size that did not fail
        is_a_value = inquiry.fault.kind == Kind.VALUE
        self._is_gross = is_a_value and self._error_of(self._finding.shrunk) > FAR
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
        if verdict is not None and self._shows_the_fault(verdict):
            self._finding.shrunk = verdict
            return True
        self._below[axis] = max(self._below.get(axis, 0), sizes[axis])
        return False

    def _shows_the_fault(self, verdict: Verdict) -> bool:
        """A gross error must not slip to a slight one, which may then be put down to rounding."""
        is_alike = verdict.fails_as(self._inquiry.fault)
        return is_alike and not (self._is_gross and self._error_of(verdict) < _SLIGHT)

    def _error_of(self, verdict: Verdict) -> float:
        vanishing = self._inquiry.executor.operator.vanishing
        return largest_error(verdict.expectation, verdict.outputs, vanishing)

    def _run_at(self, sizes: Sizes) -> Verdict | None:
        inquiry, finding = self._inquiry, self._finding
        case = case_at(self._domain, finding.original.case, sizes, finding.at_sizes)
        if case is None or not inquiry.within(case):
            return None
        executor = inquiry.executor
        return executor.run(case, inquiry.contract, repeats=executor.least_repeats)
