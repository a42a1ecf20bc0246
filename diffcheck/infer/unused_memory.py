"""Finds the parts of a case's arrays that its reference ignores, by putting NaN there."""

import bisect
import dataclasses
import functools
import math
import re
from collections.abc import Callable, Mapping

import numpy as np

from ..dtypes import FLOATS, is_float, widen
from ..errors import OutsideDomain
from ..generate.arguments import Array, Indices, Lengths, Offsets, Sizes, dimension_of
from ..generate.by_name import parameter_names
from ..generate.case import Case
from ..generate.inferred import Frozen, Upstream
from ..generate.operator import Operator
from .integers import dimensions_behind

_MOST_LINES = 48  # of one array; each takes a few calls of the reference
_MOST_CALLS = 160
_CACHE = re.compile("cache|kv|^[kv]($|_)|pool|state|buf|page|block|slot", re.IGNORECASE)
_VALID_COUNT = re.compile("^(n|num)_|valid|actual|len|count|start", re.IGNORECASE)

Test = Callable[[np.ndarray], bool]  # whether NaN at those cells changes nothing
Forward = Callable[[Case], dict[str, np.ndarray]]  # the reference's plain results, by name


class UnusedMemory:
    """An array is cut into cells along the axes that integers point into or go with.

    Single masked values do not count, as a kernel may fairly add a mask of -inf to them.
    """

    def __init__(self, operator: Operator, forward: Forward) -> None:
        assert operator.example is not None
        self._forward = forward
        self._operator = operator
        forms = operator.arrays
        integers = [form for form in forms.values() if not form.is_float and form.dtype]
        pointers = [form for form in integers if np.dtype(form.dtype).itemsize > 1]
        pointers += [form for form in integers if form.dtype == "bool"]
        self._addressed = {name for form in pointers for name in dimensions_behind(form)}
        for name in list(self._addressed):
            rule = operator.dims.get(name)
            if callable(rule):
                self._addressed.update(parameter_names(rule))
        scalars = operator.example.scalars.items()
        self._by_scalar = any(type(v) is int and _VALID_COUNT.search(n) for n, v in scalars)
        self._is_addressed = bool(pointers) or self._by_scalar
        # A weight or a table that this call does not use still holds numbers.
        looked_up = {form.into for form in pointers if isinstance(form, Indices)}
        looked_up |= {form.count for form in pointers if isinstance(form, Offsets)}
        lengths = [form for form in pointers if isinstance(form, Lengths)]
        cut = {name for form in lengths for name in dimensions_behind(form)}

        def is_a_table(name: str, form: Array) -> bool:
            is_state = name in operator.convention.written or _CACHE.search(name)
            return form.tokens[0] in looked_up and not (is_state or cut & set(form.tokens[1:]))

        self._names = [
            name
            for name, form in forms.items()
            if form.dtype in (None, *FLOATS) and not isinstance(form, (Frozen, Upstream))
            if name not in operator.always_contiguous and len(form.tokens) > 1
            if form.role != "probabilities" and getattr(form, "trait", None) is None
            if not is_a_table(name, form)
        ]

    def _cells(self, name: str, sizes: Sizes) -> tuple[int, ...]:
        """The shape of a mask, with 1 on the axes along which a cell extends."""
        form = self._operator.arrays[name]
        axes, shape = form.axes(sizes), form.shape(sizes)
        is_cut = [dimension_of(axis) in self._addressed for axis in axes]
        if not any(is_cut) or "".join(axes[:2]).isdigit():  # its sizes are fixed, or a scalar cuts
            is_cut = [n < min(len(axes) - 1, 2) for n in range(len(axes))]
            is_cut = is_cut if self._by_scalar or axes[0].isdigit() else [False] * len(axes)
        if len(axes) > 2 and is_cut[0] and axes[1].isdigit():
            is_cut[1] = True
        is_cut[-1] &= not all(is_cut)
        return tuple(size if cut else 1 for size, cut in zip(shape, is_cut, strict=True))

    def is_searchable(self, sizes: Sizes) -> bool:
        cells = [[n for n in self._cells(name, sizes) if n > 1] for name in self._names]
        lines = [math.prod(shape[:-1]) for shape in cells if shape]
        return self._is_addressed and bool(lines) and max(lines) <= _MOST_LINES

    def poisoned(self, case: Case) -> tuple[list[str], Case]:
        """The arrays that have unused parts, and `case` with NaN there."""
        try:
            case = self._operator.completed(case)
            usual = self._results(case) if self._operator.accepts(case) else None
        except OutsideDomain:
            usual = None
        if usual is None or any(np.isnan(result).any() for result in usual.values()):
            return [], case
        found: dict[str, np.ndarray] = {}
        for name in self._names:

            def ignores(mask: np.ndarray, name: str = name) -> bool:
                masks = {name: mask}
                return self._is_unchanged(usual, _filled(case, masks, math.nan), masks)

            shape = self._cells(name, case.sizes)
            # A cache of values is as full as that of its keys.
            alike = (mask for mask in found.values() if mask.shape == shape and ignores(mask))
            if math.prod(shape) > 1:
                mask = next(alike, None)
                found[name] = _unused(shape, ignores) if mask is None else mask
        found = {name: mask for name, mask in found.items() if mask.any()}
        dirty = _filled(case, found, math.nan)
        return (list(found), dirty) if found and self.ignores_nan(dirty) else ([], case)

    def with_nan(self, case: Case) -> list[str]:
        return [name for name in self._names if np.isnan(case.arguments[name]).any()]

    def filled(self, case: Case, value: float) -> Case:
        """With `value` in place of each NaN."""
        return _filled(case, {n: np.isnan(case.arguments[n]) for n in self.with_nan(case)}, value)

    def ignores_nan(self, case: Case) -> bool:
        """Whether any value would do there. A comparison may swallow NaN, and yet read it."""
        try:
            case = self._operator.completed(case)
        except OutsideDomain:
            return False
        masks = {name: np.isnan(case.arguments[name]) for name in self.with_nan(case)}
        if not masks:
            return True
        usual, others = self._results(case), (self.filled(case, value) for value in (1e4, -1e4))
        return usual is not None and all(self._is_unchanged(usual, each, masks) for each in others)

    def _results(self, case: Case) -> dict[str, np.ndarray] | None:
        try:
            return {n: widen(a) for n, a in self._forward(case).items()}
        except OutsideDomain:
            return None

    def _is_unchanged(
        self, usual: Mapping[str, np.ndarray], case: Case, masks: Mapping[str, np.ndarray]
    ) -> bool:
        """A cache that is written may keep what was put there."""
        if (results := self._results(case)) is None:
            return False
        for name, before in usual.items():
            after = results[name]
            if after.shape != before.shape:
                return False
            same = after == before
            if name in masks:
                given = widen(case.arguments[name])
                same |= masks[name] & ((after == given) | np.isnan(after))
                same &= ~np.isnan(after) | np.isnan(given)
            if not same.all():
                return False
        return True


def _filled(case: Case, masks: Mapping[str, np.ndarray], value: float) -> Case:
    arrays = {name: case.arguments[name].copy() for name in masks}
    for name, array in arrays.items():
        assert is_float(array.dtype)
        array[np.broadcast_to(masks[name], array.shape)] = value
    return dataclasses.replace(case, arguments={**case.arguments, **arrays})


def _unused(shape: tuple[int, ...], ignores: Test) -> np.ndarray:
    """The ends of each line along the last axis that is cut, or any cells if there is one line."""
    length = next(size for size in reversed(shape) if size > 1)
    found, calls = np.zeros((math.prod(shape) // length, length), bool), 0

    def is_unused(line: int, part: slice) -> bool:
        nonlocal calls
        calls += 1
        mask = np.zeros_like(found)
        mask[line, part] = True
        return calls <= _MOST_CALLS and ignores(mask.reshape(shape))

    def ends_unused(line: int, start: int) -> bool:
        return is_unused(line, slice(start, None))

    for line in range(len(found)):
        if ends_unused(line, length - 1):
            key = functools.partial(ends_unused, line)
            start = bisect.bisect(range(length - 1), False, key=key)
            found[line, start:] = True
        # Slots are scattered, and a window leaves the start of a line behind.
        for cell in range(min(length, _MOST_LINES if len(found) == 1 else length)):
            if not found[line, cell]:
                found[line, cell] = is_unused(line, slice(cell, cell + 1))
            if len(found) > 1 and not found[line, cell]:
                break
    return found.reshape(shape)
