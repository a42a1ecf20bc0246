"""The conditions and branches of a source file."""

import ast
import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple, TypeGuard

from .formulas import Formula, formulas_of, is_arithmetic
from .own_code import syntax_of

Site = tuple[int, int, int]  # a condition's line and column, and its place in a chain
Term = tuple[tuple[Site, bool], ...]  # outcomes that together decide a test

_MOST_TERMS = 12
_RELATIONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "=="}
_RELATIONS |= {ast.NotEq: "!=", ast.In: "in", ast.NotIn: "not in"}
_ZERO = ast.Constant(0)


class Condition(NamedTuple):
    """`left % modulus` in some relation to `right`. Any other truth value is `left != 0`."""

    site: Site
    left: ast.expr
    modulus: ast.expr | None
    relation: str
    right: ast.expr
    formulas: list[Formula]


class Way(NamedTuple):
    """One way for a test to come out."""

    term: Term
    lines: range | None  # of the branch that it leads to, if that has lines of its own


class Statement(NamedTuple):
    line: int
    conditions: list[Condition]
    ways: list[Way]


class Branch(NamedTuple):
    test_lines: range
    lines: range
    text: str
    on_a_setting: bool = False  # its test only reads attributes and names that it is handed


class Outline(NamedTuple):
    statements: dict[int, Statement]  # by each line that they cover
    branches: list[Branch]
    conditions: dict[Site, Condition]


def outline_of(file: str) -> Outline:
    return _outline(syntax_of(file))


@functools.lru_cache(maxsize=256)
def _outline(module: ast.Module) -> Outline:
    outline = Outline({}, [], {})
    for function in ast.walk(module):
        if not isinstance(function, ast.FunctionDef):
            continue
        named: dict[str, ast.expr] = {}  # what is computed before its use
        names = (node for node in ast.walk(function) if isinstance(node, ast.Name))
        assigned = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        for node in _statements(function):
            _add(outline, node, named, assigned)
            for name, value in _assigned(node):
                meaning = _spelt_out(value, named) if _is_test(value) else value
                uses = {part.id for part in ast.walk(meaning) if isinstance(part, ast.Name)}
                named.pop(name, None)
                if is_arithmetic(value) and name not in uses:
                    named[name] = meaning
    return outline


def _assigned(node: ast.stmt) -> Iterator[tuple[str, ast.expr]]:
    match node:
        case ast.Assign([ast.Name(name)], value):
            yield name, value
        case ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
            yield name, value
        case ast.Assign([ast.Tuple(targets)], value):
            for place, target in enumerate(targets):
                part: ast.expr = ast.Subscript(value, ast.Constant(place))
                if isinstance(value, ast.Tuple) and len(value.elts) == len(targets):
                    part = value.elts[place]
                if isinstance(target, ast.Name):
                    yield target.id, part


def _statements(parent: ast.AST) -> Iterator[ast.stmt]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.stmt) and not isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            yield node
            yield from _statements(node)


def _add(outline: Outline, node: ast.stmt, named: dict[str, ast.expr], assigned: set[str]) -> None:
    arms: list[range | None] = [None, None]
    if isinstance(node, ast.If):
        lines, tests = range(node.lineno, _lines(node.test).stop), [node.test]
        arms = [_lines(*arm) if arm else None for arm in (node.body, node.orelse)]
        for arm, own, word in zip((node.body, node.orelse), arms, ("if", "unless"), strict=True):
            if own and own.start >= lines.stop and not isinstance(arm[-1], ast.Raise):
                text, on_a_setting = ast.unparse(node.test), _reads_settings(node.test, assigned)
                outline.branches.append(Branch(lines, own, f"{word} {text}", on_a_setting))
    elif isinstance(node, (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Return, ast.Expr)):
        lines, tests = _lines(node), list(_tests_in(node))
    elif isinstance(node, ast.For):
        lines, tests = _lines(node.iter), list(_tests_in(ast.Expr(node.iter)))
        if (body := _lines(*node.body)).start >= lines.stop:
            outline.branches.append(Branch(lines, body, f"for ... in {ast.unparse(node.iter)}"))
    else:
        return
    tests = [_spelt_out(test, named) for test in tests]
    refuses = isinstance(node, ast.If) and isinstance(node.body[-1], ast.Raise)
    ways = [
        Way(term, arm)
        for test in tests
        for truth, arm in zip((True, False), arms, strict=True)
        if not (refuses and truth)
        for term in _terms(test, truth)
    ]
    for lookup in _lookups(getattr(node, "test", None) or getattr(node, "iter", node)):
        tests.append(lookup)
        ways += [Way(term, None) for term in _terms(lookup, True)]
    if tests:
        conditions = [each for test in tests for each in _conditions(test, named)]
        # One that is named, and tested again later, keeps the formulas of its own line.
        conditions = [outline.conditions.setdefault(each.site, each) for each in conditions]
        outline.statements.update(dict.fromkeys(lines, Statement(lines.start, conditions, ways)))


def _reads_settings(test: ast.expr, assigned: set[str]) -> bool:
    return not any(
        isinstance(node, (ast.Call, ast.Subscript)) or getattr(node, "id", None) in assigned
        for node in ast.walk(test)
    )


def _lines(*nodes: ast.stmt | ast.expr) -> range:
    return range(nodes[0].lineno, (nodes[-1].end_lineno or nodes[-1].lineno) + 1)


def _is_test(node: ast.AST) -> bool:
    return isinstance(node, (ast.Compare, ast.BoolOp)) or _is_negation(node)


def _is_negation(node: ast.AST) -> TypeGuard[ast.UnaryOp]:
    return isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)


def _tests_in(parent: ast.AST) -> Iterator[ast.expr]:
    for node in ast.iter_child_nodes(parent):
        is_choice = isinstance(parent, ast.IfExp) and node is parent.test
        if isinstance(node, ast.expr) and (is_choice or _is_test(node)):
            yield node
        elif not isinstance(node, ast.Lambda):
            yield from _tests_in(node)


def _lookups(header: ast.AST) -> Iterator[ast.expr]:
    """To get a key from a table is to ask whether it is in there."""
    for node in ast.walk(header):
        match node:
            case ast.Call(ast.Attribute(table, "get"), [key, *_]):
                yield ast.copy_location(ast.Compare(key, [ast.In()], [table]), key)
            case ast.Call(function, [table, key]) if "bisect" in ast.unparse(function):
                yield ast.copy_location(ast.Compare(key, [ast.In()], [table]), key)


def _spelt_out(test: ast.expr, named: dict[str, ast.expr]) -> ast.expr:
    if isinstance(test, ast.BoolOp):
        return ast.BoolOp(test.op, [_spelt_out(part, named) for part in test.values])
    if _is_negation(test):
        return ast.UnaryOp(test.op, _spelt_out(test.operand, named))
    earlier = named.get(test.id, test) if isinstance(test, ast.Name) else test
    return earlier if _is_test(earlier) else test


def _conditions(test: ast.expr, named: dict[str, ast.expr]) -> Iterator[Condition]:
    if isinstance(test, ast.BoolOp):
        yield from (each for part in test.values for each in _conditions(part, named))
    elif _is_negation(test):
        yield from _conditions(test.operand, named)
    else:
        site = test.lineno, test.col_offset
        if not isinstance(test, ast.Compare):
            test = ast.Compare(test, [ast.NotEq()], [_ZERO])
        pairs = itertools.pairwise([test.left, *test.comparators])
        for place, ((left, right), operation) in enumerate(zip(pairs, test.ops, strict=True)):
            meaning, modulus = named.get(getattr(left, "id", ""), left), None
            if isinstance(meaning, ast.BinOp) and isinstance(meaning.op, ast.Mod):
                left, modulus = meaning.left, meaning.right
            relation = _RELATIONS.get(type(operation), "")
            formulas = formulas_of(left, _ZERO if relation in ("in", "not in") else right, named)
            yield Condition((*site, place), left, modulus, relation, right, formulas)


def _terms(test: ast.expr, truth: bool) -> list[Term]:
    """The disjunctive normal form of `test`, or of its negation."""
    if _is_negation(test):
        return _terms(test.operand, not truth)
    if isinstance(test, ast.BoolOp):
        parts = [_terms(part, truth) for part in test.values]
        needs_all = isinstance(test.op, ast.And) == truth
    else:
        parts, needs_all = [[((each.site, truth),)] for each in _conditions(test, {})], truth
    if needs_all:
        joined = (tuple(itertools.chain(*each)) for each in itertools.product(*parts))
        return list(itertools.islice(joined, _MOST_TERMS))
    return list(itertools.chain(*parts))[:_MOST_TERMS]
