"""The two sides of a comparison as arithmetic on a few numbers, so that they can be predicted."""

import ast
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .static_evaluation import Names, is_known, static_value

_MOST_NODES = 200


class Formula(NamedTuple):
    sides: ast.expr  # a pair, in which the operands are named "0", "1" and so on
    operands: list[ast.expr]

    def at(self, values: Sequence[Any], helpers: Names) -> Any:
        numbered = {str(place): value for place, value in enumerate(values)}
        return static_value(self.sides, ChainMap(numbered, helpers))  # type: ignore[arg-type]


def formulas_of(left: ast.expr, right: ast.expr, named: Mapping[str, ast.expr]) -> list[Formula]:
    """First through the user's own helpers, and then with their results as operands."""

    def formula(through_helpers: bool, spelt: bool = True) -> Formula:
        operands: dict[str, ast.expr] = {}

        def numbered(operand: ast.expr) -> ast.expr:
            operands.setdefault(text := ast.dump(operand), operand)
            return ast.Name(str(list(operands).index(text)))

        sides = [spelt_out(side, named if spelt else {}, through_helpers) for side in (left, right)]
        sides = [_with_operands(side, numbered, through_helpers) for side in sides]
        return Formula(ast.Tuple(sides), list(operands.values()))

    found = (formula(True), formula(False), formula(False, spelt=False))
    return list({ast.dump(each.sides): each for each in found}.values())


def spelt_out(node: ast.expr, named: Mapping[str, ast.expr], through_helpers: bool) -> ast.expr:
    """With each name replaced by the arithmetic that gave it its value."""

    def meaning(operand: ast.expr) -> ast.expr:
        name = getattr(operand, "id", "")
        if name not in named or not is_arithmetic(named[name], through_helpers):
            return operand
        others = {other: value for other, value in named.items() if other != name}
        return spelt_out(named[name], others, through_helpers)

    spelt = _with_operands(node, meaning, through_helpers)
    return spelt if len(list(ast.walk(spelt))) <= _MOST_NODES else node


def is_arithmetic(node: ast.AST, through_helpers: bool = True) -> bool:
    if isinstance(node, ast.Call):
        is_helper = through_helpers and isinstance(node.func, ast.Name) and node.func.id != "len"
        has_generator = any(isinstance(each, ast.GeneratorExp) for each in node.args)
        is_simple = bool(node.args) and not node.keywords and not has_generator
        return is_simple and (is_helper or is_known(node.func))
    if isinstance(node, ast.Subscript):
        return is_arithmetic(node.value, through_helpers) and isinstance(node.slice, ast.Constant)
    return isinstance(node, (ast.BinOp, ast.UnaryOp, ast.IfExp, ast.Compare, ast.BoolOp))


def _with_operands(
    node: ast.expr, change: Callable[[ast.expr], ast.expr], through_helpers: bool
) -> ast.expr:
    def inner(field: str, part: Any) -> Any:
        if isinstance(part, list):
            return [inner(field, each) for each in part]
        is_value = isinstance(part, ast.expr) and field != "func"
        return _with_operands(part, change, through_helpers) if is_value else part

    if isinstance(node, ast.Constant):
        return node
    if not is_arithmetic(node, through_helpers):
        return change(node)
    return type(node)(**{field: inner(field, part) for field, part in ast.iter_fields(node)})
