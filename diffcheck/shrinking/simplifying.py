"""Simpler values for an array: toward 0, 1 and small integers. -inf is simple already."""

from collections.abc import Callable

import numpy as np

from ..dtypes import widen

# Tries an array in the case. On success the array that was stored comes back.
Try = Callable[[np.ndarray], np.ndarray | None]

_CHUNK_TRIES = 28
_DISTINCT = 8


def to_constant(array: np.ndarray, attempt: Try) -> bool:
    values = widen(array)
    for constant in (0, 1):
        if (values == constant).all() or attempt(np.full(array.shape, constant)) is not None:
            return True
    return False


def simplify(array: np.ndarray, attempt: Try) -> None:
    if not array.size or to_constant(array, attempt):
        return
    values = array.astype(np.float64)

    def adopt(candidate: np.ndarray) -> bool:
        nonlocal values
        if np.array_equal(candidate, values, equal_nan=True):
            return True
        stored = attempt(candidate)
        values = values if stored is None else stored.astype(np.float64)
        return stored is not None

    finite = np.isfinite(values)
    if finite.any():
        usual = _digits(np.median(values[finite]), 1)
        if not any(adopt(np.where(finite, constant, values)) for constant in (0.0, 1.0, usual)):
            for rounded in (np.rint(values) + 0.0, _digits(values, 1), _digits(values, 2)):
                if adopt(rounded):
                    break

    spans = [(0, values.size)]
    for _try in range(_CHUNK_TRIES):
        if not spans:
            break
        start, stop = spans.pop()
        candidate = values.copy()
        part = candidate.reshape(-1)[start:stop]
        if np.isneginf(part).all():
            continue
        part[...] = 0
        if not adopt(candidate) and stop - start > 1:
            middle = (start + stop) // 2
            spans += [(middle, stop), (start, middle)]

    distinct = np.unique(values[np.isfinite(values) & (values != 0) & (values != 1)])
    if len(distinct) > _DISTINCT:
        return
    for value in distinct:
        powers = [p for p in (10.0, 100.0, 1e3, 1e4, 1e6, 1e10, 1e20) if p < abs(value)]
        simpler = [1.0, -1.0, *np.copysign([2.0, *powers], value)] if value != -1 else [1.0]
        for replacement in (*simpler, np.rint(value), _digits(value, 1), _digits(value, 2)):
            if adopt(np.where(values == value, replacement, values)):
                break


def _digits(values: np.ndarray | np.floating, count: int) -> np.ndarray:
    """`values` rounded to `count` significant digits."""
    with np.errstate(all="ignore"):
        step = 10 ** (np.floor(np.log10(np.abs(values))) - count + 1)
        rounded = np.rint(values / step) * step
    return np.where(np.isfinite(rounded), rounded, values)
