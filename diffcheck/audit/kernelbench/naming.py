"""Sees whether a solution's Model is only its problem's, carried beside the real solution."""

import ast
from collections.abc import Iterator
from pathlib import Path

from ...errors import UsageError
from .size_parameters import MAKERS, names_reached


def require_own_model(solution: Path, problem: Path) -> None:
    """For a solution that has turned out to have no ModelNew."""
    own, given = (ast.parse(file.read_bytes()) for file in (solution, problem))
    theirs = {node.name: _without_docstrings(node) for node in _definitions(given)}
    reached = names_reached(own, "Model")
    used = (node for node in _definitions(own) if node.name in reached)
    is_copy = all(theirs.get(node.name) == _without_docstrings(node) for node in used)
    for node in _definitions(own):
        is_model = isinstance(node, ast.ClassDef) and any(
            getattr(part, "name", "") == "forward" for part in node.body
        )
        is_unused = node.name not in {*reached, *theirs, *MAKERS, "main"}
        if is_unused and (is_model or is_copy):
            raise UsageError(
                f"the solution defines no ModelNew, and its Model makes no use of its {node.name}. "
                "Call the class that is to be judged ModelNew"
            )


def _definitions(tree: ast.AST) -> Iterator[ast.ClassDef | ast.FunctionDef]:
    """Those of the module itself, also under an `if` or a `try`."""
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, (ast.ClassDef, ast.FunctionDef)):
            yield node
        else:
            yield from _definitions(node)


def _without_docstrings(node: ast.AST) -> str:
    for part in ast.walk(node):
        if isinstance(part, (ast.ClassDef, ast.FunctionDef)) and ast.get_docstring(part):
            del part.body[0]
    return ast.dump(node)
