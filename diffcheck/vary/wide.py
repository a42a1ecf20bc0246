"""Cases that change everything at once, so that one compilation reaches as much as it can.

Most faults need only that some size is past a threshold, that others fill no tile and are above 1,
and that two switches meet. So each case has another row, no even size, and one that is large.
"""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ..generate.choices import chance, one_of
from .bases import MOST_WEIGHT, Turns, is_declined, limit_of, new_constants, reseeded
from .parameters import Axis
from .variation import Ending, Variation
from .walk import Walk

# Each is past the usual thresholds below it. They climb, as a large case may take all the time.
_RUNGS = (151, 1101, 9001, 70_001, 301, 33_001, 601, 37, 4501, 2101, 101)
_MEDIUM = (9, 13, 19, 37, 67, 101, 131)
_FAR = 3
_FREE_CASES = 2  # after each that may have compiled
_FREE, _DIVIDING, _EVEN, _ALIGNED, _ALONE = _LEVELS = range(5)  # of care for unstated rules
_PATIENCE = 3  # cases that were declined at a level, with none accepted
_POWER = re.compile("power.of.(2|two)", re.IGNORECASE)

Sizes = dict[Axis, int]
Pair = frozenset[tuple[str, str]]


def wide(walk: Walk) -> Turns:
    return _Wide(walk).turns()


class _Wide:
    def __init__(self, walk: Walk) -> None:
        self._walk, self._parameters, self._chooser = walk, walk.parameters, walk.chooser
        self._turns: Counter[Any] = Counter()
        self._ceilings: dict[str, float] = {}  # by parameter: the least size that was too large
        self._accepted: Counter[int] = Counter()
        self._declined: Counter[int] = Counter()
        self._met: Counter[Pair] = Counter()
        every = [self._parameters.sizes(Variation(row)) for row in self._parameters.rows]
        self._multiples = [
            (a, b)
            for a, b in itertools.permutations(every[0], 2)
            if all(a in own and b in own and own[a] % own[b] == 0 for own in every)
        ]

    def turns(self) -> Turns:
        while True:
            start = self._next_switches()
            sizes = {
                axis: self._uneven(axis, n) for axis, n in self._parameters.sizes(start).items()
            }
            compiled = [axis for axis in sizes if self._walk.compiling[axis.name]]
            # The longest may only seem to be compiled in, by being as long as some tile.
            longest = max(sizes, key=self._largest, default=None)
            free = [axis for axis in sizes if axis not in compiled or axis == longest]
            if not sizes:
                self._walk.run(start)
            for axes in filter(None, [compiled, *[free] * min(_FREE_CASES, len(free))]):
                axis = min(axes, key=self._wait)
                fitted = self._run(start, sizes | {axis: self._next_rung(axis)}, axis)
                sizes = (fitted or sizes) if axes is compiled else sizes
                yield
            yield

    def _wait(self, axis: Axis) -> float:
        """A size that the test itself makes large is the likeliest to have thresholds."""
        return (1 + self._turns[axis]) / math.log2(1 + self._largest(axis))

    def _largest(self, axis: Axis) -> int:
        return max(self._parameters.listed_sizes(axis.name))

    def _next_switches(self) -> Variation:
        """The row, perhaps with one value from another, whose pairs of values are the least met."""
        parameters, chooser = self._parameters, self._chooser
        rows = [one_of(chooser, list(parameters.rows)) for _ in range(12)]
        options = [parameters.changed(Variation(row), {}) or Variation(row) for row in rows]
        others = parameters.choices | parameters.crossings
        for option in options[:6] if others and chance(chooser, 50) else ():
            name = one_of(chooser, list(others))
            options.append(
                parameters.changed(option, {name: one_of(chooser, others[name])}) or option
            )
        best = min(options, key=lambda each: sum(self._met[p] ** 0.5 for p in self._pairs(each)))
        self._met.update(self._pairs(best))
        return reseeded(self._walk, best)

    def _pairs(self, variation: Variation) -> Iterator[Pair]:
        traits = self._parameters.traits(variation)
        return map(frozenset, itertools.combinations_with_replacement(traits, 2))

    def _uneven(self, axis: Axis, own: int) -> int:
        if chance(self._chooser, 35):
            # A small size that is compiled in may be unrolled, which takes a minute at 100.
            is_small = self._walk.compiling[axis.name] and self._largest(axis) < _MEDIUM[0]
            return one_of(self._chooser, _MEDIUM[:3] if is_small else _MEDIUM)
        return max(own - own // 5, 2) | 1

    def _next_rung(self, axis: Axis) -> int:
        top = min(limit_of(self._walk, axis.name), self._ceilings.get(axis.name, math.inf) - 1)
        rungs = [rung for rung in _RUNGS if rung <= top] or [_MEDIUM[0]]
        # A width that is in the thousands already has no need of the low rungs first.
        own = min(self._parameters.listed_sizes(axis.name))
        rungs.sort(key=lambda rung: rung * _FAR < own)
        self._turns[axis] += 1
        turn, place = divmod(self._turns[axis] - 1, len(rungs))
        return rungs[place] - (2 * self._chooser.below(rungs[place] // 8) if turn else 0)

    def _run(self, start: Variation, wishes: Sizes, large: Axis) -> Sizes | None:
        """Returns the sizes, if the case has run."""
        walk, most = self._walk, MOST_WEIGHT
        levels = [n for n in _LEVELS if self._accepted[n] or self._declined[n] < _PATIENCE]
        levels = levels or [_ALONE]
        while levels:
            variation = self._fitted(start, wishes, large, levels[0], most)
            trial = walk.run(variation) if variation else None
            if trial is None or trial.ending is Ending.TOO_LARGE:
                if most < MOST_WEIGHT or variation is None:
                    self._ceilings[large.name] = max(wishes[large] // 2, _MEDIUM[0])
                    return None
                most = min(self._parameters.weight(variation), MOST_WEIGHT) // 8
            elif trial.was_skipped:  # which says nothing of the sizes
                return None
            elif is_declined(trial):
                # Of the levels, only the last keeps the other sizes at a power of two.
                count = max(len(levels) - 1, 1) if _POWER.search(trial.reason) else 1
                self._declined.update(levels[:count])
                del levels[:count]
            else:
                self._accepted[levels[0]] += 1
                return self._parameters.sizes(variation) if variation else None
        return None

    def _fitted(
        self, start: Variation, wishes: Sizes, large: Axis, level: int, most: int
    ) -> Variation | None:
        parameters = self._parameters
        sizes = dict(wishes) if level < _ALONE else parameters.sizes(start) | {large: wishes[large]}
        while True:
            variation: Variation | None = start
            for axis, size in self._rounded(sizes, level).items():
                variation = variation and parameters.resized(variation, axis, size)
            others = [axis for axis in sizes if axis != large and sizes[axis] > 1]
            if variation is None or not others or parameters.weight(variation) <= most:
                return variation and variation.but(draws=new_constants(self._walk))
            # A size of 1 hides a wrong stride, so each goes down to 2 before any goes further.
            axis = max(others, key=sizes.__getitem__)
            half = sizes[axis] // 2
            sizes[axis] = half | sizes[axis] % 2 if half > 1 else sizes[axis] - 1

    def _rounded(self, sizes: Sizes, level: int) -> Sizes:
        steps = dict.fromkeys(sizes, 1)
        for axis in sizes if level >= _EVEN else ():
            listed = self._parameters.listed_sizes(axis.name)
            steps[axis] = math.gcd(*listed, 2 if level == _EVEN else 16)
        rounded = {axis: -(-size // steps[axis]) * steps[axis] for axis, size in sizes.items()}
        own = self._parameters.sizes(Variation(next(iter(self._parameters.rows))))
        # Each size is tied to the largest of those that divide it in every row, smaller ones first.
        for axis in (
            sorted(own.keys() & sizes.keys(), key=own.__getitem__) if level >= _DIVIDING else ()
        ):
            factors = [b for a, b in self._multiples if a == axis and b in sizes]
            if factors:
                factor = max(factors, key=lambda b: (_are_named_alike(axis.name, b.name), own[b]))
                step = math.lcm(steps[axis], rounded[factor])
                rounded[axis] = -(-rounded[axis] // step) * step
        return rounded


def _are_named_alike(first: str, second: str) -> bool:
    """As num_heads and num_kv_heads, or HQ and H."""
    words = [set(name.lower().split("_")) - {"num", "n", "size", "dim"} for name in (first, second)]
    return bool(words[0] & words[1]) or first[0] == second[0] or "group" in second or second == "G"
