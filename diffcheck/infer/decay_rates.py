"""Finds the decay rates, such as 0.999, that a reference holds in its own code.

1 - beta magnifies the rounding of beta, so it counts even where beta is no argument.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from ..backends.convention import leaves, rebuilt
from ..introspect.static import names_in

Convert = Callable[[float], float]
_Holder = tuple[Any, Callable[[Any], Any]]  # a value, and how to put another in its place
_LARGEST_COMPLEMENT = 0.125
_LONGEST_SETTINGS = 64


def has_rates(reference: Any) -> bool:
    return any(_holds_one(value) for value, _ in _holders(reference, set()))


@contextlib.contextmanager
def rates_converted(reference: Any, convert: Convert) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for value, put in list(_holders(reference, set())):
            if _holds_one(value):
                undo.callback(put, value)
                put(_converted(value, convert))
        yield


def _holders(function: Any, seen: set[int]) -> Iterator[_Holder]:
    """Its constants, closure, attributes and globals, and those of its module's helpers."""
    if id(function) in seen:
        return
    seen.add(id(function))
    if isinstance(function, functools.partial):
        yield from _entries(function.keywords, list(function.keywords))
        yield from _holders(function.func, seen)
    elif inspect.ismethod(function):
        attributes = getattr(function.__self__, "__dict__", {})
        yield from _entries(attributes, list(attributes))
        yield from _holders(function.__func__, seen)
    elif isinstance(function, FunctionType):
        code, namespace = function.__code__, function.__globals__
        own: list[_Holder] = [(code, functools.partial(setattr, function, "__code__"))]
        own += _entries(namespace, [name for name in names_in(code) if name in namespace])
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is empty
                own.append((cell.cell_contents, functools.partial(setattr, cell, "cell_contents")))
        yield from own
        for helper, _ in own:
            if isinstance(helper, FunctionType) and helper.__globals__ is namespace:
                yield from _holders(helper, seen)
    elif inspect.ismethod(method := getattr(function, "forward", function.__call__)):
        yield from _holders(method, seen)


def _entries(mapping: dict[str, Any], names: list[str]) -> list[_Holder]:
    return [(mapping[name], functools.partial(mapping.__setitem__, name)) for name in names]


def _holds_one(value: Any) -> bool:
    if isinstance(value, CodeType):
        return any(map(_holds_one, value.co_consts))
    if type(value) in (tuple, list, dict) and len(value) <= _LONGEST_SETTINGS:
        return any(_is_rate(leaf) or _is_complement(leaf) for _, leaf in leaves(value))
    return _is_rate(value) or _is_complement(value)


def _converted(value: Any, convert: Convert) -> Any:
    if isinstance(value, CodeType):
        return value.replace(co_consts=tuple(_converted(c, convert) for c in value.co_consts))

    def leaf(_: Any, x: Any) -> Any:
        return convert(x) if _is_rate(x) else 1 - convert(1 - x) if _is_complement(x) else x

    return rebuilt(value, leaf)


def _is_rate(x: Any) -> bool:
    return type(x) is float and 0.5 < x < 1 and float(np.float32(x)) != x


def _is_complement(x: Any) -> bool:
    """The compiler folds a literal 1 - 0.999, which leaves the result's last bits 0."""
    return type(x) is float and x < _LARGEST_COMPLEMENT and _is_rate(1 - x) and 1 - (1 - x) == x
