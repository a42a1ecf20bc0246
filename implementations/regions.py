"""What the regions of known faults are described with."""

import numpy as np

from diffcheck import Known


def largest_score(q: np.ndarray, k: np.ndarray, scale: float) -> float:
    """The largest magnitude of a scaled attention score, NaN aside."""
    keys = np.repeat(k, q.shape[1] // k.shape[1], axis=1).astype(np.float64)
    scores = np.abs(scale * q.astype(np.float64) @ keys.swapaxes(2, 3))
    return float(scores.max(initial=0, where=~np.isnan(scores)))


def leaking_mask(**mask_sizes: float) -> Known:
    """The fault of a kernel that subtracts a finite number, given by dtype, from masked scores."""

    def can_leak(q: np.ndarray, k: np.ndarray, scale: float, causal: bool, dtype: str) -> bool:
        # Only with too few queries is causality a mask. Two scores of half its size outweigh it.
        masked = causal and q.shape[2] < k.shape[2]
        return masked and 2 * largest_score(q, k, scale) >= mask_sizes[dtype] - 100

    return Known("the mask is finite, so a masked key with a huge score is seen", where=can_leak)


OVERFLOWING_SUM = Known(
    "the sum of the exponentials is stored as float16, and overflows from 65,520 columns on",
    where=lambda dtype, n: dtype == "float16" and n >= 65_520,
    kinds=["value", "non-finite", "law"],
)
