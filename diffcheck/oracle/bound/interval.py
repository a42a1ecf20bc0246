"""A value with an error radius, as the rules see it.

A finite value lies within its radius of what any correct kernel computes. An infinite or NaN value
with a finite radius is certain. An infinite radius promises nothing.
"""

from typing import NamedTuple

import numpy as np

from ..contract import Arithmetic

Radius = np.ndarray | None  # None is zero, and spares the passes over memory


class Chain(NamedTuple):
    """The terms of a sum that was built up one addition at a time."""

    terms: np.ndarray | float
    mass: np.ndarray  # the sum of their magnitudes; 0 for an element that is no such sum
    subtracts: np.ndarray | bool


class Interval(NamedTuple):
    value: np.ndarray
    radius: Radius
    magnitude: np.ndarray  # |value|, and 0 where that is not finite
    peak: float  # the largest magnitude
    ordinary: bool  # every value is finite and nothing is near overflow
    # Whole numbers, computed exactly from the inputs. The radius is kept up all the same: a later
    # inexact step, such as a scale, may be moved in front of the exact ones.
    whole: bool = False
    terms: float = 0  # if this is a sum, of how many
    chain: Chain | None = None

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
    function_units: float = 0,
    whole: bool = False,
) -> Interval:
    """The result of one step: the propagated `radius`, plus the rounding of the step itself."""
    value = np.asarray(value)
    magnitude, peak, finite = _magnitudes(value)
    total = np.asarray(magnitude * (arithmetic.unit + function_units * arithmetic.function_unit))
    if radius is not None:
        total += radius
    if value.size and magnitude.min() * arithmetic.unit < arithmetic.floor * 2**10:
        total += np.minimum(magnitude, arithmetic.floor)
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


def bounded(arithmetic: Arithmetic, x: Interval) -> Interval:
    """`x` for a rule that an overflow to infinity would derail: such elements promise nothing."""
    if x.ordinary:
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
    return float(np.maximum.reduce(values, None)) if values.size else 0.0


def is_whole(values: np.ndarray, limit: float) -> bool:
    sample = values.flat[:8]
    if (sample != np.rint(sample)).any():
        return False
    return bool((values == np.rint(values)).all()) and highest(np.abs(values)) <= limit


def _magnitudes(value: np.ndarray) -> tuple[np.ndarray, float, bool]:
    magnitude = np.asarray(np.abs(value))
    peak = highest(magnitude)
    if peak < np.inf:
        return magnitude, peak, True
    magnitude = np.where(magnitude < np.inf, magnitude, 0.0)
    return magnitude, highest(magnitude), False
