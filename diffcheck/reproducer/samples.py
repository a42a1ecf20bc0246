"""The few elements of each output that a short reproducer compares."""

import numpy as np

from ..oracle.agreement import ANY_FINITE, Expected

_MOST_WRONG, _MOST_OTHERS = 3, 3
_ROUNDED_UP = 1.006  # so that three digits of a tolerance are never less than it

Sample = dict[tuple[int, ...], tuple[float, float]]  # by index, the right value and its tolerance


def held_to_be_finite(expected: Expected, got: np.ndarray, wrong: np.ndarray) -> Expected:
    """Where NaN has broken a law, any number will do, though no tolerance is left."""
    is_lost = np.isnan(got.astype(np.float64)) & np.isfinite(expected.value)
    is_lost &= np.isinf(expected.tolerance) & wrong
    return expected._replace(tolerance=np.where(is_lost, ANY_FINITE, expected.tolerance))


def sample_of(expected: Expected, got: np.ndarray | None) -> tuple[Sample, bool]:
    """The worst of `got` first, and whether any of them is wrong.

    An element is left out if more than its distance from one value decides it.
    """
    if expected.ranking or expected.other or expected.storage or expected.excerpt:
        return {}, False
    value, tolerance = (x.astype(np.float64).reshape(-1) for x in expected[2:4])
    with np.errstate(all="ignore"):
        if expected.bounds is not None:
            low, high = (np.broadcast_to(x, expected.shape).reshape(-1) for x in expected.bounds)
            low, high = np.fmax(low, value - tolerance), np.fmin(high, value + tolerance)
            is_narrowed = np.isfinite(high - low) & (high - low < 2 * tolerance)
            value = np.where(is_narrowed, (low + high) / 2, value)
            tolerance = np.where(is_narrowed, (high - low) / 2, tolerance)
        if expected.untouched is not None:
            alone, before = (x.reshape(-1) for x in expected.untouched)
            value = np.where(alone, before.astype(np.float64), value)
            tolerance = np.where(alone, 0.0, tolerance)
        may_overflow = (np.abs(value) + tolerance > expected.largest) & (tolerance != ANY_FINITE)
        usable = np.isfinite(tolerance) & ~(np.isfinite(value) & may_overflow)
        wrong = np.empty(0, int)
        if got is not None and got.shape == expected.shape:
            wide = got.astype(np.float64).reshape(-1)
            is_same = (wide == value) | (np.isnan(wide) & np.isnan(value))
            error = np.where(is_same, 0, np.nan_to_num(np.abs(wide - value), nan=np.inf))
            wrong = np.flatnonzero(usable & (error > tolerance * _ROUNDED_UP**2))
            wrong = wrong[np.argsort(-error[wrong] / tolerance[wrong], kind="stable")]
    others = np.setdiff1d(np.flatnonzero(usable), first := _spread(wrong, _MOST_WRONG))
    sample = {
        tuple(map(int, np.unravel_index(at, expected.shape))): _shortened(value[at], tolerance[at])
        for at in (*first, *_spread(others, _MOST_OTHERS))
    }
    return sample, bool(wrong.size)


def _spread(positions: np.ndarray, most: int) -> list[int]:
    places = np.linspace(0, len(positions) - 1, min(most, len(positions))).round().astype(int)
    return list(positions[places].tolist())


def _shortened(value: float, tolerance: float) -> tuple[float, float]:
    if not np.isfinite(value):
        return float(value), 0.0
    shorter = (float(f"{value:.{digits}g}") for digits in range(1, 18))
    near = next(
        x for x in shorter if x == value or abs(x - value) <= min(tolerance, abs(value)) / 2000
    )
    return near + 0.0, float(f"{tolerance * _ROUNDED_UP:.3g}")
