"""A value with an error radius, as the rules see it.

A finite value lies within its radius of what any correct kernel computes. An infinite or NaN value
with a finite radius is certain. An infinite radius promises nothing.
"""

from typing import NamedTuple

import numpy as np

from ..contract import Arithmetic

Radius = np.ndarray | None  # None is zero, and spares the passes over memory

_FEW = 4096  # elements, up to which the cost of a call counts for more than that of a pass
_NEGLIGIBLE = 2.0**-53  # a share that float64 would round away


class Chain(NamedTuple):
    """The terms of a sum that was built up one addition at a time."""

    terms: np.ndarray | float
    mass: np.ndarray  # the sum of their magnitudes; 0 for an element that is no such sum
    subtracts: np.ndarray | bool


class Interval(NamedTuple):
    value: np.ndarray
    radius: Radius
    magnitude: np.ndarray  # |value|, and 0 where that is not finite. It may be `value` itself.
    peak: float  # the largest magnitude
    ordinary: bool  # every value is finite and nothing is near overflow
    # Whole numbers, computed exactly from the inputs. The radius is kept up all the same: a later
    # inexact step, such as a scale, may be moved in front of the exact ones.
    whole: bool = False
    terms: float = 0  # if this is a sum, of how many
    chain: Chain | None = None
    folded: bool = False  # the radius has that of a logit in it already

    @property
    def spread(self) -> np.ndarray:
        return np.zeros(self.value.shape) if self.radius is None else self.radius


def measure(value: np.ndarray, radius: Radius, largest: float, whole: bool = False) -> Interval:
    magnitude, peak, finite = _magnitudes(value)
    reach = peak if radius is None else peak + highest(radius)
    return Interval(value, radius, magnitude, peak, finite and reach <= largest, whole)


def settle(
    arithmetic: Arithmetic,
    value: np.ndarray,
    radius: Radius,
    *,
    relative: np.ndarray | float = 0.0,
    function_units: float = 0,
    whole: bool = False,
) -> Interval:
    """The result of one step: the propagated `radius`, plus the rounding of the step itself.

    `relative` is a further share of each result, which costs less here than as part of `radius`.
    """
    value = np.asarray(value)
    magnitude, peak, finite = _magnitudes(value)
    rounding = arithmetic.unit + function_units * arithmetic.function_unit
    total = np.asarray(magnitude * (relative + rounding))
    if radius is not None:
        total += radius
    floor = arithmetic.floor
    dwarfed = floor < least(total) * _NEGLIGIBLE
    if not dwarfed and least(magnitude) * arithmetic.unit < floor * 2**10:
        total += clipped(magnitude, high=floor)
    widest = highest(total)
    if widest != widest:
        total[np.isnan(total)] = np.inf
    ordinary = finite and peak + widest <= arithmetic.largest
    whole = whole and ordinary and peak <= arithmetic.whole_limit
    return Interval(value, total, magnitude, peak, ordinary, whole)


def may_overflow(arithmetic: Arithmetic, x: Interval) -> np.ndarray:
    # The margin keeps an input at the type's limit, with the radius of a logit, in range.
    margin = 1 + 4 * arithmetic.function_unit
    return np.asarray((x.magnitude + x.spread) / margin > arithmetic.largest)


def in_range(arithmetic: Arithmetic, x: Interval) -> bool:
    """Whether nothing is near overflow, though some values may be infinite or NaN."""
    return (
        x.ordinary or x.peak + (0 if x.radius is None else highest(x.radius)) <= arithmetic.largest
    )


def bounded(arithmetic: Arithmetic, x: Interval) -> Interval:
    """`x` for a rule that an overflow to infinity would derail: such elements promise nothing."""
    if in_range(arithmetic, x):
        return x
    return give_up(arithmetic, x, may_overflow(arithmetic, x))


def give_up(arithmetic: Arithmetic, x: Interval, overflowing: np.ndarray) -> Interval:
    if not overflowing.any():
        return x
    # A radius that merely grew without bound is no overflow: that is where laws take over.
    if (overflowing & (x.magnitude > arithmetic.largest / 2)).any():
        arithmetic.overflowed = True
    return x._replace(radius=np.where(overflowing, np.inf, x.spread))


def plus(first: Radius, second: Radius) -> Radius:
    if first is None or second is None:
        return second if first is None else first
    return first + second


def highest(values: np.ndarray) -> float:
    """The largest of non-negative values: 0 if there are none, NaN if one is."""
    if values.size > _FEW:
        return float(np.maximum.reduce(values, None))
    return float(values.item(values.argmax())) if values.size else 0.0


def least(values: np.ndarray) -> float:
    """The smallest value: infinite if there are none, NaN if one is."""
    if values.size > _FEW:
        return float(np.minimum.reduce(values, None))
    return float(values.item(values.argmin())) if values.size else np.inf


def clipped(values: np.ndarray, low: float = -np.inf, high: float = np.inf) -> np.ndarray:
    """With both ends given, numpy clips three times as fast as it takes a minimum with a scalar."""
    return np.asarray(values.clip(low, high))


def is_whole(values: np.ndarray, limit: float) -> bool:
    if any(number % 1 > 0 for number in values.flat[:8].tolist()):
        return False
    return bool((values == np.rint(values)).all()) and highest(np.abs(values)) <= limit


def _magnitudes(value: np.ndarray) -> tuple[np.ndarray, float, bool]:
    if value.size > _FEW and value.dtype == np.float64 and min(value.flat[:8]) >= 0:
        # As unsigned integers, floats keep their order, but those with a sign come last of all.
        last = np.maximum.reduce(value.view(np.uint64), None).view(np.float64)
        if last < np.inf and not np.signbit(last):
            return value, float(last), True
    magnitude = np.asarray(np.abs(value))
    peak = highest(magnitude)
    if peak < np.inf:
        return magnitude, peak, True
    np.putmask(magnitude, ~np.isfinite(magnitude), 0.0)
    return magnitude, highest(magnitude), False
