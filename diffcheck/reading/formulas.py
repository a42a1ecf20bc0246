"""The two sides of a comparison as arithmetic on a few numbers, so that they can be foreseen."""

import ast
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .peeking import is_known_function, peek

_MOST_NODES = 120


class Formula(NamedTuple):
    sides: ast.expr  # a pair, in which the operands are named "0", "1" and so on
    operands: list[ast.expr]

    def at(self, values: Sequence[Any]) -> Any:
        return peek(self.sides, {str(place): value for place, value in enumerate(values)})


def is_arithmetic(node: ast.expr) -> bool:
    if isinstance(node, ast.Call):
        return is_known_function(node)
    return isinstance(node, ast.BinOp) or (
        isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)
    )


def spelt_out(node: ast.expr, named: Mapping[str, ast.expr]) -> ast.expr:
    """With each name replaced by the arithmetic that gave it its value."""

    def meaning(operand: ast.expr) -> ast.expr:
        found = named.get(getattr(operand, "id", ""), operand)
        return found if is_arithmetic(found) else operand

    spelt = _with_operands(node, meaning)
    return spelt if len(list(ast.walk(spelt))) <= _MOST_NODES else node


def formula_of(left: ast.expr, right: ast.expr, named: Mapping[str, ast.expr]) -> Formula:
    operands: list[ast.expr] = []

    def numbered(operand: ast.expr) -> ast.expr:
        operands.append(operand)
        return ast.Name(str(len(operands) - 1))

    sides = [_with_operands(spelt_out(side, named), numbered) for side in (left, right)]
    return Formula(ast.Tuple(sides), operands)


def _with_operands(node: ast.expr, change: Any) -> ast.expr:
    if isinstance(node, ast.Constant):
        return node
    if isinstance(node, ast.BinOp):
        left, right = (_with_operands(side, change) for side in (node.left, node.right))
        return ast.BinOp(left, node.op, right)
    if isinstance(node, ast.UnaryOp) and is_arithmetic(node):
        return ast.UnaryOp(node.op, _with_operands(node.operand, change))
    if isinstance(node, ast.Call) and is_arithmetic(node):
        return ast.Call(node.func, [_with_operands(each, change) for each in node.args], [])
    return change(node)
