"""Marks by which a spec tells the oracle more than numpy can. On plain arrays they do nothing."""

import functools
import math
from typing import Any, TypeVar
from typing import cast as typed

import numpy as np

from ...dtypes import FLOAT8, LOW_BIT_FLOATS, Format, format_of, is_float, limits
from ..points import Point, marked
from .comparisons import truth_of
from .elementwise import ERF_UNITS, RULES, monotone, stepped
from .interval import bounded, highest, measure
from .tracked import EVALUATING, Origin, Tracked, from_condition, interval_of, lifted

T = TypeVar("T")

_ERF_END = 6  # from here on, erf rounds to 1
_ERF_NODES = 2048  # for each unit: so close that the first term left out is below a rounding


def shift(x: T) -> T:
    """Marks a value whose own error cancels later, as softmax's maximum does."""
    if not isinstance(x, Tracked):
        return x
    x.arithmetic.marked = True
    interval = bounded(x.arithmetic, x.interval)
    radius = None
    if not interval.ordinary and np.isinf(interval.spread).any():
        radius = np.where(np.isinf(interval.spread), np.inf, 0.0)
    result = Tracked(x.arithmetic, x.value.copy(), radius, [False])
    result.origin = Origin.MAXIMUM
    return typed(T, result)


def rounded(
    x: T,
    name: str | None = None,
    *,
    default: bool = False,
    relative_to: Any = 1.0,
    to: Any = None,
    per: int | str | None = None,
) -> T:
    """Marks a point at which a kernel may round `x` to the input type, or quantise it `to` another.

    A named point counts if it is on by `default` or a kernel lists it in `allow`; an unnamed one
    always counts. `relative_to` admits kernels that round `x / relative_to` instead, which differs
    where that underflows or overflows. With `per`, so many elements of the last axis, or a "row" or
    the "tensor", share a scale that fits their largest. `x` may be a torch or JAX reference's.
    """
    point = Point.parse(name, default, to, per)
    if not isinstance(x, Tracked):
        return typed(T, marked(x, point))
    arithmetic, x.arithmetic.marked = x.arithmetic, True
    if not point.counts(arithmetic):
        return x
    if point.to is not None:
        old = bounded(arithmetic, x.interval)
        size = np.where(np.isfinite(old.value), old.magnitude + old.spread, np.inf)
        radius = old.spread + point.error(size)
        radius = np.where(np.isnan(radius), np.inf, radius)
        result = Tracked.of(arithmetic, measure(old.value.copy(), radius, arithmetic.largest))
        result.origin = Origin.QUANTISED
        return typed(T, result)
    divisor = np.abs(relative_to.value if isinstance(relative_to, Tracked) else relative_to)
    # An overflow is excused only where the spec itself rounds, never by a kernel's allowance.
    excused = name is None or default
    return typed(T, _stored_as(x, arithmetic.contract.dtype, divisor, may_overflow=excused))


def unjudged(x: T) -> T:
    """Marks a value that a kernel is free to give differently."""
    arithmetic = EVALUATING.get()
    if arithmetic is None:
        return x
    arithmetic.marked = True
    value = (x if isinstance(x, Tracked) else lifted(arithmetic, x)).value
    result = Tracked(arithmetic, value.copy(), np.full(value.shape, np.inf), [False])
    result.origin = Origin.LEFT_OPEN
    return typed(T, result)


def cast(x: Tracked, dtype: np.dtype[Any]) -> Any:
    """`x.astype(dtype)`. A cast to a narrower float is a rounding point that always counts."""
    arithmetic = x.arithmetic
    if x.origin is Origin.LEFT_OPEN:
        return unjudged(x.value.astype(dtype))
    if dtype.kind == "b":
        return from_condition(arithmetic, truth_of(x.interval))
    if dtype.name in LOW_BIT_FLOATS:
        return _as_code(x, format_of(dtype))
    if is_float(dtype):
        copy = interval_of(arithmetic, x)
        widened = Tracked(arithmetic, copy.value.copy(), copy.spread.copy(), [copy.whole])
        holds = dtype.name in ("float64", arithmetic.step_type)
        return widened if holds else _stored_as(widened, dtype.name, 1.0)
    storage, whole = format_of(dtype), x.interval
    if is_float(x.dtype) and x.origin is not Origin.INTEGRAL:
        whole = RULES["trunc"](arithmetic, whole)
    # An integer wraps, where a float that does not fit may become anything.
    fits = (whole.value >= storage.lowest) & (whole.value <= storage.largest)
    representable = fits | (not is_float(x.dtype))
    radius = np.where(representable & (fits | (whole.spread == 0)), np.floor(whole.spread), np.inf)
    value = np.where(representable, whole.value if is_float(x.dtype) else x.value, 0)
    value = value.astype(storage.held_as)
    arithmetic.narrows |= storage.name != storage.held_as
    return Tracked(arithmetic, value, radius, [False]) if radius.any() else value[()]


def _as_code(x: Tracked, storage: Format) -> Tracked:
    """Past the range, hardware saturates and numpy does not. A spec clips to demand the former."""
    arithmetic, old = x.arithmetic, bounded(x.arithmetic, x.interval)
    arithmetic.narrows = arithmetic.rounds = True
    arithmetic.has_float8 |= storage.name in FLOAT8
    reach = 0.0 if old.whole else old.spread
    low, high = (storage.nearest(old.value + tie * reach, tie) for tie in (-1, 1))
    value = old.value.astype(storage.held_as).astype(np.float64)
    if storage.has_nan:
        past = ~((low >= storage.lowest) & (high <= storage.largest)) & ~np.isnan(old.value)
        low, high = np.where(past, -np.inf, low), np.where(past, np.inf, high)
    else:
        low, high = (np.clip(end, storage.lowest, storage.largest) for end in (low, high))
    return Tracked.of(arithmetic, stepped(arithmetic, value, low, high))


def _stored_as(x: Tracked, dtype: str, divisor: Any, may_overflow: bool = True) -> Tracked:
    arithmetic, storage = x.arithmetic, limits(dtype)
    if storage.unit <= arithmetic.function_unit:
        return x  # as wide as the steps, whose rounding is counted already
    old = bounded(arithmetic, x.interval)
    underflow = max(arithmetic.contract.underflow(dtype), arithmetic.floor) * np.fmax(divisor, 1)
    reach = old.magnitude + old.spread
    radius = old.spread + storage.unit * reach + np.minimum(reach, underflow)
    ceiling = storage.largest * (1 + storage.unit / 2) * np.fmin(np.where(divisor, divisor, 1), 1)
    if may_overflow and highest(reach) > np.min(ceiling, initial=np.inf):
        arithmetic.overflowed |= bool((old.magnitude > ceiling / 2).any())
        radius = np.where(reach > ceiling, np.inf, radius)
    return Tracked.of(arithmetic, measure(old.value.copy(), np.asarray(radius), arithmetic.largest))


def erf(x: T) -> T:
    """The error function, for specs that should not need scipy. scipy.special.erf works too."""
    if not isinstance(x, Tracked):
        return typed(T, _plain_erf(x))
    rule = monotone(_plain_erf, absolute=ERF_UNITS)
    return typed(T, Tracked.of(x.arithmetic, rule(x.arithmetic, x.interval)))


def _plain_erf(x: Any) -> np.ndarray:
    """erf at the nearest node, plus the integral of its slope from there, by the midpoint rule."""
    x = np.asarray(x, np.float64)
    size = np.abs(x).clip(0, _ERF_END)
    node = np.rint(size * _ERF_NODES)
    width = size - node / _ERF_NODES
    square = (size - width / 2) ** 2
    with np.errstate(invalid="ignore", under="ignore"):  # NaN takes any node, and stays NaN
        curvature = (square - 0.5) * width**2 / 6
        integral = np.exp(-square) * (1 + curvature) * (2 / math.sqrt(math.pi)) * width
        at_node = _erf_at_nodes().take(node.astype(np.intp), mode="clip")
    return np.asarray(np.copysign(at_node + integral, x))


@functools.cache
def _erf_at_nodes() -> np.ndarray:
    return np.array([math.erf(n / _ERF_NODES) for n in range(_ERF_END * _ERF_NODES + 1)])
