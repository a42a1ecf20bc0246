"""Legitimate ways to sum, exponentiate, divide and multiply matrices."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..entry import ALL, Entry, Kernel
from ..numerics import LOG2E, blocks, rounded_in_range, single, tf32, tiles

# Python loops over an axis take at most this many steps, by widening each step.
MAX_STEPS = 256


def pairwise(x: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(x).sum(-1)


def sequential(x: np.ndarray) -> np.ndarray:
    return x.cumsum(-1)[..., -1]


def backwards(x: np.ndarray) -> np.ndarray:
    return sequential(x[..., ::-1])


def largest_first(x: np.ndarray) -> np.ndarray:
    """Close to the worst order: small terms meet a large partial sum."""
    return sequential(np.take_along_axis(x, np.argsort(-np.abs(x)), -1))


def blocked(x: np.ndarray) -> np.ndarray:
    return sequential(sequential(blocks(x, min(x.shape[-1], 48))))


def warp(x: np.ndarray) -> np.ndarray:
    """32 strided lanes, then a butterfly."""
    lanes = sequential(blocks(x, 32).mT)
    while (half := lanes.shape[-1] // 2) > 0:
        lanes = lanes[..., :half] + lanes[..., half:]
    return lanes[..., 0]


def compensated(x: np.ndarray) -> np.ndarray:
    """Kahan's sum in each lane."""
    steps = blocks(x, -(-x.shape[-1] // MAX_STEPS))
    total = error = np.zeros_like(steps[..., 0, :])
    for term in np.moveaxis(steps, -2, 0):
        new_total = total + (term - error)
        error = np.where(np.isfinite(new_total), (new_total - total) - (term - error), 0)
        total = new_total
    return total.sum(-1)


def fast_exp(x: np.ndarray) -> np.ndarray:
    """As CUDA's __expf: the product with log2(e) is rounded first."""
    return np.exp2(x * LOG2E)


def by_reciprocal(x: Any, y: Any) -> np.ndarray:
    return x * (1 / y)


@dataclass(frozen=True)
class Style:
    total: Callable[[np.ndarray], np.ndarray] = pairwise
    exp: Callable[[np.ndarray], np.ndarray] = np.exp
    divide: Callable[[Any, Any], np.ndarray] = np.divide
    work: str = "float32"
    tile: int = 1 << 30
    reverse: bool = False  # walk the tiles from the last
    flush: bool = False  # float32 subnormals become 0
    narrow: bool = False  # each step's result is stored in the input type
    tf32: str | None = None  # "truncated" or "rounded" matrix operands

    def load(self, x: np.ndarray) -> np.ndarray:
        return self.flushed(x.astype(np.float64 if x.dtype == np.float64 else self.work))

    def flushed(self, x: np.ndarray) -> np.ndarray:
        return np.where(np.abs(x) < np.finfo(np.float32).tiny, 0, x) if self.flush else x

    def step(self, x: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return rounded_in_range(x, dtype) if self.narrow else self.flushed(x)

    def parts(self, size: int) -> list[slice]:
        parts = list(tiles(size, max(self.tile, size // MAX_STEPS)))
        return parts[::-1] if self.reverse else parts

    def matmul(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if self.tf32:
            a, b = (tf32(single(x), nearest=self.tf32 == "rounded") for x in (a, b))
        product = a[..., :0] @ b[..., :0, :]
        for part in self.parts(a.shape[-1]):
            product = self.flushed(product + a[..., part] @ b[..., part, :])
        return product


def correct(
    operator: str,
    label: str,
    kernel: Kernel,
    style: Style | None = None,
    dtypes: tuple[str, ...] = ALL,
    **options: Any,
) -> Entry:
    return Entry(operator, label, partial(kernel, style or Style()), dtypes, options)
