"""Estimates from a test's code how many checks it will make, to keep time for them."""

import dis
import functools
import inspect
import re
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import pytest

from ..errors import is_users

_IN_A_LOOP = 4  # turns that a loop is taken to have
_DEPTH = 4  # of helpers that call helpers
_MOST = 16
_NAMES = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FAST", "LOAD_DEREF")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_COMPARING = re.compile(
    r"close|(^|_)equal|diff|err(?!or)|(?<!repr)compar|verif|cosine|approx|^abs$"
)


def expected_checks(item: pytest.Item, fixtures: dict[str, list[Any]]) -> int:
    """`fixtures` has the functions of the fixtures that are known, by name."""
    if item.get_closest_marker("skip"):
        return 0
    if rows := getattr(item, "rows", None):  # it searches around them
        function = _function(rows[0].function)
        may_compare = function is None or _compares(function, rows[0].cls, _DEPTH)
        return int(may_compare and not all(map(_is_skipped, rows)))
    cls = getattr(item, "cls", None)
    functions = [getattr(item, "function", None)]
    functions += [f for name in getattr(item, "fixturenames", ()) for f in fixtures.get(name, ())]
    count = sum(_checks_in(f, cls, _DEPTH) for f in map(_function, functions) if f)
    return min(max(count, int(item.get_closest_marker("diffcheck") is not None)), _MOST)


def _is_skipped(row: pytest.Item) -> bool:
    conditions = (
        c for m in row.iter_markers("skipif") for c in m.args or [m.kwargs.get("condition")]
    )
    return bool(row.get_closest_marker("skip")) or any(each is True for each in conditions)


def _compares(function: FunctionType, cls: type | None, depth: int) -> bool:
    """Most tests of a kernel library that name no comparison are about something else."""
    if not depth or "test" not in function.__module__:
        return False
    names = function.__code__.co_names
    values = (function.__globals__.get(n, inspect.getattr_static(cls, n, None)) for n in names)
    helpers = filter(None, map(_function, values))
    return any(map(_COMPARING.search, names)) or any(_compares(f, cls, depth - 1) for f in helpers)


def fixture_functions(holders: list[Any]) -> dict[str, list[Any]]:
    """The decorated functions of these modules and classes, among which are their fixtures."""
    found: dict[str, list[Any]] = {}
    for holder in holders:
        for name, value in list(vars(holder).items()):
            is_decorated = isinstance(value, FunctionType) or "Fixture" in type(value).__name__
            if is_decorated and "__wrapped__" in vars(value):
                found.setdefault(name, []).append(value)
    return found


def _function(value: Any) -> FunctionType | None:
    """Only known types are unwrapped, as any other object may answer to any attribute."""
    if isinstance(value, functools.partial):
        return _function(value.func)
    if inspect.ismethod(value) or isinstance(value, (staticmethod, classmethod)):
        return _function(value.__func__)
    if isinstance(value, FunctionType) or "Fixture" in type(value).__name__:
        value = inspect.unwrap(value)
    return value if isinstance(value, FunctionType) else None


@functools.cache
def _checks_in(function: FunctionType, cls: type | None, depth: int) -> int:
    if function.__module__ == "diffcheck.api":
        return int(function.__name__ == "check")
    if not depth or not is_users(function.__code__.co_filename):
        return 0
    count = 0
    for names, turns in _uses(function.__code__, 1):
        value = function.__globals__.get(names[0])
        if names[0] == "self" and cls and len(names) > 1:
            value, names = inspect.getattr_static(cls, names[1], None), names[1:]
        while isinstance(value, ModuleType) and len(names) > 1 and names[1] in vars(value):
            value, names = vars(value)[names[1]], names[1:]
        if helper := _function(value):
            count += turns * _checks_in(helper, cls, depth - 1)
        elif names[1:] == ["check"] and _may_be_ours(names[0], value, function):
            count += turns
    return count


def _may_be_ours(name: str, value: Any, function: FunctionType) -> bool:
    """The package, whose names load on first use, or a Session."""
    if isinstance(value, ModuleType):
        return value.__name__ == "diffcheck"
    is_imported = any(each is sys.modules["diffcheck"] for each in function.__globals__.values())
    return is_imported or "Session" in function.__globals__ or name in ("diffcheck", "session")


def _uses(code: CodeType, turns: int) -> Iterator[tuple[list[str], int]]:
    """Each dotted name in the code, and how often it is likely to be reached."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    loops = [(step.offset, step.argval) for step in steps if step.opname == "FOR_ITER"]
    for place, step in enumerate(steps):
        is_looped = any(start < step.offset < end for start, end in loops)
        own = _IN_A_LOOP if is_looped else turns
        if isinstance(step.argval, CodeType):
            yield from _uses(step.argval, own)
        elif step.opname.startswith(_NAMES):
            names = [step.argval if isinstance(step.argval, str) else step.argval[-1]]
            for later in steps[place + 1 : place + 4]:
                if later.opname not in _ATTRIBUTES:
                    break
                names.append(later.argval)
            yield names, own
