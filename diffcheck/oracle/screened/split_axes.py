"""Axes along which a case falls into parts whose results do not depend on one another."""

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...generate.arguments import Sizes
from ...generate.case import Case
from ...generate.domain import Domain


@dataclass(frozen=True, eq=False)
class SplitAxis:
    units: Mapping[str, int]  # the axes that are split together, and the length of a part on each
    outputs: Mapping[int, int]  # by place, the outputs that it holds for, and their own axis
    # An axis of which each position serves so many parts, which then get a copy each.
    shared: tuple[str, int] | None = None

    def count(self, sizes: Sizes) -> int:
        axis, unit = next(iter(self.units.items()))
        return sizes[axis] // unit


Parts = range | np.ndarray  # ascending. A range gives views.
Picks = Mapping[SplitAxis, Parts]


def sizes_with(sizes: Sizes, counts: Mapping[SplitAxis, int]) -> dict[str, int]:
    parts = {axis: n * unit for split, n in counts.items() for axis, unit in split.units.items()}
    return {**sizes, **parts}


def part_of_case(domain: Domain, case: Case, picks: Picks) -> Case:
    if not picks:
        return case
    keys = {a: key_of(picks[split], unit) for split in picks for a, unit in split.units.items()}
    for split, parts in picks.items():
        if split.shared:
            keys[split.shared[0]] = np.asarray(parts) // split.shared[1]
    sizes = sizes_with(case.sizes, {split: len(parts) for split, parts in picks.items()})
    before, after = domain.computed(case.sizes), domain.computed(sizes)
    arguments = {**case.arguments, **{n: v for n, v in after.items() if v != before[n]}}
    for name, form in domain.operator.arrays.items():
        pairs = enumerate(zip(form.axes(case.sizes), arguments[name].shape, strict=False))
        own = {n: keys[a] for n, (a, size) in pairs if a in keys and size == case.sizes[a]}

        arguments[name] = _indexed(arguments[name], own)
    return dataclasses.replace(case, sizes=sizes, arguments=arguments, layouts={})


def output_keys(place: int, shape: tuple[int, ...], sizes: Sizes, picks: Picks) -> dict[int, Any]:
    """By axis, where those parts lie in a whole output."""
    return {
        split.outputs[place]: key_of(parts, shape[split.outputs[place]] // split.count(sizes))
        for split, parts in picks.items()
    }


def part_of_output(place: int, whole: np.ndarray, sizes: Sizes, picks: Picks) -> np.ndarray:
    return _indexed(whole, output_keys(place, whole.shape, sizes, picks))


def holding_for(splits: Collection[SplitAxis], places: Collection[int]) -> list[SplitAxis]:
    return [split for split in splits if set(places) <= split.outputs.keys()]


def key_of(parts: Parts, unit: int) -> slice | np.ndarray:
    if isinstance(parts, range):
        return slice(parts.start * unit, parts.stop * unit)
    return (parts[:, None] * unit + np.arange(unit)).reshape(-1)


def _indexed(array: np.ndarray, keys: Mapping[int, Any]) -> np.ndarray:
    for axis, key in sorted(keys.items()):
        is_view = isinstance(key, slice)
        array = array[(slice(None),) * axis + (key,)] if is_view else np.take(array, key, axis)
    return array
