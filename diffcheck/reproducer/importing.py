"""The plain import that finds a kernel again, where there is one."""

import ast
import inspect
import keyword
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..declare.implementation import Implementation
from ..introspect.own_code import syntax_of
from ..introspect.static import file_of
from ..run.modules import is_users_module
from ..run.reach import Reach
from ..run.transport import Home
from . import surroundings

_CHECKING = {"check", "compare", "Session", "assert_matches", "check_backend"}
# A mock serves for these, as no kernel computes with them.
_DECLARING = {"implementation", "Known", "Array", "Indices", "Offsets", "Lengths", "ANY_SIZE"}
_DECLARING |= {"Unsupported"}
_TEST_TOOLS = {"pytest", "hypothesis"}


class PlainImport(NamedTuple):
    lines: list[str]  # which bind `kernel`
    folders: list[str]  # that the path has to lead to
    imports_diffcheck: bool


def plain_import(declared: Implementation) -> PlainImport | None:
    """None if importing the kernel's file would check something, or not give this kernel."""
    kernel, member = declared.kernel, ""
    if inspect.ismethod(kernel) and inspect.isclass(kernel.__self__):  # as a Function's apply
        kernel, member = kernel.__self__, kernel.__name__
    if hasattr(kernel, "load_state_dict") and not inspect.isclass(kernel):
        return None  # a module, which the caller may have built and changed
    homes = Home.of(kernel), None if member else declared.home
    imports = (_import_of(home, member, kernel) for home in homes if home)
    return next(filter(None, imports), None)


def _import_of(home: Home, member: str, kernel: Any) -> PlainImport | None:
    file = Path(home.file)
    is_installed = not is_users_module(home.module) and home.module in sys.modules
    module = home.module if is_installed else _module_name(file)
    words = [*module.split("."), home.attribute, *filter(None, [member])]
    if not all(word.isidentifier() and not keyword.iskeyword(word) for word in words):
        return None
    lines = [f"from {module} import {home.attribute} as kernel"]
    if member:
        lines = [f"from {module} import {home.attribute}", f"kernel = {home.attribute}.{member}"]
    if is_installed:
        return None if module.startswith("diffcheck") else PlainImport(lines, [], False)
    files = {module: home.file} | surroundings.imported_by([home.file])
    trees = [syntax_of(each) for each in files.values()]
    registering = Reach(kernel).operators.values()
    modules = {each.function.__module__ for own in registering for each in own}
    is_whole = all(registering) and modules <= {home.module, *files}
    is_hidden = words[0] in sys.stdlib_module_names or (
        words[0] in sys.modules and not is_users_module(words[0])
    )
    if is_hidden or not is_whole or not all(map(_is_inert, trees)):
        return None
    if home.module == "__main__" and not _binds(trees[0], home.attribute):
        return None
    imports_diffcheck = any("diffcheck" in _packages(tree) for tree in trees)
    return PlainImport(lines, surroundings.import_folders(files), imports_diffcheck)


def _module_name(file: Path) -> str:
    parts = [] if file.name == "__init__.py" else [file.stem]
    for folder in file.parents:
        if not (folder / "__init__.py").is_file():
            break
        parts.insert(0, folder.name)
    return ".".join(parts)


def _imported(tree: ast.Module) -> Iterator[tuple[str, ast.alias]]:
    """Each name that it imports, after the module that it comes from."""
    for node in ast.walk(tree):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            yield from ((getattr(node, "module", None) or x.name, x) for x in node.names)


def _packages(tree: ast.Module) -> set[str]:
    return {module.partition(".")[0] for module, _ in _imported(tree)}


def _is_inert(tree: ast.Module) -> bool:
    """Whether it can be imported with a mock for diffcheck, and then checks nothing."""
    if "diffcheck" not in (packages := _packages(tree)):
        return not packages & _TEST_TOOLS
    own = [(module, x) for module, x in _imported(tree) if module.startswith("diffcheck")]
    if packages & _TEST_TOOLS or any(module != "diffcheck" or x.asname for module, x in own):
        return False
    used = {x.name for _, x in own} - {"diffcheck"}
    used |= {
        node.attr
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "diffcheck"
    }
    if not used <= _DECLARING | _CHECKING:
        return False
    functions = {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
    calls = (node.func for node in _run_on_import(tree) if isinstance(node, ast.Call))
    called = {getattr(each, "attr", None) or getattr(each, "id", "") for each in calls}
    return not (used & _CHECKING and called & (_CHECKING | functions))


def _is_main_guard(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and "'__main__'" in ast.unparse(node.test)


def _run_on_import(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not _is_main_guard(child):
            yield child
            if not isinstance(child, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)):
                yield from _run_on_import(child)


def reads_what_main_sets(kernel: Any) -> bool:
    """Whether it uses a global of the running script that a mere import would leave otherwise."""
    script = syntax_of(file_of("__main__"))
    guarded = (node for guard in filter(_is_main_guard, script.body) for node in ast.walk(guard))
    targets = (node for node in guarded if isinstance(getattr(node, "ctx", None), ast.Store))
    names = {node.id for each in targets for node in ast.walk(each) if isinstance(node, ast.Name)}
    names |= {x for node in ast.walk(script) if isinstance(node, ast.Global) for x in node.names}
    return bool(names & Reach(kernel).globals_in("__main__"))


def _binds(script: ast.Module, name: str) -> bool:
    """Whether importing it gives `name` the value that running it does."""

    def is_binding(node: ast.AST) -> bool:
        is_stored = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        names = (getattr(node, key, None) for key in ("name", "asname"))
        return getattr(node, "id", None) == name if is_stored else name in names

    guarded = (node for guard in filter(_is_main_guard, script.body) for node in ast.walk(guard))
    return any(map(is_binding, _run_on_import(script))) and not any(map(is_binding, guarded))
