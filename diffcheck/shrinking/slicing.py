"""Makes a case smaller along named dimensions, keeping every argument valid."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..dtypes import is_float, widen
from ..generate.arguments import Offsets
from ..generate.case import Case
from ..generate.domain import Domain

# Which `new` of an axis's `old` positions to keep, given the position that matters most.
Selection = Callable[[int, int, int], np.ndarray]

SELECTIONS: dict[str, Selection] = {
    "head": lambda old, new, key: np.arange(new),
    "tail": lambda old, new, key: np.arange(old - new, old),
    "up to the key": lambda old, new, key: np.arange(new) + max(key - new + 1, 0),
    "head and key": lambda old, new, key: np.append(np.arange(new - 1), max(key, new - 1)),
    "both ends": lambda old, new, key: np.r_[: new // 2, old - (new + 1) // 2 : old],
    "spread": lambda old, new, key: np.arange(1, new + 1) * old // new - 1,
}


def resized(
    domain: Domain, case: Case, wanted: Mapping[str, int], selection: str, keys: Mapping[str, int]
) -> Case | None:
    """`case` cut to the `wanted` sizes, and other axes as far as the domain then demands."""
    space = domain.space_of(case.sizes)
    if space is None:
        return None
    for axis, size in wanted.items():
        old = case.sizes[axis]
        if size < old:
            select = SELECTIONS[selection if size else "head"]
            case = taken(domain, case, axis, select(old, size, min(keys.get(axis, old), old - 1)))
    for _ in range(3):  # cutting segments cuts their contents, which may break a rule again
        sizes = space.nearest(case.sizes)
        if sizes is None or any(sizes[axis] > case.sizes[axis] for axis in sizes):
            return None
        if sizes == case.sizes:
            arguments = dict(case.arguments) | domain.computed(sizes)
            for name, form in domain.operator.arrays.items():
                arguments[name] = form.repair_like(arguments[name], arguments[name], sizes)
            return dataclasses.replace(case, arguments=arguments)
        for axis, size in sizes.items():
            if size < case.sizes[axis]:
                case = taken(domain, case, axis, np.arange(size))
    return None


def kept_with(domain: Domain, case: Case, axis: str, keep: np.ndarray) -> dict[str, np.ndarray]:
    """By axis, the positions that remain: segments take their contents along."""
    found = {}
    for name, form in domain.operator.arrays.items():
        if isinstance(form, Offsets) and form.count == axis:
            lengths = form.lengths(case.arguments[name], case.sizes)
            kept = np.ones(case.sizes[form.total], bool)  # padding stays
            kept[: lengths.sum()] = np.repeat(np.isin(np.arange(len(lengths)), keep), lengths)
            found[form.total] = np.flatnonzero(kept)
    return found | {axis: keep}


def taken(domain: Domain, case: Case, axis: str, keep: np.ndarray) -> Case:
    forms = domain.operator.arrays
    for total, kept in kept_with(domain, case, axis, keep).items():
        case = case if total == axis else taken(domain, case, total, kept)
    arrays = {n: form.take(case.arguments[n], case.sizes, axis, keep) for n, form in forms.items()}
    sizes = {**case.sizes, axis: len(keep)}
    return dataclasses.replace(case, sizes=sizes, arguments={**case.arguments, **arrays})


def regrouped(domain: Domain, case: Case, axes: Sequence[str]) -> Case | None:
    """`case` with other ranks: each starred dimension lies along its first axis, if it has one."""
    sizes = {axis: case.dims.get(axis, 1) for axis in axes}
    space = domain.space_of(sizes)
    lost = any(size != 1 for name, size in case.dims.items() if name not in sizes)
    if lost or space is None or not space.contains(sizes):
        return None
    arrays = {}
    for name, form in domain.operator.arrays.items():
        array, shape = case.arguments[name], form.shape(sizes)
        arrays[name] = array.reshape(shape) if form.exact_shape else np.resize(array, shape)
    return dataclasses.replace(case, sizes=sizes, arguments={**case.arguments, **arrays})


def outlier(domain: Domain, case: Case, axis: str) -> int | None:
    """The position along `axis` that stands out most: a NaN, a spike, the one unmasked value."""
    best, position = 0.0, None
    for name, form in domain.operator.arrays.items():
        array, axes = case.arguments[name], form.axes(case.sizes)
        has_floats = is_float(array.dtype) and array.size > 0
        if axis not in axes or not has_floats or array.shape != form.shape(case.sizes):
            continue
        slices = np.moveaxis(widen(array), axes.index(axis), 0).reshape(case.sizes[axis], -1)
        slices = np.nan_to_num(slices, nan=1e100, posinf=1e99, neginf=-1e40).clip(-1e100, 1e100)
        usual = np.median(slices, axis=0)
        distance = (slices - usual) if form.role == "logits" else np.abs(slices - usual)
        prominence = distance.max(axis=1)
        score = prominence.max() / (np.abs(prominence).mean() + 1e-300)
        if score > best:
            best, position = score, int(prominence.argmax())
    return position
