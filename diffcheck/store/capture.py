"""Makes a Case of arrays that came from elsewhere: a caller, or a real model."""

import dataclasses
import numbers
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st

from ..backends import to_numpy
from ..dtypes import ALL_FLOATS, LOW_BIT_FLOATS, NIBBLES, PACKED, is_float, narrow
from ..errors import UsageError, unknown
from ..generate.arguments import Array, Indices, Lengths, Offsets, axes_of, dimension_of
from ..generate.case import Case
from ..generate.choices import pool
from ..generate.domain import Domain
from ..generate.expansion import build_case
from ..generate.operator import Operator
from ..generate.packing import unpacked
from ..generate.sources import Plan
from .tensors import Unreadable, headline


def case_of(operator: Operator, given: Sequence[Any] | Mapping[str, Any]) -> Case:
    """Arguments by position or name, with the sizes that their shapes imply."""
    arguments = _by_name(operator, given)
    for name, strategy in operator.scalars.items():
        arguments[name] = scalar_of(name, arguments[name], strategy)
    for name, form in operator.arrays.items():
        arguments[name] = np.asarray(array_of(name, arguments[name], form), order="C")
    sizes = _sizes(operator, arguments)
    for name, form in operator.arrays.items():
        array = arguments[name]
        if array.shape != form.shape(sizes) and form.exact_shape:
            raise UsageError(
                f"{name} has shape {list(array.shape)}, "
                f"where {list(form.shape(sizes))} fits the rest"
            )
        if not form.is_float and not _is_valid(operator, form, array, sizes):
            kind = type(form).__name__.lower()
            raise UsageError(f"{name} holds values that are not valid {kind} here")
    dtypes = own_dtypes(operator, arguments)
    if len(set(dtypes.values())) > 1:
        raise UsageError(f"the arrays of one case share a dtype, but {show_dtypes(dtypes)}")
    return Case(operator.name, next(iter(dtypes.values()), operator.dtypes[0]), sizes, arguments)


def own_dtypes(operator: Operator, arguments: Mapping[str, Any]) -> dict[str, str]:
    """The types of the arrays that are to be in the case's dtype."""
    return {n: arguments[n].dtype.name for n, form in operator.arrays.items() if form.dtype is None}


def show_dtypes(dtypes: Mapping[str, str]) -> str:
    return ", ".join(f"{name} is {dtype}" for name, dtype in dtypes.items())


def array_of(name: str, value: Any, form: Array) -> np.ndarray:
    """`value` as a numpy array of the kind that `form` declares, with its own type and strides."""
    if value is None or isinstance(value, (str, bytes, Mapping)):
        raise UsageError(f"{name} is {reprlib.repr(value)}, not an array")
    array = _decoded(_as_numpy(name, value), form)
    if not is_float(array.dtype) and array.dtype.kind not in "biu":
        raise _unsupported(name, array.dtype)
    is_mask = array.dtype.kind == "b" and isinstance(form, (Indices, Offsets, Lengths))
    if form.is_float != is_float(array.dtype) or is_mask:
        raise UsageError(f"{name} holds {array.dtype}, not {form.dtype or 'floats'}")
    if not form.is_float and array.size:
        for extreme in (array.min(), array.max()):
            own = PACKED.get(str(form.storage), form.storage) or form.dtype
            if int(extreme.astype(own)) != int(extreme):
                raise UsageError(f"{name} holds {extreme}, which does not fit its {own}")
    return array


def _decoded(array: np.ndarray, form: Array) -> np.ndarray:
    """Bytes are read as the low-bit type that is declared, as numpy saves no name for one."""
    is_raw = array.dtype in ("uint8", "V1")
    if form.storage in PACKED and array.dtype == np.uint8 and array.ndim:
        return unpacked(array, form.storage, str(form.dtype))
    if is_raw and (form.dtype in LOW_BIT_FLOATS or (form.storage and array.dtype == "V1")):
        array = array.view(str(PACKED.get(str(form.storage), form.storage) or form.dtype))
    return array.astype(NIBBLES[array.dtype.name]) if array.dtype.name in NIBBLES else array


def scalar_of(name: str, value: Any, strategy: st.SearchStrategy[Any]) -> Any:
    """`value` as a plain Python value, which is a number if `strategy` draws only numbers."""
    if isinstance(value, Unreadable) or hasattr(type(value), "__array__"):
        array = _as_numpy(name, value)
        if array.ndim:
            for option in pool(strategy):
                if isinstance(option, np.ndarray):
                    return array
                if isinstance(option, (tuple, list)):  # such as axes, which numpy saves as an array
                    return tuple(array.tolist()) if isinstance(option, tuple) else array.tolist()
        if array.size != 1:
            raise UsageError(f"{name} is a scalar, not an array of shape {list(array.shape)}")
        if array.dtype.kind == "V" and not is_float(array.dtype):
            raise _unsupported(name, array.dtype)
        value = array.item()
    if not _is_number(value) and all(map(_is_number, pool(strategy))):
        raise UsageError(f"{name} is {reprlib.repr(value)}, not a number or truth value")
    return value


def layout_of(array: np.ndarray) -> str:
    """The layout that is most like the array's own."""
    strides = [s for s, size in zip(array.strides, array.shape, strict=True) if size > 1]
    if array.flags.c_contiguous:
        return "contiguous"
    if min(strides) <= 0:
        return "broadcast" if 0 in strides else "reversed"
    if array.ndim > 3 and np.moveaxis(array, 1, -1).flags.c_contiguous:
        return "channels_last"
    if strides != sorted(strides, reverse=True):
        return "transposed"
    return "padded" if strides[-1] == array.itemsize else "stepped"


def converted(operator: Operator, case: Case, dtype: str) -> Case:
    """`case` with its values rounded to another dtype."""
    if dtype == case.dtype:
        return case
    own = own_dtypes(operator, case.arguments)
    arrays = {name: narrow(case.arguments[name], dtype) for name in own}
    return dataclasses.replace(case, dtype=dtype, arguments={**case.arguments, **arrays})


def _by_name(operator: Operator, given: Sequence[Any] | Mapping[str, Any]) -> dict[str, Any]:
    wanted = f"{operator.name}({', '.join(operator.parameters)})"
    if not isinstance(given, Mapping):
        if len(given) != (count := len(operator.parameters)):
            raise UsageError(f"{wanted} takes {count} arguments, not {len(given)}")
        given = dict(zip(operator.parameters, given, strict=True))
    for name in given:
        if name not in operator.parameters:
            raise unknown("argument", name, operator.parameters, f"of {operator.name}")
    if missing := [name for name in operator.parameters if name not in given]:
        raise UsageError(f"{wanted} has no value for {', '.join(missing)}")
    return {name: given[name] for name in operator.parameters}


def _is_number(value: Any) -> bool:
    return isinstance(value, (numbers.Real, np.bool_))


def _as_numpy(name: str, value: Any) -> np.ndarray:
    if isinstance(value, Unreadable):
        raise UsageError(f"{name} {value.reason}")
    if getattr(value, "is_meta", False):
        raise UsageError(f"{name} is a meta tensor, which has a shape but no values")
    if getattr(value, "is_quantized", False):
        raise UsageError(
            f"{name} is quantised ({value.dtype}), which is an unsupported type. "
            "Use its dequantize()"
        )
    try:
        return to_numpy(value.to_dense() if hasattr(value, "to_dense") else value)
    except (TypeError, ValueError, RuntimeError, MemoryError) as error:
        if isinstance(error, TypeError) and hasattr(value, "dtype"):
            raise _unsupported(name, value.dtype) from error
        raise UsageError(f"{name} cannot be read as an array: {headline(error)}") from error


def _unsupported(name: str, dtype: object) -> UsageError:
    return UsageError(
        f"{name} holds {dtype}, which is an unsupported type. "
        f"The floats are {', '.join(ALL_FLOATS)}"
    )


def _sizes(operator: Operator, arrays: Mapping[str, np.ndarray]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    ranks: dict[str, int] = {}
    # A shape with several starred names can be split only once the others have given their ranks.
    for name, form in sorted(operator.arrays.items(), key=lambda item: len(_starred(item[1])) > 1):
        if form.exact_shape:
            _read_sizes(name, form, arrays[name], sizes, ranks)
    implied: dict[str, int] = {}
    for name, form in operator.arrays.items():
        if isinstance(form, (Offsets, Indices)):
            axis = form.total if isinstance(form, Offsets) else form.into
            size = int(arrays[name].max(initial=0)) + isinstance(form, Indices)
            if isinstance(form, Offsets) and form.given_as == "lengths":
                size = int(arrays[name].sum())
            implied[axis] = max(size, implied.get(axis, 0))
    sizes = implied | operator.unshaped_sizes(arrays, sizes) | sizes
    return {a: sizes[a] for name in operator.dimensions for a in sizes if dimension_of(a) == name}


def _starred(form: Array) -> list[str]:
    return [token for token in form.tokens if token.startswith("*")]


def _read_sizes(
    name: str, form: Array, array: np.ndarray, sizes: dict[str, int], ranks: dict[str, int]
) -> None:
    new = [token for token in _starred(form) if token not in ranks]
    for position, token in enumerate(new):
        left = array.ndim - sum(ranks.get(t, int(t not in new)) for t in form.tokens)
        ranks.setdefault(token, max(left // (len(new) - position), 0))
    axes = [a for t in form.tokens for a in (axes_of(t[1:], ranks[t]) if t in ranks else [t])]
    if len(axes) != array.ndim:
        shape = " ".join(form.tokens)
        raise UsageError(
            f'{name} has shape {list(array.shape)}, which does not fit "{shape}"'
            + (f": the rest give it {len(axes)} axes" if _starred(form) and not new else "")
        )
    has_ends = isinstance(form, Offsets) and form.given_as == "bounds"
    for axis, size in zip(axes, array.shape, strict=True):
        if not axis.isdigit():
            sizes.setdefault(axis, max(size - has_ends, 0))


def _is_valid(operator: Operator, form: Array, array: np.ndarray, sizes: dict[str, int]) -> bool:
    values = array.astype(np.int64)  # a size may not fit the array's own type
    if isinstance(form, Indices) and operator.relations and (values < 0).any():
        return np.array_equal(form.repair_like(values, _drawn_for(operator, form), sizes), values)
    return np.array_equal(form.repair(values.copy(), sizes), values)


def _drawn_for(operator: Operator, form: Array) -> np.ndarray:
    """Values that the operator's hooks draw. They may have sentinels, such as -100 for "ignore"."""
    domain = Domain(operator)
    name = next(name for name, own in operator.arrays.items() if own is form)
    cases = (build_case(domain, "float32", recipe) for _, recipe in Plan(domain, "float32", 0)(60))
    return np.unique(np.concatenate([case.arguments[name].ravel() for case in cases]))
