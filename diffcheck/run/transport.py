"""Gets a kernel into a worker: by module and name where it has them, otherwise by value."""

import contextlib
import importlib
import importlib.machinery
import importlib.util
import operator
import os
import pickle
import sys
import types
from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import UsageError, describe, is_users, users_line
from ..introspect.static import module_of, namespace_of
from . import torch_ops, triton_objects
from .modules import running_modules
from .pickling import Later, by_value
from .reach import Reach

in_worker = False  # there, declarations have been checked already and need do nothing


class Unsendable(UsageError):
    """A kernel has no name to import it by, and does not survive pickling."""


@dataclass(frozen=True)
class Home:
    """Where a kernel can be found again."""

    module: str
    attribute: str
    file: str

    @classmethod
    def of(cls, kernel: Any, *namespaces: Mapping[str, Any]) -> "Home | None":
        is_function = type(kernel) is types.FunctionType
        candidates = (
            *namespaces,
            kernel.__globals__ if is_function else {},
            namespace_of(sys.modules.get(module_of(kernel))),
        )
        own_name = kernel.__name__ if is_function else namespace_of(kernel).get("__name__")
        homes = [
            cls(namespace["__name__"], name, str(Path(namespace["__file__"]).absolute()))
            for namespace in candidates
            if Path(namespace.get("__file__") or "").is_file()
            for name, value in list(namespace.items())
            if value is kernel
        ]
        # Its own name is safer than a loop variable's, and an importable module than a script.
        return min(
            homes, key=lambda h: (h.attribute != own_name, h.module == "__main__"), default=None
        )


@dataclass(frozen=True)
class Packed:
    home: Home | None = None
    pickled: bytes = b""  # with a home, only what has to be set up for it
    operators: Sequence[torch_ops.Operator] = ()

    @property
    def stands_alone(self) -> bool:
        return self.home is None and not self.operators

    @property
    def identity(self) -> Hashable:
        return self.home, self.pickled, repr(self.operators)

    def load(self) -> Callable[..., Any]:
        try:
            if self.operators:
                torch_ops.define(self.operators, [self.home.module] if self.home else [])
            kernel: Any = pickle.loads(self.pickled) if self.pickled else None
        except Exception as error:
            raise Unsendable(f"{describe(error)}{users_line(error)}") from error
        if self.home is None:
            return kernel
        return getattr(importlib.import_module(self.home.module), self.home.attribute)


@dataclass(frozen=True)
class Context:
    """What a worker needs in order to import as this process does."""

    directory: str
    path: list[str]
    environment: dict[str, str]
    modules: dict[str, tuple[str | None, list[str] | None]]  # the user's: file and package path

    @classmethod
    def here(cls, environment: dict[str, str]) -> "Context":
        modules = {}
        for name, module in list(sys.modules.items()):
            members = namespace_of(module)
            file, folders = members.get("__file__"), members.get("__path__")
            if isinstance(file, str) and (not is_users(file) or not file.endswith(".py")):
                continue
            if (file or folders is not None) and members.get("__name__") != "__main__":
                with contextlib.suppress(Exception):  # some packages fake their __path__
                    modules[name] = (file, None if folders is None else list(folders))
        return cls(str(Path.cwd()), list(sys.path), environment, modules)

    def enter(self, inherited: Set[str]) -> None:
        os.chdir(self.directory)
        sys.path[:] = self.path
        for name in inherited - self.environment.keys():  # unset since the server was started
            os.environ.pop(name, None)
        os.environ.update(self.environment)
        importlib.invalidate_caches()
        import_fresh_sources()
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        """Finds modules that are on no path, as pytest's test files may be."""
        file, folders = self.modules.get(name, (None, None))
        if file is not None:
            loader = SourceLoader(name, file)
            return importlib.util.spec_from_file_location(
                name, file, loader=loader, submodule_search_locations=folders
            )
        is_parent = any(other.startswith(f"{name}.") for other in self.modules)
        if not is_parent or importlib.machinery.PathFinder.find_spec(name, path) is not None:
            return None
        package = importlib.machinery.ModuleSpec(name, None, is_package=True)
        package.submodule_search_locations = folders or []
        return package


class SourceLoader(importlib.machinery.SourceFileLoader):
    """Python's check of cached bytecode misses a fix of the same length within the second."""

    def get_code(self, fullname: str) -> Any:
        cache = Path(importlib.util.cache_from_source(self.path))
        if not cache.exists() or cache.stat().st_mtime_ns > Path(self.path).stat().st_mtime_ns:
            return super().get_code(fullname)
        with contextlib.suppress(OSError):
            cache.unlink()
        return self.source_to_code(self.get_data(self.path), self.path)


class _FreshSources(importlib.machinery.PathFinder):
    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> Any:
        spec = super().find_spec(name, path, target)
        is_source = spec is not None and type(spec.loader) is importlib.machinery.SourceFileLoader
        if spec is not None and is_source and is_users(str(spec.origin)):
            spec.loader = SourceLoader(name, str(spec.origin))
        return spec

    @staticmethod
    def find_distributions(*args: Any, **options: Any) -> Any:
        return ()  # the finder after this one lists them


def import_fresh_sources() -> None:
    """From now on, each of the user's modules is loaded by `SourceLoader`."""
    if _FreshSources not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), _FreshSources)


@dataclass(frozen=True)
class Shipment:
    context: Context
    adapter: bytes
    device: str
    kernel: Packed
    switches: dict[str, Any]  # the framework's, as the caller has set them
    fingerprints: dict[tuple[str, str], str]  # of the caller's globals that the kernel can reach
    notes_files: bool = True  # that it reads, to tell later whether it is out of date

    @property
    def surroundings(self) -> str:
        """All but the function, as far as it could change what a worker does."""
        context = self.context
        variables = {n: v for n, v in context.environment.items() if n != "PYTEST_CURRENT_TEST"}
        place = context.directory, context.path, variables, self.device
        return repr((place, self.switches, self.fingerprints))


def pack(kernel: Any, home: Home | None) -> Packed:
    members = namespace_of(sys.modules.get(home.module)) if home else {}
    if home and (members.get(home.attribute) is not kernel or home.module in running_modules()):
        home = None
    try:
        reach, operators, steps = Reach(kernel), [], []
        for name, registrations in reach.operators.items():
            operators.append(torch_ops.described(name, [each.function for each in registrations]))
            steps += [
                Later(each.apply, name, _if_picklable(each.function), *each.options)
                for each in registrations
            ]
        if (allocator := _if_picklable(triton_objects.allocator())) is not None:
            steps.append(Later(triton_objects.set_allocator, allocator))
        if home and not steps:
            return Packed(home, operators=operators)
        # In one pickle, so that they share a script's globals.
        whole = Later(operator.itemgetter(-1), [*steps, None if home else kernel])
        return Packed(home, by_value(whole, reach.shared()), operators)
    except Exception as error:
        raise Unsendable(describe(error)) from error


def _if_picklable(function: Any) -> Any:
    """The worker may get it by an import all the same."""
    try:
        by_value(function)
    except Exception:
        return None
    return function
