"""Copies a kernel out of a notebook's cells, which a reproducer has no file to load from."""

import ast
import linecache
import sys
import types
from typing import Any, NamedTuple

from ..introspect.own_code import syntax_of
from ..introspect.static import is_a, module_of, namespace_of


class Copy(NamedTuple):
    lines: list[str]  # imports and definitions
    name: str  # of the kernel among them
    values: dict[str, Any]  # the other globals that they use


def copied(kernel: Any) -> Copy | None:
    """None unless it is a function that a cell defines at its top level."""
    function = _function_of(kernel)
    if function is None or module_of(function) != "__main__":
        return None
    namespace, name = function.__globals__, function.__name__
    if namespace.get(name) is not kernel or _definition(name, kernel) is None:
        return None
    imports: list[str] = []
    definitions: list[str] = []
    values: dict[str, Any] = {}
    seen = set()

    def add(name: str) -> None:
        seen.add(name)
        value = namespace[name]
        if found := _definition(name, value):
            node, lines = found
            for used in (each.id for each in ast.walk(node) if isinstance(each, ast.Name)):
                if used in namespace and used not in seen and used not in _locals_of(node):
                    add(used)
            definitions.extend([*lines, ""])
        elif is_a(value, types.ModuleType):
            imports.append(f"import {value.__name__} as {name}")
        else:
            values[name] = value

    add(name)
    return Copy([*sorted(imports), "", *definitions], name, values)


def _locals_of(node: ast.AST) -> set[str]:
    """Parameters and assigned names, which hide a notebook's many globals."""
    parts = list(ast.walk(node))
    names = {each.arg for each in parts if isinstance(each, ast.arg)}
    names |= {e.id for e in parts if isinstance(e, ast.Name) and isinstance(e.ctx, ast.Store)}
    return names - {name for each in parts if isinstance(each, ast.Global) for name in each.names}


def _function_of(value: Any) -> Any:
    """The function that was written, under any decorators. For a class, one of its methods."""
    waiting = [value]
    for each in waiting:
        members = namespace_of(each)
        if is_a(each, type):
            waiting += [getattr(part, "__func__", part) for part in members.values()]
        elif inner := [members[key] for key in ("__wrapped__", "fn") if key in members]:
            waiting += inner
        elif type(each) is types.FunctionType:
            return each
        if len(waiting) > sys.getrecursionlimit():
            break
    return None


def _definition(name: str, value: Any) -> tuple[ast.AST, list[str]] | None:
    function = _function_of(value)
    if function is None or module_of(function) != "__main__":
        return None
    file, line = function.__code__.co_filename, function.__code__.co_firstlineno
    for node in syntax_of(file).body:
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)) and node.name == name:
            first = min(each.lineno for each in (node, *node.decorator_list))
            if first <= line <= (node.end_lineno or first):
                lines = linecache.getlines(file)[first - 1 : node.end_lineno]
                return node, [each.rstrip("\n") for each in lines]
    return None
