"""Finds the kernel again. This runs as the copy that a reproducer carries."""

import ast
import contextlib
import functools
import importlib
import importlib.util
import io
import linecache
import pickle
import sys
import types
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np


def stored(key: str, dtype: str) -> np.ndarray:
    """An array too large for a literal, from the raw bits in the .npz beside this file."""
    with np.load(Path(__file__).with_suffix(".npz"), allow_pickle=False) as arrays:
        return np.asarray(arrays[key].view(dtype))


def located(*files: str) -> Path:
    paths = [(Path(__file__).parent / file).resolve() for file in files]
    return next((path for path in paths if path.exists()), paths[-1])


class _Loaded(BaseException):
    """The kernel's file has got as far as checking it, which is far enough."""


def _stand_in(name: str) -> Any:
    """A module whose decorators leave functions as they are, and whose other names are inert."""

    def unchanged(*args: Any, **kwargs: Any) -> Any:
        return lambda function: function

    def operator(**declaration: Any) -> Any:
        hooks = ("law", "related", "requires", "lookalike")
        return lambda spec: mock.Mock(wraps=spec, **dict.fromkeys(hooks, unchanged()))

    class Marks:
        def __getattr__(self, name: str) -> Any:
            return lambda *args, **kwargs: args[0] if args and callable(args[0]) else unchanged()

    module = mock.MagicMock(name=name, __path__=[], __spec__=None)
    module.implementation = module.backend = unchanged
    module.operator = operator
    module.Unsupported = type("Unsupported", (Exception,), {"__module__": "diffcheck.errors"})
    module.mark = Marks()
    module.importorskip = lambda name, *args, **kwargs: importlib.import_module(name)
    module.shift = module.rounded = module.unjudged = lambda x, *args, **kwargs: x
    return module


def _do_without_diffcheck() -> None:
    for name in ("diffcheck", "hypothesis", "pytest"):
        try:
            importlib.import_module(name)
        except ImportError:
            sys.modules[name] = _stand_in(name)
            sys.modules[f"{name}.strategies"] = sys.modules[name].strategies


def load(module: str, attribute: str, *files: str) -> Any:
    """An attribute of the first of `files` that exists, which needs no diffcheck to load."""
    _do_without_diffcheck()
    file, parts = located(*files), module.split(".")
    within = file.parent if file.name == "__init__.py" else file.with_suffix("")
    sys.path.append(str(Path.cwd()))
    if len(parts) > 1 and within.parts[-len(parts) :] == tuple(parts):
        sys.path.insert(0, str(within.parents[len(parts) - 1]))
    if len(parts) > 1 and (file.parent / "__init__.py").exists():
        with contextlib.suppress(ModuleNotFoundError):
            return getattr(importlib.import_module(module), attribute)
    earlier = sys.modules.get(file.stem)
    if getattr(earlier, "__file__", None) == str(file) and hasattr(earlier, attribute):
        return getattr(earlier, attribute)
    loaded = _run_file(file, module == "__main__", lambda members, _: attribute in members)
    return getattr(loaded, attribute)


def _run_file(file: Path, is_script: bool, has_enough: Callable[[Any, list[Any]], bool]) -> Any:
    """Runs it up to the first check at which it `has_enough`, given its globals and the kernels.

    What a script has under its __main__ guard runs only if the rest was not enough.
    """
    sys.path.insert(0, str(file.parent))
    loaded = sys.modules[file.stem] = types.ModuleType(file.stem)
    loaded.__file__ = str(file)

    def check(*args: Any, **kwargs: Any) -> Any:
        if has_enough(vars(loaded), [*args[1:2], *filter(callable, [kwargs.get("kernel")])]):
            raise _Loaded
        return mock.MagicMock()

    session = mock.MagicMock(check=check)
    session.__enter__.return_value, session.__exit__.return_value = session, False
    tree = ast.parse(file.read_bytes(), str(file))
    branches = (node for node in tree.body if isinstance(node, ast.If))
    guards = [node for node in branches if "'__main__'" in ast.unparse(node.test)]
    with (
        mock.patch.multiple("diffcheck", check=check, compare=check, Session=lambda **_: session),
        mock.patch("sys.argv", [str(file)]),
        contextlib.suppress(_Loaded),
    ):
        exec(compile(tree, str(file), "exec"), vars(loaded))
        for guard in guards:
            if is_script and not has_enough(vars(loaded), []):
                exec(compile(ast.Module(guard.body, []), str(file), "exec"), vars(loaded))
    return loaded


def marks_of(kernel: Any) -> list[str]:
    """What tells apart kernels that have no name, the most lasting first, and last their data."""
    settings = []
    while isinstance(kernel, functools.partial):
        settings += [*kernel.args, *kernel.keywords.values()]
        kernel = kernel.func
    if not isinstance(kernel, types.FunctionType):
        return [type(kernel).__name__, str(getattr(kernel, "__name__", "")), "", "", ""]
    settings += [*(kernel.__defaults__ or ()), *(c.cell_contents for c in kernel.__closure__ or ())]
    shown = [
        each.__name__ if isinstance(each, types.FunctionType) else each
        for each in settings
        if type(each) in (bool, int, float, types.FunctionType)
    ]
    code = kernel.__code__
    constants = [each for each in code.co_consts if type(each) in (int, float)]
    arrays = [each for each in settings if hasattr(type(each), "shape")]
    data = str(zlib.crc32(repr(arrays).encode()))
    body = repr([*code.co_names, *constants])
    return [code.co_name, repr(shown), body, str(code.co_firstlineno), data]


def checked_by(marks: list[str], *files: str) -> Any:
    """The kernel that a script hands to diffcheck.check, such as a lambda or a closure."""
    _do_without_diffcheck()
    checked: list[tuple[Any, list[str]]] = []

    def has_enough(_: Any, kernels: list[Any]) -> bool:
        checked.extend((kernel, marks_of(kernel)) for kernel in kernels)
        return any(own == marks for _, own in checked)

    try:
        _run_file(located(*files), True, has_enough)
    except (Exception, SystemExit):  # it may not get far with reports that are stand-ins
        if not checked:
            raise
    alike = [each for each in checked if each[1][0] == marks[0]]
    for place, mark in enumerate(marks):
        alike = [each for each in alike if each[1][place] == mark] or alike
    if len({id(kernel) for kernel, _ in alike}) != 1:
        raise LookupError(f"the script checks {len(alike)} kernels like {marks[0]}, and not one")
    if alike[0][1][-1] != marks[-1]:
        raise LookupError("it holds other arrays than when it was checked: seed the script")
    return alike[0][0]


def typed_in(lines: list[str], name: str, values: dict[str, Any]) -> Any:
    """A function from source that is in no file."""
    print(f"The kernel is a copy from a notebook. Fix it in {__file__}, or call reproduce(kernel)")
    _do_without_diffcheck()
    file, source = "<notebook>", "\n".join(lines)
    linecache.cache[file] = (len(source), None, [f"{line}\n" for line in lines], file)
    notebook = sys.modules["notebook_cells"] = types.ModuleType("notebook_cells")
    vars(notebook).update(values)
    exec(compile(source, file, "exec"), vars(notebook))
    return getattr(notebook, name)


def register(name: str, modules: dict[str, list[str]], libraries: list[str]) -> Any:
    """Loads modules, or else libraries, until a torch operator is there. Returns it."""
    import torch

    space, short = name.partition(".")[0].split("::")
    operators = getattr(torch.ops, space)
    for module, files in modules.items():
        if hasattr(operators, short):
            break
        with contextlib.suppress(Exception):  # it may itself need an operator that is missing
            if files:
                load(module, "__name__", *files)
            else:
                importlib.import_module(module)
    if not hasattr(operators, short):
        for library in libraries:
            torch.ops.load_library(library)
    return getattr(operators, short, None)


def unpickled(key: str, files: dict[str, list[str]]) -> Any:
    """An object from the .npz. The user's own classes and functions are loaded from `files`."""

    class Loading(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if module not in files:
                return super().find_class(module, name)
            first, *rest = name.split(".")
            return functools.reduce(getattr, rest, load(module, first, *files[module]))

    return Loading(io.BytesIO(stored(key, "uint8").tobytes())).load()
