"""The numbers in a problem's file that set its sizes and arguments, and runs with other values."""

import ast
import copy
import sys
import types
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..solutions.imports import import_from

Number = int | float | bool

MAKERS = ("get_inputs", "get_init_inputs")
_TABLE = "__size_parameters__"
_SHAPED = ("rand", "randn", "zeros", "ones", "empty", "randint", "full")
_TIED_FROM = 8  # equal literals this large are taken for one size


class Source:
    """A size parameter is named as its variable is. One that the model's own code reads is none."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.size_parameters: dict[str, Number] = {}
        tree = ast.parse(file.read_bytes(), str(file))
        # A solution has its own copy of these, which would not change with the problem's.
        self._fixed = names_reached(tree, "Model")
        tree.body = self._statements(tree.body)
        for function in tree.body:
            if isinstance(function, ast.FunctionDef) and function.name in MAKERS:
                function.body = self._statements(function.body)
                self._literals(function)
        self._code = compile(ast.fix_missing_locations(tree), str(file), "exec")

    def __reduce__(self) -> tuple[Any, ...]:
        return Source, (self.file,)

    def run(self, changes: Mapping[str, Number]) -> dict[str, Any]:
        # It is dropped from sys.modules again, so that its classes go to a worker by value.
        module = sys.modules["audited_problem"] = types.ModuleType("audited_problem")
        module.__file__ = str(self.file)
        vars(module)[_TABLE] = {**self.size_parameters, **changes}
        import_from(self.file.parent)
        try:
            exec(self._code, vars(module))
        finally:
            del sys.modules[module.__name__]
        return vars(module)

    def _statements(self, body: list[ast.stmt]) -> list[ast.stmt]:
        rewritten: list[ast.stmt] = []
        for node in body:
            if isinstance(node, ast.AnnAssign) and node.value:
                node.value = self._assigned(node.target, node.value)
            if isinstance(node, ast.Assign) and (len(node.targets) == 1 or _number(node.value)):
                # In `height = width = 32` each is a size of its own.
                values = (self._assigned(t, copy.deepcopy(node.value)) for t in node.targets)
                pairs = zip(node.targets, values, strict=True)
                rewritten += [ast.copy_location(ast.Assign([t], v), node) for t, v in pairs]
            else:
                rewritten.append(node)
        return rewritten

    def _assigned(self, target: ast.expr, value: ast.expr) -> ast.expr:
        if isinstance(target, ast.Name):
            return value if target.id in self._fixed else self._size_parameters_in(target.id, value)
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            value.elts[: len(target.elts)] = map(self._assigned, target.elts, value.elts)
        return value

    def _size_parameters_in(self, name: str, value: ast.expr, nested: bool = False) -> ast.expr:
        if isinstance(value, (ast.Tuple, ast.List)):
            parts = enumerate(value.elts)
            value.elts = [self._size_parameters_in(f"{name}_{n}", part, True) for n, part in parts]
        # A 1 in a shape is there to be broadcast.
        elif (number := _number(value)) is not None and not (nested and number == 1):
            return self._size_parameter(name, number, value)
        return value

    def _literals(self, function: ast.FunctionDef) -> None:
        def literal(part: ast.expr, is_size: bool) -> ast.expr:
            if isinstance(part, (ast.Tuple, ast.List)):
                part.elts = [literal(each, True) for each in part.elts]
            elif (number := _number(part)) is not None and not (is_size and number < 2):
                place = "" if number >= _TIED_FROM else f"{part.lineno}:{part.col_offset} "
                return self._size_parameter(f"{place}{number}", number, part)
            return part

        for node in ast.walk(function):
            match node:
                case ast.Call(ast.Attribute(attr=called), args) if called in _SHAPED:
                    has_bounds = called in ("randint", "full")
                    for place, argument in enumerate(args):
                        if not has_bounds or isinstance(argument, (ast.Tuple, ast.List)):
                            args[place] = literal(argument, True)
                case ast.Return(ast.List(parts) | ast.Tuple(parts)) if function.name == MAKERS[1]:
                    parts[:] = [literal(part, False) for part in parts]

    def _size_parameter(self, name: str, number: Number, node: ast.expr) -> ast.expr:
        while self.size_parameters.setdefault(name, number) != number:
            name += "_"
        lookup = ast.Subscript(ast.Name(_TABLE, ast.Load()), ast.Constant(name), ast.Load())
        return ast.copy_location(lookup, node)


def _number(node: ast.expr) -> Number | None:
    """The value of a literal, or of arithmetic on literals."""
    plain = (ast.Constant, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop)
    if not all(isinstance(part, plain) for part in ast.walk(node)):
        return None
    value = eval(compile(ast.Expression(node), "<number>", "eval"))
    return value if isinstance(value, (int, float)) else None


def _names(nodes: Iterable[ast.AST], context: type) -> set[str]:
    found = (part for node in nodes for part in ast.walk(node) if isinstance(part, ast.Name))
    return {name.id for name in found if isinstance(name.ctx, context)}


def _globals_read(node: ast.AST) -> set[str]:
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    if isinstance(node, ast.FunctionDef):
        own = {a.arg for a in ast.walk(node.args) if isinstance(a, ast.arg)}
        own |= _names(node.body, ast.Store)
        return (_names(node.body, ast.Load) - own) | _names([node.args], ast.Load)
    return set().union(*map(_globals_read, ast.iter_child_nodes(node)))


def names_reached(tree: ast.Module, start: str) -> set[str]:
    """The globals that one of them reads, directly or through others."""
    read, count = {start}, 0
    while count < (count := len(read)):
        for node in tree.body:
            is_named = isinstance(node, (ast.ClassDef, ast.FunctionDef))
            if read & ({getattr(node, "name", "")} if is_named else _names([node], ast.Store)):
                read |= _globals_read(node)
    return read
