"""What `tolerance=(rtol, atol)` means against a reference.

Its user has `assert_close(kernel(x), reference(x))` in mind, so the reference's own result must
pass. So must a more accurate one. A result may therefore be near either, or between the two.
"""

from collections.abc import Sequence

import numpy as np

from .agreement import Expected


def admitting_own(
    expected: Sequence[Expected], own: Sequence[np.ndarray], tolerance: tuple[float, float]
) -> list[Expected]:
    """`expected` is around the float64 values, and `own` is what a plain call gave."""
    return [_admitting(want, got, *tolerance) for want, got in zip(expected, own, strict=True)]


def _admitting(expected: Expected, own: np.ndarray, rtol: float, atol: float) -> Expected:
    if own.shape != expected.value.shape:
        return expected
    value, own = expected.value.astype(np.float64), own.astype(np.float64)
    reach = 0.0 if expected.value.dtype.kind in "biu" else atol + rtol * np.abs(own)
    low, high = expected.bounds or (value - expected.tolerance, value + expected.tolerance)
    low, high = np.minimum(low, own - reach), np.maximum(high, own + reach)
    tolerance = np.maximum(value - low, high - value)
    # Where only the plain call overflows, the two give no range.
    tolerance = np.where(np.isfinite(own), tolerance, np.inf)
    tolerance = np.where(np.isfinite(value), tolerance, expected.tolerance)
    judged = np.isfinite(value) & np.isfinite(tolerance)
    bounds = np.where(judged, low, -np.inf), np.where(judged, high, np.inf)
    return expected._replace(tolerance=tolerance, bounds=bounds)
