"""The radius of sums, products of matrices and extremes, valid for any order of evaluation."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...dtypes import limits
from ..contract import BF16_PRODUCTS, FP8_FAST_SUMS, FP8_SUMS, TF32, TF32X3, Arithmetic
from ..long_sums import LONG, UNCANCELLED, aligned_roundings
from .elementwise import FUNCTION_UNITS
from .interval import Interval, bounded, highest, least, measure, plus, settle

Reduce = Callable[..., Any]

# Each term may meet a second rounding: the rescale of an online sum, or a tensor core's truncation.
ROUNDINGS_PER_TERM = 2
TF32_UNIT = 2.0**-10  # ten bits are kept, and some hardware truncates
TF32X3_UNIT = 2.0**-20  # a second part keeps ten more; the product of two such parts is dropped
FP8_UNIT = 2.0**-13  # measured: Hopper's float8 tensor cores accumulate in about 14 bits
FP8_RUN = 128  # terms, after which a kernel moves its sum to float32
_SUBNORMAL_TERMS = 16  # a subnormal operand is aligned as if it were up to 8 times as large


def total(
    arithmetic: Arithmetic, x: Interval, add_up: Reduce, keeping_dims: Reduce | None = None
) -> Interval:
    """Any linear `add_up` that only adds elements: a sum, a scan or a segmented sum.

    An addition errs by no more than its smaller operand, so where `keeping_dims` can map a total
    back to its terms, terms below one rounding of the total count only as themselves.
    """
    x = bounded(arithmetic, x)
    # The bound grows with n. One that grew with sqrt(n) would reject a sequential sum.
    mass = np.asarray(add_up(x.magnitude))
    if keeping_dims is None:
        terms = add_up((x.magnitude > 0).astype(np.float64))
        rounding = mass * np.minimum(terms * arithmetic.sum_unit, 1)
    else:
        step = arithmetic.sum_unit * keeping_dims(mass)
        rounding = add_up(np.minimum(x.magnitude, step))
        if x.value.size > LONG * mass.size and 0 < (most := highest(step)) < np.inf:
            aligned = aligned_roundings(np, x.value, add_up, x.value.size / mass.size, most)
            counted = aligned / ROUNDINGS_PER_TERM + UNCANCELLED
            rounding = np.fmin(rounding, mass * arithmetic.sum_unit * counted)
    radius = ROUNDINGS_PER_TERM * rounding
    if x.radius is not None:
        radius = radius + add_up(x.radius) * (1 + min(1, x.value.size * arithmetic.sum_unit))
    length = x.value.size / max(mass.size, 1) if keeping_dims else highest(np.asarray(terms))
    radius = radius + np.minimum(mass, length * arithmetic.floor)
    value = mass if x.magnitude is x.value else add_up(x.value)
    return _accumulated(arithmetic, value, radius, mass, x.whole)._replace(terms=length)


def matmul(arithmetic: Arithmetic, a: Interval, b: Interval) -> Interval:
    """As `multilinear`, in fewer products: the terms are counted on the left operand alone."""
    if a.value.ndim < 2 or b.value.ndim < 2 or not (a.ordinary and b.ordinary):
        return multilinear(arithmetic, np.matmul, [a, b])
    a, b = _as_factors(arithmetic, [a, b])
    terms: Any = a.value.shape[-1] + 1
    if not least(a.magnitude) > 0:
        terms = np.count_nonzero(a.magnitude, axis=-1, keepdims=True) + 1
    left = a.magnitude * np.minimum(ROUNDINGS_PER_TERM * arithmetic.sum_unit * terms, 2)
    if a.radius is not None:
        left += a.radius
    radius = left @ plus(b.magnitude, b.radius)
    if b.radius is not None:
        radius += a.magnitude @ b.radius
    radius += terms * _least_error(arithmetic, [a, b])
    cut = float8_sums(arithmetic, np.matmul, [a.magnitude, b.magnitude], terms)
    mass = np.array(a.peak * b.peak * a.value.shape[-1])
    whole = a.whole and b.whole
    if whole or mass > arithmetic.sum_largest / 2:
        mass = a.magnitude @ b.magnitude
    if arithmetic.has_float8:
        radius += cut
    result = _accumulated(arithmetic, a.value @ b.value, radius, mass, whole and _spared(mass, cut))
    return result._replace(terms=a.value.shape[-1])


def multilinear(arithmetic: Arithmetic, contract: Reduce, operands: Sequence[Interval]) -> Interval:
    """Any sum of products that is linear in each operand: einsum, dot, convolve."""
    factors = _as_factors(arithmetic, [bounded(arithmetic, x) for x in operands])
    mass = np.asarray(contract(*(x.magnitude for x in factors)))
    terms = contract(*((x.magnitude > 0).astype(np.float64) for x in factors))
    roundings = ROUNDINGS_PER_TERM * (terms + len(factors) - 1)
    radius = mass * np.minimum(roundings * arithmetic.sum_unit, 2)
    radius = radius + terms * _least_error(arithmetic, factors)
    cut = float8_sums(arithmetic, contract, [x.magnitude for x in factors], terms)
    for position, x in enumerate(factors):
        before = [earlier.magnitude for earlier in factors[:position]]
        after = [plus(later.magnitude, later.radius) for later in factors[position + 1 :]]
        if x.radius is not None:
            radius = radius + contract(*before, x.radius, *after)
    value = np.asarray(contract(*(x.value for x in factors)))
    if any(x.radius is not None for x in factors):
        # An infinity times a factor that may be zero, or of either sign, may be anything.
        radius = np.where(np.isinf(value), np.inf, radius)
    whole = all(x.whole for x in factors) and _spared(mass, cut)
    result = _accumulated(arithmetic, value, radius + cut, mass, whole)
    return result._replace(terms=highest(np.asarray(terms)))


def float8_sums(arithmetic: Arithmetic, contract: Reduce, sizes: Sequence[Any], terms: Any) -> Any:
    """Float8 tensor cores cut each term to the leading bits of the largest, or of the sum."""
    if not arithmetic.has_float8:
        return 0.0
    arithmetic.relevant.add(FP8_SUMS)
    allows = arithmetic.contract.allows
    if not (allows(FP8_SUMS) or allows(FP8_FAST_SUMS)):
        return 0.0
    if not allows(FP8_FAST_SUMS):
        terms = terms + (FP8_RUN - terms) * (terms > FP8_RUN)
    return contract(*sizes) * (terms + _SUBNORMAL_TERMS) * FP8_UNIT


def _spared(mass: np.ndarray, cut: Any) -> bool:
    """Whether a sum of whole numbers keeps all its bits."""
    return not np.any(cut) or highest(mass) * FP8_UNIT <= 1


def operand_unit(arithmetic: Arithmetic) -> float:
    """What the contract lets a matrix product lose of each operand."""
    arithmetic.relevant |= {TF32, TF32X3, BF16_PRODUCTS}
    units = {BF16_PRODUCTS: 2.0**-8, TF32: TF32_UNIT, TF32X3: TF32X3_UNIT}
    return next((unit for name, unit in units.items() if arithmetic.contract.allows(name)), 0.0)


def _as_factors(arithmetic: Arithmetic, operands: Sequence[Interval]) -> list[Interval]:
    arithmetic.sums += 1
    if not (unit := operand_unit(arithmetic)):
        return list(operands)
    return [
        x._replace(radius=plus(x.radius, unit * x.magnitude), whole=x.whole and x.peak * unit <= 1)
        for x in operands
    ]


def _least_error(arithmetic: Arithmetic, factors: Sequence[Interval]) -> float:
    """What one term of a product may lose, however small it is.

    Tensor cores align products by their operands' exponent fields, so a subnormal float16 operand
    makes the other terms round as if it were the smallest normal number.
    """
    if arithmetic.contract.dtype != "float16":
        return arithmetic.floor
    tiny, nominal = limits("float16").smallest_normal, 0.0
    for x in factors:
        if ((x.magnitude < tiny) & (x.magnitude > 0)).any():
            nominal += tiny * math.prod(max(y.peak, tiny) for y in factors if y is not x)
    return arithmetic.floor + ROUNDINGS_PER_TERM * arithmetic.function_unit * nominal


def _accumulated(
    arithmetic: Arithmetic, value: np.ndarray, radius: np.ndarray, mass: np.ndarray, whole: bool
) -> Interval:
    arithmetic.sums += 1
    heaviest = highest(mass)
    if heaviest > arithmetic.sum_largest / 2:
        overflowing = mass + np.where(np.isfinite(radius), radius, 0) > arithmetic.sum_largest
        arithmetic.overflowed |= bool(overflowing.any())
        radius = np.where(overflowing, np.inf, radius)
    return settle(arithmetic, value, radius, whole=whole and heaviest <= arithmetic.whole_limit)


def product(
    arithmetic: Arithmetic, x: Interval, multiply_up: Callable[[Any, Any], Any]
) -> Interval:
    """A product or a running product. `multiply_up(ufunc, values)` applies the reduction."""
    x = bounded(arithmetic, x)
    value = np.asarray(multiply_up(np.multiply, x.value))
    relative = np.where(x.spread > 0, x.spread / x.magnitude, 0.0) + arithmetic.unit
    radius = np.abs(value) * np.expm1(multiply_up(np.add, relative))
    # In another order a partial product may leave the range that the whole one is in.
    grows = multiply_up(np.multiply, np.maximum(x.magnitude, 1))
    shrinks = multiply_up(np.multiply, np.where(x.magnitude > 0, np.minimum(x.magnitude, 1), 1))
    radius = radius + np.where(shrinks < 2 * arithmetic.floor, 2 * arithmetic.floor * grows, 0)
    return settle(arithmetic, value, np.where(grows > arithmetic.largest / 2, np.inf, radius))


def extreme(
    arithmetic: Arithmetic,
    x: Interval,
    ufunc: np.ufunc,
    reduce: Callable[[Any, Any], Any],
    keeping_dims: Reduce | None = None,
) -> Interval:
    """A maximum or minimum. `reduce(ufunc, values)` applies the reduction."""
    value = np.asarray(reduce(ufunc, x.value))
    radius = None
    if x.radius is not None and keeping_dims is not None:
        # As `overhang`, but the sign of each gap is known, and NaN is dealt with once reduced.
        winner = keeping_dims(value)
        reach = x.value - winner if ufunc in (np.maximum, np.fmax) else winner - x.value
        reach += x.radius
        radius = np.asarray(np.fmax(reduce(np.fmax, reach), 0))
        if not x.ordinary:
            radius[np.isinf(reduce(np.maximum, x.radius))] = np.inf
    elif x.radius is not None:
        outward = x.radius if ufunc in (np.maximum, np.fmax) else -x.radius
        edge = reduce(ufunc, x.value + np.where(np.isfinite(x.value), outward, 0))
        radius = np.where(np.isfinite(value), np.abs(edge - value) + np.abs(np.spacing(value)), 0)
        radius = np.where(np.isinf(reduce(np.maximum, x.radius)), np.inf, radius)
    return measure(value, radius, arithmetic.largest, x.whole)


def log_total(arithmetic: Arithmetic, x: Interval, fold: Callable[[Any, Any], Any]) -> Interval:
    """A reduction by logaddexp, in which every step may round at the size of the result."""
    x = bounded(arithmetic, x)
    value = np.asarray(fold(np.logaddexp, x.value))
    steps = fold(np.add, np.ones(x.value.shape))
    size = np.where(np.isfinite(value), np.abs(value), 0) + FUNCTION_UNITS
    radius = fold(np.maximum, x.spread) + ROUNDINGS_PER_TERM * steps * arithmetic.unit * size
    return settle(arithmetic, value, radius)
