"""Whether results agree with what is expected. Reproducers carry a copy of this file."""

from typing import NamedTuple

import numpy as np

ANY_FINITE = 1e300  # as a tolerance: rounding could give any number here, but no NaN or infinity
_OF_ANY_WIDTH = ("int64", "uint64")  # numpy's defaults, which no spec chose
_RUN, _IN_BULK = 512, 0.45  # elements, and the root mean square of their errors in tolerances


class Expected(NamedTuple):
    name: str
    dtype: str
    value: np.ndarray
    tolerance: np.ndarray  # infinite where the element is not judged
    largest: float  # of the output type
    # Of indices that a tie leaves in doubt: the length that they index, and an axis of no repeats.
    positions: tuple[int, int | None] | None = None
    in_bulk: bool = False  # the tolerance is for the rare element, and most must be well inside it


def disagreeing(expected: Expected, got: np.ndarray) -> np.ndarray:
    """Where `got` is wrong. An expected infinity, overflow or judged NaN must appear."""
    if expected.value.dtype.kind in "biu":  # float64 would round large integers together
        distance = np.abs(got.astype(np.float64) - expected.value)
        near = (expected.tolerance > 0) & (distance <= expected.tolerance)
        if expected.positions is not None:
            near &= _is_a_selection(got, *expected.positions)
        return np.asarray((got != expected.value) & ~near)
    with np.errstate(all="ignore"):
        error = got.astype(np.float64)
        error -= expected.value
        wrong = np.asarray(~(np.abs(error, out=error) <= expected.tolerance))
        if not wrong.any():
            return _wrong_in_bulk(expected, error, wrong) if expected.in_bulk else wrong
        got, value, tolerance = (x[wrong].astype(np.float64) for x in (got, *expected[2:4]))
        overflows = np.isinf(got) & (np.sign(got) * value + tolerance > expected.largest)
        overflows &= tolerance != ANY_FINITE
        both_nan = np.isnan(got) & np.isnan(value)
        wrong[wrong.copy()] = ~(np.isinf(tolerance) | overflows | both_nan)
    return wrong


def _wrong_in_bulk(expected: Expected, error: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    """Marks each run of elements whose typical error is a large share of the tolerance."""
    whole = error.size // _RUN * _RUN
    shares = np.asarray(error / expected.tolerance).reshape(-1)[:whole].reshape(-1, _RUN)
    for run in np.flatnonzero(np.einsum("ij,ij->i", shares, shares) > _RUN * _IN_BULK**2):
        inside = slice(run * _RUN, (run + 1) * _RUN)
        values = expected.value.reshape(-1)[inside]
        # Equal values err alike, and a bare rounding to the output type may use all its tolerance.
        rounding = np.abs(values.astype(expected.dtype).astype(np.float64) - values)
        beyond = (error.reshape(-1)[inside] - rounding) / expected.tolerance.reshape(-1)[inside]
        if np.mean(beyond**2) > _IN_BULK**2 and len(np.unique(values)) > _RUN // 2:
            wrong.reshape(-1)[inside] = shares[run] > _IN_BULK
    return wrong


def _is_a_selection(got: np.ndarray, length: int, distinct_along: int | None) -> np.ndarray:
    valid = (got >= 0) & (got < length)
    if distinct_along is not None and got.size:
        lanes = np.moveaxis(got, distinct_along, -1)
        order = np.argsort(lanes, kind="stable")
        same = np.diff(np.take_along_axis(lanes, order, -1)) == 0
        repeated = np.zeros(lanes.shape, bool)
        for side in (order[..., 1:], order[..., :-1]):
            np.put_along_axis(repeated, side, same | np.take_along_axis(repeated, side, -1), -1)
        valid &= ~np.moveaxis(repeated, -1, distinct_along)
    return np.asarray(valid)


def same_type(expected: str, got: np.ndarray) -> bool:
    return expected == got.dtype.name or (expected in _OF_ANY_WIDTH and got.dtype.kind in "iu")


def for_laws(
    got: np.ndarray, relative: float, absolute: float, ceiling: float
) -> tuple[np.ndarray, np.ndarray]:
    """An output as a law sees it, with infinities counted as `ceiling`, and its slack."""
    result = got.astype(np.float64).clip(-ceiling, ceiling) if relative else got
    slack = np.where(np.isfinite(result), np.abs(result * relative), 0.0) + absolute
    return np.asarray(result), np.asarray(slack)
