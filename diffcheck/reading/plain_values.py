"""The values that can be looked at without running anyone's code: numbers, tables and shapes."""

from types import MappingProxyType
from typing import Any

import numpy as np

_FACTS = {"shape", "size", "ndim", "strides", "itemsize", "nbytes", "dtype", "flags"}
_FACTS |= {"c_contiguous", "f_contiguous", "numel", "stride", "dim", "element_size"}
_FACTS |= {"is_contiguous"}
_OWNERS = ("numpy", "torch", "jax", "jaxlib")
_TABLES = (list, set, frozenset, dict, range, MappingProxyType, type({0: 0}.items()))
_MOST_ITEMS, _MOST_COUNTS = 64, 2**17


class Opaque(Exception):
    """It would take a call, or the values of an array, to tell."""


def number(value: Any) -> Any:
    if type(value) in (int, float, bool):
        return value
    if isinstance(value, (np.integer, np.bool_)):
        return value.item()
    raise Opaque


def numbers(value: Any) -> Any:
    """A number, or a tuple of them, such as a shape."""
    is_row = type(value) in (list, range) or isinstance(value, tuple)
    return tuple(map(number, items_of(value))) if is_row else number(value)


def items_of(table: Any) -> tuple[Any, ...]:
    if (type(table) in _TABLES or isinstance(table, tuple)) and len(table) <= _MOST_ITEMS:
        return tuple(table)
    raise Opaque


def is_array(value: Any) -> bool:
    """Or its dtype, or its flags."""
    return type(value).__module__.partition(".")[0] in _OWNERS and not isinstance(value, tuple)


def fact_of(owner: Any, name: str) -> Any:
    if name not in _FACTS and not isinstance(owner, tuple):
        raise Opaque
    return getattr(owner, name)


def counts(value: Any) -> np.ndarray:
    """A modest array of integers on the host, such as offsets or lengths."""
    if type(value) is np.ndarray and value.dtype.kind in "iu" and value.size <= _MOST_COUNTS:
        return value
    raise Opaque


def extreme_of(value: Any, name: str) -> int:
    return int(getattr(counts(value), name)())
