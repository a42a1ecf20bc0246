"""Finds sizes at which some of the kernel's comparisons should come out as is wanted."""

import bisect
import functools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..generate.arguments import Sizes
from ..generate.choices import Chooser, chance, one_of
from ..generate.domain import Domain
from ..generate.sizes import granted
from .forecast import Forecast

_MOVES, _RETURNS = 16, 2
_LONGEST = 2**24
_SHORT = 2**13


class Demand(NamedTuple):
    forecast: Forecast
    outcome: bool

    def is_met(self, sizes: Sizes) -> bool:
        return self.forecast(sizes).holds == self.outcome


def steered(
    chooser: Chooser,
    domain: Domain,
    start: Sizes,
    demands: Sequence[Demand],
    budgets: tuple[int, int],
    kept: str | None,
) -> dict[str, int] | None:
    """Within the first of `budgets` if that can be had, or else the second.

    The axis `kept` is not cut to save cost.
    """
    space, sizes, found = domain.space_of(start), dict(start), None
    visits: Counter[tuple[int, ...]] = Counter()
    if space is None:
        return None
    for _ in range(_MOVES):
        sizes = space.solve(lambda axis, allowed: granted(sizes[axis], allowed)) or {}  # noqa: B023
        visits[place := tuple(sizes.values())] += 1  # again, if the domain undoes each move
        if len(sizes) < len(start) or 0 in place or visits[place] > _RETURNS:
            break
        if unmet := [demand for demand in demands if not demand.is_met(sizes)]:
            moved = _moved(chooser, domain, sizes, one_of(chooser, unmet), demands)
        else:
            cost = domain.cost(sizes)
            found = sizes if cost <= budgets[-1] else found
            if cost <= budgets[0]:
                break
            moved = _cheaper(domain, sizes, demands, cost / budgets[0], kept)
            if moved is None and found is None:  # too expensive, so another axis has to carry it
                axis = max(sizes, key=sizes.__getitem__)
                moved = sizes | {axis: math.isqrt(sizes[axis])}
        if moved is None:
            break
        sizes = moved
    return found


def at_the_edge(
    chooser: Chooser,
    domain: Domain,
    sizes: Sizes,
    forecast: Forecast,
    demands: Sequence[Demand],
    budget: int,
) -> dict[str, int] | None:
    """`sizes` with one axis moved as far as `forecast` lets it, where a limit that is off shows."""
    found = []
    for axis in forecast.axes:
        line = _along(sizes, axis)
        for size in _turning_points(chooser, forecast, line, sizes[axis]):
            if 0 < size <= _LONGEST and all(demand.is_met(line(size)) for demand in demands):
                beside = (forecast(line(max(size + step, 1))).holds for step in (-1, 1))
                if len(set(beside)) > 1 and domain.cost(line(size)) <= budget:
                    found.append(line(size))
    return one_of(chooser, found) if found else None


def _along(sizes: Sizes, axis: str) -> Callable[[int], dict[str, int]]:
    return lambda size: {**sizes, axis: size}


def _moved(
    chooser: Chooser, domain: Domain, sizes: Sizes, demand: Demand, demands: Sequence[Demand]
) -> dict[str, int] | None:
    """Of the changes that meet `demand`, one that breaks the fewest others."""
    axes = demand.forecast.axes
    lines = [(sizes[axis], _along(sizes, axis)) for axis in axes]
    if len(axes) > 1:  # a product is better reached by all of its factors than by one
        lines.append((1, lambda size: {**sizes, **{a: max(sizes[a], size) for a in axes}}))
    options = [
        moved
        for present, line in lines
        for size in _turning_points(chooser, demand.forecast, line, present)
        if 0 < size <= _LONGEST and demand.is_met(moved := line(size))
    ]
    least = min(map(domain.cost, options), default=0)
    affordable = [each for each in options if domain.cost(each) <= max(3 * least, domain.budget)]
    scores = [sum(other.is_met(each) for other in demands) for each in affordable]
    best = [each for each, score in zip(affordable, scores, strict=True) if score == max(scores)]
    return one_of(chooser, best) if best else None


def _turning_points(
    chooser: Chooser, forecast: Forecast, line: Callable[[int], Sizes], present: int
) -> Iterator[int]:
    """Sizes around those at which the left side passes the right, or a multiple."""
    left, modulus, _, right = forecast(line(present))[:4]
    targets = [one_of(chooser, right)] if type(right) is tuple and right else [None]
    if type(left) is tuple or type(targets[0]) is tuple:
        yield present + 1
        return
    if modulus:
        rest = targets[0] or (right if type(right) is int else 0)
        whole = left // modulus * modulus
        targets = [whole + rest, whole + modulus + rest]
        yield from (present + 1, present - 1, present + chooser.below(abs(int(modulus)) + 1))
        yield -(-present // abs(int(modulus) or 1)) * int(modulus)
    for target in targets:

        def gap(size: int, target: float | None = target) -> float:
            there = forecast(line(size))
            other = there.right if target is None else target
            return 0.0 if type(other) is tuple else float(there.left - other)

        for edge in _crossings(functools.cache(gap)):
            if not forecast.exact or chance(chooser, 30):
                reach = edge // 3 + 2
                yield from (edge + chooser.below(reach), edge - chooser.below(reach))
            yield from (edge - 1, edge)
        # Far from the edge too, or a branch would only ever see its border.
        if edge < _SHORT:
            yield from (1 + chooser.below(edge) for _ in range(3))


def _crossings(gap: Callable[[int], float]) -> list[int]:
    """The first size at which `gap` reaches 0, and the first at which it has passed it."""
    first, last = gap(1), gap(_LONGEST)
    sign, low, high = 1 if last >= first else -1, 1, _LONGEST
    if sign * first > 0 or sign * last < 0:
        return [low if sign * first > 0 else high] * 2
    if 0 < abs(last - first) < math.inf:  # most are straight lines
        guess = 1 + round(first / (first - last) * (_LONGEST - 1))
        low = guess - 2 if guess > 3 and sign * gap(guess - 2) < 0 else low
        high = guess + 2 if sign * gap(guess + 2) > 0 else high
    finds = bisect.bisect_left, bisect.bisect_right
    return [find(range(high), 0.0, low, key=lambda size: sign * gap(size)) for find in finds]


def _cheaper(
    domain: Domain, sizes: Sizes, demands: Sequence[Demand], excess: float, kept: str | None
) -> dict[str, int] | None:
    longer = sorted(sizes, key=lambda axis: (domain.operator.is_inner(axis), -sizes[axis]))
    cuts = (
        {**sizes, axis: max(int(sizes[axis] / factor), 2)}
        for axis in longer
        for factor in (max(excess, 2), 2)
        if sizes[axis] > 2 and axis != kept
    )
    return next((cut for cut in cuts if all(demand.is_met(cut) for demand in demands)), None)
