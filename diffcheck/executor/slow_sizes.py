"""Tells a kernel that is slow at a large size from one that hangs there."""

from collections.abc import Callable

from ..generate.case import Case
from ..generate.domain import Domain
from ..shrinking.slicing import resized

# Of the time limit, which is ten times what earlier calls predict. A cubic cost still reaches it.
_SLOW_SHARE = 1 / 8
_HALVINGS = 3
_LONG = 256

Timer = Callable[[Case], float | None]  # a call's share of its limit, or None if it went wrong


class SlowSizes:
    """Nobody has promised a size far from the example's, and a kernel's cost may grow with its
    square where its reference's does not. Such a kernel is slow at half the size too."""

    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self._least: dict[str, int] = {}  # by axis, the size from which it is too slow

    def rules_out(self, case: Case) -> str | None:
        for axis, size in self._least.items():
            if case.sizes.get(axis, 0) >= size:
                return f"it is too slow from {axis}={size:,} on"
        return None

    def explains(self, case: Case, timer: Timer) -> str | None:
        """Why running past the time limit on that case is no hang, if it is none."""
        example = self._domain.operator.example
        if example is None or not case.sizes:
            return None
        axis = max(case.sizes, key=lambda a: case.sizes[a] / max(example.sizes.get(a, 1), 1))
        smaller: Case | None = case
        for _ in range(_HALVINGS):
            size = smaller.sizes[axis] // 2 if smaller else 0
            if size < max(_LONG, example.sizes.get(axis, 1)) or axis in self._domain.declared_dims:
                return None
            smaller = resized(self._domain, case, {axis: size}, "head", {})
            if smaller and (share := timer(smaller)) is not None:
                if share >= _SLOW_SHARE:
                    self._least[axis] = size
                return self.rules_out(case)
        return None
