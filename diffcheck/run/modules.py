"""Which of this process's modules a worker can import, and what their globals hold."""

import sys
import traceback
import types
from typing import Any

import cloudpickle
import psutil

from ..errors import is_users
from ..introspect.static import class_member, file_of, is_a, module_of, namespace_of

Place = tuple[str, str]  # a module, and a dotted path in it


def running_modules() -> set[str]:
    """Modules whose top level is calling us: importing one again would start the check again."""
    frames = (frame for frame, _ in traceback.walk_stack(None))
    names = {f.f_globals.get("__name__", "") for f in frames if f.f_code.co_name == "<module>"}
    return names | {"__main__", "__mp_main__"}  # multiprocessing's name for the same module


def copied_modules() -> set[str]:
    """Modules whose functions and classes go to a worker by value."""
    return running_modules() | cloudpickle.list_registry_pickle_by_value()


def is_users_module(name: object) -> bool:
    file = file_of(name)
    return bool(file) and is_users(file) and not str(name).startswith("diffcheck.")


def has_a_source(name: str) -> bool:
    """False for a module that was made by hand."""
    members = namespace_of(sys.modules.get(name))
    return bool(members.get("__file__")) or members.get("__spec__") is not None


def loaded_libraries() -> list[str]:
    """The files of this process's shared libraries. Only Linux lists them."""
    maps = psutil.Process().memory_maps() if sys.platform == "linux" else []
    return sorted({each.path for each in maps if ".so" in each.path})


def is_network(value: Any) -> bool:
    return class_member(type(value), "state_dict") is not None and "training" in namespace_of(value)


def shared_objects() -> dict[int, Place]:
    """The mutable globals of the user's importable modules, by id.

    A script or a closure that holds one must share it with that module in a worker too.
    """
    places: dict[int, Place] = {}
    copied = copied_modules()
    for module in [name for name in list(sys.modules) if is_users_module(name)]:
        if {module, namespace_of(sys.modules[module]).get("__name__")} & copied:
            continue
        for name, value in list(namespace_of(sys.modules[module]).items()):
            if name.isidentifier() and not name.startswith("__") and _is_state(value):
                places.setdefault(id(value), (module, name))
    return places


def _is_state(value: Any) -> bool:
    if is_a(value, list, dict, set, types.SimpleNamespace):
        return True
    return not callable(value) and is_users_module(module_of(type(value)))
