"""How an output's type rounds it. A code is right if some value within the error rounds to it."""

import numpy as np

from ..dtypes import Format
from ..errors import SpecError
from .agreement import Expected


def expected_codes(
    name: str, storage: Format, value: np.ndarray, low: np.ndarray, high: np.ndarray, strict: bool
) -> Expected:
    """Past the range a format saturates. One that has NaN or an infinity may give that instead."""
    ends = storage.nearest(low, -1), storage.nearest(high, 1)
    lost = ~(ends[0] <= ends[1]) | ((ends[0] == -np.inf) & (ends[1] == np.inf))
    low, high, code = (
        np.clip(x, storage.lowest, storage.largest) for x in (*ends, storage.nearest(value))
    )
    tolerance = np.maximum(high - code, code - low)
    if storage.has_nan:
        below, above = ends[0] < min(storage.lowest, 0), ends[1] > storage.largest
        low, high = np.where(below, -np.inf, low), np.where(above, np.inf, high)
        tolerance = np.where(below | above, np.inf, tolerance)
    demanded = np.isnan(value) & (strict and storage.has_nan)
    tolerance = np.where(demanded, 0.0, np.where(lost | np.isnan(value), np.inf, tolerance))
    bounds = np.where(lost, -np.inf, low), np.where(lost, np.inf, high)
    code = np.asarray(code if storage.is_float else np.nan_to_num(code).astype(storage.held_as))
    largest = storage.largest if storage.is_float else np.inf
    return stored_as(Expected(name, "", code, tolerance, largest, bounds=bounds), storage)


def stored_as(expected: Expected, storage: Format) -> Expected:
    if storage.is_packed and (expected.value.shape or (1,))[-1] % 2:
        raise SpecError(
            f"{expected.name} has shape {list(expected.value.shape)}, but {storage.name} packs "
            "pairs along the last axis. Keep that even with dims, or pad it"
        )
    apart = storage.name if storage.name != storage.held_as else None
    return expected._replace(dtype=storage.held_as, storage=apart)


def half_ulp(farthest: np.ndarray, least: float, unit: float) -> np.ndarray:
    """From the exponent of the farthest allowed value, or of `least`. It reuses `farthest`."""
    farthest.view(np.uint64)[...] &= np.uint64(0x7FF0_0000_0000_0000)
    farthest.clip(least, np.inf, out=farthest)
    farthest *= unit
    return farthest
