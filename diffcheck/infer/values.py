"""Gives each array of an example the form that keeps what its values show."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..dtypes import limits, widen
from ..generate.arguments import Array, Indices, Lengths
from ..generate.inferred import Shown, Trait

_TELLING = 8  # elements; fewer may be positive or in order by chance
_BY_CHANCE = 1e-3
_MASKED = -1e4
_FAR = 1e3
_LARGE = 2**22  # elements
_LARGEST_SCALE = 16  # a quantiser's scale is under 1 by chance, where a rate is by nature
_FLAGS = re.compile("mask|^(is|has)_|valid|active|done", re.IGNORECASE)
_TRIANGLES = {
    Trait.STRICTLY_LOWER: (np.tril, -1),
    Trait.STRICTLY_UPPER: (np.triu, 1),
    Trait.LOWER: (np.tril, 0),
    Trait.UPPER: (np.triu, 0),
}


def float_form(
    name: str,
    shape: str,
    array: np.ndarray,
    dtype: str | None,
    *,
    learned: bool,
    finite: bool,
    any_sign: bool,
    computed: bool,
    takes: Callable[[float], bool],
) -> Array:
    """With `any_sign`, a range is kept only as far as the reference `takes` nothing beyond it.

    A range that is only the example's habit is kept here too: habits.py goes beyond it.
    """
    array = array if learned else leading_rows(array)
    values = widen(leading_rows(array))
    least, most = float(values.min()), float(values.max())
    trait = None if learned else _trait(values, limits(array.dtype.name).unit)
    options: dict[str, Any] = {"finite": finite and bool(np.isfinite(values).all())}
    # Ones and zeros are how weights start out, and show nothing.
    telling = not (least == most and least in (0, 1))
    if learned or any_sign:
        telling &= values.size >= _TELLING or (least == most and values.size > learned)
    if least == most == 1 and "mask" in name.lower():
        array, trait = np.array([0, 1], array.dtype), Trait.LEVELS
    not_negative: dict[str, Any] = {"role": "positive"} if least > 0 else {"low": 0}
    if trait is Trait.LEVELS:
        options = {}
    elif telling and least >= 0 and _sums_to_one(values, array.dtype.name):
        options["role"] = "probabilities"
    elif any_sign and least >= 0:
        if not takes(-_FAR):
            options |= not_negative
        if most <= 1 and not takes(_FAR):
            options["high"] = 1
    elif least >= 0 and (telling or not takes(-_FAR)):
        options |= not_negative
        if telling and most <= 1 and (computed or least == most or values.size >= 2 * _TELLING):
            options["high"] = _LARGEST_SCALE if "scale" in name.lower() else 1
    elif telling and most <= 0:
        options["high"] = 0
    return Shown(shape, array, trait, learned, dtype=dtype, **options)


def leading_rows(array: np.ndarray) -> np.ndarray:
    """Enough of a large array to show what its values are like."""
    for axis in range(array.ndim - 1 if array.size > _LARGE else 0):
        kept = max(array.shape[axis] * (_LARGE // 4) // array.size, 1)
        kept = max(kept, _TELLING) if axis == array.ndim - 2 else kept
        array = array[(slice(None),) * axis + (slice(kept),)]
    return array


def _sums_to_one(values: np.ndarray, dtype: str) -> bool:
    near = max(4 * limits(dtype).unit, 1e-5)
    if not values.ndim or values.shape[-1] < 2:
        return False
    return bool((np.abs(values.sum(-1) - 1) < near).all()) and values.min() < values.max()


def _trait(values: np.ndarray, unit: float) -> Trait | None:
    least, most = values.min(), values.max()
    if least < most and ((values == least) | (values == most)).all():
        is_mask = (least, most) == (0, 1) or (most == 0 and least <= _MASKED)
        is_mask |= (least, most) == (-1, 1) and values.size >= _TELLING
        if is_mask and not (most == 1 and values.ndim > 1 and (values.sum(-1) == 1).all()):
            return Trait.LEVELS
    if values.size < _TELLING or values.shape[-1] < 2 or (values == values[..., :1]).all():
        return None
    if values.ndim > 1 and min(values.shape[-2:]) > 3:
        for trait, (part, diagonal) in _TRIANGLES.items():
            if (part(values, diagonal) == values).all():
                return trait
        square = values[..., : values.shape[-2]]  # of a large one, only leading rows are here
        if np.array_equal(square, square.swapaxes(-1, -2)):
            return Trait.SYMMETRIC
    if sparse := _sparsity(values):
        return sparse
    length = values.shape[-1]
    if length % 2 == 0 and (values[..., : length // 2] == values[..., length // 2 :]).all():
        return Trait.HALVES
    if length % 2 == 0 and (values[..., ::2] == values[..., 1::2]).all():
        return Trait.PAIRS
    if most <= 0 and (np.abs(np.logaddexp.reduce(values, axis=-1)) < max(16 * unit, 1e-5)).all():
        return Trait.LOG_PROBABILITIES
    near = max(4 * unit, 1e-4)
    if values.ndim > 1 and (np.abs(np.linalg.norm(values, axis=-1) - 1) < near).all():
        return Trait.UNIT_ROWS
    if _is_sorted(-values) and length > _TELLING // 2:
        return Trait.DESCENDING
    return Trait.SORTED if _is_sorted(values) else None


def _sparsity(values: np.ndarray) -> Trait | None:
    """2:4, unless so few values are left that it may be so by chance."""
    for axis, trait in ((-1, Trait.SPARSE), (-2, Trait.SPARSE_COLUMNS))[: values.ndim]:
        if values.size >= 4 * _TELLING and values.shape[axis] % 4 == 0:
            kept = (np.moveaxis(values, axis, -1).reshape(-1, 4) != 0).sum(-1)
            if kept.max() == 2 and (kept == 2).mean() > 0.75:
                return trait
    return None


def _is_sorted(values: np.ndarray) -> bool:
    ascending = values.size >= _TELLING and (values[..., 1:] >= values[..., :-1]).all()
    return bool(ascending and (values != values[..., :1]).any())


def sentinel_of(array: np.ndarray, nearby: Iterable[Any]) -> int | None:
    """One negative value among indices, or one like -100 that stands beside them."""
    negatives = np.unique(array[array < 0])
    if len(negatives) == 1:
        return int(negatives[0])
    unsigned = array.dtype.kind == "u" or len(negatives) > 1
    return next((n for n in nearby if type(n) is int and -128 <= n < -8 and not unsigned), None)


def is_mask(name: str, array: np.ndarray) -> bool:
    return bool(_FLAGS.search(name)) and bool(np.isin(array, (0, 1)).all())


def distinct_rows(array: np.ndarray, pad: int | None) -> bool:
    rows = np.sort(array.reshape(-1, array.shape[-1] if array.ndim else 1), axis=-1)
    return not ((rows[:, 1:] == rows[:, :-1]) & (rows[:, 1:] != pad)).any()


def counts_up(array: np.ndarray) -> bool:
    """As from arange."""
    return array.ndim > 0 and array.shape[-1] > 1 and bool((np.diff(array, axis=-1) == 1).all())


def index_form(
    shape: str, array: np.ndarray, into: str, size: int, pad: int | None, is_written: bool
) -> Array:
    def by_design(rows: int, count: int) -> bool:
        # A short example has no repeat by luck, and repeats are where a backward goes wrong.
        return math.exp(-rows * count * (count - 1) / (2 * size)) < _BY_CHANCE

    # A table is often filled up with zeros.
    filler = 0 if pad is None and array.ndim > 1 and _ends_in(array, 0) else pad
    used, count = array[array != filler], array.shape[-1] if array.ndim else 1
    unique: bool | str = False
    if len(np.unique(used)) == used.size:
        is_permutation = array.size == used.size == size > 4
        is_meant = (is_permutation or by_design(1, used.size)) and not counts_up(array)
        if is_written or (is_meant and (is_permutation or array.ndim > 1)):
            unique = "all" if array.ndim > 1 else array.ndim == 1
    elif is_written and _has_a_column_apart(array):
        unique = "all"
    elif count > 1 and distinct_rows(array, pad):
        is_meant = count == size > 4 or by_design(array.size // count, count)
        unique = is_written or (is_meant and not counts_up(array))
    ascending = pad is None and _is_sorted(array)
    return Indices(shape, into=into, dtype=array.dtype, unique=unique, pad=pad, ascending=ascending)


def _has_a_column_apart(array: np.ndarray) -> bool:
    """As in pairs of a source and a target, where only the sources repeat."""
    values, counts = np.unique(array, return_counts=True)
    return array.ndim == 2 and bool(np.isin(array, values[counts == 1]).all(0).any())


def _ends_in(array: np.ndarray, filler: int) -> bool:
    """Whether some rows end in it, and it stands at no other place but one."""
    is_filler = array == filler
    trailing = np.logical_and.accumulate(is_filler[..., ::-1], axis=-1).sum()
    return bool(trailing > 1 and is_filler.sum() - trailing <= 1)


def length_form(shape: str, array: np.ndarray, limit: str | Callable[..., int]) -> Array:
    return Lengths(shape, limit=limit, low=min(int(array.min()), 1), dtype=array.dtype)


def plain_integer_form(shape: str, array: np.ndarray) -> Array:
    if array.dtype.kind == "b":
        return Array(shape, dtype="bool")
    trait = Trait.SORTED if _is_sorted(array) else _sparsity(leading_rows(array))
    low, high = int(array.min()), int(array.max())
    if array.itemsize == 1 and high - low > 128 and (1 - 1 / 256) ** array.size > _BY_CHANCE:
        low, high = (-128, 127) if low < 0 else (0, 255)  # codes, whose ends it lacks by chance
    return Shown(shape, array, trait, False, dtype=array.dtype, low=low, high=high)
