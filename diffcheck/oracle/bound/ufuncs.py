"""Routes numpy's ufuncs, and their reduce, accumulate, reduceat, outer and at, to the rules."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..contract import Arithmetic
from . import chains, comparisons, elementwise, sums
from .interval import Interval
from .tracked import (
    UFUNC_METHODS,
    Origin,
    Tracked,
    Untracked,
    are_integral,
    from_condition,
    interval_of,
    origin_of,
    plain_index,
)

_ON_BITS = ("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift")
_POWERS = (np.power, np.float_power)
_EXTREMES = (np.maximum, np.minimum, np.fmax, np.fmin)
_ROUNDINGS = (np.rint, np.floor, np.ceil, np.trunc, np.sign)
_KEEPING_WHOLE = (*_EXTREMES, np.add, np.subtract, np.multiply, np.negative, np.absolute)
_SHORT_ROW, _MANY_ROWS = 64, 128


def _call(arithmetic: Arithmetic, ufunc: np.ufunc, *inputs: Any, **options: Any) -> Any:
    name = ufunc.__name__
    if options:
        raise Untracked(f"{name} is not tracked with the option {next(iter(options))}=")
    operands = [interval_of(arithmetic, item) for item in inputs]
    if name in comparisons.RELATIONS:
        return from_condition(arithmetic, comparisons.relate(arithmetic, ufunc, *operands))
    if name in comparisons.CLASSIFIERS:
        return from_condition(arithmetic, comparisons.classify(arithmetic, ufunc, *operands))
    if name in _ON_BITS and any(np.result_type(getattr(x, "dtype", x)) != np.bool_ for x in inputs):
        value = np.asarray(ufunc(*(getattr(item, "value", item) for item in inputs)))
        doubt = np.broadcast_to(sum(x.spread for x in operands), value.shape)
        return Tracked(arithmetic, value, np.where(doubt > 0, np.inf, 0.0), [False])
    if name in comparisons.CONNECTIVES:
        connective = comparisons.CONNECTIVES[name]
        return from_condition(arithmetic, comparisons.connect(connective, *operands))
    rule = sums.matmul if ufunc is np.matmul else elementwise.rule_for(ufunc)
    if rule is None:
        raise Untracked(f"{name} has no error rule. Write it with simpler numpy calls")
    origins = [origin_of(item) for item in inputs]
    if ufunc is np.subtract and origins[1] is Origin.MAXIMUM:
        rule = elementwise.subtract_maximum
    if ufunc is np.multiply and inputs[0] is inputs[1]:
        ufunc, rule, operands = np.square, elementwise.square, operands[:1]
    interval = rule(arithmetic, *operands)
    if ufunc is np.divide and origins[1] is Origin.ONE_PLUS_EXPONENTIAL:
        interval = elementwise.logistic(arithmetic, interval, operands[0])
    if ufunc in (np.multiply, np.matmul):
        quantised = [origin is Origin.QUANTISED for origin in origins]
        interval = chains.quantised_apart(arithmetic, interval, ufunc, operands, quantised)
    result = Tracked.of(arithmetic, interval)
    if _are_counts(*inputs) and ufunc is not np.divide and "l" * ufunc.nin + "->l" in ufunc.types:
        return _as_count(result)
    integral = ufunc in _ROUNDINGS or (ufunc in _KEEPING_WHOLE and are_integral(*inputs))
    result.origin = Origin.INTEGRAL if integral else _origin(ufunc, operands, origins)
    return result


def _origin(
    ufunc: np.ufunc, operands: list[Interval], origins: list[Origin | None]
) -> Origin | None:
    def is_constant(x: Interval, number: float) -> bool:
        return x.value.ndim == 0 and bool(x.value == number)

    if ufunc is np.maximum and Origin.MAXIMUM in origins:
        return Origin.MAXIMUM
    if ufunc is np.square or (ufunc in _POWERS and is_constant(operands[1], 2)):
        return Origin.SQUARE
    if ufunc is np.add and Origin.EXPONENTIAL in origins:
        return Origin.ONE_PLUS_EXPONENTIAL if any(is_constant(x, 1) for x in operands) else None
    return Origin.EXPONENTIAL if ufunc is np.exp else None


def _are_counts(*items: Any) -> bool:
    return all(
        isinstance(item, int) or (hasattr(item, "dtype") and item.dtype.kind in "biu")
        for item in items
    )


def _as_count(x: Any) -> Any:
    """Arithmetic on doubtful conditions and indices stays in integers, which do not round."""
    if not isinstance(x, Tracked) or x.dtype.kind != "f":
        return x
    return Tracked(x.arithmetic, x.value.astype(np.int64), np.floor(x.interval.spread), [False])


def _fold(
    arithmetic: Arithmetic,
    ufunc: np.ufunc,
    x: Interval,
    fold: Callable[[Any, Any], Any],
    keeping_dims: Callable[[Any], Any] | None = None,
) -> Any:
    """Any way of combining elements by `ufunc`; `fold(ufunc, values)` does it on plain arrays."""
    if ufunc is np.add:
        result = sums.total(arithmetic, x, lambda values: fold(np.add, values), keeping_dims)
    elif ufunc is np.multiply:
        result = sums.product(arithmetic, x, fold)
    elif ufunc in _EXTREMES:
        result = sums.extreme(arithmetic, x, ufunc, fold, keeping_dims)
    elif ufunc in (np.logical_and, np.logical_or):
        truth, doubt = comparisons.truth_of(x)
        doubt = np.asarray(fold(ufunc, truth | doubt) != fold(ufunc, truth & ~doubt))
        return from_condition(arithmetic, (np.asarray(fold(ufunc, truth)), doubt))
    elif ufunc is np.logaddexp:
        result = sums.log_total(arithmetic, x, fold)
    else:
        raise Untracked(f"reducing with {ufunc.__name__} has no error rule")
    tracked = Tracked.of(arithmetic, result)
    tracked.origin = Origin.MAXIMUM if ufunc in (np.maximum, np.fmax) else None
    return tracked


def _reduce(
    arithmetic: Arithmetic,
    ufunc: np.ufunc,
    x: Any,
    axis: Any = 0,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    if where is not True:
        x = np.where(where, x, initial if ufunc.identity is None else ufunc.identity)
    interval = interval_of(arithmetic, x)
    shape = interval.value.shape
    axes = range(len(shape)) if axis is None else normalize_axis_tuple(axis, max(len(shape), 1))
    kept = [1 if position in axes else size for position, size in enumerate(shape)]
    if initial is not None and 0 in shape:
        empty = np.sum(interval.value, axis=axis, keepdims=keepdims)
        return np.full_like(x, initial, shape=np.shape(empty))
    fold = functools.partial(_reduced, axis=axis, keepdims=keepdims)
    result = _fold(arithmetic, ufunc, interval, fold, lambda reduced: reduced.reshape(kept))
    result = _as_count(result) if _are_counts(x) else result
    return result if initial is None else ufunc(result, initial)


def _reduced(ufunc: np.ufunc, values: np.ndarray, axis: Any, keepdims: bool) -> Any:
    """`ufunc.reduce`, which pays for each row, so that many short ones are better taken across."""
    length = values.shape[-1] if values.ndim and axis in (-1, values.ndim - 1) else 0
    if not 0 < length <= _SHORT_ROW or values.size < _MANY_ROWS * length:
        return ufunc.reduce(values, axis=axis, keepdims=keepdims)
    if ufunc is np.add:
        reduced = np.einsum("...i->...", values)
    else:
        reduced = ufunc.reduce(np.moveaxis(values, -1, 0).copy(), axis=0)
    return reduced[..., None] if keepdims else reduced


def _accumulate(arithmetic: Arithmetic, ufunc: np.ufunc, x: Tracked, axis: int = 0) -> Any:
    result = _fold(arithmetic, ufunc, x.interval, lambda f, v: f.accumulate(v, axis=axis))
    return _as_count(result) if _are_counts(x) else result


def _reduceat(arithmetic: Arithmetic, ufunc: np.ufunc, x: Any, starts: Any, axis: int = 0) -> Any:
    starts = plain_index(starts)
    interval = interval_of(arithmetic, x)
    return _fold(arithmetic, ufunc, interval, lambda f, v: f.reduceat(v, starts, axis=axis))


def _outer(arithmetic: Arithmetic, ufunc: np.ufunc, a: Any, b: Any) -> Any:
    return ufunc(np.reshape(a, np.shape(a) + (1,) * np.ndim(b)), b)


def _at(arithmetic: Arithmetic, ufunc: np.ufunc, target: Any, key: Any, items: Any = None) -> None:
    if not isinstance(target, Tracked):
        raise Untracked(
            f"{ufunc.__name__}.at stores tracked values into a plain array. "
            "Allocate it with np.zeros_like(x, shape=...) or np.full_like"
        )
    if items is None:
        target[key] = ufunc(target[key])
        return
    if ufunc is np.subtract:
        ufunc, items = np.add, -items
    # Each element of the target and the items sent to it form one segment of a sorted list.
    own = np.arange(target.size)
    sent = own.reshape(target.shape)[plain_index(key)]
    destinations = np.concatenate([own, np.ravel(sent)])
    order = np.argsort(destinations, kind="stable")
    terms = np.concatenate([np.ravel(target), np.ravel(np.broadcast_to(items, np.shape(sent)))])
    if target.size:
        starts = np.searchsorted(destinations[order], own)
        target[...] = ufunc.reduceat(terms[order], starts).reshape(target.shape)
        target.origin = Origin.MAXIMUM if ufunc is np.maximum else None


UFUNC_METHODS.update(
    __call__=_call, reduce=_reduce, accumulate=_accumulate, reduceat=_reduceat, outer=_outer, at=_at
)
