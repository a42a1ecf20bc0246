"""The forms of arguments that only an example gives rise to."""

import enum
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..dtypes import limits, name_of, widen
from .arguments import UNBOUNDED, Array, Sizes

_SAMPLE = 4096


class Trait(enum.StrEnum):
    """What the example's values show, beyond their range, along their last axis or two."""

    SORTED = "ascending values"
    DESCENDING = "descending values"
    UNIT_ROWS = "rows of length 1"
    SPARSE = "two zeros in each four values"
    SPARSE_COLUMNS = "two zeros in each four values of a column"
    LOG_PROBABILITIES = "log-probabilities"
    HALVES = "two equal halves"
    PAIRS = "equal pairs"
    LOWER = "zeros above the diagonal"
    UPPER = "zeros below the diagonal"
    STRICTLY_LOWER = "zeros on and above the diagonal"
    STRICTLY_UPPER = "zeros on and below the diagonal"
    SYMMETRIC = "equal values across the diagonal"
    LEVELS = "only the example's values"


def sampled_values(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1)[:: array.size // _SAMPLE | 1]


def typical_magnitude(array: np.ndarray) -> float:
    sample = widen(sampled_values(array)).astype(np.float64)  # squares of integers may overflow
    finite = sample[np.isfinite(sample)]
    return float(np.sqrt(np.mean(finite**2))) if finite.any() else 1.0


class Shown(Array):
    """Drawn at the example's scale, and now and then from the example's own values.

    With `learned` it is a module's parameter, which is mostly left ordinary.
    """

    def __init__(
        self, shape: str, like: np.ndarray, trait: Trait | None, learned: bool, **options: Any
    ) -> None:
        super().__init__(shape, **options)
        self.trait, self._own = trait, like if learned else None
        self._sample = sampled_values(like).astype(np.float64)
        self.levels = np.unique(like).astype(np.float64) if trait is Trait.LEVELS else np.zeros(0)
        finite, size = self._sample[np.isfinite(self._sample)], typical_magnitude(like)
        self._varies = finite.size > 1 and finite.min() < finite.max()
        bounded = self.role == "probabilities" or (self.high or 0) > 0
        self._scale = 1.0 if bounded or 0.5 < size < 2 else 2.0 ** round(np.log2(size))

    def adapted(
        self, values: np.ndarray, seed: int, sizes: Sizes, largest: float = math.inf
    ) -> np.ndarray:
        rng = np.random.default_rng(seed)
        turn = rng.random()
        if self.trait is Trait.LEVELS:
            upper = values >= (np.quantile(np.nan_to_num(values), turn / 2) if values.size else 0)
            return np.asarray(self.levels[np.where(upper, -1, 0)])
        if self._own is not None and turn < 0.3 and self._own.shape == values.shape:
            return widen(self._own)
        if turn < (0.7 if self._own is not None else 0.15):
            noise = np.resize(rng.standard_normal(min(values.size, 65_521)), values.shape)
            values = rng.choice(self._sample, values.shape) if self._varies else noise
        else:
            values = values * self._scale
            if self._scale > 1:
                values = np.where(np.isinf(values), values, values.clip(-largest, largest))
        return self.repair(np.asarray(values), sizes)

    def repair(self, array: np.ndarray, sizes: Sizes) -> np.ndarray:
        if self.trait is Trait.LEVELS:
            nearest = np.where(array == self.levels[0], 0, -1)
            return np.asarray(self.levels[nearest]).astype(array.dtype)
        if self.trait is None or not array.size or not array.ndim:
            return super().repair(array, sizes)
        return _REPAIRS[self.trait](array).astype(array.dtype, copy=False)

    def size_rules(self) -> list[tuple[str, tuple[str, ...], Callable[..., Any]]]:
        axis = {Trait.SPARSE: -1, Trait.SPARSE_COLUMNS: -2}.get(self.trait) if self.trait else None
        if axis is None or not self.tokens[axis].isidentifier():
            return super().size_rules()
        return [(self.tokens[axis], (), lambda: range(4, UNBOUNDED, 4))]


def _mirrored(array: np.ndarray) -> np.ndarray:
    side, mirrored = min(array.shape[-2:]), array.copy()
    square = mirrored[..., :side, :side]
    square[...] = np.where(np.tri(side, dtype=bool), square, square.swapaxes(-1, -2))
    return mirrored


def _two_of_four(array: np.ndarray) -> np.ndarray:
    whole, pruned = array.shape[-1] // 4 * 4, array.copy()
    groups = array[..., :whole].reshape(*array.shape[:-1], -1, 4).copy()
    np.put_along_axis(groups, np.argsort(np.abs(widen(groups)), -1)[..., :2], 0, -1)
    pruned[..., :whole] = groups.reshape(*array.shape[:-1], whole)
    return pruned


def _unit_rows(array: np.ndarray) -> np.ndarray:
    values = widen(array)
    values = values + ~values.any(-1, keepdims=True)
    norms = np.linalg.norm(values, axis=-1, keepdims=True)
    return array if _is_near(norms - 1, array) and array.any(-1).all() else values / norms


def _log_probabilities(array: np.ndarray) -> np.ndarray:
    totals = np.logaddexp.reduce(widen(array), axis=-1, keepdims=True)
    return array if _is_near(totals, array) else widen(array) - totals


def _is_near(errors: np.ndarray, array: np.ndarray) -> bool:
    return bool((np.abs(errors) <= 8 * limits(name_of(array.dtype)).unit).all())


_REPAIRS: dict[Trait, Callable[[np.ndarray], np.ndarray]] = {
    Trait.SORTED: lambda a: np.sort(widen(a), axis=-1),
    Trait.DESCENDING: lambda a: -np.sort(-widen(a), axis=-1),
    Trait.UNIT_ROWS: _unit_rows,
    Trait.SPARSE: _two_of_four,
    Trait.SPARSE_COLUMNS: lambda a: _two_of_four(a.swapaxes(-1, -2)).swapaxes(-1, -2).copy(),
    Trait.LOG_PROBABILITIES: _log_probabilities,
    Trait.HALVES: lambda a: np.take(a, np.arange(a.shape[-1]) % -(-a.shape[-1] // 2), -1),
    Trait.PAIRS: lambda a: np.take(a, np.arange(a.shape[-1]) // 2 * 2, -1),
    Trait.LOWER: np.tril,
    Trait.UPPER: np.triu,
    Trait.STRICTLY_LOWER: lambda a: np.tril(a, -1),
    Trait.STRICTLY_UPPER: lambda a: np.triu(a, 1),
    Trait.SYMMETRIC: _mirrored,
}


class Frozen(Array):
    """Always the example's: a buffer such as a mask or a table, whose structure a kernel knows."""

    def __init__(self, values: np.ndarray, dtype: str | None) -> None:
        super().__init__(" ".join(map(str, values.shape)), dtype=dtype)
        self._values = values

    def adapted(
        self, values: np.ndarray, seed: int, sizes: Sizes, largest: float = math.inf
    ) -> np.ndarray:
        return widen(self._values)

    def repair(self, array: np.ndarray, sizes: Sizes) -> np.ndarray:
        return self._values.astype(array.dtype)


class Upstream(Array):
    """The gradient of a result. Where the result's shape follows from no dimension alone, `shape`
    is only near it, and the array is fitted before each call."""

    exact_shape = False

    def take(self, array: np.ndarray, sizes: Sizes, axis: str, keep: np.ndarray) -> np.ndarray:
        axes = self.axes(sizes)
        if len(axes) != array.ndim:
            return array
        for position, own in enumerate(axes):
            if own == axis and array.shape[position] == sizes[axis]:
                array = np.take(array, keep, position)
        return array


def fitted_to(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Cut or repeated along each axis."""
    if array.ndim != len(shape) or not array.size:
        return np.resize(array, shape)
    for axis, size in enumerate(shape):
        array = np.take(array, np.arange(size) % array.shape[axis], axis)
    return np.asarray(array, order="C")
