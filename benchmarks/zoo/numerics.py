"""Arithmetic that both halves of the zoo build on."""

from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np

LOG2E = np.float32(np.log2(np.e))


def dtype_named(name: str) -> np.dtype:
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def single(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32)


def through(array: Any, dtype: Any) -> np.ndarray:
    """The float32 value after a store as `dtype`."""
    return single(np.asarray(array).astype(dtype))


def rounded_in_range(array: Any, dtype: Any) -> np.ndarray:
    """As `through`, but what would overflow stays wide: an allowance is for rounding alone."""
    stored = through(array, dtype)
    return np.where(np.isinf(stored), single(np.asarray(array)), stored)


def tf32(array: np.ndarray, nearest: bool = False) -> np.ndarray:
    """Keep ten fraction bits, by truncation as tensor cores do or by rounding."""
    bits = single(array).view(np.uint32) + np.uint32(0x1000 if nearest else 0)
    return np.where(np.isfinite(array), (bits & np.uint32(0xFFFFE000)).view(np.float32), array)


def tiles(size: int, tile: int) -> Iterator[slice]:
    return (slice(start, start + tile) for start in range(0, size, tile))


def padded(array: np.ndarray, tile: int, value: float = 0.0) -> np.ndarray:
    """The last axis filled up to a multiple of `tile`."""
    filler = np.full((*array.shape[:-1], -array.shape[-1] % tile), value, array.dtype)
    return np.concatenate([array, filler], axis=-1)


def blocks(array: np.ndarray, tile: int, value: float = 0.0) -> np.ndarray:
    """The last axis padded and split into [tiles, tile]."""
    whole = padded(array, tile, value)
    return whole.reshape(*whole.shape[:-1], whole.shape[-1] // tile, tile)


def joined(array: np.ndarray, size: int) -> np.ndarray:
    """Undo `blocks`."""
    return array.reshape(*array.shape[:-2], array.shape[-2] * array.shape[-1])[..., :size]


def finite_shift(peak: np.ndarray) -> np.ndarray:
    """A maximum that is safe to subtract: 0 while everything is masked."""
    return np.where(peak == -np.inf, 0, peak)


def segments_by_length(offsets: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Non-empty segments of equal length, as (segments, their items [segments, length]).

    Ragged kernels treat each group as one dense batch, which keeps many short segments quick.
    """
    lengths = np.diff(offsets)
    for length in np.unique(lengths[lengths > 0]):
        segments = np.flatnonzero(lengths == length)
        yield segments, offsets[segments, None] + np.arange(length)
