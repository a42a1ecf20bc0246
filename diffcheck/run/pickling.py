"""Pickles a kernel so that it acts in a worker as it does here.

cloudpickle copies classes. Functions are copied here, since its copies lose their file, share no
closure cells with each other, and get globals of their own even where their module can be imported.
"""

import ast
import contextlib
import contextvars
import dis
import functools
import importlib
import importlib.machinery
import importlib.util
import inspect
import io
import itertools
import linecache
import marshal
import operator
import pickle
import re
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import cloudpickle

from ..introspect.static import (
    codes_in,
    derives_from,
    enclosed,
    is_a,
    is_triton_kernel,
    module_of,
    names_in,
    namespace_of,
)
from . import torch_ops, triton_objects
from .modules import Place, copied_modules, has_a_source, loaded_libraries, running_modules

Reduced = tuple[Any, ...]

_NEWER_TYPES = re.compile(r"torch\.(float[48]_|uint(16|32|64))")
_FUNCTION_ATTRIBUTES = ["__name__", "__qualname__", "__module__", "__doc__", "__defaults__"]
_FUNCTION_ATTRIBUTES += ["__kwdefaults__", "__annotations__"]
_CACHED_FUNCTION = type(functools.cache(print))
_LOCKS: dict[type, str] = {type(threading.Lock()): "Lock", type(threading.RLock()): "RLock"}


class Later:
    """Unpickles as `function(*arguments)`."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> Reduced:
        return self._call


def by_value(thing: Any, shared: Mapping[int, Place] | None = None, own: str = "") -> bytes:
    """`pickle.loads` reads the result.

    Objects whose ids are in `shared` go by name. `own` names a global whose value is being sent,
    so that it must not go by name.
    """
    with _copying_running_modules():
        content = io.BytesIO()
        pickler = _Pickler(content, shared or {}, own)
        pickler.dump(thing)
    return pickle.dumps(Later(_load, content.getvalue(), pickler.sources))


def _load(content: bytes, sources: Mapping[str, list[str]]) -> Any:
    for file, lines in sources.items():  # with no time of change, linecache keeps an entry
        linecache.cache[file] = (sum(map(len, lines)), None, lines, file)
    return _Unpickler(io.BytesIO(content)).load()


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, place: Place) -> Any:
        # One that an import does not give is sent next, and then the kernel is loaded again.
        return getattr(importlib.import_module(place[0]), place[1], None)


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, shared: Mapping[int, Place], own: str) -> None:
        super().__init__(file)
        self.sources: dict[str, list[str]] = {}  # of code that is in no file, as a notebook's is
        self._shared, self._own, self._copied = shared, own, copied_modules()
        self._namespaces: dict[int, dict[str, Any]] = {}

    def persistent_id(self, thing: Any) -> Place | None:
        return self._shared.get(id(thing))

    def reducer_override(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is types.FunctionType:
            return NotImplemented if self._has_a_name(thing) else self._function(thing)
        if kind is types.CodeType:
            return self._code(thing)
        if kind is _CACHED_FUNCTION and not self._has_a_name(thing):
            cache = Later(functools.partial(functools.lru_cache, **thing.cache_parameters()))
            return operator.call, (cache, thing.__wrapped__)
        if is_triton_kernel(thing):
            return self._triton_kernel(thing)
        for reducer in _REDUCERS:
            if reduced := reducer(thing):
                return reduced
        return super().reducer_override(thing)

    def _can_import(self, module: str) -> bool:
        return module not in self._copied and has_a_source(module)

    def _has_a_name(self, function: Any) -> bool:
        module, found = module_of(function), sys.modules.get(module_of(function))
        name = getattr(function, "__qualname__", "")
        with contextlib.suppress(AttributeError):
            return self._can_import(module) and operator.attrgetter(name)(found) is function
        return False

    def _has_importable_globals(self, function: Any) -> bool:
        module = function.__globals__.get("__name__", "")
        members = namespace_of(sys.modules.get(module))
        return self._can_import(module) and members is function.__globals__

    def _function(self, function: Any) -> Reduced:
        own = function.__globals__
        namespace: Any
        if self._has_importable_globals(function):
            namespace, values = Later(_imported, own["__name__"], "__dict__"), {}
        else:
            start = {key: own[key] for key in ("__name__", "__package__", "__file__") if key in own}
            namespace = self._namespaces.setdefault(id(own), start)
            values = {name: own[name] for name in _globals_read(function) if name in own}
        attributes = vars(function).copy()
        for name in _FUNCTION_ATTRIBUTES:
            with contextlib.suppress(NameError):  # from Python 3.14, annotations are evaluated now
                attributes[name] = getattr(function, name)
        submodules = _submodules(function, [*values.values(), *enclosed(function)])
        arguments = function.__code__, namespace, function.__closure__
        state = attributes, values, submodules
        return _new_function, arguments, state, None, None, _fill_function

    def _code(self, code: types.CodeType) -> Reduced:
        file = code.co_filename
        if file in linecache.cache and not Path(file).is_file():
            self.sources[file] = linecache.getlines(file)
        return marshal.loads, (marshal.dumps(code),)

    def _triton_kernel(self, kernel: Any) -> Reduced:
        place = triton_objects.place_of(kernel)
        if place and self._can_import(place[0]) and place[1].partition(".")[0] != self._own:
            return _imported, place
        state, values = triton_objects.state_of(kernel), {}
        function = state.get("fn")
        if inspect.isfunction(function) and not self._has_importable_globals(function):
            names = triton_objects.globals_needed(function)
            values = {name: function.__globals__[name] for name in names}
        return object.__new__, (type(kernel),), (state, values), None, None, _fill_triton_kernel


def _imported(module: str, path: str) -> Any:
    return operator.attrgetter(path)(importlib.import_module(module))


def _new_function(code: types.CodeType, namespace: dict[str, Any], closure: Any) -> Any:
    namespace.setdefault("__builtins__", __builtins__)
    return types.FunctionType(code, namespace, closure=closure)


def _fill_function(function: Any, state: tuple[Any, ...]) -> None:
    attributes, values, _ = state
    function.__globals__.update(values)
    for name, value in attributes.items():
        setattr(function, name, value)


def _fill_triton_kernel(kernel: Any, state: tuple[Any, ...]) -> None:
    attributes, values = state
    triton_objects.restore(kernel, attributes)
    if values:
        kernel.fn.__globals__.update(values)


def _globals_read(function: Any) -> list[str]:
    steps = (step for code in codes_in(function.__code__) for step in dis.get_instructions(code))
    names = [step.argval for step in steps if re.search("_GLOBALS?$|LOAD_NAME", step.opname)]
    if {"globals", "eval"} & set(names):  # any of them may be looked up by its name
        names += [name for name in function.__globals__ if not name.startswith("__")]
    return names


def _submodules(function: Any, values: Iterable[Any]) -> list[Any]:
    """Those that the function reaches as attributes, which importing their package may not give."""
    names = sorted(names_in(function.__code__))
    modules = [value for value in values if is_a(value, types.ModuleType)]
    for module in modules:
        children = (f"{namespace_of(module).get('__name__')}.{name}" for name in names)
        found = (sys.modules[child] for child in children if has_a_source(child))
        modules += [child for child in found if all(child is not known for known in modules)]
    return modules


def _cell(thing: Any) -> Reduced | None:
    if type(thing) is not types.CellType:
        return None
    try:
        return _new_cell, (), (thing.cell_contents,), None, None, _fill_cell
    except ValueError:  # not assigned yet
        return _new_cell, ()


def _new_cell() -> types.CellType:
    return types.CellType()


def _fill_cell(cell: types.CellType, state: tuple[Any]) -> None:
    (cell.cell_contents,) = state


def _module(thing: Any) -> Reduced | None:
    """cloudpickle takes no subclass of module, and no extension that was loaded by its path."""
    if not is_a(thing, types.ModuleType):
        return None
    members = namespace_of(thing)
    name, file = members.get("__name__", ""), str(members.get("__file__"))
    if file.endswith(tuple(importlib.machinery.EXTENSION_SUFFIXES)):
        return _extension, (name, file)
    if type(thing) is not types.ModuleType and sys.modules.get(name) is thing:
        return importlib.import_module, (name,)
    return None


@functools.cache
def _extension(name: str, file: str) -> types.ModuleType:
    with contextlib.suppress(ImportError):
        if (module := importlib.import_module(name)).__file__ == file:
            return module
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _extension_function(thing: Any) -> Reduced | None:
    if type(thing) is not types.BuiltinFunctionType or not (name := module_of(thing)):
        return None
    module = sys.modules.get(name)
    if namespace_of(module).get(thing.__name__) is thing and _module(module):
        return getattr, (module, thing.__name__)
    if module is None:  # as by torch's load_inline
        for file in loaded_libraries():
            if Path(file).name.partition(".")[0] == name:
                return getattr, (Later(_extension, name, file), thing.__name__)
    return None


def _per_process(thing: Any) -> Reduced | None:
    """Things that pickle refuses, and of which a new one does as well."""
    kind = type(thing)
    if kind in _LOCKS:
        return operator.call, (Later(_imported, "threading", _LOCKS[kind]),)
    if kind is threading.local:
        return threading.local, (), dict(vars(thing)), None, None, _set_attributes
    if kind in (weakref.WeakKeyDictionary, weakref.WeakValueDictionary):
        return kind, (), None, None, iter(list(thing.items()))
    if kind is contextvars.ContextVar:
        try:
            return _context_variable, (thing.name, thing.get())
        except LookupError:
            return kind, (thing.name,)
    if kind is itertools.count:  # from Python 3.14
        return itertools.count, ast.literal_eval(repr(thing).removeprefix("count")[:-1] + ",)")
    return None


def _context_variable(name: str, value: Any) -> contextvars.ContextVar[Any]:
    return contextvars.ContextVar(name, default=value)


def _torchscript(thing: Any) -> Reduced | None:
    if not derives_from(thing, "torch", "ScriptFunction", "ScriptModule"):
        return None
    saved = io.BytesIO(thing.save_to_buffer())
    return operator.call, (Later(_imported, "torch.jit", "load"), saved)


def _set_attributes(thing: Any, attributes: Mapping[str, Any]) -> None:
    vars(thing).update(attributes)


def _needing_arguments(thing: Any) -> Reduced | None:
    """Pickle calls `__new__` without arguments, and that of jax.custom_vjp needs some."""
    kind = type(thing)
    plain = kind.__reduce_ex__ is object.__reduce_ex__ and kind.__reduce__ is object.__reduce__
    needs_arguments = inspect.isfunction(kind.__new__) and not hasattr(kind, "__getnewargs__")
    if plain and needs_arguments and callable(thing) and not is_a(thing, type):
        return object.__new__, (kind,), thing.__getstate__()
    return None


def as_bits(thing: Any) -> Reduced | None:
    """torch pickles a tensor of its newer types, such as float8, and then cannot load it."""
    torch = sys.modules.get("torch")
    is_tensor = type(thing) is getattr(torch, "Tensor", None)
    if not is_tensor or not _NEWER_TYPES.match(str(thing.dtype)):
        return None
    bits = thing.detach().view(getattr(torch, f"int{8 * thing.element_size()}"))
    return operator.call, (operator.methodcaller("view", thing.dtype), bits)


_REDUCERS = (
    _cell,
    torch_ops.by_name,
    _module,
    _extension_function,
    _per_process,
    _torchscript,
    as_bits,
    _needing_arguments,
)


@contextlib.contextmanager
def _copying_running_modules() -> Iterator[None]:
    names = running_modules() - {"__main__", "__mp_main__"}
    names -= cloudpickle.list_registry_pickle_by_value()
    modules = [sys.modules[name] for name in names if name in sys.modules]
    with contextlib.ExitStack() as undo:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
            undo.callback(cloudpickle.unregister_pickle_by_value, module)
        yield
