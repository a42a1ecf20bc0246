"""Takes some rows of a batch, and finds from the reference along which axes that changes none."""

import abc
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import SpecError
from ..generate.arguments import Offsets, dimension_of
from ..generate.case import Case
from ..model import Executor
from ..oracle.agreement import Expected
from ..oracle.screened.separability import are_alike
from ..oracle.screened.split_axes import key_of
from ..shrinking.slicing import kept_with, taken
from .cases import ordinary_at, sizes_near, usual_sizes, valid

_ROWS = (5, 16, 64, 512)  # to learn from. A domain may allow only the larger ones.
_SMALL = 12
_ROW = "row"


class Part(NamedTuple):
    case: Case
    # For each kind of axis that has shrunk: its length in the whole, and the positions that remain
    kept: Mapping[str, tuple[int, np.ndarray]]


class Rows(abc.ABC):
    """One way in which a case may be a batch."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.outputs: dict[int, tuple[int, str]] = {}  # by place: its axis, and that axis's kind
        self.results: list[tuple[str, int]] = []  # the name and the rank of every output

    @abc.abstractmethod
    def count(self, case: Case) -> int: ...

    @abc.abstractmethod
    def part(self, executor: Executor, case: Case, keep: np.ndarray) -> Part | None:
        """Of the ascending rows `keep`, or of fewer of them if the domain demands that."""

    def positions(self, place: int, shape: tuple[int, ...], part: Part) -> np.ndarray:
        """Where the part's rows lie along that output's axis in the whole."""
        axis, kind = self.outputs[place]
        length, kept = part.kept[kind]
        return np.asarray(key_of(kept, shape[axis] // max(length, 1)))

    def are_independent(self, executor: Executor, case: Case, part: Part) -> bool:
        found = _matching_axes(executor, _exactly(executor, case), part)
        return self.outputs.items() <= found

    def learns(self, executor: Executor, case: Case) -> bool:
        """Twice, as what the rows share, such as a maximum, may have been kept by luck."""
        count = self.count(case)
        choices = np.arange(1, count), np.arange(count - 1), np.arange(0, count, 2)
        parts = [self.part(executor, case, keep) for keep in choices if count > 1]
        whole = _exactly(executor, case)
        self.results = [(expected.name, len(expected.shape)) for expected in whole]
        found = [_matching_axes(executor, whole, part) for part in parts if part]
        agreed = set.intersection(*found) if found else set()
        self.outputs = dict(sorted(agreed))
        return bool(self.outputs)


class AlongADimension(Rows):
    def count(self, case: Case) -> int:
        return case.sizes.get(self.name, 0)

    def part(self, executor: Executor, case: Case, keep: np.ndarray) -> Part | None:
        domain, space = executor.domain, executor.domain.space_of(case.sizes)
        keep = keep[: space.near(case.sizes, self.name, len(keep), False) if space else 0]
        cut = taken(domain, case, self.name, keep)
        if not (space and len(keep) and space.contains(cut.sizes)) or 0 in cut.sizes.values():
            return None
        arguments = {**cut.arguments, **domain.computed(cut.sizes)}
        completed = valid(executor, dataclasses.replace(cut, arguments=arguments))
        kept = kept_with(domain, case, self.name, keep).items()
        return (
            Part(completed, {axis: (case.sizes[axis], at) for axis, at in kept})
            if completed
            else None
        )


class AlongArrays(Rows):
    """For a builder's case, which has no dimensions."""

    def __init__(self, name: str, axes: Mapping[str, tuple[int, str]], scalars: list[str]) -> None:
        """`axes` has each array's axis and its kind: a row, or the offsets that cut it."""
        super().__init__(name)
        self._axes, self._scalars = axes, scalars
        self._offsets = sorted({kind for _, kind in axes.values()} - {_ROW})

    def count(self, case: Case) -> int:
        if not all(name in case.arrays for name in (*self._axes, *self._offsets)):
            return 0
        counts = {len(case.arguments[name]) - 1 for name in self._offsets}
        for name, (axis, kind) in self._axes.items():
            length = (*case.arguments[name].shape[axis:], 0)[0]
            counts.add(length if kind == _ROW else -1 if length != case.arguments[kind][-1] else 0)
        return max(counts) if len(counts - {0}) == 1 else 0

    def part(self, executor: Executor, case: Case, keep: np.ndarray) -> Part | None:
        count, arguments = self.count(case), dict(case.arguments)
        kept = {_ROW: (count, keep)}
        for name in self._offsets:
            lengths = np.diff(offsets := arguments[name])
            inside = np.flatnonzero(np.repeat(np.isin(np.arange(count), keep), lengths))
            kept[name] = int(offsets[-1]), inside
            arguments[name] = np.cumsum([0, *lengths[keep]]).astype(offsets.dtype)
        for name, (axis, kind) in self._axes.items():
            arguments[name] = np.take(arguments[name], kept[kind][1], axis)
        arguments |= dict.fromkeys(self._scalars, len(keep))
        is_empty = not all(len(positions) for _, positions in kept.values())
        return None if is_empty else Part(dataclasses.replace(case, arguments=arguments), kept)


def along_dimensions(executor: Executor, names: list[str] | None) -> list[Rows]:
    """Those of `names` that are independent, or else all that are."""
    usual, found = usual_sizes(executor), list[Rows]()
    small = {
        a: max(min(n, _SMALL), executor.operator.small_sizes.get(a, 2)) for a, n in usual.items()
    }
    for axis in (axis for axis in usual if names is None or dimension_of(axis) in names):
        rows = AlongADimension(axis)
        segments = kept_totals(executor, axis)
        for count in _ROWS:
            wishes = small | dict.fromkeys(segments, 4 * count) | {axis: count}
            case = ordinary_at(executor, sizes_near(executor, wishes), 0)
            if case and rows.part(executor, case, np.arange(1, rows.count(case))):
                found += [rows] if rows.learns(executor, case) else []
                break
    return found


def kept_totals(executor: Executor, axis: str) -> list[str]:
    """The axes that hold the contents of its segments."""
    forms = executor.operator.arrays.values()
    return [form.total for form in forms if isinstance(form, Offsets) and form.count == axis]


def along_arrays(executor: Executor, case: Case, sizes: list[int], name: str) -> Rows | None:
    """The first way that proves independent. A batch has one of `sizes`."""
    return next((rows for rows in _ways(case, sizes, name) if rows.learns(executor, case)), None)


def _ways(case: Case, sizes: list[int], name: str) -> Iterator[Rows]:
    arrays = case.arrays
    offsets = {n: a for n, a in arrays.items() if _are_offsets(a)}
    for count in dict.fromkeys(size for size in sizes if size > 1):
        own = {n: int(a[-1]) for n, a in offsets.items() if len(a) == count + 1}
        axes = {}
        for each, array in arrays.items():
            cut = [
                (array.shape.index(total), o) for o, total in own.items() if total in array.shape
            ]
            whole = [(array.shape.index(count), _ROW)] if count in array.shape else []
            if each not in own and (found := min([*cut, *whole], default=None)):
                axes[each] = found
        counting = [n for n, value in case.scalars.items() if type(value) is int and value == count]
        # A weight may have the batch's size by chance.
        leading = {n: found for n, found in axes.items() if not found[0] and arrays[n].ndim > 1}
        fewer = ({n: found for n, found in axes.items() if n != left} for left in reversed(axes))
        for way in filter(None, (axes, leading, *fewer)):
            yield AlongArrays(name, way, [])
            if counting:
                yield AlongArrays(name, way, counting)


def offset_counts(case: Case) -> list[int]:
    return [len(array) - 1 for array in case.arrays.values() if _are_offsets(array)]


def _are_offsets(array: np.ndarray) -> bool:
    is_listed = array.ndim == 1 and array.dtype.kind in "iu" and len(array) > 2
    return is_listed and array[0] == 0 < array[-1] and bool((array[1:] >= array[:-1]).all())


def _exactly(executor: Executor, case: Case) -> Sequence[Expected]:
    """Nothing, if the reference has no answer."""
    exact = dataclasses.replace(executor.contract_for(case), tolerance=(0.0, 0.0), scoped=())
    try:
        return executor.problem.oracle.expect(case, exact).outputs
    except SpecError:
        return ()


def _matching_axes(
    executor: Executor, whole: Sequence[Expected], part: Part
) -> set[tuple[int, tuple[int, str]]]:
    """The outputs in which the reference gives the part its rows of the whole."""
    found = set()
    for place, (big, small) in enumerate(zip(whole, _exactly(executor, part.case), strict=False)):
        lengths = enumerate(zip(big.shape, small.shape, strict=False))
        changed = [axis for axis, (before, after) in lengths if before != after]
        for kind, (length, kept) in part.kept.items() if len(changed) == 1 else ():
            if length and big.shape[changed[0]] % length == 0:
                positions = np.asarray(key_of(kept, big.shape[changed[0]] // length))
                rows = big.value.take(positions, changed[0])
                if rows.shape == small.shape and are_alike(rows, small.value):
                    found.add((place, (changed[0], kind)))
    return found
