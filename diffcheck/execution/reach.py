"""Finds the globals of the user's own modules that a kernel can reach."""

import dis
import functools
import inspect
import sys
import types
from pathlib import Path
from typing import Any

from ..errors import is_users
from . import transport
from .fingerprints import MOST_ITEMS, attributes_of, dispatches, enclosed, is_network

Place = tuple[str, str]  # a module, and a dotted path in it

_MOST_DOTS = 2


def root_of(place: Place) -> Place:
    return place[0], place[1].partition(".")[0]


def _is_theirs(module: str | None) -> bool:
    file = getattr(sys.modules.get(module or ""), "__dict__", {}).get("__file__")
    return bool(file) and is_users(str(file)) and not str(module).startswith("diffcheck.")


@functools.cache
def _may_be_outdated(file: str) -> bool:
    """Whether this process may have run bytecode from before an edit, which the worker has not."""
    source = Path(file)
    caches = source.parent.glob(f"__pycache__/{source.stem}.*.pyc")
    return any(0 <= source.stat().st_mtime - cache.stat().st_mtime < 1 for cache in caches)


def _assigned(code: types.CodeType) -> set[str]:
    return {step.argval for step in dis.get_instructions(code) if step.opname == "STORE_GLOBAL"}


def _is_plain_code(value: Any) -> bool:
    return inspect.isbuiltin(value) or (inspect.isfunction(value) and not value.__closure__)


class Reach:
    """The user's globals that a kernel's code names, followed through its callees."""

    def __init__(self, kernel: Any, home: transport.Home | None) -> None:
        self._found: dict[Place, Any] = {}
        self._written: set[Place] = set()  # the kernel's own state, which it builds again
        self._seen: set[int] = set()
        self._visit(kernel)
        if home is not None and _is_theirs(home.module):
            self._record((home.module, home.attribute), kernel)
        running = transport.running_modules()  # what those hold goes by value anyway
        fresh = {
            place: value
            for place, value in self._found.items()
            if place[0] not in running and not _may_be_outdated(str(sys.modules[place[0]].__file__))
        }
        # A flag that the kernel sets may vouch for what a worker lacks; a function stands alone.
        own = {p for p, v in fresh.items() if root_of(p) in self._written and not _is_plain_code(v)}
        self.unsafe = {place for place in own if self._has_a_setter(root_of(place))}
        rebuilt = own - self.unsafe
        self.values = {place: value for place, value in fresh.items() if place not in rebuilt}

    def _has_a_setter(self, place: Place) -> bool:
        """Whether a function that the kernel never calls assigns that global too."""
        functions = filter(inspect.isfunction, list(vars(sys.modules[place[0]]).values()))
        others = (f for f in functions if id(f) not in self._seen and f.__module__ == place[0])
        return any(place[1] in _assigned(function.__code__) for function in others)

    def _record(self, place: Place, value: Any) -> None:
        self._visit(value)
        is_function = inspect.isfunction(value)
        owner: Any = value if inspect.isclass(value) or is_function else type(value)
        is_record = _is_theirs(owner.__module__) or owner.__name__.endswith("Namespace")
        if is_network(value) or is_function or not is_record or not attributes_of(value):
            self._found[place] = value
        if is_record and place[1].count(".") < _MOST_DOTS and not dispatches(value):
            for name, part in attributes_of(value).items():
                private = name.startswith("__" if not is_network(value) else "_")
                is_method = inspect.isclass(value) and inspect.isfunction(part)
                wanted = is_method or not (private or name == "pytestmark")
                if wanted and not inspect.isdatadescriptor(part):
                    self._record((place[0], f"{place[1]}.{name}"), part)

    def _visit(self, value: Any) -> None:
        if id(value) in self._seen:
            return
        self._seen.add(id(value))
        attributes = attributes_of(value)
        inner: list[Any] = []
        if inspect.isfunction(value):
            inner += enclosed(value)
            inner += attributes["registry"].values() if dispatches(value) else ()
            if _is_theirs(value.__globals__.get("__name__")) or value.__module__ == "__main__":
                self._read(value)
        elif inspect.isclass(value):
            if _is_theirs(value.__module__) or value.__module__ == "__main__":
                inner += [*attributes.values(), *value.__bases__]
            module, name = value.__module__, value.__name__
            if _is_theirs(module) and vars(sys.modules[module]).get(name) is value:
                self._record((module, name), value)
        elif isinstance(value, functools.partial):
            inner += [value.func, *value.args, *value.keywords.values()]
        elif isinstance(value, (types.MethodType, staticmethod, classmethod)):
            inner += [value.__func__, getattr(value, "__self__", None)]
        elif isinstance(value, (list, tuple, dict)) and len(value) <= MOST_ITEMS:
            inner += filter(callable, value.values() if isinstance(value, dict) else value)
        elif not inspect.ismodule(value):
            inner.append(type(value))
        for part in (*inner, attributes.get("__wrapped__"), attributes.get("fn")):
            self._visit(part)

    def _read(self, function: Any) -> None:
        own = function.__globals__
        codes = [function.__code__]
        names: set[str] = set()
        for code in codes:
            codes += filter(inspect.iscode, code.co_consts)
            names.update(filter(str.isidentifier, code.co_names))  # pytest adds others
            self._written.update((own["__name__"], name) for name in _assigned(code))
        imported = (f"{prefix}{n}" for n in names for prefix in ("", f"{own.get('__package__')}."))
        spaces = [own, *(vars(sys.modules[name]) for name in imported if _is_theirs(name))]
        for space in spaces:
            for name in sorted(names & space.keys() - {"__name__", "__file__"}):
                value = space[name]
                if inspect.ismodule(value) and _is_theirs(value.__name__):
                    spaces += [vars(value)] * all(vars(value) is not other for other in spaces)
                elif _is_theirs(space["__name__"]) and space is vars(
                    sys.modules[space["__name__"]]
                ):
                    self._record((space["__name__"], name), value)
                else:
                    self._visit(value)
