"""The forms in which an operator declares its array arguments."""

import functools
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..dtypes import ALL_FLOATS, format_of, limits, name_of, widen
from ..errors import UsageError, unknown
from . import segments
from .by_name import call_by_name

Sizes = Mapping[str, int]  # by axis: a starred name has the axes "batch", "batch.1", ...

ROLES = ("values", "logits", "positive", "probabilities")
UNBOUNDED = 2**31
ANY_SIZE = range(UNBOUNDED)  # in dims: 0 is allowed too


@functools.cache
def dimension_of(axis: str) -> str:
    return axis.partition(".")[0]


def axes_of(dimension: str, rank: int) -> list[str]:
    return [f"{dimension}.{position}" if position else dimension for position in range(rank)]


def dimensions(sizes: Sizes) -> dict[str, int]:
    """Sizes by dimension name. A starred name gives the product of its axes."""
    products: dict[str, int] = {}
    for axis, size in sizes.items():
        products[dimension_of(axis)] = products.get(dimension_of(axis), 1) * size
    return products


class Array:
    """An array argument with named dimensions, such as "*batch n".

    `role` picks the value patterns, which run `along` a dimension (by default mostly the last).
    `dtype` fixes the type; otherwise it is the case's. `finite`, `low` and `high` bound the values.
    `unused` takes arguments and dimensions by name and returns where the array may hold garbage.
    """

    exact_shape = True
    also: tuple[str, ...] = ()  # dimensions that are no array's axis, and that its values depend on

    def __init__(
        self,
        shape: str,
        *,
        role: str = "values",
        dtype: Any = None,
        finite: bool = False,
        low: float | None = None,
        high: float | None = None,
        along: str | None = None,
        unused: Callable[..., Any] | None = None,
    ) -> None:
        self.tokens = tuple(shape.replace(",", " ").replace("...", "*batch").split())
        for token in self.tokens:
            if not re.fullmatch(r"\*?[^\W\d]\w*|\d+", token):
                raise UsageError(
                    f"the shape {shape!r} holds {token!r}, which is no name, *name or number. "
                    'Relate sizes through dims, as in dims={"m": lambda n: 2 * n}'
                )
        if role in ("offsets", "indices"):
            raise UsageError(
                f"{role} refer to another dimension: declare them as "
                'diffcheck.Offsets("rows", total="edges") or diffcheck.Indices("n", into="rows")'
            )
        if role not in ROLES:
            raise unknown("role", role, ROLES)
        if along is not None and along not in self.tokens:
            raise unknown("dimension", along, self.tokens)
        self.role, self.finite, self.along, self.unused = role, finite, along, unused
        self.low, self.high = low, high
        self.dtype: str | None = None  # of its values in a case
        self.storage: str | None = None  # what a kernel gets, where that is another type
        if dtype is not None:
            self.store_as(dtype)

    def store_as(self, dtype: Any) -> None:
        own = format_of(dtype)
        self.dtype, self.storage = own.held_as, own.name if own.name != own.held_as else None
        last = self.tokens[-1] if self.tokens else "*"
        if own.is_packed and (last.startswith("*") or (last.isdigit() and int(last) % 2)):
            raise UsageError(
                f"{own.name} packs pairs along the last axis, so the shape "
                f"{' '.join(self.tokens)!r} must end in a name or an even number"
            )
        if self.storage and not own.is_float:
            self.low = own.lowest if self.low is None else max(self.low, own.lowest)
            self.high = own.largest if self.high is None else min(self.high, own.largest)
        elif own.is_float and own.lowest > 0:
            self.role = "positive"

    @property
    def names(self) -> list[str]:
        """The dimensions that this argument brings in, starred ones with their star."""
        return [*(token for token in self.tokens if not token.isdigit()), *self.also]

    @property
    def is_float(self) -> bool:
        return self.dtype is None or self.dtype in ALL_FLOATS

    @property
    def interval(self) -> tuple[float, float]:
        """`low` and `high`, with an infinity for one that is not given."""
        low = -math.inf if self.low is None else self.low
        return low, math.inf if self.high is None else self.high

    def axes(self, sizes: Sizes) -> list[str]:
        axes = []
        for token in self.tokens:
            starred = token.startswith("*")
            axes += [a for a in sizes if dimension_of(a) == token[1:]] if starred else [token]
        return axes

    def shape(self, sizes: Sizes) -> tuple[int, ...]:
        return tuple(int(axis) if axis.isdigit() else sizes[axis] for axis in self.axes(sizes))

    def bound(self, max_abs: float) -> float:
        """The largest magnitude under `max_abs`. State in a type of its own, such as a sum of
        weights, may need to reach 1."""
        return max_abs if self.dtype is None else max(max_abs, 1.0)

    def size_rules(self) -> list[tuple[str, tuple[str, ...], Callable[..., Any]]]:
        """What the argument demands of sizes: (dimension, those it depends on, allowed sizes)."""
        in_pairs = self.storage and format_of(self.storage).is_packed and self.tokens[-1]
        named = in_pairs and not in_pairs.isdigit()
        return [(self.tokens[-1], (), lambda: range(0, UNBOUNDED, 2))] if named else []

    def adapted(
        self, values: np.ndarray, seed: int, sizes: Sizes, largest: float = math.inf
    ) -> np.ndarray:
        """Drawn floats as this argument should have them. None is scaled past `largest`."""
        return values

    def take(self, array: np.ndarray, sizes: Sizes, axis: str, keep: np.ndarray) -> np.ndarray:
        """The argument once only the sorted positions `keep` of `axis` remain."""
        for position, own in enumerate(self.axes(sizes)):
            if own == axis:
                array = np.take(array, keep, position)
        return array

    def repair(self, array: np.ndarray, sizes: Sizes) -> np.ndarray:
        """The nearest valid contents, after other dimensions have shrunk."""
        if self.role != "probabilities" or not array.size:
            return array
        axis = self.axes(sizes).index(self.along) if self.along else -1
        weights = np.abs(widen(array))
        totals = weights.sum(axis, keepdims=True)
        if (np.abs(totals - 1) <= 2 * limits(name_of(array.dtype)).unit).all():
            return array
        weights += totals == 0
        return (weights / weights.sum(axis, keepdims=True)).astype(array.dtype)

    def repair_like(self, array: np.ndarray, before: np.ndarray, sizes: Sizes) -> np.ndarray:
        """`repair`, for contents that were made from `before`."""
        return self.repair(array, sizes)


class Offsets(Array):
    """`count + 1` ascending integers from 0 to `total`: the bounds of segments.

    They may be `given_as` the `count` starts, ends or lengths of the segments instead. Without
    `empty`, each segment has an element. If `padded`, the last may end before `total`.
    """

    def __init__(
        self,
        count: str,
        *,
        total: str,
        dtype: Any = "int32",
        given_as: str = "bounds",
        empty: bool = True,
        padded: bool = False,
    ) -> None:
        super().__init__(count, dtype=dtype)
        if given_as not in segments.ENCODINGS:
            raise unknown("form", given_as, segments.ENCODINGS, "in given_as")
        self.count, self.total = count, total
        self.given_as, self.empty, self.padded = given_as, bool(empty), bool(padded)

    @property
    def names(self) -> list[str]:
        return [self.count, self.total]

    def shape(self, sizes: Sizes) -> tuple[int, ...]:
        return (sizes[self.count] + (self.given_as == "bounds"),)

    def lengths(self, array: np.ndarray, sizes: Sizes) -> np.ndarray:
        return np.diff(segments.bounds_of(array, self.given_as, sizes[self.total]))

    def of_lengths(self, lengths: np.ndarray) -> np.ndarray:
        return segments.encoded(lengths, self.given_as).astype(self.dtype)

    def size_rules(self) -> list[tuple[str, tuple[str, ...], Callable[..., Any]]]:
        def totals(count: int) -> range:
            return range(0 if self.empty else count, UNBOUNDED if count else 1)

        return [(self.total, (self.count,), totals)]

    def take(self, array: np.ndarray, sizes: Sizes, axis: str, keep: np.ndarray) -> np.ndarray:
        if axis == self.total:
            bounds = segments.bounds_of(array, self.given_as, sizes[self.total])
            return self.of_lengths(np.diff(np.searchsorted(keep, bounds)))
        return self.of_lengths(self.lengths(array, sizes)[keep]) if axis == self.count else array

    def repair(self, array: np.ndarray, sizes: Sizes) -> np.ndarray:
        total = sizes[self.total]
        bounds = segments.bounds_of(array, self.given_as, total)
        reserved = np.zeros(len(bounds), int) if self.empty else np.arange(len(bounds))
        spare = max(total - reserved[-1], 0)
        bounds = np.maximum.accumulate((bounds - reserved).clip(0, spare)) + reserved
        bounds[-1], bounds[0] = bounds[-1] if self.padded else total, 0
        return segments.encoded(np.diff(bounds), self.given_as).astype(array.dtype)


class Indices(Array):
    """Positions along the dimension `into`, in any order.

    With `unique`, none repeats along the last axis, or with `unique="all"` anywhere. `pad` is a
    sentinel, such as -1 or -100, that is drawn too. `ascending` sorts them along the last axis.
    """

    def __init__(
        self,
        shape: str,
        *,
        into: str,
        dtype: Any = "int32",
        unique: bool | str = False,
        pad: int | None = None,
        ascending: bool = False,
    ) -> None:
        super().__init__(shape, dtype=dtype)
        info = np.iinfo(str(self.dtype))
        is_integer = isinstance(pad, (int, np.integer)) and not isinstance(pad, bool)
        if pad is not None and not (is_integer and info.min <= pad <= info.max):
            raise UsageError(f"pad must be an integer that fits {self.dtype}, not {pad!r}")
        if isinstance(unique, str) and unique != "all":
            raise UsageError(f'unique must be True, False or "all", not {unique!r}')
        self.into, self.pad, self.ascending = _dimension("into", into), pad, bool(ascending)
        self.unique = unique if unique == "all" else bool(unique)

    def size_rules(self) -> list[tuple[str, tuple[str, ...], Callable[..., Any]]]:
        tokens = self.tokens if self.unique == "all" else self.tokens[-1:]
        distinct = [token.lstrip("*") for token in tokens]
        if not self.unique or not distinct or distinct == [self.into]:
            return []
        fixed = math.prod(int(token) for token in distinct if token.isdigit())
        named = tuple(token for token in distinct if not token.isdigit())
        return [(self.into, named, lambda *sizes: range(fixed * math.prod(sizes), UNBOUNDED))]

    @property
    def names(self) -> list[str]:
        return [*super().names, self.into]

    def take(self, array: np.ndarray, sizes: Sizes, axis: str, keep: np.ndarray) -> np.ndarray:
        array = super().take(array, sizes, axis, keep)
        if axis != self.into:
            return array
        is_sentinel = (array < 0) | (array == self.pad)
        return np.where(is_sentinel, array, np.searchsorted(keep, array)).astype(array.dtype)

    def repair_like(self, array: np.ndarray, before: np.ndarray, sizes: Sizes) -> np.ndarray:
        """A negative index that was there before is a sentinel from a hook, and stays."""
        return np.where(np.isin(array, before[before < 0]), array, self.repair(array, sizes))

    def repair(self, array: np.ndarray, sizes: Sizes) -> np.ndarray:
        limit, padding = max(sizes[self.into], 1), np.asarray(array == self.pad)
        array = np.where(padding, array, array.clip(0, limit - 1))
        if self.unique and array.ndim and array.size:
            width = array.size if self.unique == "all" else array.shape[-1]
            rows = array.reshape(-1, width)
            for row, repeats in zip(rows, ~padding.reshape(-1, width), strict=True):
                repeats[np.unique(row, return_index=True)[1]] = False
                if repeats.any():
                    spare = np.setdiff1d(np.arange(min(limit, 2 * width)), row)
                    row[repeats] = np.resize(spare, repeats.sum())
            array = rows.reshape(array.shape)
        return np.sort(array, axis=-1) if self.ascending else array


class Lengths(Array):
    """Counts from `low` to `limit`, which is a dimension or a function of dimensions."""

    def __init__(
        self, shape: str, *, limit: str | Callable[..., int], low: int = 0, dtype: Any = "int32"
    ) -> None:
        super().__init__(shape, dtype=dtype, low=low)
        self.limit = limit

    def longest(self, sizes: Sizes) -> int:
        named = dimensions(sizes)
        if isinstance(self.limit, str):
            return named[self.limit]
        return max(call_by_name(self.limit, named), 0)

    def repair(self, array: np.ndarray, sizes: Sizes) -> np.ndarray:
        return np.asarray(array.clip(int(self.low or 0), self.longest(sizes)))


def _dimension(option: str, name: Any) -> str:
    if not isinstance(name, str) or re.search(r".[*+]", name):
        raise UsageError(
            f"{option}= takes the name of a dimension, not {name!r}. Give it one, and its size "
            'in dims, as in dims={"slots": lambda blocks, size: blocks * size}'
        )
    return name
