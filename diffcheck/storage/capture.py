"""Makes a Case of arrays that came from elsewhere: a caller, or a real model."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..backends import to_numpy
from ..dtypes import is_float, narrow
from ..errors import UsageError, unknown
from ..inputs.arguments import Array, Indices, Offsets, axes_of
from ..inputs.case import Case
from ..inputs.operator import Operator


def case_of(operator: Operator, given: Sequence[Any] | Mapping[str, Any]) -> Case:
    """Arguments by position or name, with the sizes that their shapes imply."""
    arguments = _by_name(operator, given)
    sizes: dict[str, int] = {}
    for name, form in operator.arrays.items():
        arguments[name] = np.asarray(to_numpy(arguments[name]), order="C")
        _read_sizes(name, form, arguments[name], sizes)
    for name, form in operator.arrays.items():
        array = arguments[name]
        if isinstance(form, (Offsets, Indices)):
            implied = form.total if isinstance(form, Offsets) else form.into
            sizes.setdefault(implied, int(array.max(initial=0)) + isinstance(form, Indices))
        if array.shape != form.shape(sizes):
            raise UsageError(
                f"{name} has shape {list(array.shape)}, "
                f"where {list(form.shape(sizes))} fits the rest"
            )
        if form.is_float != is_float(array.dtype) or array.dtype.kind not in "biufV":
            raise UsageError(f"{name} holds {array.dtype}, not {form.dtype or 'floats'}")
        if not form.is_float and not np.array_equal(form.repair(array.copy(), sizes), array):
            raise UsageError(
                f"{name} holds values that are not valid {type(form).__name__.lower()} here"
            )
    dtypes = {
        arguments[name].dtype.name for name, form in operator.arrays.items() if form.dtype is None
    }
    if len(dtypes) > 1:
        raise UsageError(
            f"the arrays of one case share a dtype, but these have {' and '.join(sorted(dtypes))}"
        )
    ordered = {a: sizes[a] for name in operator.dimensions for a in axes_of(name, 8) if a in sizes}
    return Case(operator.name, dtypes.pop() if dtypes else operator.dtypes[0], ordered, arguments)


def layout_of(array: np.ndarray) -> str:
    """The layout that is most like the array's own."""
    strides = [s for s, size in zip(array.strides, array.shape, strict=True) if size > 1]
    if array.flags.c_contiguous:
        return "contiguous"
    if min(strides) <= 0:
        return "broadcast" if 0 in strides else "reversed"
    if strides != sorted(strides, reverse=True):
        return "transposed"
    return "padded" if strides[-1] == array.itemsize else "stepped"


def converted(operator: Operator, case: Case, dtype: str) -> Case:
    """`case` with its values rounded to another dtype."""
    if dtype == case.dtype:
        return case
    own = [name for name, form in operator.arrays.items() if form.dtype is None]
    arrays = {name: narrow(case.arguments[name], dtype) for name in own}
    return dataclasses.replace(case, dtype=dtype, arguments={**case.arguments, **arrays})


def _by_name(operator: Operator, given: Sequence[Any] | Mapping[str, Any]) -> dict[str, Any]:
    wanted = f"{operator.name}({', '.join(operator.parameters)})"
    if not isinstance(given, Mapping):
        if len(given) != len(operator.parameters):
            raise UsageError(
                f"{wanted} takes {len(operator.parameters)} arguments, not {len(given)}"
            )
        given = dict(zip(operator.parameters, given, strict=True))
    for name in given:
        if name not in operator.parameters:
            raise unknown("argument", name, operator.parameters, f"of {operator.name}")
    if missing := [name for name in operator.parameters if name not in given]:
        raise UsageError(f"{wanted} has no value for {', '.join(missing)}")
    arguments = {name: given[name] for name in operator.parameters}
    for name in operator.scalars:
        if getattr(arguments[name], "shape", None) in ((), (1,)):
            arguments[name] = arguments[name].item()
    return arguments


def _read_sizes(name: str, form: Array, array: np.ndarray, sizes: dict[str, int]) -> None:
    starred = sum(token.startswith("*") for token in form.tokens)
    rank = array.ndim - len(form.tokens) + starred
    if rank < 0 or (rank and not starred):
        shape = " ".join(form.tokens)
        raise UsageError(f'{name} has shape {list(array.shape)}, which does not fit "{shape}"')
    axes = [a for t in form.tokens for a in (axes_of(t[1:], rank) if t.startswith("*") else [t])]
    for axis, size in zip(axes, array.shape, strict=False):
        if not axis.isdigit():
            sizes.setdefault(axis, max(size - isinstance(form, Offsets), 0))
