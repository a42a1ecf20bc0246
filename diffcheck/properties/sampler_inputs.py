"""Inputs on which every correct sampler has one distribution, and what rounding may do to that."""

import dataclasses
import re
from collections.abc import Iterator

import numpy as np

from ..dtypes import FLOATS, limits, widen
from ..generate.case import Case

_LOGITS = re.compile("logit|score|log_?p", re.IGNORECASE)
_GAP = 2.0**-16  # relative. Nearer values may be equal after a softmax.
_UNLIKELY = 30  # below the lowest logit
_ROUNDS = 4


def without_ties(case: Case, name: str) -> Case:
    """Of equal values in a row one stays, as a top-k may keep any of them, or all."""
    array = case.arguments[name]
    rows = widen(array).astype(np.float64).reshape(-1, array.shape[-1])
    are_weights = bool((rows >= 0).all()) and not _LOGITS.search(name)
    sum_to_one = are_weights and bool(np.allclose(rows.sum(1), 1, atol=0.02))
    least = rows.min(1, keepdims=True, where=np.isfinite(rows), initial=0)
    lowest = np.maximum(1.5 * least - _UNLIKELY, -limits(array.dtype.name).largest)
    filler = np.broadcast_to(0 if are_weights else lowest, rows.shape)
    for turn in range(_ROUNDS):
        order = np.argsort(-rows, axis=1, kind="stable")
        ranked, is_tied = np.take_along_axis(rows, order, 1), np.zeros(rows.shape, bool)
        scale = np.maximum(np.abs(ranked[:, 1:]), 0 if are_weights else 1)
        np.put_along_axis(is_tied, order[:, 1:], -np.diff(ranked) <= _GAP * scale, 1)
        if not (is_tied := is_tied & (rows > filler) & np.isfinite(rows)).any():
            break
        rows = np.where(is_tied, filler, rows)
        if sum_to_one and turn < _ROUNDS - 1:  # which may round two values together again
            rows = (rows / rows.sum(1, keepdims=True)).astype(array.dtype).astype(np.float64)
    changed = rows.reshape(array.shape).astype(array.dtype)
    if np.array_equal(changed, array):
        return case
    layouts = {
        n: layout for n, layout in case.layouts.items() if (n, layout) != (name, "broadcast")
    }
    return dataclasses.replace(case, arguments={**case.arguments, name: changed}, layouts=layouts)


def within_rounding(case: Case) -> Iterator[Case]:
    """The case as two other kernels may see it, in at least float32. Each errs the other way.

    A token at the edge of a nucleus is in one of them and not in the other.
    """
    unit = max(limits(case.dtype).unit, 2.0**-20)
    for sign in (1, -1):
        rng, arguments = np.random.default_rng(0), dict(case.arguments)
        for name, value in case.arguments.items():
            if type(value) is float:
                arguments[name] = value * (1 + sign * _threshold_error(unit))
            elif isinstance(value, np.ndarray) and value.dtype.name in FLOATS:
                is_table = value.size == max(array.size for array in case.arrays.values())
                error = (
                    unit * rng.uniform(-1, 1, value.shape) if is_table else _threshold_error(unit)
                )
                wide = np.float64 if value.itemsize == 8 else np.float32
                arguments[name] = np.asarray(widen(value) * (1 + sign * error), wide)
        yield dataclasses.replace(case, arguments=arguments)


def _threshold_error(unit: float) -> float:
    """That of a long running sum, which it is compared with."""
    return max(4 * unit, 2.0**-14)
