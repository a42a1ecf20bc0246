"""Collects the integers in a kernel's code, since its thresholds and tiles are among them."""

import ast
import dis
import functools
import re
import types
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from .named_ranks import ranks_named_in
from .own_code import OwnCode, gpu_kernel_name, syntax_of
from .static import (
    attributes_of,
    bases_of,
    container_type,
    contents_of,
    enclosed,
    is_a,
    module_of,
    names_in,
    namespace_of,
)

_SIZES = range(3, 2**26)
_MOST_ITEMS = 256  # of a container; a longer one is data
_MOST_OBJECTS = 20_000
_NATIVE_SUFFIXES = (".cu", ".cuh", ".c", ".cc", ".cpp", ".h", ".hpp", ".hip", ".cl", ".metal")
_NATIVE_TEXT = re.compile(r"__global__|#\s*include|#\s*define")
_COMMENT = re.compile(r"//.*|/\*[\s\S]*?\*/")
_NUMBER = re.compile(r"(?<![\w.])(\d+)[uUlL]*(?:\s*(<<|\*)\s*(\d{1,9}))?(?![\w.])")
_INCLUDE = re.compile(r'#\s*include\s*"([^"]+)"')


class Constants:
    """From the kernel, its callees, their globals and closures, Triton's configs, and C text."""

    def __init__(self, kernel: Any) -> None:
        self.integers: set[int] = set()
        self.gpu_kernels: set[str] = set()
        self.has_triton = False
        self.globals: dict[str, dict[str, Any]] = {}  # by file
        self.ranks: set[int] = set()  # of an argument, for which some branch is meant
        self._own, self._files = OwnCode(kernel), set[str]()
        self._seen: dict[int, Any] = {}
        waiting = [kernel]
        while waiting and len(self._seen) < _MOST_OBJECTS:
            value = waiting.pop()
            if is_a(value, int, np.integer):
                number = (int if is_a(value, int) else np.integer).__int__(value)
                self._add(number)
            elif id(value) not in self._seen:
                self._seen[id(value)] = value
                waiting += self._inside(value)

    def read_file(self, file: str) -> None:
        """For one that is imported inside a call, and so has no objects here."""
        if file in self._files:
            return
        self._read_strings(file)
        for node in ast.walk(syntax_of(file)):
            if _is_literal(node):
                self._read_numbers(ast.unparse(node))
            elif isinstance(node, ast.FunctionDef):
                is_triton = any("jit" in ast.unparse(each) for each in node.decorator_list)
                if is_triton and "program_id" in ast.unparse(node):
                    self.gpu_kernels.add(node.name)

    def _add(self, number: int) -> None:
        if number in _SIZES:
            self.integers.add(number)

    def _inside(self, value: Any) -> Iterable[Any]:
        kind, own = type(value), self._own
        if container_type(value) or kind is types.MappingProxyType:
            return contents_of(value, _MOST_ITEMS) or ()
        if kind is types.FunctionType:
            return self._inside_function(value)
        if kind is types.CodeType:
            return _constants_of(value)
        if kind is range or kind is slice:
            return [value.start, value.stop, value.step]
        if issubclass(kind, functools.partial):
            return [value.func, *value.args, *value.keywords.values()]
        if kind in (types.MethodType, staticmethod, classmethod):
            return [value.__func__, getattr(value, "__self__", None)]
        if kind is types.BuiltinMethodType or kind is property:
            return [getattr(value, "__self__", None), getattr(value, "fget", None)]
        if issubclass(kind, type):
            is_own = own.has_module(module_of(value))
            return [*namespace_of(value).values(), *bases_of(value)] if is_own else ()
        if issubclass(kind, types.ModuleType):
            return ()
        return self._inside_object(value)

    def _inside_object(self, value: Any) -> Iterable[Any]:
        kind, attributes = type(value), attributes_of(value)
        if (name := gpu_kernel_name(value)) and "path" in attributes:
            self._read_native(attributes["path"])
        if module_of(kind).startswith("triton") or name:
            self.has_triton |= bool(name) and "fn" in attributes
            if name and _is_launched(value):
                self.gpu_kernels.add(name)
            return [attributes.get(key) for key in ("fn", "configs", "kwargs", "value", "values")]
        if self._own.has_module(module_of(kind)) or kind is types.SimpleNamespace:
            return [kind, *attributes.values()]
        return [attributes.get("__wrapped__")]

    def _inside_function(self, function: Any) -> Iterable[Any]:
        found = [getattr(function, "__wrapped__", None)]
        if not self._own.has_file(file := function.__code__.co_filename):
            return found
        self._read_strings(file)
        self.globals[file] = function.__globals__
        self.ranks.update(ranks_named_in(file, function.__code__))
        found += [function.__code__, function.__defaults__, function.__kwdefaults__]
        found += enclosed(function)
        spaces, names = [function.__globals__], names_in(function.__code__)
        for space in spaces:
            for value in (space[name] for name in sorted(names & space.keys())):
                members = namespace_of(value)
                if not is_a(value, types.ModuleType):
                    found.append(value)
                elif self._own.has_module(members.get("__name__")) and all(
                    members is not other for other in spaces
                ):
                    spaces.append(members)
        return found

    def _read_strings(self, file: str) -> None:
        """C text, and the names of C files, which are mostly used at import and not by the call."""
        if file in self._files:
            return
        self._files.add(file)
        for text in _strings_in(syntax_of(file)):
            if _NATIVE_TEXT.search(text):
                self._read_numbers(text)
            elif text.endswith(_NATIVE_SUFFIXES) and re.fullmatch(r"[\w./-]{1,200}", text):
                self._read_native(Path(file).parent / text)

    def _read_native(self, path: Path) -> None:
        if str(path := path.resolve()) not in self._files and path.is_file():
            self._files.add(str(path))
            self._read_numbers(text := path.read_text("utf-8", errors="replace"))
            for included in _INCLUDE.findall(text):
                self._read_native(path.parent / included)

    def _read_numbers(self, text: str) -> None:
        for left, operation, right in _NUMBER.findall(_COMMENT.sub("", text)):
            if operation == "<<":
                self._add(int(left[:20]) << min(int(right), 64))
            else:
                self._add(int(left[:20]) * int(right or 1))


def _constants_of(code: types.CodeType) -> list[Any]:
    """From Python 3.14, an integer below 256 is part of its instruction."""
    if "LOAD_SMALL_INT" not in dis.opmap:
        return list(code.co_consts)
    steps = dis.get_instructions(code)
    return [*code.co_consts, *(step.argval for step in steps if step.opname == "LOAD_SMALL_INT")]


@functools.lru_cache(maxsize=256)
def _strings_in(module: ast.Module) -> list[str]:
    constants = (node.value for node in ast.walk(module) if isinstance(node, ast.Constant))
    return [value for value in constants if isinstance(value, str)]


def _is_literal(node: ast.AST) -> bool:
    parts = (node.left, node.right) if isinstance(node, ast.BinOp) else (node,)
    return all(isinstance(part, ast.Constant) and type(part.value) is int for part in parts)


def _is_launched(kernel: Any) -> bool:
    """A Triton function that does not ask for its place in the grid is a helper of another."""
    while "fn" in namespace_of(kernel):
        kernel = namespace_of(kernel)["fn"]
    return type(kernel) is not types.FunctionType or "program_id" in kernel.__code__.co_names
