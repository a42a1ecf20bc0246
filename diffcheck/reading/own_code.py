"""Which source files are the kernel's own, and their syntax."""

import ast
import functools
import linecache
import sys
from pathlib import Path
from typing import Any

from ..errors import is_users

_FRAMEWORKS = ("torch", "jax", "jaxlib", "numpy", "scipy", "triton", "diffcheck")


class OwnCode:
    """The user's files, and the package that the kernel is from if that is installed."""

    def __init__(self, kernel: Any) -> None:
        inner = getattr(kernel, "func", kernel)
        package = str(getattr(getattr(inner, "__self__", inner), "__module__", "")).split(".")[0]
        is_library = package in _FRAMEWORKS or package in sys.stdlib_module_names
        folders = () if is_library else getattr(sys.modules.get(package), "__path__", ())
        self._folders = tuple(f"{folder}/" for folder in folders)

    def has_file(self, file: str) -> bool:
        return is_users(file) or file.startswith(self._folders)

    def has_module(self, name: object) -> bool:
        file = getattr(sys.modules.get(str(name)), "__dict__", {}).get("__file__")
        return name == "__main__" or (bool(file) and self.has_file(str(file)))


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
    module, attributes = type(value).__module__, getattr(value, "__dict__", {})
    if module == "diffcheck.cuda" and isinstance(attributes.get("path"), Path):
        return str(attributes["name"]).partition("<")[0]
    if module.startswith("triton.runtime") and "fn" in attributes:
        return gpu_kernel_name(value.fn) or getattr(value.fn, "__name__", None)
    return None
