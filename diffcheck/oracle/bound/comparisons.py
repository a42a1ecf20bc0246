"""Conditions on uncertain values. A condition's radius is 1 where rounding could flip it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..contract import Arithmetic
from .interval import Interval, bounded, measure

Condition = tuple[np.ndarray, np.ndarray]  # its truth in float64, and where that is in doubt

RELATIONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
CLASSIFIERS = ("isnan", "isinf", "isfinite", "signbit")
CONNECTIVES = {
    "logical_and": np.logical_and,
    "bitwise_and": np.logical_and,
    "logical_or": np.logical_or,
    "bitwise_or": np.logical_or,
    "logical_xor": np.logical_xor,
    "bitwise_xor": np.logical_xor,
    "logical_not": np.logical_not,
    "invert": np.logical_not,
}


def relate(arithmetic: Arithmetic, relation: np.ufunc, a: Interval, b: Interval) -> Condition:
    a, b = bounded(arithmetic, a), bounded(arithmetic, b)
    truth = np.asarray(relation(a.value, b.value))
    reach = (0.0 if a.whole else a.spread) + (0.0 if b.whole else b.spread)
    doubt = (reach > 0) & (np.abs(a.value - b.value) <= reach)
    if not (a.ordinary and b.ordinary):
        # With NaN, `where(x > 0, x, 0)` and `maximum(x, 0)` differ, and both are fair kernels.
        doubt = doubt | np.isinf(reach) | np.isnan(a.value) | np.isnan(b.value)
    return truth, np.broadcast_to(doubt, truth.shape)


def classify(arithmetic: Arithmetic, test: Callable[..., Any], x: Interval) -> Condition:
    x = bounded(arithmetic, x)
    doubt = np.isinf(x.spread)
    if test is np.signbit:
        doubt |= (x.spread > 0) & (x.spread >= x.magnitude)
    return np.asarray(test(x.value)), np.asarray(doubt)


def truth_of(x: Interval) -> Condition:
    return np.asarray(x.value != 0), np.asarray((x.spread > 0) & (x.spread >= x.magnitude))


def connect(connective: Callable[..., Any], *operands: Interval) -> Condition:
    conditions = [truth_of(x) for x in operands]
    truth = np.asarray(connective(*(truth for truth, _ in conditions)))
    doubt = np.zeros(truth.shape, bool)
    for flips in np.ndindex(*[2] * len(conditions)):
        pairs = zip(conditions, flips, strict=True)
        doubt |= truth != connective(*(t ^ d if flip else t for (t, d), flip in pairs))
    return truth, doubt


def select(arithmetic: Arithmetic, condition: Condition, a: Interval, b: Interval) -> Interval:
    """np.where. A doubtful condition widens the result over both branches."""
    truth, doubt = condition
    value = np.where(truth, a.value, b.value)
    radius = None
    if a.radius is not None or b.radius is not None:
        radius = np.where(truth, *(0.0 if x.radius is None else x.radius for x in (a, b)))
    if doubt.any():
        same = (a.value == b.value) | (np.isnan(a.value) & np.isnan(b.value))
        both = np.where(same, 0.0, np.abs(a.value - b.value)) + np.maximum(a.spread, b.spread)
        both = np.where(np.isnan(both), np.inf, both)
        radius = np.where(doubt, both, 0.0 if radius is None else radius)
    if radius is not None and radius.shape != value.shape:
        radius = np.broadcast_to(radius, value.shape).copy()
    return measure(value, radius, arithmetic.largest, a.whole and b.whole and not doubt.any())
