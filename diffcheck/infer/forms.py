"""Declares each argument of an example, as its user would have for an operator."""

import copy
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..dtypes import FLOATS, is_float
from ..errors import UsageError
from ..generate.arguments import Array, Indices, Lengths, Offsets
from ..generate.inferred import Frozen, Upstream
from . import values
from .defaults import variants
from .dimensions import Axis
from .extents import extent_of
from .integers import indexed_dimension, integer_form
from .origins import Origin
from .survey import INFERRED, Survey

_SOME_LENGTH = "7"
_DROPOUT = re.compile("^(p|prob|rate)$|drop")
_ASKED_ONE_BY_ONE = 12


def array_form(
    survey: Survey, reference: Any, name: str, *, frozen: bool, finite: bool, any_sign: bool
) -> Array:
    array, given, example = survey.given[name], survey.inputs.get(name), survey.example
    if isinstance(given, (Indices, Lengths)) and not is_float(array.dtype):
        # For where its values end, and for the dimensions that a pasted declaration names.
        integer_form(survey, reference, name, " ".join(given.tokens))
    is_of_no_axis = survey.probe.totals.get(name) == Axis(name, None)
    if is_of_no_axis and (extent := extent_of(survey, name)):  # as the lengths in a paged cache
        survey.extents[name] = extent
    if isinstance(given, Array):
        return _as_given(survey, name, given)
    dtype = survey.own_dtype(array)
    is_statistic = is_float(array.dtype) and (
        name in example.convention.written or array.min() == array.max() or "running" in name
    )
    if frozen or (name in example.buffers and not is_statistic):
        return Frozen(array, dtype)
    if name in survey.probe.offsets:
        count, total = map(survey.dimension_for, (Axis(name, 0), survey.probe.totals[name]))
        given_as, _, padded = survey.probe.offsets[name]
        return Offsets(count, total=total, dtype=dtype, given_as=given_as, padded=padded)
    axes = [survey.found.names.get(Axis(name, n), str(size)) for n, size in enumerate(array.shape)]
    shape = given if given and INFERRED not in given.split() else survey.shape(axes)
    if not is_float(array.dtype):
        return integer_form(survey, reference, name, shape)

    def takes(value: float) -> bool:
        if value < 0 and _is_variance(name):  # a running variance is not read in training
            return False
        return any(survey.takes(group, value) for group in _groups_with(name, survey))

    return values.float_form(
        name,
        shape,
        array,
        dtype,
        learned=name in example.convention.state,
        finite=finite,
        any_sign=any_sign,
        computed=Origin.BOUNDED in example.origins.get(name, ()),
        takes=takes,
    )


def _is_variance(name: str) -> bool:
    return "var" in name.split("_")


def _groups_with(name: str, survey: Survey) -> Iterator[tuple[str, ...]]:
    """Ever smaller, down to itself. A deep network has too many weights to ask about each."""
    weights = (n for n in survey.example.convention.state if is_float(survey.given[n].dtype))
    group = tuple(n for n in weights if not _is_variance(n))
    while name in group and len(group) > _ASKED_ONE_BY_ONE:
        yield group
        half = len(group) // 2
        group = group[:half] if name in group[:half] else group[half:]
    yield (name,)


def _as_given(survey: Survey, name: str, given: Array) -> Array:
    array, form = survey.given[name], copy.copy(given)
    if form.is_float != is_float(array.dtype) and form.dtype is not None:
        raise UsageError(f"the example's {name} holds {array.dtype}, which does not fit inputs")
    form.dtype = survey.own_dtype(array) if form.dtype in (None, "int32") else form.dtype
    indexed = survey.study.indexed.get(name)
    if isinstance(form, Indices) and form.into not in survey.found.sizes:
        # Its own name for an axis that it has not named elsewhere.
        form.into = indexed_dimension(survey, name, form.tokens) or form.into
    for dimension in form.names:
        if not dimension.startswith("*") and dimension not in survey.found.sizes:
            survey.fix(dimension, indexed.size if indexed else int(array.max()) + 1)
    return form


def scalar_values(survey: Survey, name: str) -> list[Any]:
    """The example's value, and others on which the reference gives results of the same kind."""
    accepted, usual = [survey.given[name]], survey.probe.describe_call(survey.trial) or {}
    if not survey.varies:
        return accepted
    others = variants(name, accepted[0], survey.example.annotations.get(name))
    has_floats = all(dtype in FLOATS or dtype == "bool" for _, dtype in usual.values())
    if survey.example.convention.is_random and has_floats and _DROPOUT.search(name) and others:
        others = [*others, 0.0] if type(accepted[0]) is float else others  # all is judged there
    for variant in others:
        arguments = {**survey.trial, name: variant}
        described = survey.probe.describe_call(arguments)
        if described is None or any(described[n][1] != dtype for n, (_, dtype) in usual.items()):
            continue
        study = survey.probe.study(arguments)
        if study and survey.gives_no_new_nan(study) and {*study.written} <= {*survey.study.written}:
            accepted.append(variant)
            survey.irregular |= described != usual
    return accepted


def upstream_form(survey: Survey, result: str, gradient: np.ndarray) -> Array:
    """Each axis is a dimension or a number if it was so at every size that was tried."""

    def shape_at(sizes: Mapping[str, int]) -> tuple[int, ...]:
        described = survey.probe.describe(survey.found.by_axis(sizes))
        shape = described[result][0] if described else ()
        survey.irregular |= len(shape) != gradient.ndim
        return shape if len(shape) == gradient.ndim else gradient.shape

    small, grown = shape_at(survey.small), {d: shape_at(s) for d, s in survey.grown.items()}
    seen = [(survey.found.sizes, gradient.shape), (survey.small, small)]
    seen += [(survey.grown[dimension], shape) for dimension, shape in grown.items()]
    axes: list[str] = []
    for axis, size in enumerate(gradient.shape):
        same = [d for d in survey.small if all(sizes[d] == own[axis] for sizes, own in seen)]
        if all(own[axis] == size for _, own in seen):
            same.append(str(size))
        plain = (d for d in grown if d.isidentifier() and d not in (*axes, *survey.starred))
        near = [d for d in plain if grown[d][axis] != small[axis]]
        survey.irregular |= not same
        axes.append([*same, *near, _SOME_LENGTH][0])
    return Upstream(survey.shape(axes), dtype=survey.own_dtype(gradient), finite=True)
