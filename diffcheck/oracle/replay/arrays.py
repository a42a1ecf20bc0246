"""The few array operations that the noise model needs, on numpy arrays."""

import functools
import math
from typing import Any

import numpy as np

POOL = 32_749  # a prime, so that no row length lines up with it


@functools.cache
def noise_pool() -> np.ndarray:
    """Kept away from 0, so that one sample says something of every step. Twice over, to slice."""
    rng = np.random.default_rng(0)
    return np.tile(rng.uniform(0.5, 1, POOL) * rng.choice([-1, 1], POOL), 2)


class Arrays:
    """A subclass does the same on another library's arrays."""

    library: Any = np
    device = "cpu"

    def __init__(self) -> None:
        self._pools: dict[tuple[float, float], Any] = {}

    def wide(self, array: np.ndarray) -> Any:
        return array.copy() if array.dtype.kind in "biuc" else array.astype(np.float64)

    def given(self, array: np.ndarray) -> Any:
        """`wide`, for an input, which nothing will write into."""
        return self.wide(array)

    def beside(self, array: np.ndarray, other: Any) -> Any:
        """`wide`, on the device of `other`."""
        return self.wide(array)

    def to_numpy(self, x: Any) -> np.ndarray:
        return np.asarray(x)

    def is_inexact(self, x: Any) -> bool:
        return x.dtype.kind in "fc"

    def is_real(self, x: Any) -> bool:
        return bool(x.dtype.kind == "f")

    def is_complex(self, x: Any) -> bool:
        return bool(x.dtype.kind == "c")

    def nonzero(self, x: Any) -> Any:
        return (x != 0).astype(np.float64)

    def peak(self, x: Any) -> float:
        """The largest magnitude, or NaN."""
        return max(float(x.max()), -float(x.min())) if x.size else 0.0

    def is_known_below(self, x: Any, limit: float) -> bool:
        """For a shortcut, so False is always safe."""
        return self.peak(x) < limit

    def has_tiny_values(self, array: np.ndarray, given: Any, least: float) -> bool:
        """Whether an input has a magnitude between 0 and `least`. `given` is its wide form."""
        return bool((((size := abs(given)) < least) & (size > 0)).any())

    def stored(self, x: Any, dtype: str) -> Any:
        return x.astype(dtype).astype(np.float64)

    def taken(self, x: Any, index: Any, axis: int) -> Any:
        return np.take_along_axis(x, index, axis)

    def flushed(self, x: Any, least: float) -> Any:
        return np.where(np.abs(x) < least, 0.0, x)

    def hashed(self, x: Any, odd: int, scale: float, offset: float) -> Any:
        """`offset` plus up to `scale` either way, as a function of each value."""
        return (np.asarray(x).view(np.int64) * odd) * (scale * 2.0**-63) + offset

    def drawn(self, like: Any, start: int, scale: float, offset: float) -> Any:
        """`offset` plus up to `scale` either way, for each element of `like` apart."""
        pool = self._pools.get((scale, offset))
        if pool is None:
            pool = self._pools[scale, offset] = self.wide(noise_pool() * scale + offset)
        count = math.prod(like.shape)
        if count > POOL:
            rows = self.library.broadcast_to(pool[start : start + POOL], (count // POOL + 1, POOL))
            pool, start = rows.reshape(-1), 0
        return pool[start : start + count].reshape(like.shape)
