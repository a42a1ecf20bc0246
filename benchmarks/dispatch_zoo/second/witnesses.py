"""What the entries are built from."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from ..kernels.entry import Entry

BF16 = ml_dtypes.bfloat16


def entry(
    name: str,
    operator: str,
    kernel: Callable[..., Any],
    fault: str,
    witness: Callable[[], tuple[Any, ...]],
    dtypes: tuple[str, ...] = ("float32",),
) -> Entry:
    repaired = partial(kernel, fixed=True)
    return Entry(f"second.{name}", operator, kernel, repaired, dtypes, fault, witness)


def normal(
    *shape: int, seed: int = 0, mean: float = 0.0, std: float = 1.0, dtype: Any = np.float32
) -> np.ndarray:
    return np.random.default_rng([seed, *shape]).normal(mean, std, shape).astype(dtype)


def with_columns(x: np.ndarray, columns: int | slice, value: float) -> np.ndarray:
    x[..., columns] = value
    return x
