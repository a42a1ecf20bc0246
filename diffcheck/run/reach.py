"""Finds the globals of the user's own modules, and the torch operators, that a kernel can reach."""

import dis
import functools
import sys
import types
from pathlib import Path
from typing import Any

from ..introspect.static import (
    attributes_of,
    bases_of,
    class_member,
    codes_in,
    contents_of,
    enclosed,
    file_of,
    is_a,
    is_triton_kernel,
    module_of,
    namespace_of,
)
from . import torch_ops, triton_objects
from .fingerprints import MOST_ITEMS, OPAQUE, dispatches, fingerprint
from .modules import (
    Place,
    has_a_source,
    is_network,
    is_users_module,
    running_modules,
    shared_objects,
)

_MOST_DOTS = 2
_MOST_OBJECTS = 100_000
_SCALARS = (int, float, str, bytes, type(None))


def root_of(place: Place) -> Place:
    return place[0], place[1].partition(".")[0]


def _is_users_code(module: str) -> bool:
    """In a file of the user's, or in none, as in a notebook."""
    return module == "__main__" or is_users_module(module) or not has_a_source(module)


@functools.cache
def _may_be_outdated(file: str) -> bool:
    """Whether this process may have run bytecode from before an edit, which the worker has not."""
    source = Path(file)
    caches = source.parent.glob(f"__pycache__/{source.stem}.*.pyc")
    return any(0 <= source.stat().st_mtime - cache.stat().st_mtime < 1 for cache in caches)


def _assigned(code: types.CodeType) -> set[str]:
    return {step.argval for step in dis.get_instructions(code) if step.opname == "STORE_GLOBAL"}


def _is_function(value: Any) -> bool:
    return type(value) is types.FunctionType


def _is_plain_code(value: Any) -> bool:
    return is_a(value, types.BuiltinFunctionType) or (_is_function(value) and not value.__closure__)


def _is_data_descriptor(value: Any) -> bool:
    return any(class_member(type(value), name) for name in ("__set__", "__delete__"))


class Reach:
    """What a kernel's code names, followed through its callees. None of that code is run."""

    def __init__(self, kernel: Any, home: Place | None = None) -> None:
        self.operators: dict[str, list[torch_ops.Registration]] = {}
        self._found: dict[Place, Any] = {}
        self._recorded: set[Place] = set()
        self._written: set[Place] = set()  # the kernel's own state, which it builds again
        self._words: set[str] = set()
        self._seen: dict[int, Any] = {}  # held, so that their ids stay their own
        self._shared = shared_objects()
        self._waiting = [kernel]
        if home is not None and is_users_module(home[0]):
            self._record(home, kernel)
        self._walk()
        running = running_modules()  # what those hold goes by value anyway
        fresh = {
            place: value
            for place, value in self._found.items()
            if place[0] not in running and not _may_be_outdated(file_of(place[0]))
        }
        # A flag that the kernel sets may vouch for what a worker lacks; a function stands alone.
        own = {p for p, v in fresh.items() if root_of(p) in self._written and not _is_plain_code(v)}
        self.unsafe = {place for place in own if self._has_a_setter(root_of(place))}
        rebuilt = own - self.unsafe
        self.values = {place: value for place, value in fresh.items() if place not in rebuilt}

    def globals_in(self, module: str) -> set[str]:
        return {root_of(place)[1] for place in self._found if place[0] == module}

    def shared(self) -> dict[int, Place]:
        """The modules' objects that can go by name, as a worker gets any change to them."""
        roots = {root_of(place) for place in self.values} - {root_of(p) for p in self.unsafe}
        return {
            key: place
            for key, place in self._shared.items()
            if place in roots and key in self._seen and OPAQUE not in fingerprint(self._seen[key])
        }

    def _walk(self) -> None:
        while self._waiting and len(self._seen) < _MOST_OBJECTS:
            value = self._waiting.pop()
            if type(value) not in _SCALARS and id(value) not in self._seen:
                self._seen[id(value)] = value
                self._visit(value)
            if not self._waiting:
                self._find_operators()

    def _find_operators(self) -> None:
        for name in torch_ops.named_by(self._words):
            if name not in self.operators:
                self.operators[name] = torch_ops.registrations(name)
                self._waiting += [each.function for each in self.operators[name]]

    def _has_a_setter(self, place: Place) -> bool:
        """Whether a function that the kernel never calls assigns that global too."""
        functions = filter(_is_function, list(namespace_of(sys.modules[place[0]]).values()))
        others = (f for f in functions if id(f) not in self._seen and f.__module__ == place[0])
        return any(place[1] in _assigned(function.__code__) for function in others)

    def _record(self, place: Place, value: Any) -> None:
        if place in self._recorded:
            return
        self._recorded.add(place)
        self._waiting.append(value)
        is_function, is_class = _is_function(value), is_a(value, type)
        owner: Any = value if is_class or is_function else type(value)
        is_record = is_users_module(module_of(owner)) or owner.__name__.endswith("Namespace")
        is_record &= not is_triton_kernel(value)
        attributes = attributes_of(value)
        if is_network(value) or is_function or not is_record or not attributes:
            self._found[place] = value
        if is_record and place[1].count(".") < _MOST_DOTS and not dispatches(value):
            for name, part in attributes.items():
                private = name.startswith("__" if not is_network(value) else "_")
                is_method = is_class and _is_function(part)
                wanted = is_method or not (private or name == "pytestmark")
                if wanted and not _is_data_descriptor(part):
                    self._record((place[0], f"{place[1]}.{name}"), part)

    def _visit(self, value: Any) -> None:
        attributes, module, inner = attributes_of(value), module_of(value), self._waiting
        if id(value) in self._shared:
            self._record(self._shared[id(value)], value)
        inner += [attributes.get("__wrapped__"), attributes.get("fn")]
        if _is_function(value):
            inner += [*enclosed(value), value.__defaults__, value.__kwdefaults__]
            if dispatches(value):
                inner += attributes["registry"].values()
            if _is_users_code(value.__globals__.get("__name__", "")):
                self._read(value)
        elif is_a(value, type):
            if _is_users_code(module):
                inner += [*attributes.values(), *bases_of(value)]
            name = value.__name__
            if is_users_module(module) and namespace_of(sys.modules[module]).get(name) is value:
                self._record((module, name), value)
        elif is_a(value, functools.partial):
            inner += [value.func, *value.args, *value.keywords.values()]
        elif is_a(value, types.MethodType):
            inner += [value.__func__, value.__self__]
        elif is_a(value, staticmethod, classmethod):
            inner.append(value.__func__)
        elif type(value) is property:
            inner.append(value.fget)
        elif words := torch_ops.words_of(value):
            self._words.update(words)
        elif not is_a(value, types.ModuleType):
            inner += [type(value), *(contents_of(value, MOST_ITEMS) or ())]
            inner += triton_objects.settings_of(value) or ()
            if _is_users_code(module) or is_network(value) or type(value) is types.SimpleNamespace:
                inner += attributes.values()
            if is_triton_kernel(value):
                place = triton_objects.place_of(value)
                if place and is_users_module(place[0]) and "." not in place[1]:
                    self._record(place, value)

    def _read(self, function: Any) -> None:
        own = function.__globals__
        names: set[str] = set()
        for code in codes_in(function.__code__):
            names.update(filter(str.isidentifier, code.co_names))  # pytest adds others
            self._words.update(each for each in code.co_consts if type(each) is str)
            self._written.update((own.get("__name__", ""), name) for name in _assigned(code))
        self._words |= names
        imported = (f"{prefix}{n}" for n in names for prefix in ("", f"{own.get('__package__')}."))
        spaces = [own, *(namespace_of(sys.modules[n]) for n in imported if is_users_module(n))]
        for space in spaces:
            module = space.get("__name__", "")
            is_importable = is_users_module(module) and space is namespace_of(sys.modules[module])
            for name in sorted(names & space.keys() - {"__name__", "__file__"}):
                value, members = space[name], namespace_of(space[name])
                if is_a(value, types.ModuleType) and is_users_module(members.get("__name__")):
                    if all(members is not other for other in spaces):
                        spaces.append(members)
                elif is_importable:
                    self._record((module, name), value)
                else:
                    self._waiting.append(value)
