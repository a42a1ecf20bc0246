"""Turns modules and functions into source that runs without diffcheck."""

import ast
import functools
import inspect
import re
import sys
import textwrap
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from ..store.case_file import literal


@functools.cache
def standalone(module: ModuleType) -> tuple[list[str], str]:
    """A module's imports from outside diffcheck, and its source after the imports."""
    source = inspect.getsource(module)
    imports = [n for n in ast.parse(source).body if isinstance(n, (ast.Import, ast.ImportFrom))]
    outside = [
        ast.unparse(type(node)(**{**vars(node), "names": [name]}))  # one a line, so that they merge
        for node in imports
        if not getattr(node, "level", 0)
        for name in node.names
    ]
    return outside, "\n".join(source.splitlines()[imports[-1].end_lineno :]).strip()


def alias(function: Callable[..., Any]) -> str:
    """A name for the function's copy that collides with nothing."""
    module = re.sub(r"\W", "_", function.__module__.rpartition(".")[2])
    return f"from_{module}_{function.__name__}"


def self_contained(function: Callable[..., Any], done: set[str]) -> str:
    """A function's source, after that of each function that it needs and that is not `done`."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    if not isinstance(tree, ast.FunctionDef):
        raise TypeError("a lambda has no source of its own")
    tree.name, tree.decorator_list, tree.returns = alias(function), [], None
    for argument in tree.args.args:
        argument.annotation = None
    done.add(tree.name)
    nodes = list(ast.walk(tree))
    local = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    local |= {n.arg for n in nodes if isinstance(n, ast.arg)}
    visible = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
    inliner = _Inliner({name: v for name, v in visible.items() if name not in local}, done)
    source = ast.unparse(inliner.visit(tree))
    return "\n\n\n".join([*inliner.needed, source])


def _library_of(value: Any) -> str | None:
    name = getattr(value, "__name__", "")
    libraries = ("numpy", "numpy.linalg", "numpy.testing", "scipy.special", "math")
    owners = (lib for lib in libraries if getattr(sys.modules.get(lib), name, "") is value)
    return next(owners, None)


class _Inliner(ast.NodeTransformer):
    """Replaces each reference to something outside the function."""

    def __init__(self, outside: dict[str, Any], done: set[str]) -> None:
        self._outside, self._done = outside, done
        self.needed: list[str] = []

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        holder = self._outside.get(getattr(node.value, "id", ""))
        member = getattr(holder, node.attr, None) if inspect.ismodule(holder) else None
        if inspect.isfunction(member) and _library_of(member) is None:
            return self._stand_for(member)
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> Any:
        return self._stand_for(self._outside[node.id]) if node.id in self._outside else node

    def _stand_for(self, value: Any) -> ast.expr:
        value = getattr(value, "spec", value)
        if value is np:
            text = "np"
        elif inspect.ismodule(value):
            text = f"importlib.import_module({value.__name__!r})"
        elif (library := _library_of(value)) is not None:
            text = f"importlib.import_module({library!r}).{value.__name__}"
        elif inspect.isfunction(value):
            text = alias(value)
            if text not in self._done:
                self.needed.append(self_contained(value, self._done))
        else:
            text = literal(value) or repr(float(value))
        return ast.parse(text, mode="eval").body
