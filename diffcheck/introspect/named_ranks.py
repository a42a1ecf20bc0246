"""The numbers of axes that a function's branches name for one of its arguments."""

import ast
from collections.abc import Iterator
from types import CodeType

from .own_code import syntax_of

# What to add to the number in the test, for the least rank on its upper side.
_UPPER_SIDE = {ast.Lt: 0, ast.GtE: 0, ast.Eq: 0, ast.Gt: 1, ast.LtE: 1}


def ranks_named_in(file: str, code: CodeType) -> Iterator[int]:
    if not {"ndim", "dim"} & set(code.co_names):
        return
    lines = {line for _, _, line in code.co_lines()}
    for branch in ast.walk(syntax_of(file)):
        if isinstance(branch, ast.If) and branch.test.lineno in lines:
            if any(isinstance(node, ast.Raise) for node in (*branch.body, *branch.orelse)):
                continue
            for node in ast.walk(branch.test):
                yield from _named(node, code.co_varnames[: code.co_argcount])


def _named(node: ast.AST, arguments: tuple[str, ...]) -> Iterator[int]:
    match node:
        case ast.Compare(
            ast.Attribute(ast.Name(name), "ndim") | ast.Call(ast.Attribute(ast.Name(name), "dim")),
            [relation],
            [ast.Constant(int(rank))],
        ) if name in arguments and type(relation) in _UPPER_SIDE:
            yield rank + _UPPER_SIDE[type(relation)]
