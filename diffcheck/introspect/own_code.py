"""Which source files are the kernel's own, and their syntax."""

import ast
import functools
import linecache
import sys
import types
from pathlib import Path
from typing import Any

from ..errors import is_users
from .static import file_of, is_a, is_triton_kernel, module_of, namespace_of, package_of

_FRAMEWORKS = ("torch", "jax", "jaxlib", "numpy", "scipy", "triton", "diffcheck")


class OwnCode:
    """The user's files, and the package that the kernel is from if that is installed."""

    def __init__(self, kernel: Any) -> None:
        inner = kernel.func if is_a(kernel, functools.partial) else kernel
        package = package_of(inner.__self__ if is_a(inner, types.MethodType) else inner)
        is_library = package in _FRAMEWORKS or package in sys.stdlib_module_names
        folders = () if is_library else namespace_of(sys.modules.get(package)).get("__path__", ())
        self._folders = tuple(f"{folder}/" for folder in folders)

    def has_file(self, file: str) -> bool:
        return is_users(file) or file.startswith(self._folders)

    def has_module(self, name: object) -> bool:
        file = file_of(name)
        return name == "__main__" or (bool(file) and self.has_file(file))


def syntax_of(file: str) -> ast.Module:
    """Empty where there is no source, as for code that was piped in."""
    linecache.checkcache(file)
    return _parsed("".join(linecache.getlines(file)))


@functools.lru_cache(maxsize=256)
def _parsed(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except SyntaxError:  # it has been edited since it was imported
        return ast.Module([], [])


def gpu_kernel_name(value: Any) -> str | None:
    """Its name, if `value` is a Triton function or a `diffcheck.cuda.Kernel`."""
    module, attributes = module_of(type(value)), namespace_of(value)
    if module == "diffcheck.cuda" and isinstance(attributes.get("path"), Path):
        return str(attributes["name"]).partition("<")[0]
    if is_triton_kernel(value) and "fn" in attributes:
        inner = attributes["fn"]
        return inner.__name__ if type(inner) is types.FunctionType else gpu_kernel_name(inner)
    return None
