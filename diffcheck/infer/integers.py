"""Tells what an integer array of an example is: indices, lengths or plain numbers."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from ..generate.arguments import Array, Lengths
from ..generate.by_name import parameter_names
from . import values
from .dimensions import Axis, rule_source
from .example import is_module
from .extents import Extent, extent_of
from .replayer import Blank
from .segmentation import COUNTS
from .survey import Survey

_ADDS_AT_INDICES = {"index_add", "index_reduce", "scatter_add", "scatter_reduce", "index_put"}


def integer_form(survey: Survey, reference: Any, name: str, shape: str) -> Array:
    array, sizes, indexed = survey.given[name], survey.found.sizes, survey.study.indexed.get(name)
    if array.dtype.kind == "b" or values.is_mask(name, array):
        return values.plain_integer_form(shape, array)
    pad = values.sentinel_of(array, _numbers_nearby(survey, reference))
    valid = array[array != pad]
    if not valid.size or valid.min() < 0:
        return values.plain_integer_form(shape, array)

    def indices(into: str) -> Array:
        drops, commutes = _on_a_repeat(survey, name, pad)
        is_written = drops or (writes_at(survey, name, into) and not commutes)
        return values.index_form(shape, array, into, sizes[into], pad, is_written)

    most = int(valid.max())
    if indexed is not None and most < indexed.size and _ends_at(survey, name, indexed.size):
        return indices(_indexed_dimension(survey, name, indexed.size))
    may_point = array.itemsize > 1  # bytes are codes
    if may_point and name in survey.probe.ranks and (extent := extent_of(survey, name)):
        survey.extents[name] = extent
        if pad is None and extent.is_of_lengths(name, most):
            limit = extent.dimension(0) if extent.longest == extent.product else None
            return values.length_form(shape, array, limit or extent.function(extent.longest))
        return indices(_dimension_of(survey, name, extent))
    if indexed is not None and most < indexed.size:
        return indices(_indexed_dimension(survey, name, indexed.size))
    # No end shows, but labels and lengths are also compared with a count.
    counts = {n: v for n, v in survey.free_scalars().items() if COUNTS.search(n) or "expert" in n}
    near = {d: n for d, n in (sizes | counts).items() if most <= n <= 2 * most + 2}
    near = {d: n for d, n in near.items() if d.isidentifier()}
    if not near or array.itemsize == 1 or not array.any():
        return values.plain_integer_form(shape, array)
    limit = min(near, key=lambda d: (d not in counts, d in shape.split(), near[d]))
    limit = survey.dimension_of_scalar(limit) if limit in counts else limit
    survey.unbounded.add(name)
    if pad is None and (most == sizes[limit] or COUNTS.search(name)):
        return values.length_form(shape, array, limit)
    return indices(limit)


def _ends_at(survey: Survey, name: str, size: int) -> bool:
    """Whether it indexes that axis as it is, and not after arithmetic such as slot // page_size."""
    probe = survey.probe
    if survey.example.framework == "jax" or name not in probe.ranks or not probe.is_modest:
        return not COUNTS.search(name)  # JAX clamps a stray index
    if size > np.iinfo(survey.given[name].dtype).max:
        return True
    return probe.takes_index(name, size - 1, {}) and not probe.takes_index(name, size, {})


def _dimension_of(survey: Survey, name: str, extent: Extent) -> str:
    size = extent.end if extent.is_refused else extent.product
    if own := extent.dimension(size - extent.product):
        return own
    into = survey.dimension_for(Axis(name, None), size)
    if extent.factors:
        survey.found.rules[into] = extent.source(size)
    else:
        _keep_room(survey, name, size)
    return into


def _keep_room(survey: Survey, name: str, size: int) -> None:
    """The indices go with no dimension that was seen, so any of their range's size may be it."""
    found = survey.found
    for axis, dimension in found.names.items():
        if found.sizes[dimension] == size and axis.argument != name and dimension.isidentifier():
            survey.fix(dimension, size)


def writes_at(survey: Survey, name: str, into: str) -> bool:
    """Whether the reference stores at these indices, so that a repeat would be a race."""
    study, found = survey.study, survey.found
    indexed, operations = study.indexed.get(name), {step for step, _ in study.held}
    if indexed is not None and (indexed.overwrites or operations & _ADDS_AT_INDICES):
        return indexed.overwrites
    stored = set(study.written)
    if {"clone", "copy"} <= operations:  # a loop of stores into a copy, which it returns
        results = {shape for shape, _ in (survey.probe.describe({}) or {}).values()}
        stored |= {other for other in survey.probe.ranks if survey.given[other].shape in results}
    extent = survey.extents.get(name)
    axes = {into, *(extent.factors if extent else ())}
    return any(
        found.names.get(axis) in axes or (axis not in found.names and size == found.sizes[into])
        for axis, size in survey.probe.sizes.items()
        if axis.argument in stored
    )


def _on_a_repeat(survey: Survey, name: str, pad: int | None) -> tuple[bool, bool]:
    """Whether a repeated index drops the earlier item, and whether their order does not matter.

    A Python loop of stores or of additions shows no other sign.
    """
    given, indices, totals = survey.given, survey.given[name], survey.probe.totals_with
    places = np.flatnonzero(indices != pad)
    if name in survey.study.indexed or not 1 < len(places) == len(np.unique(indices.flat[places])):
        return False, False
    first, last = (np.unravel_index(place, indices.shape) for place in places[[0, -1]])
    repeated, changed, swapped = indices.copy(), {}, {}
    repeated[first] = indices[last]
    for other, items in survey.example.arrays.items():
        goes_with_them = items.shape[: indices.ndim] == indices.shape and other != name
        if goes_with_them and other in given and other not in survey.study.written:
            changed[other], swapped[other] = items.copy(), items.copy()
            changed[other][first] = swapped[other][first] = items[last]
            swapped[other][last] = items[first]

    if not changed or totals(changed) in (None, totals({})):
        return False, False
    if (both := totals({name: repeated})) is None:
        return False, False
    if both == totals({**changed, name: repeated}):
        return True, False
    return False, both == totals({**swapped, name: repeated})


def honours(survey: Survey, name: str, into: str, pad: int) -> bool:
    """Whether the reference treats `pad` as a sentinel, and does not count it from the end."""
    wrapped, padded = _asked_at(survey)[1][into] + pad, _totals_at(survey, name, pad)
    return padded is not None and (wrapped < 0 or padded != _totals_at(survey, name, wrapped))


def refuses_the_end(survey: Survey, name: str, into: str) -> bool:
    return _totals_at(survey, name, _asked_at(survey)[1][into]) is None


def _asked_at(survey: Survey) -> tuple[dict[str, Any], dict[str, int]]:
    """The example and its sizes, or a small stand-in for a large one."""
    sizes = survey.found.sizes
    if survey.probe.is_modest or survey.extents:
        return survey.given, sizes
    return survey.at(survey.small), sizes | survey.small


def _totals_at(survey: Survey, name: str, value: int) -> list[float] | None:
    """With `value` in place of the array's first element that is not negative."""
    arguments = _asked_at(survey)[0]
    given = arguments[name]
    changed = np.resize(given.values, given.shape) if isinstance(given, Blank) else given.copy()
    changed.flat[np.argmax(changed >= 0)] = min(value, np.iinfo(changed.dtype).max)
    return survey.probe.totals_of({**arguments, name: changed})


def dimensions_behind(form: Array) -> list[str]:
    """Those that an integer array has, or points into."""
    limit = form.limit if isinstance(form, Lengths) else ()
    behind = [limit] if isinstance(limit, str) else parameter_names(limit) if limit else []
    return [*(name.lstrip("*") for name in form.names), *behind]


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
    for d in moved:
        if found.sizes[d] == size and lengths[d] == survey.grown[d][d]:
            return d
    if not moved:
        for scalar, value in survey.free_scalars().items():  # such as a number of segments
            if value == size and length({**small, scalar: 2 * size}) == 2 * size:
                return survey.dimension_of_scalar(scalar)
    factors = [d for d in moved if d not in found.follows.values() and d.isidentifier()]
    multiple, odd = divmod(size, math.prod(found.sizes[d] for d in factors))
    is_one_more = len(factors) == 1 and size == found.sizes[factors[0]] + 1
    if is_one_more and survey.given[name].max() < size - 1:
        return factors[0]  # the last is a bin of the reference's own, for what it discards
    into = survey.dimension_for(Axis(name, None), size)
    if is_one_more:
        found.rules[into] = rule_source(factors, factors[0], 1)
    elif factors and not odd:  # as in a flattened cache
        terms = [str(multiple), *factors] if multiple > 1 else factors
        found.rules[into] = rule_source(factors, " * ".join(terms))
    else:
        _keep_room(survey, name, size)
    return into


def _numbers_nearby(survey: Survey, reference: Any) -> list[Any]:
    modules = list(reference.modules()) if is_module(reference) else []
    function = getattr(reference, "forward", getattr(reference, "func", reference))
    written = getattr(getattr(function, "__code__", None), "co_consts", ())
    held = [getattr(module, "ignore_index", None) for module in modules]
    bound = getattr(reference, "keywords", {}).values()
    return [*survey.given.values(), *bound, *survey.example.defaults, *held, *written]
