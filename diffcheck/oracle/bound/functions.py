"""numpy's functions that compute, written in terms of the ufuncs and rules."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..long_sums import LONG, SHORT
from . import chains, comparisons, sums
from .interval import measure
from .marks import cast, unjudged
from .tracked import (
    FUNCTIONS,
    Origin,
    Tracked,
    Untracked,
    are_integral,
    arithmetic_of,
    interval_of,
    origin_of,
    plain_index,
)

Function = Callable[..., Any]


def implements(*functions: Function) -> Callable[[Function], Function]:
    def register(implementation: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def _reduction(ufunc: np.ufunc, takes_dtype: bool) -> Function:
    def reduce(x: Tracked, axis: Any = None, *rest: Any, **options: Any) -> Any:
        options.update(zip(("dtype", "out", "keepdims")[not takes_dtype :], rest, strict=False))
        return ufunc.reduce(x, axis=axis, **options)

    return reduce


def _scan(ufunc: np.ufunc) -> Function:
    def scan(x: Tracked, axis: int | None = None, dtype: Any = None) -> Any:
        return ufunc.accumulate(np.ravel(x) if axis is None else x, axis=axis or 0)

    return scan


implements(np.sum)(_reduction(np.add, takes_dtype=True))
implements(np.prod)(_reduction(np.multiply, takes_dtype=True))
implements(np.max, np.amax)(_reduction(np.maximum, takes_dtype=False))
implements(np.min, np.amin)(_reduction(np.minimum, takes_dtype=False))
implements(np.nanmax)(_reduction(np.fmax, takes_dtype=False))
implements(np.nanmin)(_reduction(np.fmin, takes_dtype=False))
implements(np.all)(_reduction(np.logical_and, takes_dtype=False))
implements(np.any)(_reduction(np.logical_or, takes_dtype=False))
implements(np.cumsum)(_scan(np.add))
implements(np.cumprod)(_scan(np.multiply))
implements(np.nansum)(lambda x, *rest, **kw: np.sum(np.where(np.isnan(x), 0, x), *rest, **kw))
implements(np.ptp)(lambda x, *rest, **kw: np.max(x, *rest, **kw) - np.min(x, *rest, **kw))
implements(np.std)(lambda x, *rest, **kw: np.sqrt(np.var(x, *rest, **kw)))
implements(np.count_nonzero)(lambda x, *rest, **kw: np.sum(x != 0, *rest, **kw).astype(np.int64))
implements(np.isneginf)(lambda x: np.isinf(x) & (x < 0))
implements(np.isposinf)(lambda x: np.isinf(x) & (x > 0))
implements(np.trace)(lambda x, *rest, **kw: np.diagonal(x, *rest, **kw).sum(axis=-1))
implements(np.nonzero)(lambda x: np.nonzero(np.asarray(x.astype(bool))))
implements(np.flatnonzero)(lambda x: np.flatnonzero(np.asarray(x.astype(bool))))
implements(np.astype)(lambda x, dtype, **_: cast(x, np.dtype(dtype)))


def _count(x: Tracked, axis: Any, keepdims: bool, where: Any) -> Any:
    if where is not True:
        return np.sum(np.broadcast_to(where, x.shape), axis=axis, keepdims=keepdims)
    return x.size if axis is None else math.prod(x.shape[a] for a in np.atleast_1d(axis))


@implements(np.mean)
def _mean(
    x: Tracked, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Any:
    total = np.sum(x, axis=axis, keepdims=keepdims, where=where)
    mean = total / _count(x, axis, keepdims, where)
    if not isinstance(x, Tracked) or x.origin is Origin.SQUARE:
        return mean
    # Welford's running mean rounds at the size of the earlier means, even when a term is zero.
    sizes, rounding = x.interval.magnitude, sums.ROUNDINGS_PER_TERM * x.arithmetic.sum_unit
    mass = np.sum(sizes, axis=axis, keepdims=keepdims, where=getattr(where, "value", where))
    radius = rounding * mass
    if (length := x.size / max(mean.size, 1)) > LONG:
        # So many means are merged from parts, and the sum's radius covers the merges.
        per_part = rounding * np.max(sizes, axis=axis, keepdims=keepdims)
        radius = np.minimum(radius, radius * (SHORT / length) + per_part)
    return _at_least(mean, radius)


@implements(np.var)
def _var(
    x: Tracked,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
) -> Any:
    centred = x - _mean(x, axis, keepdims=True, where=where)
    total = np.sum(centred * centred, axis=axis, keepdims=keepdims, where=where)
    variance = total / np.maximum(_count(x, axis, keepdims, where) - ddof, 0)
    # After an outlier, Welford's k-th update is 1 / k^2 of the total, and is lost below a rounding.
    unit = variance.arithmetic.sum_unit
    share = min(unit * x.size / max(variance.size, 1), math.sqrt(unit))
    return _at_least(variance, sums.ROUNDINGS_PER_TERM * share * variance.interval.magnitude)


def _at_least(x: Tracked, radius: np.ndarray) -> Tracked:
    widened = np.asarray(np.maximum(x.interval.spread, radius))
    return Tracked.of(x.arithmetic, measure(x.value, widened, x.arithmetic.largest))


@implements(np.average)
def _average(x: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return _mean(x, axis, keepdims=keepdims)
    if np.shape(weights) != np.shape(x):
        weights = np.reshape(weights, (-1,) + (1,) * (np.ndim(x) - 1 - axis % np.ndim(x)))
    weights = np.broadcast_to(weights, np.shape(x))
    return np.sum(x * weights, axis, keepdims=keepdims) / np.sum(weights, axis, keepdims=keepdims)


@implements(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    of_vectors = isinstance(axis, int) or x.ndim == 1
    if ord in (None, "fro") or (of_vectors and ord == 2):
        return np.sqrt(np.sum(x * x, axis=axis, keepdims=keepdims))
    if of_vectors and ord == np.inf:
        return np.max(np.abs(x), axis=axis, keepdims=keepdims)
    if of_vectors and ord > 0:
        return np.sum(np.abs(x) ** ord, axis=axis, keepdims=keepdims) ** (1 / ord)
    raise Untracked(f"the norm of order {ord!r} has no error rule")


@implements(np.where)
def _where(condition: Any, *branches: Any) -> Any:
    if not branches:
        return np.nonzero(condition)
    arithmetic = arithmetic_of(condition, *branches)
    if isinstance(condition, Tracked):
        truth = comparisons.truth_of(condition.interval)
    else:
        truth = np.asarray(condition, bool), np.array(False)
    a, b = (interval_of(arithmetic, branch) for branch in branches)
    chosen = comparisons.select(arithmetic, truth, a, b)
    dtype = np.result_type(*(x.value if isinstance(x, Tracked) else x for x in branches))
    if dtype.kind in "biu":
        return Tracked(arithmetic, chosen.value.astype(dtype), chosen.radius, [False])
    result = Tracked.of(arithmetic, chosen)
    result.origin = Origin.MAXIMUM if Origin.MAXIMUM in map(origin_of, branches) else None
    result.origin = Origin.INTEGRAL if are_integral(*branches) else result.origin
    return result


@implements(np.select)
def _select(conditions: Any, choices: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(conditions, choices, strict=True))):
        default = np.where(condition, choice, default)
    return default


@implements(np.clip)
def _clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for low in (a_min, min):
        x = x if low is None else np.maximum(x, low)
    for high in (a_max, max):
        x = x if high is None else np.minimum(x, high)
    return x


@implements(np.nan_to_num)
def _nan_to_num(
    x: Tracked, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    # Without a stand-in, the largest float depends on the type that the kernel works in.
    high, low = (unjudged(0.0) if given is None else given for given in (posinf, neginf))
    finite = np.where(np.isposinf(x), high, np.where(np.isneginf(x), low, x))
    return np.where(np.isnan(x), nan, finite)


@implements(np.round, np.around)
def _round(x: Any, decimals: int = 0) -> Any:
    return np.rint(x * 10.0**decimals) / 10.0**decimals if decimals else np.rint(x)


@implements(np.diff)
def _diff(x: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    edge = list(np.shape(x))
    edge[axis] = 1
    parts = [part for part in (prepend, x, append) if part is not None]
    x = np.concatenate([p if np.ndim(p) else np.broadcast_to(p, edge) for p in parts], axis)
    x = np.moveaxis(x, axis, 0)
    for _ in range(n):
        x = x[1:] - x[:-1]
    return np.moveaxis(x, 0, axis)


@implements(np.bincount)
def _bincount(bins: Any, weights: Any = None, minlength: int = 0) -> Any:
    counts = np.bincount(plain_index(bins), minlength=minlength)
    if weights is None:
        return counts
    totals = np.zeros_like(weights, shape=counts.shape)
    np.add.at(totals, bins, weights)
    return totals


def _contraction(function: Function, operand_count: int | None) -> Function:
    def contract(*args: Any, **options: Any) -> Tracked:
        arithmetic = arithmetic_of(*args)
        options.pop("dtype", None)
        # einsum's operands follow its subscripts; the others' come first.
        positions = range(1, len(args)) if operand_count is None else range(operand_count)

        def on_plain(*operands: np.ndarray) -> Any:
            return function(*args[: positions.start], *operands, *args[positions.stop :], **options)

        operands = [interval_of(arithmetic, args[position]) for position in positions]
        quantised = [origin_of(args[position]) is Origin.QUANTISED for position in positions]
        result = sums.multilinear(arithmetic, on_plain, operands)
        result = chains.quantised_apart(arithmetic, result, on_plain, operands, quantised)
        return Tracked.of(arithmetic, result)

    return contract


implements(np.einsum)(_contraction(np.einsum, None))
_PRODUCTS = (np.dot, np.vdot, np.inner, np.outer, np.tensordot, np.kron, np.convolve, np.correlate)
for _function in _PRODUCTS:
    implements(_function)(_contraction(_function, 2))


@implements(np.sort)
def _sort(x: Tracked, axis: int | None = -1, **_: Any) -> Tracked:
    x, axis = (x.flatten(), 0) if axis is None else (x, axis)
    old = x.interval
    # An order statistic moves no further than the most uncertain element does.
    radius = np.zeros(x.shape) + np.max(old.spread, axis=axis, keepdims=True, initial=0)
    ordered = measure(np.sort(old.value, axis), radius, x.arithmetic.largest, old.whole)
    return Tracked.of(x.arithmetic, ordered)


# Sorted is one valid partition, so a spec must not depend on the order within the parts.
implements(np.partition)(lambda x, kth, axis=-1, **_: np.sort(x, axis))


@implements(np.median)
def _median(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    ordered = np.sort(x, axis)
    length = ordered.shape[axis or 0]
    middle = np.take(ordered, [(length - 1) // 2, length // 2], axis or 0)
    result = _mean(middle, axis, keepdims=keepdims)
    return np.where(np.isnan(x).any(axis, keepdims=keepdims), np.nan, result)
