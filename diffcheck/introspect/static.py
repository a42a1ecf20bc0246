"""Looks at objects without running their code.

`isinstance`, `getattr`, `vars`, `len` and iteration can all call a proxy's or a lazy module's own
methods. These functions go through the built-in types instead.
"""

import contextlib
import gc
import sys
import types
from typing import Any

_CONTAINERS: tuple[Any, ...] = (list, tuple, set, frozenset, dict)
_MOST_WRAPPERS = 8
_MRO = type.__dict__["__mro__"]
_BUILT_IN_DESCRIPTORS = (types.GetSetDescriptorType, types.MemberDescriptorType)


def is_a(value: Any, *kinds: type) -> bool:
    return issubclass(type(value), kinds)


def class_member(kind: type, name: str) -> Any:
    """What a class or one of its bases defines under a name, or None."""
    for base in _MRO.__get__(kind):
        if name in (members := type.__dict__["__dict__"].__get__(base)):
            return members[name]
    return None


def bases_of(kind: type) -> tuple[type, ...]:
    return tuple(_MRO.__get__(kind)[1:])


def namespace_of(value: Any) -> Any:
    """An object's own `__dict__`, or an empty one."""
    descriptor = class_member(type(value), "__dict__")
    return descriptor.__get__(value) if is_a(descriptor, *_BUILT_IN_DESCRIPTORS) else {}


def attributes_of(value: Any) -> dict[str, Any]:
    """What an object stores, in its `__dict__` and its slots. Empty for a module."""
    if is_a(value, types.ModuleType):
        return {}
    attributes = {name: part for name, part in namespace_of(value).items() if type(name) is str}
    for base in _MRO.__get__(type(value)):
        members = namespace_of(base)
        if "__slots__" not in members:
            continue
        for name, slot in members.items():
            if is_a(slot, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):  # not assigned yet
                    attributes[name] = slot.__get__(value)
    return attributes


def container_type(value: Any) -> Any:
    """The built-in container that a value is or derives from, or None."""
    return next((kind for kind in _CONTAINERS if is_a(value, kind)), None)


def contents_of(value: Any, most: int) -> list[Any] | None:
    """A container's items, or a dict's keys and values in turn. None if it has more than `most`."""
    if type(value) is types.MappingProxyType:  # its methods are those of the mapping behind it
        (value,) = gc.get_referents(value)
    kind = container_type(value)
    if kind is None or kind.__len__(value) > most:
        return None
    if kind is dict:
        return [part for item in list(dict.items(value)) for part in item]
    return list(kind.__iter__(value))


def enclosed(function: Any) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not assigned yet
            values.append(cell.cell_contents)
    return values


def unwrapped(function: Any) -> Any:
    for _ in range(_MOST_WRAPPERS):
        function = namespace_of(function).get("__wrapped__", function)
    return function


def codes_in(code: types.CodeType) -> list[types.CodeType]:
    """A function's code, and that of all that it defines."""
    codes = [code]
    for each in codes:
        codes += [constant for constant in each.co_consts if type(constant) is types.CodeType]
    return codes


def names_in(code: types.CodeType) -> set[str]:
    """The globals and attributes that a function, and all that it defines, refer to."""
    return {name for each in codes_in(code) for name in each.co_names}


def module_of(value: Any) -> str:
    """The name of the module that defines a function, a class, or another object's class."""
    if is_a(value, types.FunctionType, types.BuiltinFunctionType):
        name = value.__module__
    elif is_a(value, type):
        name = type.__dict__["__module__"].__get__(value)
    else:
        name = namespace_of(value).get("__module__") or module_of(type(value))
    return name if type(name) is str else ""


def package_of(value: Any) -> str:
    return module_of(value).partition(".")[0]


def file_of(module: object) -> str:
    """The file of the loaded module of that name, or an empty string."""
    file = namespace_of(sys.modules.get(str(module))).get("__file__")
    return file if type(file) is str else ""


def derives_from(value: Any, package: str, *names: str) -> bool:
    """`isinstance` for classes of a package that may not be imported."""
    bases = _MRO.__get__(type(value))
    return any(base.__name__ in names and package_of(base) == package for base in bases)


def is_triton_kernel(value: Any) -> bool:
    """A jitted or interpreted function, or a wrapper of one such as an Autotuner."""
    return derives_from(value, "triton", "KernelInterface", "JITCallable")
