"""Tells whether a value is the same in two processes, as far as a kernel could notice."""

import enum
import functools
import hashlib
import types
from collections import deque
from collections.abc import Iterator, MappingView
from typing import Any

import numpy as np

from ..backends import to_numpy
from ..introspect.static import (
    attributes_of,
    class_member,
    container_type,
    contents_of,
    derives_from,
    enclosed,
    is_a,
    module_of,
    namespace_of,
    package_of,
)
from . import triton_objects
from .modules import is_network, is_users_module

OPAQUE = "\0"  # in a fingerprint: something that cannot be copied, such as a handle
_DEPTH = 4
MOST_ITEMS = 10_000
_MOST_ELEMENTS = 2**24
_ADDRESSES = range(2**40, 2**48)  # such an integer may be a pointer, which no other process can use
_MOST_PARTS = 200_000  # in all, however they are nested
_CODE = (types.FunctionType, types.MethodType, functools.partial)
# Their objects' reprs run nothing of the user's.
_TRUSTED = {"builtins", "numpy", "ml_dtypes", "torch", "jax", "jaxlib", "triton", "diffcheck"}
_TRUSTED |= {"pathlib", "fractions", "decimal", "datetime", "re"}
_VIEWS = (types.MappingProxyType, MappingView, slice)


def fingerprint(value: Any) -> str:
    """Equal in two processes if a kernel would do the same with either value.

    None of the value's own code is run, and no iterator is advanced.
    """
    return _fingerprint(value, _DEPTH, _MOST_PARTS)


def _fingerprint(value: Any, depth: int, room: int) -> str:
    kind = triton_objects.kind_of(value)
    try:
        parts = _parts(value)
        if parts is None:
            return _of_a_leaf(value)
        inner = [str(len(parts))]
        if depth and len(parts) <= room:
            # A container of Triton configs is deep, and every level of it matters.
            depth -= triton_objects.settings_of(value) is None
            inner = [_fingerprint(part, depth, room // len(parts) - 1) for part in parts]
        text = " ".join(sorted(inner) if is_a(value, set, frozenset) else inner)
        return f"{kind} {_digest(text.encode())}" + (OPAQUE if OPAQUE in text else "")
    except Exception:
        return kind + OPAQUE


def _of_a_leaf(value: Any) -> str:
    kind = type(value).__name__
    is_tensor = derives_from(value, "torch", "Tensor") or kind == "ArrayImpl"
    is_trusted = package_of(type(value)) in _TRUSTED
    if is_a(value, np.ndarray) or (is_tensor and is_trusted):
        array = np.asarray(value) if is_a(value, np.ndarray) else value
        modest = np.prod(array.shape) <= _MOST_ELEMENTS
        return f"{array.dtype} {array.shape} {modest and _digest(to_numpy(array).tobytes())}"
    if type(value) is int and value in _ADDRESSES:
        return OPAQUE
    if is_a(value, types.ModuleType):
        return f"module {namespace_of(value).get('__name__')}"
    if is_a(value, type, types.BuiltinFunctionType):
        return f"{kind} {value.__name__}"
    for plain in (str, bytes, int, float):
        if is_a(value, plain):
            return f"{kind} {_digest(plain.__repr__(value).encode(errors='replace'))}"
    if kind == "count" and module_of(value) == "itertools":
        return repr(value)
    if not is_trusted or is_a(value, *_VIEWS):
        return kind + OPAQUE
    text = repr(value)
    return kind + OPAQUE if "0x" in text else _digest(text.encode(errors="replace"))


def _parts(value: Any) -> list[Any] | None:
    if container := container_type(value):
        items = contents_of(value, MOST_ITEMS)
        return [container.__len__(value)] if items is None else items
    if type(value) is deque:
        return list(value) if len(value) <= MOST_ITEMS else [len(value)]
    if type(value) is types.FunctionType:
        # Not its bytecode, which pytest rewrites, nor its file, which a copy lacks.
        code = value.__code__
        settings = [x for x in enclosed(value) if is_a(x, int, float, str)]
        overloads = [*vars(value)["registry"].values()] if dispatches(value) else []
        return [value.__module__, code.co_qualname, code.co_firstlineno, *settings, *overloads]
    if is_a(value, staticmethod, classmethod, types.MethodType):
        return [value.__func__]
    if is_a(value, functools.partial):
        return [value.func, *value.args, *value.keywords.items()]
    if is_a(value, type, types.ModuleType):
        return None
    if is_network(value):
        return list(_weights_options_and_hooks(value))
    if (of_triton := triton_objects.settings_of(value)) is not None:
        return of_triton
    attributes = attributes_of(value)
    if "__wrapped__" in attributes:
        return [attributes["__wrapped__"]]
    if is_a(value, enum.Enum):
        return [attributes.get("_name_")]
    is_record = "__dataclass_fields__" in namespace_of(type(value))
    is_record |= type(value).__name__ in ("SimpleNamespace", "Namespace")
    if is_record or (attributes and is_users_module(module_of(type(value)))):
        return [part for item in attributes.items() for part in item]
    is_trusted = package_of(type(value)) in _TRUSTED
    if not is_trusted and type(class_member(type(value), "__repr__")) is types.FunctionType:
        # A library's settings, as its repr would show them.
        public = (item for item in attributes.items() if not item[0].startswith("_"))
        return [item for item in public if type(item[1]) in (int, float, bool, str, tuple, dict)]
    return None


def dispatches(function: Any) -> bool:
    """As one of functools.singledispatch does."""
    return type(namespace_of(function).get("registry")) is types.MappingProxyType


def _weights_options_and_hooks(network: Any) -> Iterator[Any]:
    """Read from each layer's attributes, as `state_dict` would run hooks."""
    layers = [network]
    for layer in layers:
        for name, part in attributes_of(layer).items():
            if name == "_modules":
                inner = (each for each in part.values() if is_network(each))
                layers += [each for each in inner if all(each is not seen for seen in layers)]
            elif name in ("_parameters", "_buffers"):
                yield from part.values()
            elif is_a(part, dict):
                yield from (hook for hook in dict.values(part) if is_a(hook, *_CODE))
            elif is_a(part, int, float, str, *_CODE) and not name.startswith("_"):
                yield part


def _digest(content: bytes) -> str:
    return hashlib.sha1(content, usedforsecurity=False).hexdigest()
