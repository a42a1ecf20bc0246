"""The sizes that a domain allows, and how to construct an allowed combination."""

import bisect
import copy
import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import UsageError, describe
from .arguments import UNBOUNDED, Sizes, dimension_of, dimensions
from .by_name import parameter_names, require_known

Allowed = Sequence[int]  # ascending: a range or a tuple
Pick = Callable[[str, Allowed], int]

# Bounds on backtracking, which only rules that refer to later dimensions or leave none need.
_ALTERNATIVES = 48
_VISITS = 20_000


@dataclass(frozen=True)
class SizeRule:
    name: str  # a dimension, or one axis of a starred one
    needs: tuple[str, ...]
    allowed: Callable[..., Any]

    @classmethod
    def parse(cls, name: str, rule: Any, known: Iterable[str]) -> "SizeRule":
        if callable(rule):
            require_known(rule, known, f"the function for dims[{name!r}]")
            return cls(name, parameter_names(rule), rule)
        fixed = _ascending(name, rule)
        if not fixed:
            raise UsageError(f"the domain is empty: dims[{name!r}] is {rule!r}")
        return cls(name, (), lambda: fixed)

    def governs(self, axis: str, rules: Sequence["SizeRule"]) -> bool:
        """A starred name's rule holds for each of its axes that has none of its own."""
        named = any(rule.name == axis for rule in rules)
        return self.name == (axis if named else dimension_of(axis))

    def given(self, sizes: Sizes) -> Allowed:
        named = dimensions(sizes) if self.needs else {}
        values = [named.get(name, 1) for name in self.needs]
        try:
            allowed = self.allowed(*values)
        except Exception as error:
            given = dict(zip(self.needs, values, strict=True))
            raise UsageError(f"dims[{self.name!r}] raised {describe(error)} for {given}") from error
        return _ascending(self.name, allowed)


class SizeSpace:
    """The allowed sizes for one choice of ranks."""

    def __init__(self, axes: Sequence[str], rules: Sequence[SizeRule]) -> None:
        self.axes = tuple(axes)
        self._order = _in_dependency_order(axes, rules)
        self._fixed: dict[str, Allowed] = dict.fromkeys(axes, range(UNBOUNDED))
        self._narrowing: dict[str, list[SizeRule]] = {axis: [] for axis in axes}
        self._checks: dict[str, list[tuple[str, SizeRule]]] = {axis: [] for axis in axes}
        for rule, axis in itertools.product(rules, axes):
            if rule.governs(axis, rules):
                involved = [a for a in self._order if a == axis or dimension_of(a) in rule.needs]
                if not rule.needs:
                    self._fixed[axis] = intersection(self._fixed[axis], rule.given({}))
                elif involved[-1] == axis and dimension_of(axis) not in rule.needs:
                    self._narrowing[axis].append(rule)
                else:
                    self._checks[involved[-1]].append((axis, rule))

    def fixing(self, sizes: Sizes) -> "SizeSpace":
        """The part of this space in which some axes have these sizes."""
        part = copy.copy(self)
        fixed = {axis: intersection(self._fixed[axis], (n,)) for axis, n in sizes.items()}
        part._fixed = self._fixed | fixed
        return part

    def solve(self, pick: Pick) -> dict[str, int] | None:
        """Allowed sizes, each the one that `pick` takes or as near to it as the rules permit."""
        if not all(self._fixed.values()):
            return None
        visits = itertools.count()

        def extend(sizes: dict[str, int]) -> dict[str, int] | None:
            if len(sizes) == len(self._order):
                return {axis: sizes[axis] for axis in self.axes}
            axis = self._order[len(sizes)]
            allowed = self._allowed(axis, sizes)
            if not allowed:
                return None
            for size in _outward(allowed, pick(axis, allowed)):
                if next(visits) > _VISITS:
                    return None
                trial = {**sizes, axis: size}
                if self._consistent(axis, trial) and (solved := extend(trial)) is not None:
                    return solved
            return None

        return extend({})

    def has_sizes(self) -> bool:
        return self.solve(lambda axis, allowed: allowed[0]) is not None

    def nearest(self, wanted: Sizes) -> dict[str, int] | None:
        """Allowed sizes that are, where possible, no larger than `wanted`."""
        return self.solve(lambda axis, allowed: at_most(allowed, wanted[axis]))

    def near(self, sizes: Sizes, axis: str, size: int, round_up: bool) -> int:
        """The size nearest to `size` that `axis` may have, given the axes that it depends on."""
        allowed = self._allowed(axis, sizes)
        return (at_least if round_up else at_most)(allowed, size) if allowed else sizes[axis]

    def contains(self, sizes: Sizes) -> bool:
        return all(
            sizes[axis] in self._allowed(axis, sizes) and self._consistent(axis, sizes)
            for axis in self.axes
        )

    def _allowed(self, axis: str, sizes: Sizes) -> Allowed:
        allowed = self._fixed[axis]
        for rule in self._narrowing[axis]:
            allowed = intersection(allowed, rule.given(sizes))
        return allowed

    def _consistent(self, axis: str, sizes: Sizes) -> bool:
        return all(sizes[own] in rule.given(sizes) for own, rule in self._checks[axis])


def at_least(allowed: Allowed, size: int) -> int:
    return allowed[min(bisect.bisect_left(allowed, size), len(allowed) - 1)]


def at_most(allowed: Allowed, size: int) -> int:
    return allowed[max(bisect.bisect_right(allowed, size) - 1, 0)]


def _outward(allowed: Allowed, first: int) -> Iterator[int]:
    yield first
    middle = bisect.bisect_left(allowed, first)
    near = [middle + sign * step for step in range(1, _ALTERNATIVES // 4) for sign in (-1, 1)]
    # A rule on a later dimension may ask for far more, or far less, of this one.
    far = [bisect.bisect_left(allowed, 2**power) for power in range(5, 25)]
    for position in dict.fromkeys([*near, *range(_ALTERNATIVES), *far, len(allowed) - 1]):
        if 0 <= position < len(allowed) and position != middle:
            yield allowed[position]


def _ascending(name: str, sizes: Any) -> Allowed:
    if isinstance(sizes, range):
        allowed: Allowed = sizes if sizes.step > 0 else sizes[::-1]
    else:
        listed = list(sizes) if isinstance(sizes, Iterable) else [sizes]
        if not all(isinstance(size, numbers.Integral) for size in listed):
            raise UsageError(
                f"dims[{name!r}] must be an int, a list of ints, a range, or a function of other "
                f"dimensions that returns one, not {sizes!r}"
            )
        allowed = tuple(sorted({int(size) for size in listed}))
    if allowed and allowed[-1] < 0:
        return ()
    return allowed[bisect.bisect_left(allowed, 0) :]


def intersection(first: Allowed, second: Allowed) -> Allowed:
    if not isinstance(first, range) or not isinstance(second, range):
        listed, other = (second, first) if isinstance(first, range) else (first, second)
        return tuple(size for size in listed if size in other)
    if not first or not second:
        return ()
    candidates = first[bisect.bisect_left(first, second.start) :][: second.step]
    start = next((size for size in candidates if size in second), None)
    if start is None:
        return ()
    return range(start, min(first.stop, second.stop), math.lcm(first.step, second.step))


def _in_dependency_order(axes: Sequence[str], rules: Sequence[SizeRule]) -> list[str]:
    """Each axis after those it depends on. In a cycle, earlier rules win; the rest are checks."""
    after: dict[str, set[str]] = {axis: set() for axis in axes}

    def reaches(start: str, goal: str) -> bool:
        return start == goal or any(reaches(step, goal) for step in after[start])

    for rule, axis, needed in itertools.product(rules, axes, axes):
        applies = rule.governs(axis, rules) and dimension_of(needed) in rule.needs
        if applies and not reaches(needed, axis):
            after[axis].add(needed)
    order: list[str] = []
    while len(order) < len(axes):
        order.append(next(a for a in axes if a not in order and after[a] <= set(order)))
    return order
