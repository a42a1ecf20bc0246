"""Rotary position embedding."""

import numpy as np
from hypothesis import strategies as st

from diffcheck import Array, operator


@operator(
    x="tokens heads dim",
    positions=Array("tokens", dtype="int32", low=0, high=8191),
    base=st.sampled_from([10_000.0, 500_000.0]),
    interleaved=st.booleans(),
    dims={"dim": range(2, 1025, 2)},
    independent="tokens",
)
def rope(x: np.ndarray, positions: np.ndarray, base: float, interleaved: bool) -> np.ndarray:
    """Pair i is elements 2i and 2i + 1 if `interleaved`, and otherwise i and i + dim / 2."""
    half = x.shape[-1] // 2
    angles = positions[:, None, None] * base ** (-np.arange(half) / half)
    a, b = (x[..., ::2], x[..., 1::2]) if interleaved else (x[..., :half], x[..., half:])
    turned = [a * np.cos(angles) - b * np.sin(angles), b * np.cos(angles) + a * np.sin(angles)]
    return np.stack(turned, axis=-1 if interleaved else -2).reshape(x.shape)
