"""Marks by which a spec tells the oracle more than numpy can. On plain arrays they do nothing."""

import math
from typing import Any, TypeVar
from typing import cast as typed

import numpy as np

from ...dtypes import is_float, limits
from ..contract import INTERMEDIATES
from .comparisons import truth_of
from .elementwise import ERF_UNITS, monotone
from .interval import bounded, highest, measure
from .rule_table import RULES
from .tracked import EVALUATING, Origin, Tracked, from_condition, interval_of, lifted

T = TypeVar("T")


def shift(x: T) -> T:
    """Marks a value whose own error cancels later, as softmax's maximum does."""
    if not isinstance(x, Tracked):
        return x
    x.arithmetic.marked = True
    interval = bounded(x.arithmetic, x.interval)
    radius = None
    if not interval.ordinary and np.isinf(interval.spread).any():
        radius = np.where(np.isinf(interval.spread), np.inf, 0.0)
    marked = Tracked(x.arithmetic, x.value.copy(), radius, [False])
    marked.origin = Origin.MAXIMUM
    return typed(T, marked)


def rounded(x: T, name: str | None = None, *, default: bool = False, relative_to: Any = 1.0) -> T:
    """Marks a point at which a kernel may round `x` to the input type.

    A named point counts if it is on by `default` or a kernel lists it in `allow`; an unnamed one
    always counts. `relative_to` admits kernels that round `x / relative_to` instead, which differs
    where that underflows or overflows.
    """
    if not isinstance(x, Tracked):
        return x
    contract, x.arithmetic.marked = x.arithmetic.contract, True
    if name is not None:
        x.arithmetic.rounding_points[name] = default
        if not (contract.allows(name, default) or contract.allows(INTERMEDIATES)):
            return x
    divisor = np.abs(relative_to.value if isinstance(relative_to, Tracked) else relative_to)
    # An overflow is excused only where the spec itself rounds, never by a kernel's allowance.
    return typed(T, _stored_as(x, contract.dtype, divisor, may_overflow=name is None or default))


def unjudged(x: T) -> T:
    """Marks a value that a kernel is free to give differently."""
    arithmetic = EVALUATING.get()
    if arithmetic is None:
        return x
    arithmetic.marked = True
    value = (x if isinstance(x, Tracked) else lifted(arithmetic, x)).value
    marked = Tracked(arithmetic, value.copy(), np.full(value.shape, np.inf), [False])
    marked.origin = Origin.LEFT_OPEN
    return typed(T, marked)


def cast(x: Tracked, dtype: np.dtype[Any]) -> Any:
    """`x.astype(dtype)`. A cast to a narrower float is a rounding point that always counts."""
    arithmetic = x.arithmetic
    if x.origin is Origin.LEFT_OPEN:
        return unjudged(x.value.astype(dtype))
    if dtype.kind == "b":
        return from_condition(arithmetic, truth_of(x.interval))
    if is_float(dtype):
        copy = interval_of(arithmetic, x)
        widened = Tracked(arithmetic, copy.value.copy(), copy.spread.copy(), [copy.whole])
        holds = dtype.name in ("float64", arithmetic.step_type)
        return widened if holds else _stored_as(widened, dtype.name, 1.0)
    whole = RULES["trunc"](arithmetic, x.interval) if is_float(x.dtype) else x.interval
    representable = np.isfinite(whole.value) & (whole.magnitude <= np.iinfo(dtype).max + 1)
    radius = np.where(representable, whole.spread, np.inf)
    value = np.where(representable, whole.value, 0).astype(dtype)
    if not radius.any():
        return value[()]
    converted = Tracked(arithmetic, value, radius, [False])
    if x.positions and x.positions.length <= np.iinfo(dtype).max:
        converted.positions = x.positions
    return converted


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
    values = np.asarray(x, np.float64)
    flat = np.fromiter(map(math.erf, values.ravel().tolist()), np.float64, values.size)
    return flat.reshape(values.shape)
