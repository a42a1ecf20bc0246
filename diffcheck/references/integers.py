"""Tells what an integer array of an example is: indices, lengths or plain numbers."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from ..inputs.arguments import Array
from . import values
from .dimensions import Axis
from .example import is_module
from .survey import Survey


def integer_form(survey: Survey, reference: Any, name: str, shape: str) -> Array:
    array, sizes, indexed = survey.given[name], survey.found.sizes, survey.study.indexed.get(name)
    if array.dtype.kind == "b":
        return values.plain_integer_form(shape, array)
    pad = values.sentinel_of(array, _numbers_nearby(survey, reference))
    valid = array[array != pad]
    if not valid.size or valid.min() < 0:
        return values.plain_integer_form(shape, array)
    if indexed is not None and valid.max() < indexed.size:
        into = _indexed_dimension(survey, name, indexed.size)
        return values.index_form(shape, array, into, indexed.size, pad, indexed.overwrites)
    overwrites = (indexed is not None and indexed.overwrites) or _later_one_wins(survey, name, pad)
    if (indexed is not None or overwrites) and (span := _flattened_axes(survey, name, pad)):
        return values.index_form(shape, array, span, sizes[span], pad, overwrites)
    # Nothing is seen to be indexed, but labels and lengths are also compared with a count.
    most = int(valid.max())
    near = [d for d, size in sizes.items() if most <= size <= 2 * most + 2 and d.isidentifier()]
    near.sort(key=lambda d: (d in shape.split(), sizes[d]))
    if not near or array.itemsize == 1:
        return values.plain_integer_form(shape, array)
    if pad is None and values.counts_something(name, array, sizes[near[0]]):
        return values.length_form(shape, array, near[0])
    return values.index_form(shape, array, near[0], sizes[near[0]], pad, overwrites)


def _later_one_wins(survey: Survey, name: str, pad: int | None) -> bool:
    """Whether a repeated index drops the earlier item, as a Python loop of stores does unseen."""
    given, indices = survey.given, survey.given[name]
    places = np.flatnonzero(indices != pad)
    if not 1 < len(places) == len(np.unique(indices.flat[places])):
        return False
    first, last = (np.unravel_index(place, indices.shape) for place in places[[0, -1]])
    repeated, changed = indices.copy(), {}
    repeated[first] = indices[last]
    for other, items in survey.example.arrays.items():
        goes_with_them = items.shape[: indices.ndim] == indices.shape and other != name
        if goes_with_them and other in given and other not in survey.study.written:
            changed[other] = items.copy()
            changed[other][first] = items[last]

    if not changed or _totals(survey, changed) in (None, _totals(survey, {})):
        return False
    dropped = _totals(survey, {name: repeated})
    return dropped is not None and dropped == _totals(survey, {**changed, name: repeated})


def _flattened_axes(survey: Survey, name: str, pad: int | None) -> str | None:
    """A dimension for indices that run over leading axes together, as slots over a paged cache."""
    indices, found = survey.given[name], survey.found
    most = int(indices[indices != pad].max())
    spans = [
        [Axis(other, position) for position in range(count)]
        for other, rank in survey.probe.ranks.items()
        for count in range(1, rank + 1)
        if other != name
    ]

    def size(axes: list[Axis]) -> int:
        return math.prod(survey.probe.sizes[axis] for axis in axes)

    def totals_at(index: int) -> list[float] | None:
        return _totals(survey, {name: np.where(indices == most, index, indices)})

    def ends_at(end: int) -> bool:
        """Past their range, indices are all refused, or as in JAX all dropped or clamped."""
        last = totals_at(end - 1)
        return last is not None and last != totals_at(end) == totals_at(2 * end)

    spans = [s for s in spans if most < size(s) <= np.iinfo(indices.dtype).max // 2]
    axes = next((s for s in sorted(spans, key=size) if ends_at(size(s))), [])
    terms = [found.names.get(axis, str(survey.probe.sizes[axis])) for axis in axes]
    factors = list(dict.fromkeys(term for term in terms if not term.isdigit()))
    if not axes or not all(factor.isidentifier() for factor in factors):
        return None
    if factors and len(terms) == 1:
        return factors[0]
    into = survey.dimension_for(Axis(name, None), size(axes))
    if factors:
        found.rules[into] = f"lambda {', '.join(factors)}: {' * '.join(terms)}"
    return into


def _totals(survey: Survey, changed: dict[str, Any]) -> list[float] | None:
    study = survey.probe.study({**survey.given, **changed})
    return None if study is None else study.totals


def indexed_dimension(survey: Survey, name: str, own: Collection[str]) -> str | None:
    """For an array that is known to hold indices: what it is seen to index, or else could."""
    if (indexed := survey.study.indexed.get(name)) is not None:
        return _indexed_dimension(survey, name, indexed.size)
    most, found = int(survey.given[name].max()), survey.found
    others = [d for d in found.sizes if d.isidentifier() and d not in (*own, *found.follows)]
    near = [d for d in others if most < found.sizes[d] <= 2 * most + 2]
    return min(near, key=found.sizes.__getitem__, default=None)


def _indexed_dimension(survey: Survey, name: str, size: int) -> str:
    """The one whose growth lengthens the axis that `name` indexes."""
    found, small = survey.found, survey.at(survey.small)

    def length(arguments: dict[str, Any]) -> int | None:
        study = survey.probe.study(arguments)
        return study.indexed[name].size if study and name in study.indexed else None

    usual = length(small)
    lengths = {d: length(survey.at(sizes)) for d, sizes in survey.grown.items()}
    moved = [d for d in lengths if lengths[d] not in (usual, None)]
    for dimension in moved:
        if (
            found.sizes[dimension] == size
            and lengths[dimension] == survey.grown[dimension][dimension]
        ):
            return dimension
    for scalar, value in () if moved else survey.given.items():
        axis = Axis(scalar, None)
        counts = type(value) is int and value == size and axis not in found.names
        if counts and length({**small, scalar: 2 * size}) == 2 * size:  # as a number of segments
            into = found.names[axis] = survey.fresh(name, "range")
            for sizes in (found.sizes, survey.small, *survey.grown.values()):
                sizes[into] = size
            survey.probe.sizes[axis], survey.grown[into] = size, survey.small | {into: 2 * size}
            return into
    into = survey.dimension_for(Axis(name, None), size)
    factors = [d for d in moved if d not in found.follows.values() and d.isidentifier()]
    multiple, odd = divmod(size, math.prod(found.sizes[d] for d in factors))
    if factors and not odd:  # as in a flattened cache
        terms = [str(multiple)] * (multiple > 1) + factors
        found.rules[into] = f"lambda {', '.join(factors)}: {' * '.join(terms)}"
    return into


def _numbers_nearby(survey: Survey, reference: Any) -> list[Any]:
    modules = list(reference.modules()) if is_module(reference) else []
    function = getattr(reference, "forward", getattr(reference, "func", reference))
    written = getattr(getattr(function, "__code__", None), "co_consts", ())
    held = [getattr(module, "ignore_index", None) for module in modules]
    bound = getattr(reference, "keywords", {}).values()
    return [*survey.given.values(), *bound, *survey.example.defaults, *held, *written]
