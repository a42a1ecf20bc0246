"""The values that can be looked at without running anyone's code: numbers, tables and shapes."""

import enum
import types
from typing import Any

import numpy as np

from .static import container_type, contents_of, is_a, package_of

_FACTS = {"shape", "size", "ndim", "strides", "itemsize", "nbytes", "dtype", "flags"}
_FACTS |= {"c_contiguous", "f_contiguous", "numel", "stride", "dim", "element_size"}
_FACTS |= {"is_contiguous"}
_OWNERS = ("numpy", "torch", "jax", "jaxlib")
_ARRAYS = ("Array", "ArrayImpl", "Tracer", "Tensor", "ndarray", "generic", "dtype", "flagsobj")
_MOST_ITEMS, _MOST_COUNTS = 64, 2**17
_MOST_BITS = 1024


class Opaque(Exception):
    """It would take a call, or the values of an array, to tell."""


def number(value: Any) -> Any:
    if type(value) in (float, bool) or (type(value) is int and value.bit_length() <= _MOST_BITS):
        return value
    if is_a(value, np.integer, np.bool_) and is_array(value):
        return value.item()
    raise Opaque


def numbers(value: Any) -> Any:
    """A number, or a tuple of them, such as a shape."""
    is_row = type(value) in (list, range) or is_a(value, tuple)
    return tuple(map(number, items_of(value))) if is_row else number(value)


def items_of(table: Any) -> tuple[Any, ...]:
    """What iterating over it would give. An iterator is opaque, as reading would advance it."""
    if type(table) in (range, type({0: 0}.items())) and len(table) <= _MOST_ITEMS:
        return tuple(table)
    is_mapping = type(table) in (dict, types.MappingProxyType)
    is_plain = is_mapping or type(table) is container_type(table) or is_a(table, tuple)
    if not is_plain or (items := contents_of(table, _MOST_ITEMS)) is None:
        raise Opaque
    return tuple(items[::2] if is_mapping else items)


def plain_key(key: Any) -> Any:
    """One that can be hashed, compared, or used as an index."""
    if type(key) is slice:
        return slice(plain_key(key.start), plain_key(key.stop))
    if is_a(key, tuple):
        return tuple(map(plain_key, items_of(key)))
    is_dtype = is_array(key) and (is_a(key, np.dtype) or type(key).__name__ == "dtype")
    is_plain = key is None or type(key) is str or is_dtype or is_a(key, enum.Enum)
    return key if is_plain else number(key)


def is_array(value: Any) -> bool:
    """Or its dtype, or its flags. A user's subclass is none, as it may have code of its own."""
    kind = type(value)
    return package_of(kind) in _OWNERS and any(base.__name__ in _ARRAYS for base in kind.__mro__)


def fact_of(array: Any, name: str) -> Any:
    if name not in _FACTS:
        raise Opaque
    return getattr(array, name)


def counts(value: Any) -> np.ndarray:
    """A modest array of integers on the host, such as offsets or lengths."""
    if type(value) is np.ndarray and value.dtype.kind in "iu" and value.size <= _MOST_COUNTS:
        return value
    raise Opaque
