"""The sizes that a test names in its body, as `B, T = 2, 8`, and a way to run it with others.

Any other number in the test may depend on one of them. So a size that could have given such a
number stays as it is, and the rest stay above the smaller ones, and within any block.
"""

import ast
import inspect
import linecache
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ..generate.arguments import UNBOUNDED
from ..introspect.static import codes_in
from ..vary.parameters import form_of

_CHANGES = "@diffcheck_sizes"  # a global that no source can name
# The arguments of each function that are its result's shape.
_SHAPES = {
    **dict.fromkeys(("randn", "rand", "zeros", "ones", "empty"), slice(None)),
    "full": slice(1),
    "randint": slice(-1, None),
}
_SAYS_NOTHING = re.compile("seed|tol$|^(ratio|eps)$", re.IGNORECASE)
_CAPACITY = re.compile("block|tile|max|capacity", re.IGNORECASE)
_LEAST_TELLING = 3  # smaller numbers are everywhere


class Named(NamedTuple):
    value: int
    line: int
    allowed: range


def sizes_in(function: Any) -> dict[str, Named]:
    module, definition = _parsed(function)
    if definition is None:
        return {}
    nodes = [node for statement in definition.body for node in _walk(statement)]
    if any(isinstance(n, ast.Call) and isinstance(n.func, ast.Subscript) for n in nodes):
        return {}  # a launch of its own, whose grid and blocks may suit only these sizes
    shaping = _names_in_shapes(nodes)
    named = {n: c for n, c in _assigned(definition).items() if n in shaping and form_of(n, c.value)}
    known, own = inspect.unwrap(function).__globals__, {*named.values()}
    around = _with_what_they_name([*definition.args.args, *nodes], module)
    # The integers of a helper may be the kernel's, which are there to be crossed.
    scales = ((word, n) for word, n in _numbers(around, known, own) if n < 1)
    numbers = [*_numbers(nodes, known, own), *scales]
    totals = {total for node in around for total in _totals(node)}
    sizes = {}
    for name, constant in named.items():
        size = ast.literal_eval(constant)
        if size > 1 and size not in totals and not any(_follows(n, size) for _, n in numbers):
            below = [int(n) for _, n in numbers if _LEAST_TELLING <= n < size]
            above = [int(n) + 1 for word, n in numbers if n > size and _CAPACITY.search(word)]
            allowed = range(max(below, default=0) + 1, min(above, default=UNBOUNDED))
            sizes[name] = Named(size, constant.lineno, allowed)
    return sizes


def opened(function: Any) -> dict[str, int]:
    """From now on `function` takes the sizes that the result holds, in place of its own."""
    function = inspect.unwrap(function)
    module, definition = _parsed(function)
    assert definition is not None
    fixed = {constant: name for name, constant in _assigned(definition).items()}

    class Opening(ast.NodeTransformer):
        def visit_Constant(self, node: ast.Constant) -> ast.expr:
            if node not in fixed:
                return node
            get = ast.Attribute(ast.Name(_CHANGES, ast.Load()), "get", ast.Load())
            return ast.copy_location(ast.Call(get, [ast.Constant(fixed[node]), node], []), node)

    own = function.__code__
    tree = ast.fix_missing_locations(Opening().visit(module))
    codes = codes_in(compile(tree, own.co_filename, "exec", dont_inherit=True))
    place = own.co_qualname, own.co_firstlineno
    function.__code__ = next(c for c in codes if (c.co_qualname, c.co_firstlineno) == place)
    changes: dict[str, int] = function.__globals__.setdefault(_CHANGES, {})
    return changes


def _parsed(function: Any) -> tuple[ast.Module, ast.FunctionDef | None]:
    """Its whole file, in which its closure and its lines stay what they are."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    module = ast.parse("".join(linecache.getlines(code.co_filename)) if code else "")
    for node in ast.walk(module):
        if code and isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
            if first == code.co_firstlineno:
                return module, node
    return module, None


def _assigned(definition: ast.FunctionDef) -> dict[str, ast.Constant]:
    """The integers that get a name of their own, outside any loop or branch."""
    pairs: list[tuple[ast.expr, ast.expr]] = []
    for statement in definition.body:
        match statement:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                pairs += zip(targets, values, strict=False)
            case ast.Assign([target], value):
                pairs.append((target, value))
    stores = Counter(
        node.arg if isinstance(node, ast.arg) else node.id
        for node in ast.walk(definition)
        if isinstance(node, ast.arg) or (isinstance(node, ast.Name) and type(node.ctx) is ast.Store)
    )
    return {
        target.id: value
        for target, value in pairs
        if isinstance(target, ast.Name) and stores[target.id] == 1
        if isinstance(value, ast.Constant) and type(value.value) is int
    }


def _walk(node: ast.AST) -> Iterator[ast.AST]:
    """Without seeds, tolerances and negative numbers."""
    match node:
        case ast.keyword(str(name)) | ast.Assign([ast.Name(name)]) if _SAYS_NOTHING.search(name):
            return
        case ast.UnaryOp(ast.USub(), ast.Constant()):
            return
        case ast.Call() if "seed" in _called(node):
            return
    yield node
    for child in ast.iter_child_nodes(node):
        yield from _walk(child)


def _with_what_they_name(nodes: list[ast.AST], module: ast.Module) -> list[ast.AST]:
    """The helpers, fixtures and constants of their file."""
    defined: dict[str, ast.stmt] = {}
    for statement in module.body:
        match statement:
            case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Assign([ast.Name(name)]):
                defined[name] = statement
    for node in nodes:  # which grow meanwhile
        match node:
            case ast.Name(name) | ast.arg(name) if name in defined:
                nodes += _walk(defined.pop(name))
    return nodes


def _numbers(
    nodes: list[ast.AST], known: Mapping[str, Any], sizes: set[ast.Constant]
) -> Iterator[tuple[str, float]]:
    """All but the sizes, each with its name if it has one."""
    for node in nodes:
        match node:
            case ast.Name(name):
                value = known.get(name)
            case ast.keyword(str(name), ast.Constant() as given) | ast.Assign(
                [ast.Name(name)], ast.Constant() as given
            ):
                value = None if given in sizes else given.value
            case ast.Constant() if node not in sizes:
                name, value = "", node.value
            case _:
                continue
        if isinstance(value, (int, float)) and 0 < value < UNBOUNDED:
            yield name, value


def _value_of(node: ast.expr) -> Any:
    return node.value if isinstance(node, ast.Constant) else None


def _called(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def _names_in_shapes(nodes: list[ast.AST]) -> set[str]:
    """Also through other names, as `shape` and `rows = B * T`."""
    parts: list[ast.expr] = []
    for call in (node for node in nodes if isinstance(node, ast.Call) and _called(node) in _SHAPES):
        sized = [each.value for each in call.keywords if each.arg == "size"]
        parts += sized or call.args[_SHAPES[_called(call)]]
    names = {n.id for part in parts for n in ast.walk(part) if isinstance(n, ast.Name)}
    for node in reversed(nodes):
        match node:
            case ast.Assign([ast.Name(name)], ast.BinOp() | ast.Tuple() as value) if name in names:
                names |= {n.id for n in ast.walk(value) if isinstance(n, ast.Name)}
    return names


def _totals(node: ast.AST) -> list[int]:
    """The sizes that a list of lengths or offsets may have to agree with."""
    values = list(map(_value_of, node.elts)) if isinstance(node, ast.List) else []
    if not values or any(type(value) is not int for value in values):
        return []
    return [sum(values), len(values), len(values) - (values[0] == 0), *values]


def _follows(number: float, size: int) -> bool:
    """As a half, a product, a last index or a scale does."""
    if number < _LEAST_TELLING:
        scales = (1 / size, size**-0.5) if size > 4 else ()
        return any(math.isclose(number, scale, rel_tol=0.01) for scale in scales)
    is_root = math.isclose(number, size**0.5, rel_tol=0.01)
    return is_root or size % number == 0 or number % size == 0 or number == size - 1
