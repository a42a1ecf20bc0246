"""Evaluates an expression of the kernel's code by reading it, without running any of that code."""

import ast
import bisect
import functools
import inspect
import itertools
import math
import operator
import types
from collections import ChainMap, namedtuple
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from .own_code import syntax_of
from .plain_values import Opaque, counts, fact_of, is_array, items_of, number, numbers, plain_key
from .static import class_member, is_a, unwrapped

Names = Mapping[str, Any]

_OPERATIONS: dict[type, Callable[[Any, Any], Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul},
    **{ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod},
    **{ast.Pow: operator.pow, ast.LShift: operator.lshift, ast.RShift: operator.rshift},
    **{ast.BitAnd: operator.and_, ast.BitOr: operator.or_},
    **{ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne},
}
_PURE: tuple[Callable[..., Any], ...] = (min, max, abs, int, float, bool, round, divmod, sum, tuple)
_PURE += (any, all, math.prod, math.ceil, math.floor, math.log2, math.sqrt, math.isqrt, math.gcd)
_PURE += (bisect.bisect_left, bisect.bisect_right)
_FUNCTIONS = {function.__name__: function for function in _PURE}
# Triton's, which are wrapped in ways that change from release to release.
_FUNCTIONS["cdiv"] = lambda a, b: -(-a // b)
_FUNCTIONS["next_power_of_2"] = lambda n: 1 << max(n - 1, 0).bit_length()
_HIGHEST_POWER = 64
_DEEPEST, _MOST_TURNS = 4, 64  # calls inside each other, and turns of a loop
_MOST_STATEMENTS = 2000  # in one helper, with all that it calls
_DEPTH, _STATEMENTS = "<depth>", "<statements>"
_TUPLE_FIELD = type(vars(namedtuple("_", "field"))["field"])


def static_value(node: ast.expr, names: Names) -> Any:
    """Raises Opaque, or whatever the expression would, if it cannot be evaluated."""
    match node:
        case ast.Name(name):
            return names[name]
        case ast.Constant(value):
            return value
        case ast.BinOp(left, operation, right):
            return _applied(operation, static_value(left, names), static_value(right, names))
        case ast.Attribute(owner, name):
            return _attribute(static_value(owner, names), name, names)
        case ast.UnaryOp(ast.USub() | ast.Not() as operation, operand):
            value = _number(operand, names)
            return -value if isinstance(operation, ast.USub) else not value
        case ast.Compare(left, relations, rights):
            sides = [static_value(side, names) for side in (left, *rights)]
            return all(map(_related, relations, sides, sides[1:]))
        case ast.BoolOp(operation, parts):
            for part in parts:
                value = _number(part, names)
                if bool(value) == isinstance(operation, ast.Or):
                    break
            return value
        case ast.IfExp(test, body, otherwise):
            return static_value(body if _number(test, names) else otherwise, names)
        case ast.Tuple(parts) | ast.List(parts) | ast.Set(parts):
            return tuple(static_value(part, names) for part in parts)
        case ast.GeneratorExp(element, [loop]) | ast.ListComp(element, [loop]):
            turns = _turns(loop.target, loop.iter, ChainMap({}, names))  # type: ignore[arg-type]
            kept = (own for own in turns if all(_number(test, own) for test in loop.ifs))
            return tuple(static_value(element, own) for own in kept)
        case ast.Slice(lower, upper, None):
            return slice(lower and static_value(lower, names), upper and static_value(upper, names))
        case ast.Subscript(owner, key):
            container = static_value(owner, names)
            if type(container) in (list, dict):
                return container[plain_key(static_value(key, names))]
            if is_a(container, tuple):
                return tuple.__getitem__(container, plain_key(static_value(key, names)))
        case ast.Call(ast.Attribute(owner, "max" | "min" as name), []):
            return int(getattr(counts(static_value(owner, names)), name)())
        case ast.Call(ast.Attribute(_, "diff"), [argument], []):
            return np.diff(counts(static_value(argument, names)))
        case ast.Call(function, arguments, []):
            return _called(function, [static_value(each, names) for each in arguments], names)
    raise Opaque


def _number(node: ast.expr, names: Names) -> Any:
    return number(static_value(node, names))


def is_known(function: ast.expr) -> bool:
    return _name_of(function) in _FUNCTIONS


def _name_of(function: ast.expr) -> str:
    return str(getattr(function, "id", None) or getattr(function, "attr", ""))


def _applied(operation: ast.AST, left: Any, right: Any) -> Any:
    left, right = number(left), number(right)
    if isinstance(operation, (ast.Pow, ast.LShift)) and right > _HIGHEST_POWER:
        raise Opaque
    return _OPERATIONS[type(operation)](left, right)


def _related(relation: ast.cmpop, left: Any, right: Any) -> bool:
    if isinstance(relation, (ast.In, ast.NotIn)):
        return (numbers(left) in map(numbers, items_of(right))) == isinstance(relation, ast.In)
    if isinstance(relation, (ast.Is, ast.IsNot)):
        return (left is right) == isinstance(relation, ast.Is)
    return bool(_OPERATIONS[type(relation)](numbers(left), numbers(right)))


def _attribute(owner: Any, name: str, names: Names) -> Any:
    if is_array(owner):
        return fact_of(owner, name)
    found = inspect.getattr_static(owner, name)
    of_its_class = found is class_member(type(owner), name)
    if of_its_class and type(found) is property:
        return _read_through(found.fget, [owner], names)
    if of_its_class and type(found) is functools.cached_property:
        return _read_through(found.func, [owner], names)
    if of_its_class and type(found) in (types.MemberDescriptorType, _TUPLE_FIELD):
        return found.__get__(owner)
    is_method = of_its_class and type(found) is types.FunctionType
    return types.MethodType(found, owner) if is_method else found


def _called(function: ast.expr, arguments: list[Any], names: Names) -> Any:
    name = _name_of(function)
    if name in _FUNCTIONS and arguments:
        return _FUNCTIONS[name](*map(numbers, arguments))
    if name == "len":
        return len(arguments[0] if is_array(arguments[0]) else items_of(arguments[0]))
    if name == "range":
        return range(*map(number, arguments))
    if name == "next":  # of a generator expression, which has been read as a tuple
        return [*items_of(arguments[0]), *arguments[1:]][0]
    if isinstance(function, ast.Attribute):
        owner = static_value(function.value, names)
        if is_array(owner):
            return fact_of(owner, name)(*map(number, arguments))
        if (type(owner), name) in ((int, "bit_length"), (dict, "get"), (dict, "items")):
            return getattr(owner, name)(*map(plain_key, arguments[:1]), *arguments[1:])
    callee = static_value(function, names)
    if type(callee) is types.MethodType:
        return _read_through(callee.__func__, [callee.__self__, *arguments], names)
    return _read_through(callee, arguments, names)


def _read_through(function: Any, arguments: Sequence[Any], caller: Names) -> Any:
    """What a helper that only does arithmetic would return."""
    function, depth = unwrapped(function), caller.get(_DEPTH, 0) + 1
    if type(function) is not types.FunctionType or depth > _DEEPEST:
        raise Opaque
    code, defaults = function.__code__, function.__defaults__ or ()
    parameters = code.co_varnames[: code.co_argcount]
    own = dict(zip(parameters[::-1], defaults[::-1], strict=False)) | {_DEPTH: depth}
    own[_STATEMENTS] = caller.get(_STATEMENTS) or itertools.count()
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    own |= dict(zip(code.co_freevars, cells, strict=True)) | (function.__kwdefaults__ or {})
    own |= dict(zip(parameters, arguments, strict=False))
    return next(_returns(_body_of(code), ChainMap(own, function.__globals__)))


@functools.lru_cache(maxsize=1024)
def _body_of(code: types.CodeType) -> list[ast.stmt]:
    for node in ast.walk(syntax_of(code.co_filename)):
        if isinstance(node, ast.FunctionDef):
            first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
            if (node.name, first) == (code.co_name, code.co_firstlineno):
                return node.body
    return []


def _returns(body: Sequence[ast.stmt], names: MutableMapping[str, Any]) -> Iterator[Any]:
    for statement in body:
        if next(names[_STATEMENTS]) > _MOST_STATEMENTS:
            raise Opaque
        match statement:
            case ast.Return(ast.expr() as value):
                yield static_value(value, names)
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                _bind(target, static_value(value, names), names)
            case ast.AugAssign(ast.Name(name), operation, value):
                names[name] = _applied(operation, names[name], static_value(value, names))
            case ast.If(test, arm, otherwise):
                yield from _returns(arm if _number(test, names) else otherwise, names)
            case ast.For(target, source, arm, []):
                for _ in _turns(target, source, names):
                    yield from _returns(arm, names)
            case ast.While(test, arm, []):
                for _ in range(_MOST_TURNS):
                    if not _number(test, names):
                        break
                    yield from _returns(arm, names)
            case ast.Expr(ast.Constant()) | ast.Assert():
                pass
            case _:
                raise Opaque


def _turns(target: ast.expr, source: ast.expr, names: MutableMapping[str, Any]) -> Iterator[Names]:
    for item in items_of(static_value(source, names)):
        _bind(target, item, names)
        yield names


def _bind(target: ast.expr, value: Any, names: MutableMapping[str, Any]) -> None:
    if isinstance(target, ast.Name):
        names[target.id] = value
    elif isinstance(target, ast.Tuple):
        for part, item in zip(target.elts, items_of(value), strict=True):
            _bind(part, item, names)
    else:
        raise Opaque
