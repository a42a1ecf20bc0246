"""Registers in a worker the `torch.ops` operators that a kernel uses.

The worker first imports the module, or loads the library, that registered an operator here. What is
still missing after that was registered by a script or a notebook, and is copied. torch has no
public way to list what is registered, so this file reads its internals. It is written against torch
2.11 and 2.13, and tested by tests/run/test_transport.py.
"""

import contextlib
import functools
import gc
import importlib
import inspect
import itertools
import mmap
import operator
import sys
import types
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..introspect.static import derives_from, enclosed, file_of, module_of
from .modules import copied_modules, is_users_module, loaded_libraries

_BUILT_IN = {"aten", "prim", "prims"}
_BLANKS = {"int": 0, "float": 0.0, "bool": False, "str": "", "number": 0, "Device": "cpu"}

_libraries: list[Any] = []  # a registration lasts as long as its Library
_copied_keys: set[str] = set()


class Operator(NamedTuple):
    """How a worker obtains one overload."""

    name: str  # namespace::name, or namespace::name.overload
    modules: list[str]  # that may register it
    libraries: list[str]  # that may register it
    schema: str | None  # None if native code defined it
    tags: list[str]
    is_custom_op: bool


class Registration(NamedTuple):
    """`apply(name, function, *options)` gives an operator one of its Python functions."""

    apply: Callable[..., None]
    name: str
    function: Any
    options: tuple[Any, ...] = ()


def _path(thing: Any) -> str | None:
    """Where a namespace, a packet or an overload is in `torch.ops`."""
    if derives_from(thing, "torch", "_OpNamespace"):
        return str(thing.name)
    if derives_from(thing, "torch", "OpOverloadPacket"):
        return str(thing._qualified_op_name).replace("::", ".")
    if derives_from(thing, "torch", "OpOverload"):
        return f"{_path(thing.overloadpacket)}.{thing._overloadname}"
    return None


def by_name(thing: Any) -> tuple[Any, ...] | None:
    """Reduces an operator for pickle."""
    if derives_from(thing, "torch", "CustomOpDef"):
        return _custom_op, (thing._qualname,)
    path = _path(thing)
    return None if path is None else (_at, (path,))


def words_of(thing: Any) -> list[str]:
    """The names that code would use to reach this operator."""
    if derives_from(thing, "torch", "CustomOpDef"):
        thing = thing._opoverload
    path = _path(thing)
    return [] if path is None else ["ops", *path.split(".")]


def _at(path: str) -> Any:
    import torch

    return operator.attrgetter(path)(torch.ops)


def _custom_op(name: str) -> Any:
    from torch._library.custom_ops import OPDEFS

    return OPDEFS.get(name)


def _overload(name: str) -> Any:
    return _at(name.replace("::", ".") + ("" if "." in name else ".default"))


def _short(name: str) -> str:
    return name.partition("::")[2].partition(".")[0]


def named_by(words: Collection[str]) -> list[str]:
    """The operators that code with these names and strings may call."""
    torch = sys.modules.get("torch")
    if torch is None or "ops" not in words:
        return []
    spaces: dict[str, list[str]] = {}
    for name in torch._C._dispatch_get_all_op_names():
        space = name.partition("::")[0]
        if space in words and space not in _BUILT_IN:
            spaces.setdefault(space, []).append(name)
    found = []
    for names in spaces.values():
        named = [name for name in names if _short(name) in words]
        found += named or (names if "getattr" in words else [])
    return sorted(found)


def _python_keys(name: str) -> list[str]:
    import torch

    prefix = name.replace("::", "/") + "/"
    keys = (key for key in torch.library._impls if key.startswith(prefix))
    return sorted(key.removeprefix(prefix) for key in keys)


def registrations(name: str) -> list[Registration]:
    """The Python functions behind an operator."""
    if (definition := _custom_op(name)) is not None:
        return _of_custom_op(name, definition)
    from torch._library.simple_registry import singleton

    fake = singleton.find(name).fake_impl.kernel
    found = [Registration(_register_fake, name, fake.func)] if fake else []
    for key in _python_keys(name):
        if not (fake and key == "Meta"):
            function, with_keyset = _python_kernel(name, key or "CompositeImplicitAutograd")
            found.append(Registration(_register_kernel, name, function, (key, with_keyset)))
    return found


def _of_custom_op(name: str, definition: Any) -> list[Registration]:
    found = []
    for device, wrapper in definition._backend_fns.items():
        function = inspect.getclosurevars(inspect.unwrap(wrapper)).nonlocals["fn"]
        found.append(Registration(_set_kernel, name, function, (device,)))
    for attribute in ("_init_fn", "_abstract_fn", "_setup_context_fn", "_backward_fn"):
        if (function := getattr(definition, attribute)) is not None:
            found.append(Registration(_set_attribute, name, function, (attribute,)))
    for mode, function in definition._torch_dispatch_fns.items():
        found.append(Registration(_set_dispatch_rule, name, function, (mode,)))
    if definition._vmap_fn is not None:
        found.append(Registration(_set_vmap, name, definition._vmap_fn))
    return found


class _Entered(BaseException):
    """A Python kernel was about to run its first line."""


def _python_kernel(name: str, key: str) -> tuple[Any, bool]:
    """What `Library.impl` was given, or None, and whether it takes the dispatch keys.

    Only the dispatcher holds it. So it is called, and stopped before its first line. Native code
    cannot be stopped, but refuses the None that it gets for each tensor.
    """
    import torch

    parameters = _overload(name)._schema.arguments
    positional = [_blank(each) for each in parameters if not each.kwarg_only]
    keywords = {each.name: _blank(each) for each in parameters if each.kwarg_only}
    entered: list[tuple[types.FrameType, inspect.ArgInfo]] = []

    def stop(frame: types.FrameType, event: str, argument: Any) -> None:
        if event == "call" and frame.f_back is caller:
            entered.append((frame, inspect.getargvalues(frame)))
            raise _Entered

    if "Tensor" not in (str(each.type) for each in parameters):
        return None, False
    # An alias key is found under the first real key that it stands for and that has no kernel.
    devices = [each for each in ("CPU", "CUDA", "XLA", "HPU") if each not in _python_keys(name)]
    real = {"Autograd": f"Autograd{devices[-1]}"}.get(key, key)
    real = devices[-1] if key.startswith("Composite") else real
    caller, profiler = sys._getframe(), sys.getprofile()
    with contextlib.suppress(Exception, _Entered):
        call = torch.library.get_kernel(_overload(name), real).call_boxed
        keys = torch.DispatchKeySet(getattr(torch.DispatchKey, real))
        sys.setprofile(stop)
        try:
            call(keys, *positional, **keywords)
        finally:
            sys.setprofile(profiler)
    return _called(*entered[0], positional, keywords) if entered else (None, False)


def _blank(parameter: Any) -> Any:
    kind = str(parameter.type)
    return [] if kind.startswith("List") else _BLANKS.get(kind)


def _called(
    frame: types.FrameType, seen: inspect.ArgInfo, positional: list[Any], keywords: dict[str, Any]
) -> tuple[Any, bool]:
    """The function of a frame, with any arguments that a method or a partial has added."""
    functions = (each for each in gc.get_referents(frame) if type(each) is types.FunctionType)
    function = next((each for each in functions if each.__code__ is frame.f_code), None)
    names = seen.args[: frame.f_code.co_argcount]
    given = [*(seen.locals[name] for name in names), *seen.locals.get(seen.varargs or "", ())]
    first = type(positional[0]) if positional else type(None)
    leading = list(itertools.takewhile(lambda value: type(value) is not first, given))
    later = [*names[len(leading) + len(positional) :], *seen.args[len(names) :]]
    added = {name: seen.locals[name] for name in later} | seen.locals.get(seen.keywords or "", {})
    added = {name: value for name, value in added.items() if name not in keywords}
    with_keyset = bool(leading) and type(leading[-1]).__name__ == "DispatchKeySet"
    leading = leading[:-1] if with_keyset else leading
    if function is not None and (leading or added):
        return functools.partial(function, *leading, **added), with_keyset
    return function, with_keyset


def described(name: str, functions: Sequence[Any]) -> Operator:
    import torch

    overload, definition, copied = _overload(name), _custom_op(name), copied_modules()
    inner = [getattr(function, "func", function) for function in functions]
    inner += [part for each in inner if inspect.isfunction(each) for part in enclosed(each)]
    modules = [module_of(each) for each in inner if inspect.isfunction(each)]
    modules += [m for m in list(sys.modules) if is_users_module(m) and _mentions(file_of(m), name)]
    libraries = []
    is_native = name not in torch.library._defs
    if is_native:
        libraries = [file for file in _torch_extensions() if _mentions(file, name)]
        files = {m: file_of(m) for m in list(sys.modules) if file_of(m).endswith(".so")}
        modules += [m for m, file in files.items() if str(Path(file).resolve()) in libraries]
    return Operator(
        name,
        [m for m in dict.fromkeys(modules) if m not in copied and not m.startswith("torch.")],
        libraries,
        None if is_native else str(overload._schema).partition("::")[2],
        [tag.name for tag in overload.tags],
        definition is not None,
    )


def _torch_extensions() -> list[str]:
    """The loaded libraries that are linked against torch, and are not its own."""
    import torch

    own = str(Path(torch.__file__).resolve().parent) + "/"
    files = loaded_libraries()
    foreign = (file for file in files if not file.startswith(own) and "/nvidia/" not in file)
    return [file for file in foreign if _contains(file, "libtorch")]


def _mentions(file: str, name: str) -> bool:
    return _contains(file, _short(name))


@functools.lru_cache(maxsize=4096)
def _contains(file: str, text: str) -> bool:
    with (
        contextlib.suppress(OSError, ValueError),  # it is gone, or empty
        Path(file).open("rb") as opened,
        mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return content.find(text.encode()) >= 0
    return False


# ---- In the worker ----


def _exists(name: str) -> bool:
    import torch

    try:
        torch._C._dispatch_find_schema_or_throw(*name.partition(".")[::2])
    except RuntimeError:
        return False
    return True


def _library(name: str) -> Any:
    import torch

    _libraries.append(torch.library.Library(name.partition("::")[0], "FRAGMENT"))
    return _libraries[-1]


def define(operators: Sequence[Operator], first: Sequence[str]) -> None:
    """Tries the modules in `first` before an operator's own. Raises LookupError if nothing does."""
    import torch

    for each in operators:
        for module in (*first, *each.modules):
            if not _exists(each.name):
                with contextlib.suppress(Exception):  # it may itself need a missing operator
                    importlib.import_module(module)
    for each in operators:
        if _exists(each.name):
            continue
        if each.schema is None:
            # One library may hold the schema, and another the kernel.
            for library in each.libraries:
                torch.ops.load_library(library)
        else:
            tags = [getattr(torch.Tag, tag) for tag in each.tags]
            if each.is_custom_op:
                space, _, short = each.name.partition("::")
                schema = each.schema.removeprefix(short)
                _libraries.append(torch.library.CustomOpDef(space, short, schema, print, tags))
            else:
                _library(each.name).define(each.schema, tags=tags)
        if not _exists(each.name):
            raise LookupError(f"no module or library was found that registers {each.name}")


def _register_kernel(name: str, function: Any, key: str, with_keyset: bool) -> None:
    if key in _python_keys(name) and f"{name}/{key}" not in _copied_keys:
        return  # its module has registered it
    if function is None:
        raise LookupError(f"the kernel of {name} for {key or 'all devices'} cannot be copied")
    _copied_keys.add(f"{name}/{key}")
    short = name.partition("::")[2]
    _library(name).impl(short, function, key, with_keyset=with_keyset, allow_override=True)


def _register_fake(name: str, function: Any) -> None:
    import torch

    if function is not None and "Meta" not in _python_keys(name):
        torch.library.register_fake(name, function, lib=_library(name))


def _set_kernel(name: str, function: Any, device: str | None) -> None:
    if function is not None:
        _custom_op(name).register_kernel(device, function)
    elif device not in _custom_op(name)._backend_fns:
        raise LookupError(f"the kernel of {name} for {device or 'all devices'} cannot be copied")


def _set_attribute(name: str, function: Any, attribute: str) -> None:
    if function is not None:
        setattr(_custom_op(name), attribute, function)
    elif getattr(_custom_op(name), attribute) is None:
        raise LookupError(f"a function that is registered for {name} cannot be copied")


def _set_dispatch_rule(name: str, function: Any, mode: type) -> None:
    if function is not None:
        _custom_op(name).register_torch_dispatch(mode, function)


def _set_vmap(name: str, function: Any) -> None:
    if function is not None:
        _custom_op(name).register_vmap(function)
