"""Works out a simple expression in a running frame, without running any of the user's code."""

import ast
import inspect
import math
import operator
import types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

_OPERATIONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {"min": min, "max": max, "abs": abs, "int": int}
_FUNCTIONS |= {"prod": math.prod, "ceil": math.ceil}
# By name, as each project writes its own. A wrong guess only misdirects a few cases.
_FUNCTIONS |= dict.fromkeys(("cdiv", "ceil_div", "ceildiv", "div_up"), lambda a, b: -(-a // b))
_FUNCTIONS |= dict.fromkeys(
    ("next_power_of_2", "next_pow2"), lambda n: 1 << max(n - 1, 0).bit_length()
)
_FUNCTIONS |= dict.fromkeys(("round_up", "align_up"), lambda a, b: -(-a // b) * b)
_FACTS = {"shape", "size", "ndim", "strides", "itemsize", "nbytes", "dtype", "flags"}
_FACTS |= {"c_contiguous", "f_contiguous", "numel", "stride", "dim", "element_size"}
_FACTS |= {"is_contiguous"}
_OWNERS = ("numpy", "torch", "jax", "jaxlib")
_HIGHEST_POWER = 64
_LONGEST_ROW = 16


class Opaque(Exception):
    """It would take a call, or the values of an array, to tell."""


def peek(node: ast.expr, names: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return names[name]
        case ast.Attribute(owner, name):
            return _attribute(peek(owner, names), name)
        case ast.BinOp(left, operation, right):
            a, b = number(peek(left, names)), number(peek(right, names))
            if isinstance(operation, (ast.Pow, ast.LShift)) and b > _HIGHEST_POWER:
                raise Opaque
            return _OPERATIONS[type(operation)](a, b)
        case ast.UnaryOp(ast.USub(), operand):
            return -number(peek(operand, names))
        case ast.Tuple(parts) | ast.List(parts) | ast.Set(parts):
            return tuple(peek(part, names) for part in parts)
        case ast.Slice(lower, upper, None):
            return slice(lower and peek(lower, names), upper and peek(upper, names))
        case ast.Subscript(owner, key):
            container = peek(owner, names)
            if type(container) in (list, dict) or isinstance(container, tuple):
                return container[peek(key, names)]
        case ast.Call(function, arguments, []):
            return _called(function, [peek(each, names) for each in arguments], names)
    raise Opaque


def number(value: Any) -> Any:
    if type(value) in (int, float, bool):
        return value
    if isinstance(value, (np.integer, np.bool_)):
        return value.item()
    raise Opaque


def numbers(value: Any) -> Any:
    """A number, or a tuple of them, such as a shape."""
    return tuple(map(number, value)) if _is_row(value) else number(value)


def _is_row(value: Any) -> bool:
    return (type(value) is list or isinstance(value, tuple)) and len(value) <= _LONGEST_ROW


def function_name(function: ast.expr) -> str:
    return str(getattr(function, "id", None) or getattr(function, "attr", "")).lstrip("_")


def is_known_function(call: ast.Call) -> bool:
    return function_name(call.func) in _FUNCTIONS and bool(call.args) and not call.keywords


def _is_array(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] in _OWNERS


def _attribute(owner: Any, name: str) -> Any:
    if name in _FACTS and _is_array(owner):
        return getattr(owner, name)
    if isinstance(owner, tuple) and name in getattr(type(owner), "_fields", ()):
        return getattr(owner, name)
    found = inspect.getattr_static(owner, name)
    return getattr(owner, name) if isinstance(found, types.MemberDescriptorType) else found


def _called(function: ast.expr, arguments: list[Any], names: Mapping[str, Any]) -> Any:
    name = function_name(function)
    if name == "len" and (type(arguments[0]) in (list, tuple) or _is_array(arguments[0])):
        return len(arguments[0])
    if isinstance(function, ast.Attribute) and name in _FACTS:
        if _is_array(owner := peek(function.value, names)):
            return getattr(owner, name)(*map(number, arguments))
    elif name in _FUNCTIONS and arguments:
        return _FUNCTIONS[name](*map(numbers, arguments))
    raise Opaque
