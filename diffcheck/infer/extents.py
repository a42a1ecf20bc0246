"""Finds where an example's integers end, by raising one until the reference stops reading."""

import bisect
import functools
import math
import statistics
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from .dimensions import Axis, rule_source
from .segmentation import COUNTS
from .survey import Survey

_FARTHEST = 2**22
_FARTHEST_FREE = 2**13  # a reference that takes any value may loop that far


class Extent(NamedTuple):
    """An array's values end near `product`, which is a multiple of the dimensions in `factors`."""

    end: int  # the least value that is refused, or from which on nothing changes
    is_refused: bool
    product: int
    factors: Mapping[str, int]  # with their sizes in the example
    less: tuple[str, int] | None  # a dimension that is taken off, as of tokens to append
    beside: str | None  # segments, whose lengths are taken off

    @property
    def longest(self) -> int:
        """Taken as lengths, and leaving aside the segments."""
        return self.product if self.beside else min(self.end - self.is_refused, self.product)

    def is_of_lengths(self, name: str, most: int) -> bool:
        is_inclusive = most == self.product or self.end > self.product
        return bool(is_inclusive or self.beside or COUNTS.search(name))

    def dimension(self, offset: int) -> str | None:
        """The one whose size is `offset` from the product, if there is one."""
        is_plain = not offset and list(self.factors.values()) == [self.product]
        return next(iter(self.factors)) if is_plain else None

    def at(self, sizes: Mapping[str, int]) -> int:
        """The product at other sizes."""
        return self._constant * math.prod(sizes[name] for name in self.factors)

    @property
    def _constant(self) -> int:
        return self.product // math.prod(self.factors.values())

    def source(self, value: int) -> str:
        """A function of the dimensions that gives `value` at the example's sizes."""
        terms = [str(self._constant)] if self._constant > 1 or not self.factors else []
        names, text = list(self.factors), " * ".join([*terms, *self.factors])
        offset = value - self.product
        if self.less and offset:
            names, text = [*names, self.less[0]], f"{text} - {self.less[0]}"
            offset += self.less[1]
        return rule_source(names, text, offset)

    def function(self, value: int) -> Callable[..., int]:
        function = eval(self.source(value))  # its names are identifiers of our making
        function.source = self.source(value)
        return function


class _Raiser:
    def __init__(self, survey: Survey, name: str) -> None:
        self._survey, self._name = survey, name
        self._array = np.asarray(survey.given[name])
        self.place, self.most = int(self._array.argmax()), int(self._array.max())
        self._start = 0
        if name in survey.probe.offsets:  # it is the last segment that is made longer
            self.place, self._start = self._array.size - 1, int(self._array[-2])
            self.most -= self._start
        self.totals = functools.cache(self._totals)

    def _totals(self, value: int, grown: str | None = None) -> list[float] | None:
        found, array = self._survey.found, self._array.copy()
        array.flat[self.place] = min(self._start + value, np.iinfo(array.dtype).max)
        sizes: dict[Axis, int] = {}
        if grown in found.sizes:
            sizes = found.by_axis(found.changed(found.sizes, grown, 2 * found.sizes[grown]))
        elif grown is not None:
            sizes = {Axis(grown, None): 2 * self._survey.given[grown]}
        sizes = {a: n for a, n in sizes.items() if n != self._survey.probe.sizes.get(a)}
        raised = array if isinstance(self._survey.given[self._name], np.ndarray) else int(array)
        return self._survey.probe.totals_with({self._name: raised}, sizes)

    def end(self, least: int, grown: str | None = None) -> tuple[int, bool] | None:
        """The first value past `least` that is refused or changes nothing more, and which it is."""
        far = 2 * least + 5
        while (there := self.totals(far, grown)) is not None:
            if there == self.totals(2 * far + 1, grown):
                break
            far *= 4
            if far > min(_FARTHEST, max(_FARTHEST_FREE, self._survey.probe.largest_array)):
                return None
        values = range(least, far + 1)
        end = values[bisect.bisect(values, False, key=lambda v: self.totals(v, grown) == there)]
        if end == values[0]:  # it has no visible effect, at least on the totals
            return None
        return end, there is None


def extent_of(survey: Survey, name: str) -> Extent | None:
    """None if the reference takes any value, or shows nothing of this one."""
    raiser, found, probe = _Raiser(survey, name), survey.found, survey.probe
    if (first := raiser.end(max(raiser.most - 1, 0))) is None:
        return None
    end, is_refused = first

    def ends_there(grown: str) -> bool:
        before, at = raiser.totals(end - 1, grown), raiser.totals(end, grown)
        if before is None:
            return True  # it cannot grow alone, or is taken off
        # Not twice as far, as a mean over repeated values is the same again there.
        return at is None if is_refused else before != at == raiser.totals(end + 1, grown)

    cut = {found.names.get(Axis(offsets, 0)) for offsets in probe.offsets}
    cut.add(found.names.get(Axis(name, None)))
    sizes = {d: found.sizes[d] for d in survey.grown if d.isidentifier() and d not in cut}
    sizes |= {scalar: n for scalar, n in survey.free_scalars().items() if scalar != name}
    # Doubling a factor adds the whole product.
    moved = (d for d in sizes if not ends_there(d))
    slopes = {d: (raiser.end(end + (end > 2), d) or first)[0] - end for d in moved}
    slopes = {d: n for d, n in slopes.items() if n >= max(raiser.most, 1) and not n % sizes[d]}
    # A window lets a length run on past its table, so a scalar counts only if no axis does.
    of_axes = {d: n for d, n in slopes.items() if d in found.sizes}
    slopes = of_axes if of_axes and end > max(of_axes.values()) + 1 else slopes
    product = statistics.mode(slopes.values()) if slopes else end
    factors = [d for d in slopes if slopes[d] == product]
    # It also doubles its multiples, and then the axis is one of those.
    factors = [d for d in factors if d not in {found.follows.get(other) for other in factors}]
    factors = _largest_fitting(factors, sizes, product)
    is_a_fixed_size = any(n == end and axis not in found.names for axis, n in probe.sizes.items())
    if not (factors or is_refused or is_a_fixed_size):
        return None  # it fades as a decay does, is only compared, or hides what it goes with
    short = product - end + is_refused
    lengths = {n: own.lengths(survey.given[n]) for n, own in probe.offsets.items()}
    lengths |= {n: survey.given[n] for n in probe.integers if n not in (*lengths, name)}
    beside = (
        other
        for other, own in lengths.items()
        if other != name and own.shape == np.shape(survey.given[name])
        if 0 < short == own.flat[raiser.place]
        if short > 1 or other in probe.offsets
    )
    less = (
        (d, size)
        for d, size in found.sizes.items()
        if d in sizes and 1 < size == short and raiser.totals(0, d) is not None
        if raiser.totals(end - 1, d) in (None, raiser.totals(end, d))
    )
    taken_off = next(less, None)
    named = {d if d in found.sizes else survey.dimension_of_scalar(d): sizes[d] for d in factors}
    return Extent(end, is_refused, product, named, taken_off, next(beside, None))


def _largest_fitting(factors: list[str], sizes: Mapping[str, int], product: int) -> list[str]:
    kept = set()
    for factor in sorted(factors, key=sizes.__getitem__, reverse=True):
        if product % sizes[factor] == 0:
            kept.add(factor)
            product //= sizes[factor]
    return [factor for factor in factors if factor in kept]
