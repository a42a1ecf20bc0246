"""Tells what an integer array of an example is: indices, lengths or plain numbers."""

import math
from collections.abc import Collection
from typing import Any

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
    # Nothing is seen to be indexed, but labels and lengths are also compared with a count.
    most = int(valid.max())
    near = [d for d, size in sizes.items() if most <= size <= 2 * most + 2 and d.isidentifier()]
    near.sort(key=lambda d: (d in shape.split(), sizes[d]))
    if not near or array.itemsize == 1:
        return values.plain_integer_form(shape, array)
    if pad is None and values.counts_something(name, array, sizes[near[0]]):
        return values.length_form(shape, array, near[0])
    return values.index_form(shape, array, near[0], sizes[near[0]], pad, False)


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
