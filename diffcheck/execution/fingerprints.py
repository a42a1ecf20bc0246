"""Tells whether a value is the same in two processes, as far as a kernel could notice."""

import contextlib
import functools
import hashlib
import inspect
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..backends import to_numpy

OPAQUE = "\0"  # in a fingerprint: something that cannot be copied, such as a handle
_DEPTH = 4
MOST_ITEMS = 10_000
_MOST_ELEMENTS = 2**24
_ADDRESSES = range(2**40, 2**48)  # such an integer may be a pointer, which no other process can use


def fingerprint(value: Any, depth: int = _DEPTH) -> str:
    """Equal in two processes if a kernel would do the same with either value."""
    kind = type(value).__name__
    try:
        parts = _parts(value)
        if parts is not None:
            inner = [fingerprint(part, depth - 1) for part in parts] if depth else []
            text = " ".join(sorted(inner) if isinstance(value, (set, frozenset)) else inner)
            return f"{kind} {_digest(text.encode())}" + OPAQUE * (OPAQUE in text)
        if hasattr(value, "dtype") and isinstance(getattr(value, "shape", None), tuple):
            modest = np.prod(value.shape) <= _MOST_ELEMENTS
            return f"{value.dtype} {value.shape} {modest and _digest(to_numpy(value).tobytes())}"
        if type(value) is int and value in _ADDRESSES:
            return OPAQUE
        if inspect.ismodule(value) or inspect.isclass(value) or inspect.isbuiltin(value):
            return f"{kind} {value.__name__}"
        text = repr(value)
        is_text = isinstance(value, (str, bytes))
        return (
            _digest(text.encode(errors="replace")) if is_text or "0x" not in text else kind + OPAQUE
        )
    except Exception:
        return kind + OPAQUE


def _parts(value: Any) -> list[Any] | None:
    if isinstance(value, (list, tuple, set, frozenset, dict)):
        items = value.items() if isinstance(value, dict) else value
        return list(items) if len(value) <= MOST_ITEMS else [len(value)]
    if inspect.isfunction(value):
        # Not its bytecode, which pytest rewrites, nor its file, which a copy lacks.
        code = value.__code__
        settings = [x for x in enclosed(value) if isinstance(x, (int, float, str))]
        overloads = [*getattr(value, "registry", {}).values()] if dispatches(value) else []
        return [value.__module__, code.co_qualname, code.co_firstlineno, *settings, *overloads]
    if isinstance(value, (staticmethod, classmethod, types.MethodType)):
        return [value.__func__]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.items()]
    if is_network(value):
        return [*value.state_dict().values(), *_options_and_hooks(value)]
    return [value.__wrapped__] if "__wrapped__" in attributes_of(value) else None


def dispatches(function: Any) -> bool:
    """As one of functools.singledispatch does."""
    return isinstance(attributes_of(function).get("registry"), types.MappingProxyType)


def _options_and_hooks(network: Any) -> Iterator[Any]:
    code = (types.FunctionType, types.MethodType, functools.partial)
    for layer in getattr(network, "modules", lambda: [network])():
        for name, part in vars(layer).items():
            if isinstance(part, dict):
                yield from (hook for hook in part.values() if isinstance(hook, code))
            elif isinstance(part, (int, float, str, *code)) and not name.startswith("_"):
                yield part


def _digest(content: bytes) -> str:
    return hashlib.sha1(content, usedforsecurity=False).hexdigest()


def enclosed(function: Any) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not assigned yet
            yield cell.cell_contents


def attributes_of(value: Any) -> dict[str, Any]:
    return {} if inspect.ismodule(value) else dict(getattr(value, "__dict__", {}))


def is_network(value: Any) -> bool:
    return hasattr(type(value), "state_dict") and hasattr(value, "training")
