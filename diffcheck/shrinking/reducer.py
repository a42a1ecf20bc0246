"""The order in which smaller and simpler cases are tried."""

import contextlib
import dataclasses
import hashlib
import itertools
import math
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ..generate.arguments import Offsets
from ..generate.case import Case
from ..generate.choices import SeededChooser, one_of
from ..generate.domain import Domain, simplest
from ..generate.expansion import build_case, with_values
from ..generate.recipe import CallSignature, draw_recipe
from ..generate.variations import laid_out_like
from .simplifying import simplify, to_constant
from .slicing import SELECTIONS, outlier, regrouped, resized

Keys = Mapping[str, int]  # for some axes, the position at which the failure shows
Test = Callable[[Case], Keys | None]  # None if the case does not fail alike

_FRESH_SHAPES = 48
_FRESH_WHEN_TINY = 24
_FRESH_TO_COLLAPSE = 8


class _OutOfTime(Exception):
    pass


class Reducer:
    def __init__(self, domain: Domain, case: Case, keys: Keys, test: Test, seconds: float) -> None:
        self.domain, self.best, self._keys, self._test = domain, case, keys, test
        self._deadline = time.monotonic() + seconds
        self._tried = {_fingerprint(case)}
        self._selections = list(SELECTIONS)
        self._chooser = SeededChooser(0)
        self.finished = False

    def run(self) -> Case:
        with contextlib.suppress(_OutOfTime):
            for each in _PASSES:
                each(self)
            self.finished = True
        return self.best

    def _constant_values(self) -> None:
        """Equal values make many slicings one."""
        for name in self.domain.operator.arrays:
            to_constant(self.best.arguments[name], self._with_values(name))

    def _fresh_values(self) -> None:
        reached = self.best
        self._collapse(fresh=_FRESH_TO_COLLAPSE)
        self._fresh_shapes()
        if self.best is not reached:
            self._reduce_sizes()

    def _simple_values(self) -> None:
        sizes = self.best.sizes
        for name in self.domain.operator.arrays:
            simplify(self.best.arguments[name], self._with_values(name))
        self._collapse()
        if self.best.sizes != sizes:
            self._reduce_sizes()

    def _adopt(self, case: Case | None) -> bool:
        if case is None or (fingerprint := _fingerprint(case)) in self._tried:
            return False
        if time.monotonic() > self._deadline:
            raise _OutOfTime
        self._tried.add(fingerprint)
        keys = self._test(case) if self.domain.operator.accepts(case) else None
        if keys is not None:
            self.best, self._keys = case, keys
        return keys is not None

    def _cut(self, wanted: Mapping[str, int], fresh: int = 0, ways: int | None = None) -> bool:
        """Tries the `wanted` sizes: slices of the best case, then fresh values."""
        best = self.best
        keys = dict(self._keys)
        for axis in wanted.keys() - keys.keys():
            if (position := outlier(self.domain, best, axis)) is not None:
                keys[axis] = position
        for selection in self._selections[:ways]:
            candidate = resized(self.domain, best, wanted, selection, keys)
            if candidate is not None and _size(candidate) < _size(best) and self._adopt(candidate):
                self._selections.sort(key=lambda name: name != selection)
                return True
        space = self.domain.space_of(best.sizes)
        sizes = space.nearest({**best.sizes, **wanted}) if space and fresh else None
        return sizes is not None and any(self._fresh(sizes) for _ in range(fresh))

    def _fresh(self, sizes: Mapping[str, int]) -> bool:
        best = self.best
        if (self.domain.elements(sizes), sum(sizes.values())) >= _size(best):
            return False
        signature = CallSignature(sizes, best.scalars | self.domain.computed(sizes), best.config)
        recipe = laid_out_like(best, draw_recipe(self._chooser, self.domain, signature))
        return self._adopt(build_case(self.domain, best.dtype, recipe))

    def _axes(self) -> list[str]:
        return sorted(self.best.sizes, key=lambda axis: -self.best.sizes[axis])

    def _collapse(self, fresh: int = 0) -> None:
        """Most axes do not matter at all, and every later call is cheaper without them."""
        for axis in self._axes():
            if self.best.sizes[axis] > 1:
                self._cut({axis: 1}, fresh=fresh)
        for space in sorted(self.domain.spaces, key=lambda space: len(space.axes)):
            if len(space.axes) < len(self.best.sizes):
                self._adopt(regrouped(self.domain, self.best, space.axes))

    def _reduce_sizes(self) -> None:
        for _ in range(5):
            before = _size(self.best)
            for axis in self._axes():
                self._reduce_axis(axis)
            self._reduce_pairs()
            if _size(self.best) == before:
                break

    def _reduce_axis(self, axis: str) -> None:
        def size() -> int:
            return self.best.sizes[axis]

        # The first rung that fails is near the minimum, even where larger sizes pass again.
        for rung in self._allowed(axis, [1, 2, 3, *(2**power + 1 for power in range(2, 28))]):
            if self._cut({axis: rung}, fresh=1):
                break
        for rung in self._allowed(axis, _same_remainders(size())):
            if self._cut({axis: rung}, ways=2):
                break
        step = 2 ** max(size().bit_length() - 1, 0)
        while step:
            smaller = self._allowed(axis, [size() - step], round_up=False)
            if not (smaller and self._cut({axis: smaller[0]}, fresh=step == 1)):
                step //= 2
        if size() == 1 and self._counts_segments(axis):
            self._cut({axis: 0})

    def _counts_segments(self, axis: str) -> bool:
        forms = self.domain.operator.arrays.values()
        return any(isinstance(form, Offsets) and axis == form.total for form in forms)

    def _allowed(self, axis: str, sizes: Iterable[int], round_up: bool = True) -> list[int]:
        """The allowed sizes near `sizes` that are below the present one."""
        space, present = self.domain.space_of(self.best.sizes), self.best.sizes
        assert space is not None
        wanted = [size for size in sizes if 0 < size < present[axis]]
        near = {space.near(present, axis, size, round_up) for size in wanted}
        return sorted(size for size in near if 0 < size < present[axis])

    def _reduce_pairs(self) -> None:
        """Two axes at once, for faults that need them equal, a set distance apart or in ratio."""
        for first, second in itertools.combinations(self._axes(), 2):
            for _ in range(64):
                a, b = self.best.sizes[first], self.best.sizes[second]
                steps = sorted({min(a, b) - 1, min(a, b) - 2, min(a, b) // 2, 1}, reverse=True)
                moves = [(a - step, b - step) for step in steps if step > 0] + [(a // 2, b // 2)]
                wanted = ({first: m, second: n} for m, n in moves if min(m, n) > 0)
                if not any(self._cut(sizes, ways=2) for sizes in wanted):
                    break

    def _fresh_shapes(self) -> None:
        """Unrelated smaller cases, which escape where no one axis can shrink alone."""
        start, space = self.best, self.domain.space_of(self.best.sizes)
        assert space is not None
        smallest = self.domain.smallest(space)
        larger = [axis for axis in space.axes if start.sizes[axis] > smallest[axis]]
        for _ in range(_FRESH_SHAPES if len(larger) > 1 else _FRESH_WHEN_TINY * len(larger)):
            wishes = {
                axis: one_of(self._chooser, [1, min(n, 2), (n + 1) // 2, n, n, n + 1])
                for axis, n in self.best.sizes.items()
            }
            if (sizes := space.nearest(wishes)) is not None:
                self._fresh(sizes)

    def _plain_options(self) -> None:
        def attempt(**changes: Any) -> None:
            self._adopt(dataclasses.replace(self.best, **changes))

        for name in list(self.best.layouts):
            layouts = {**self.best.layouts, name: self.domain.layouts[0]}
            attempt(layouts={n: layout for n, layout in layouts.items() if layout != "contiguous"})
        attempt(in_place=False)
        attempt(poison="nan")
        for name, value in simplest(self.domain.scalars).items():
            if name not in self.domain.computed_scalars:
                attempt(arguments={**self.best.arguments, name: value})
        for name, value in simplest(self.domain.config).items():
            attempt(config={**self.best.config, name: value})

    def _with_values(self, name: str) -> Callable[[np.ndarray], np.ndarray | None]:
        def attempt(values: np.ndarray) -> np.ndarray | None:
            case = with_values(self.domain, self.best, {name: values})
            return case.arguments[name] if self._adopt(case) else None

        return attempt


_PASSES: tuple[Callable[[Reducer], None], ...] = (
    Reducer._collapse,
    Reducer._plain_options,
    Reducer._constant_values,
    Reducer._reduce_sizes,
    Reducer._fresh_values,
    Reducer._plain_options,
    Reducer._simple_values,
)


def _same_remainders(size: int) -> list[int]:
    """Smaller sizes that are, as `size` is, a multiple of some tile or one off it."""
    found = []
    for remainder in (0, 1, -1):
        whole = size - remainder
        low = [d for d in range(1, math.isqrt(max(whole, 0)) + 1) if whole % d == 0]
        found += [tile + remainder for tile in {*low, *(whole // d for d in low)} if tile >= 4]
    return found


def _size(case: Case) -> tuple[int, int]:
    return case.elements, sum(case.sizes.values())


def _fingerprint(case: Case) -> Any:
    options = (case.sizes, case.scalars, case.layouts, case.config, case.in_place, case.poison)
    digest = hashlib.sha1(repr(options).encode(), usedforsecurity=False)
    for array in case.arrays.values():
        digest.update(array.tobytes())
    return digest.digest()
