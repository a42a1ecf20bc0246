"""Shrinks a large failure by its sizes alone, as the array reducer would be too slow."""

import time
from collections.abc import Callable

from ...inputs.arguments import Sizes
from ...inputs.domain import Domain, show_sizes
from ..trial import Attempt


class Bisection:
    """`attempt_at` gives None where there is no valid case. `best` is the smallest so far."""

    def __init__(
        self,
        domain: Domain,
        failing: Attempt,
        attempt_at: Callable[[Sizes], Attempt | None],
        seconds: float,
        progress: Callable[[str], None],
    ) -> None:
        self._domain, self.best, self._attempt_at = domain, failing, attempt_at
        self._deadline, self._progress = time.monotonic() + seconds, progress
        self._tried: dict[tuple[int, ...], bool] = {}  # and whether it passed
        self._below: dict[str, int] = {}  # by axis, the largest size that did not fail
        self.finished = True

    def run(self) -> None:
        """It stops at an ordinary size, where the reducer does better."""
        axes = list(self.best.case.sizes)
        for axis in axes:  # an axis that does not matter makes all later tries cheap
            self._try(axis, 1)
        for axis in sorted(axes, key=lambda axis: -self.best.case.sizes[axis]):
            low = 0
            while (middle := (low + self.best.case.sizes[axis]) // 2) > low:
                low = low if self._try(axis, middle) else middle
        for axis, size in list(self._below.items()):  # other axes have shrunk since
            self._try(axis, size)

    def depends(self) -> list[str]:
        sizes = self.best.case.sizes
        return [
            f"passes at {axis}={size}"
            for axis, size in self._below.items()
            if self._tried.get(tuple({**sizes, axis: size}.values()))
        ]

    def _try(self, axis: str, size: int) -> bool:
        """Returns whether the failure is still there."""
        best, domain = self.best, self._domain
        space = domain.space_of(best.case.sizes)
        sizes = space and space.nearest({**best.case.sizes, axis: size})
        if not sizes or not 0 < sizes[axis] < best.case.sizes[axis]:
            return False
        key = tuple(sizes.values())
        if key in self._tried or domain.cost(best.case.sizes) <= domain.budget:
            return False
        if time.monotonic() > self._deadline:
            self.finished = False
            return False
        self._progress(f"shrinking: trying {show_sizes(sizes)}")
        attempt = self._attempt_at(sizes)
        self._tried[key] = attempt is not None and attempt.passed
        if attempt is not None and is_alike(attempt, best):
            self.best = attempt
            return True
        self._below[axis] = max(self._below.get(axis, 0), sizes[axis])
        return False


def is_alike(first: Attempt, second: Attempt) -> bool:
    a, b = first.fault, second.fault
    return a is not None and b is not None and (a.kind, a.cause) == (b.kind, b.cause)
