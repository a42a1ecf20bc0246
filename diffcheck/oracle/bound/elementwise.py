"""How the radius passes through arithmetic and the elementary functions, by ufunc."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..contract import FAST_MATH, INTERMEDIATES, Arithmetic
from . import chains
from .interval import (
    Interval,
    bounded,
    clipped,
    give_up,
    highest,
    in_range,
    least,
    may_overflow,
    measure,
    plus,
    settle,
)

Rule = Callable[..., Interval]

# Errors in units of rounding (half an ulp), wide enough for a GPU's fast forms. The figures for
# those are from the CUDA C++ Programming Guide 13.0 and PTX ISA 9.1.
DIVISION_UNITS = 4  # a reciprocal and a product, or __fdividef's 2 ulp
EXP_UNITS = 8  # __expf is good to 2 + 1.173 |x| ulp
EXP_UNITS_PER_ARGUMENT = 2.5  # exp(x) as exp2(x * log2(e)) rounds its argument
FUNCTION_UNITS = 8  # __logf is good to 2^-21.41 near 1, and to 3 ulp elsewhere
SINE_UNITS = 12  # sin.approx is off by 2^-20.5 within two turns of 0
# Farther out, by a truncated product with a rounded 1 / 2 pi: 2.5 |x| units, measured on an H100.
SINE_UNITS_PER_ARGUMENT = 3
POWER_UNITS_PER_LOG = 8  # exp2(y * log2(x)) magnifies the error of log2 by log(result)
ERF_UNITS = 16  # the usual five-term polynomial is off by 2.5 units before its own rounding
FOLD_UNITS = 2  # a logit may be multiplied by log2(e) before the maximum is subtracted
ZERO_POINT_UNITS = 256  # absolute: a quantiser may add its zero point before it rounds

HARDWARE_TANH = 2.0**-11  # relative, for tanh.approx.f32
_PACKED_TANH = {"float16": 2.0**-10.9, "bfloat16": 2.0**-8}  # absolute, for its 16-bit forms

_VANISHING = 100  # as an exponent
_UNDERFLOW = float(np.finfo(np.float64).smallest_normal)


def add(arithmetic: Arithmetic, a: Interval, b: Interval, subtracts: bool = False) -> Interval:
    """a + b or a - b, whose terms a kernel may add in any order."""
    chain, reordering = chains.joined(arithmetic, a, b, subtracts)
    result = _add(arithmetic, a, b, a.value - b.value if subtracts else a.value + b.value)
    if reordering is not None:
        exact = result.whole and highest(chain.mass) <= arithmetic.whole_limit
        radius = np.asarray(result.spread + reordering)
        ordinary = result.ordinary and result.peak + highest(radius) <= arithmetic.largest
        result = result._replace(radius=radius, ordinary=ordinary, whole=exact)
    return result._replace(chain=chain)


def subtract(arithmetic: Arithmetic, a: Interval, b: Interval) -> Interval:
    return add(arithmetic, a, b, subtracts=True)


def subtract_maximum(arithmetic: Arithmetic, a: Interval, maximum: Interval) -> Interval:
    """`a - max(a)`, which marks `a` as logits whether or not it was declared so."""
    arithmetic.largest_logit = max(arithmetic.largest_logit, maximum.peak)
    a = as_logits(arithmetic, a)
    if maximum.peak * math.log2(math.e) > arithmetic.largest:
        # A row masked throughout with the type's lowest value is -inf once log2(e) is folded in.
        lost = np.isfinite(maximum.value) & (maximum.value < -arithmetic.largest * math.log(2))
        maximum = give_up(arithmetic, maximum, lost)._replace(ordinary=False)
    if arithmetic.range_only:  # however it rounds, it is at most 0, and 0 at the maximum
        a, maximum = _without_rounding(a), _without_rounding(maximum)
    return _add(arithmetic, a, maximum, a.value - maximum.value)


def as_logits(arithmetic: Arithmetic, x: Interval) -> Interval:
    if x.folded:
        return x
    radius = np.asarray(FOLD_UNITS * arithmetic.function_unit * x.magnitude)
    if x.radius is not None:
        np.maximum(radius, x.radius, out=radius)
    return x._replace(radius=radius, folded=True)


def square(arithmetic: Arithmetic, x: Interval) -> Interval:
    if arithmetic.range_only:  # however x rounds, its square is not negative
        x = _without_rounding(bounded(arithmetic, x))
    return multiply(arithmetic, x, x)


def _without_rounding(x: Interval) -> Interval:
    """`x` with no radius but where it promises nothing."""
    return x._replace(radius=None if x.ordinary else np.where(np.isinf(x.spread), np.inf, 0.0))


def _add(arithmetic: Arithmetic, a: Interval, b: Interval, value: np.ndarray) -> Interval:
    if not (in_range(arithmetic, a) and in_range(arithmetic, b)):
        # An overflow that stays one is left to the next step: exp(-huge) is 0 either way.
        over_a, over_b = may_overflow(arithmetic, a), may_overflow(arithmetic, b)
        stays = (over_a != over_b) & (np.abs(value) > arithmetic.largest)
        a, b = give_up(arithmetic, a, over_a & ~stays), give_up(arithmetic, b, over_b & ~stays)
    radius = plus(a.radius, b.radius)
    for total, start in ((a, b), (b, a)):
        if total.terms > 1:  # a kernel may begin the sum from what is added to it, as from a bias
            radius = plus(radius, start.magnitude * min(total.terms * arithmetic.sum_unit, 1))
    return settle(arithmetic, value, radius, whole=a.whole and b.whole)


def multiply(arithmetic: Arithmetic, a: Interval, b: Interval) -> Interval:
    a, b = bounded(arithmetic, a), bounded(arithmetic, b)
    radius = None
    if a.radius is not None:
        radius = a.radius * plus(b.magnitude, b.radius)
    if b.radius is not None:
        radius = plus(radius, a.magnitude * b.radius)
    for infinite, other in ((a, b), (b, a)):
        if not infinite.ordinary and radius is not None:
            unsure = unsure_sign(other) | chains.may_cancel(other)
            radius = np.where(np.isinf(infinite.value) & unsure, np.inf, radius)
    chain = None
    if (a.chain is None) != (b.chain is None):  # to multiply out (x - mean)^2 is to cancel
        chain = chains.scaled(a, b.magnitude) or chains.scaled(b, a.magnitude)
        radius = plus(radius, chains.multiplied_out(arithmetic, chain, a.magnitude * b.magnitude))
    result = settle(arithmetic, a.value * b.value, radius, whole=a.whole and b.whole)
    return result._replace(chain=chain)


def divide(arithmetic: Arithmetic, a: Interval, b: Interval) -> Interval:
    a, b = bounded(arithmetic, a), bounded(arithmetic, b)
    value = a.value / b.value
    radius, relative = a.radius, 0.0
    clearance = b.magnitude if b.radius is None else clipped(b.magnitude - b.radius, low=0)
    nearest = least(clearance)
    if b.radius is not None and a.peak < nearest * arithmetic.largest:
        relative = b.radius / clearance
    elif b.radius is not None:
        radius = plus(radius, a.magnitude * (b.radius / b.magnitude))
    if radius is not None:
        radius = radius / clearance
        if not nearest > 0:
            # Dividing by a certain zero, infinity or NaN has a certain result.
            special = (b.value == 0) | ~np.isfinite(b.value)
            unsure = unsure_sign(b) | np.isinf(a.spread) | ((b.value == 0) & unsure_sign(a))
            radius = np.where(unsure, np.inf, np.where(special, 0.0, radius))
    if 2 * b.peak * arithmetic.least_normal > 1:
        # A kernel may multiply by 1 / b, which is subnormal here, and may be flushed.
        subnormal = 2 * b.magnitude * arithmetic.least_normal > 1
        radius = plus(radius, a.magnitude * np.minimum(_inverse(b), arithmetic.floor) * subnormal)
    chain = None
    if a.chain is not None:
        chain = chains.scaled(a, inverse := _inverse(b))
        radius = plus(radius, chains.multiplied_out(arithmetic, chain, a.magnitude * inverse))
    result = settle(arithmetic, value, radius, relative=relative, function_units=DIVISION_UNITS)
    return result._replace(chain=chain)


def _inverse(x: Interval) -> np.ndarray:
    return np.asarray(np.where(x.magnitude > 0, 1 / x.magnitude, 0.0))


def unsure_sign(x: Interval) -> np.ndarray:
    spread = x.spread
    return np.asarray((spread > 0) & (spread >= np.abs(x.value)) | np.isinf(spread))


def exp(arithmetic: Arithmetic, x: Interval) -> Interval:
    arithmetic.exponentials += 1
    reach = np.asarray(x.magnitude * (EXP_UNITS_PER_ARGUMENT * arithmetic.function_unit))
    if x.radius is not None:
        reach += x.radius
    widest = highest(reach)
    # Far below the accumulator's range a result is 0, give or take this. That also keeps
    # float64's subnormals, which are slow, out of every later step.
    cutoff = max(math.log(arithmetic.floor) - _VANISHING, math.log(_UNDERFLOW))
    if x.ordinary and x.peak < -cutoff and widest < 0.01:
        reach *= 1 + widest
        return settle(arithmetic, np.exp(x.value), None, relative=reach, function_units=EXP_UNITS)
    value = clipped(x.value, low=cutoff)
    np.exp(value, out=value)
    radius = np.asarray(1 + reach)
    radius *= reach
    radius *= value
    if (vanishes := x.value < cutoff).any():
        np.putmask(value, vanishes, 0.0)
        np.putmask(radius, vanishes, math.exp(cutoff + 1))
    if not widest < 1:
        farthest = x.value + reach
        np.exp(farthest, out=radius, where=(reach >= 1) & ~(farthest < cutoff))
    if not x.ordinary:
        np.putmask(radius, ~np.isfinite(x.value), 0.0)
    if not widest < np.inf:
        np.putmask(radius, np.isinf(reach), np.inf)
    return settle(arithmetic, value, radius, function_units=EXP_UNITS)


def monotone(
    function: Callable[..., Any],
    *,
    relative: float = FUNCTION_UNITS,
    absolute: float = 0,
    per_log: float = 0,
) -> Rule:
    """The rule of a function whose extremes over an interval lie at its ends.

    One that kernels compute as exp(y) errs by `per_log` units for each unit of y.
    """

    def rule(arithmetic: Arithmetic, x: Interval) -> Interval:
        x = bounded(arithmetic, x)
        value = np.asarray(function(x.value))
        radius = np.full(value.shape, absolute * arithmetic.function_unit)
        if x.radius is not None:
            radius += _deviation(function, x, value)
        if per_log:
            growth = np.abs(value * np.log(np.abs(value))) * per_log * arithmetic.function_unit
            radius += np.where(np.isfinite(growth), growth, 0.0)
            # sinh halves an exponential that may have overflowed by then.
            halved = np.abs(value) / arithmetic.largest
            radius[(halved > 0.5) & (halved <= 1)] = np.inf
        if not highest(np.abs(value)) < np.inf:
            # Only the poles at 0 and +-1 give an infinity that is no overflow of float64.
            radius[np.isinf(value) & (x.magnitude > 1)] = np.inf
        return settle(arithmetic, value, radius, function_units=relative)

    return rule


def tanh(arithmetic: Arithmetic, x: Interval) -> Interval:
    result = monotone(np.tanh, absolute=FUNCTION_UNITS)(arithmetic, x)
    return _by_hardware_tanh(arithmetic, result, result.magnitude, 1.0)


def logistic(arithmetic: Arithmetic, quotient: Interval, numerator: Interval) -> Interval:
    """`numerator / (1 + exp(x))`, which a kernel may compute from tanh(x / 2) / 2 + 1 / 2."""
    half = numerator.magnitude / 2
    return _by_hardware_tanh(arithmetic, quotient, half, half)


def _by_hardware_tanh(
    arithmetic: Arithmetic, result: Interval, size: np.ndarray, factor: np.ndarray | float
) -> Interval:
    arithmetic.relevant.add(FAST_MATH)
    contract = arithmetic.contract
    if not contract.allows(FAST_MATH):
        return result
    packed = _PACKED_TANH.get(contract.dtype, 0.0) * contract.allows(INTERMEDIATES)
    radius = np.asarray(result.spread + HARDWARE_TANH * size + packed * factor)
    return measure(result.value, radius, arithmetic.largest)


def _deviation(function: Callable[..., Any], x: Interval, value: np.ndarray) -> np.ndarray:
    def distance(end: np.ndarray) -> np.ndarray:
        gap = np.abs(end - value)
        if highest(gap) < np.inf:
            return np.asarray(gap)
        return np.where((end == value) | (np.isnan(end) & np.isnan(value)), 0.0, gap)

    spread = x.spread
    widest = np.maximum(distance(function(x.value - spread)), distance(function(x.value + spread)))
    return widest if highest(spread) < np.inf else np.where(np.isinf(spread), np.inf, widest)


def stepwise(function: Callable[..., Any]) -> Rule:
    """floor, sign and the like: exact, but for a step within the radius."""

    def rule(arithmetic: Arithmetic, x: Interval) -> Interval:
        x = bounded(arithmetic, x)
        value = np.asarray(function(x.value))
        arithmetic.rounds |= function is np.rint
        if x.radius is None or x.whole:
            return measure(value, None, arithmetic.largest)
        reach = x.radius + (function is np.rint) * ZERO_POINT_UNITS * arithmetic.function_unit
        low, high = (
            np.where(np.isinf(reach), s * np.inf, function(x.value + s * reach)) for s in (-1, 1)
        )
        return stepped(arithmetic, value, low, high)

    return rule


def stepped(
    arithmetic: Arithmetic, value: np.ndarray, low: np.ndarray, high: np.ndarray
) -> Interval:
    """A radius reaches as far on both sides, and a tie lies on one. So a second, leaning evaluation
    centres it on the other end, and a kernel has to be within both."""
    certain = (low == high) | (np.isnan(value) & np.isnan(low) & np.isnan(high))
    arithmetic.met_a_step |= bool((~certain & np.isfinite(high - low)).any())
    if arithmetic.leaning:
        value = np.where(np.isfinite(high - low), np.where(value == low, high, low), value)
    radius = np.where(certain, 0.0, np.maximum(np.abs(high - value), np.abs(low - value)))
    return measure(value, np.where(np.isnan(radius), np.inf, radius), arithmetic.largest)


def periodic(function: Callable[..., Any]) -> Rule:
    def rule(arithmetic: Arithmetic, x: Interval) -> Interval:
        x = bounded(arithmetic, x)
        reduction = arithmetic.function_unit * (SINE_UNITS + SINE_UNITS_PER_ARGUMENT * x.magnitude)
        return settle(arithmetic, function(x.value), plus(x.radius, reduction))

    return rule


def sign_only(function: Callable[..., Any]) -> Rule:
    def rule(arithmetic: Arithmetic, x: Interval) -> Interval:
        radius = None if x.radius is None else x.radius.copy()
        return x._replace(value=np.asarray(function(x.value)), radius=radius)

    return rule


def extreme(function: Callable[..., Any]) -> Rule:
    """maximum and minimum: the loser's radius counts only as far as it reaches past the winner."""

    def rule(arithmetic: Arithmetic, a: Interval, b: Interval) -> Interval:
        value = np.asarray(function(a.value, b.value))
        radius = None
        if a.radius is not None or b.radius is not None:
            radius = np.asarray(np.maximum(overhang(a, value), overhang(b, value)))
        result = measure(value, radius, arithmetic.largest, a.whole and b.whole)
        return result._replace(chain=chains.clipped(arithmetic, a, b, value))

    return rule


def overhang(x: Interval, winner: np.ndarray) -> np.ndarray:
    reach = np.asarray(x.value - winner)
    np.subtract(x.spread, np.abs(reach, out=reach), out=reach)
    if x.ordinary and not np.isnan(winner).any():
        return reach
    return np.where(np.isinf(x.spread), np.inf, np.where(np.isnan(reach), 0.0, reach))


def power(arithmetic: Arithmetic, base: Interval, exponent: Interval) -> Interval:
    if exponent.value.ndim or exponent.radius is not None or 2 * exponent.value % 1:
        size = sign_only(np.abs)(arithmetic, base)
        general = exp(arithmetic, multiply(arithmetic, exponent, log(arithmetic, size)))
        # numpy's own value has the sign, and 0 ** 0.
        value = np.asarray(np.power(base.value, exponent.value))
        radius = np.where(np.isnan(general.value) | unsure_sign(base), np.inf, general.spread)
        radius = np.where(exponent.value == 0, exponent.spread, radius)
        return measure(value, radius, arithmetic.largest)
    degree = float(exponent.value)
    if degree == 2:
        return square(arithmetic, base)
    if degree < 0 and base.radius is not None:
        base = base._replace(radius=np.where(unsure_sign(base), np.inf, base.radius))
    # Either pow, or a chain of products each rounded as a step.
    units = FUNCTION_UNITS + abs(degree) * arithmetic.unit / arithmetic.function_unit
    rule = monotone(lambda x: np.power(x, degree), relative=units, per_log=POWER_UNITS_PER_LOG)
    return rule(arithmetic, base)


def logaddexp(arithmetic: Arithmetic, a: Interval, b: Interval) -> Interval:
    a, b = bounded(arithmetic, a), bounded(arithmetic, b)
    value = np.logaddexp(a.value, b.value)
    inherited = np.maximum(overhang(a, value), overhang(b, value)).clip(0)
    for x in (a, b):
        inherited = inherited + np.nan_to_num(np.exp(x.value - value)) * x.spread * 2
    own = 2 * FUNCTION_UNITS * arithmetic.function_unit + 2 * arithmetic.unit
    return settle(arithmetic, value, inherited + own, function_units=FOLD_UNITS)


def _constant(arithmetic: Arithmetic, number: float) -> Interval:
    return measure(np.array(number), None, arithmetic.largest)


log = monotone(np.log, absolute=FUNCTION_UNITS)
sqrt = monotone(np.sqrt, relative=DIVISION_UNITS)

RULES: dict[str, Rule] = {
    "add": add,
    "subtract": subtract,
    "multiply": multiply,
    "divide": divide,
    "power": power,
    "float_power": power,
    "exp": exp,
    "log": log,
    "sqrt": sqrt,
    "logaddexp": logaddexp,
    "square": square,
    "tanh": tanh,
    "cbrt": monotone(np.cbrt, per_log=POWER_UNITS_PER_LOG),
    # These are computed through exp. XLA's sinh is off by 24 ulp at 76.
    **{
        ufunc.__name__: monotone(ufunc, absolute=FUNCTION_UNITS, per_log=EXP_UNITS_PER_ARGUMENT)
        for ufunc in (np.sinh, np.expm1)
    },
    "reciprocal": lambda m, x: divide(m, _constant(m, 1.0), x),
    "exp2": lambda m, x: exp(m, multiply(m, x, _constant(m, math.log(2)))),
    "hypot": lambda m, a, b: sqrt(m, add(m, square(m, a), square(m, b))),
    "tan": lambda m, x: divide(m, RULES["sin"](m, x), RULES["cos"](m, x)),
    "floor_divide": lambda m, a, b: RULES["floor"](m, divide(m, a, b)),
    "remainder": lambda m, a, b: subtract(m, a, multiply(m, b, RULES["floor_divide"](m, a, b))),
    "copysign": lambda m, a, b: multiply(
        m, RULES["absolute"](m, a), stepwise(lambda x: np.copysign(1.0, x))(m, b)
    ),
    "cosh": lambda m, x: multiply(
        m, add(m, exp(m, x), exp(m, RULES["negative"](m, x))), _constant(m, 0.5)
    ),
    **{name: periodic(getattr(np, name)) for name in ("sin", "cos")},
    **{name: extreme(getattr(np, name)) for name in ("maximum", "minimum", "fmax", "fmin")},
    **{name: stepwise(getattr(np, name)) for name in ("floor", "ceil", "trunc", "rint", "sign")},
    **{
        name: sign_only(getattr(np, name))
        for name in ("negative", "positive", "absolute", "fabs", "conjugate")
    },
}

# These are matched by name, so that scipy.special's ufuncs work without importing scipy. Kernels
# compute most of them by way of 1 + x or 1 - x, which makes their error absolute.
MONOTONE_UNITS = {
    **dict.fromkeys(("deg2rad", "rad2deg", "radians", "degrees"), 0),
    **dict.fromkeys(("log2", "log10", "log1p", "logit"), FUNCTION_UNITS),
    **dict.fromkeys(("arctan", "arcsin", "arccos"), FUNCTION_UNITS),
    **dict.fromkeys(("arcsinh", "arccosh", "arctanh", "log_expit"), FUNCTION_UNITS),
    **dict.fromkeys(("erf", "erfc", "ndtr"), ERF_UNITS),
}


def rule_for(ufunc: np.ufunc) -> Rule | None:
    name = ufunc.__name__
    if name == "expit":
        rule = monotone(ufunc, absolute=FUNCTION_UNITS)
        return lambda m, x: logistic(m, rule(m, x), _constant(m, 1.0))
    if name == "erfinv":  # XLA computes it from 1 - x * x, whose rounding counts as one of x
        rule = monotone(ufunc, absolute=FUNCTION_UNITS)
        return lambda m, x: rule(m, multiply(m, x, _constant(m, 1.0))._replace(whole=False))
    if name in MONOTONE_UNITS:
        return monotone(ufunc, absolute=MONOTONE_UNITS[name])
    return RULES.get(name)
