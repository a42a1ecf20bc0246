"""Carries to a worker what the caller has changed in the user's modules since they were imported.

A worker imports them afresh. So both sides take a fingerprint of each global that the kernel can
reach, and where the two differ, the caller's value is sent.
"""

import contextlib
import dis
import functools
import hashlib
import importlib
import inspect
import pickle
import sys
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..backends import to_numpy
from ..errors import is_users
from . import transport

Place = tuple[str, str]  # a module, and a dotted path in it

_OPAQUE = "\0"  # in a fingerprint: something that cannot be copied, such as a handle
_DEPTH = 4
_MOST_ITEMS = 10_000
_MOST_ELEMENTS = 2**24
_ADDRESSES = range(2**40, 2**48)  # such an integer may be a pointer, which no other process can use


class CallerState:
    def __init__(self, kernel: Any, home: transport.Home | None) -> None:
        self._values = _Reach(kernel, home).values
        self.fingerprints = {place: fingerprint(value) for place, value in self._values.items()}

    def parcel(self, differing: list[Place]) -> dict[Place, bytes]:
        """An object's attributes go together or not at all: a flag may vouch for a handle."""
        pickled, withheld = {}, set()
        for place in differing:
            if _OPAQUE not in self.fingerprints[place]:
                with contextlib.suppress(Exception):
                    pickled[place] = transport.by_value(self._values[place])
            if place not in pickled:
                withheld.add(_root(place))
        return {place: data for place, data in pickled.items() if _root(place) not in withheld}


def differing(fingerprints: Mapping[Place, str]) -> list[Place]:
    found = []
    for place, theirs in fingerprints.items():
        try:
            holder, name = _holder(place)
            same = fingerprint(inspect.getattr_static(holder, name)) == theirs
        except Exception:
            same = False
        found += [] if same else [place]
    return found


def adopt(parcel: Mapping[Place, bytes]) -> None:
    for place, data in parcel.items():
        with contextlib.suppress(Exception):  # it then still differs, and the report says so
            (holder, name), new = _holder(place), pickle.loads(data)
            old: Any = getattr(holder, name, None)
            arrays = type(old) is type(new) is np.ndarray and old.flags.writeable
            if arrays and (old.shape, old.dtype) == (new.shape, new.dtype):
                old[...] = new  # others may hold its address, or a view of it
            else:
                setattr(holder, name, new)


def _root(place: Place) -> Place:
    return place[0], place[1].partition(".")[0]


def _holder(place: Place) -> tuple[Any, str]:
    *path, name = place[1].split(".")
    return functools.reduce(getattr, path, importlib.import_module(place[0])), name


def fingerprint(value: Any, depth: int = _DEPTH) -> str:
    """Equal in two processes if a kernel would do the same with either value."""
    kind = type(value).__name__
    try:
        parts = _parts(value)
        if parts is not None:
            inner = [fingerprint(part, depth - 1) for part in parts] if depth else []
            text = " ".join(sorted(inner) if isinstance(value, (set, frozenset)) else inner)
            return f"{kind} {_digest(text.encode())}" + _OPAQUE * (_OPAQUE in text)
        if hasattr(value, "dtype") and isinstance(getattr(value, "shape", None), tuple):
            modest = np.prod(value.shape) <= _MOST_ELEMENTS
            return f"{value.dtype} {value.shape} {modest and _digest(to_numpy(value).tobytes())}"
        if type(value) is int and value in _ADDRESSES:
            return _OPAQUE
        if inspect.ismodule(value) or inspect.isclass(value) or inspect.isbuiltin(value):
            return f"{kind} {value.__name__}"
        text = repr(value)
        is_text = isinstance(value, (str, bytes))
        return (
            _digest(text.encode(errors="replace"))
            if is_text or "0x" not in text
            else kind + _OPAQUE
        )
    except Exception:
        return kind + _OPAQUE


def _parts(value: Any) -> list[Any] | None:
    if isinstance(value, (list, tuple, set, frozenset, dict)):
        items = value.items() if isinstance(value, dict) else value
        return list(items) if len(value) <= _MOST_ITEMS else [len(value)]
    if inspect.isfunction(value):
        code = value.__code__  # not its bytecode, which pytest rewrites
        settings = [x for x in _enclosed(value) if isinstance(x, (int, float, str))]
        return [Path(code.co_filename).name, code.co_firstlineno, *settings]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.items()]
    if _is_network(value):
        return [value.training, *value.state_dict().values()]
    return [value.__wrapped__] if "__wrapped__" in _attributes(value) else None


def _digest(content: bytes) -> str:
    return hashlib.sha1(content, usedforsecurity=False).hexdigest()


def _enclosed(function: Any) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not assigned yet
            yield cell.cell_contents


def _attributes(value: Any) -> dict[str, Any]:
    return {} if inspect.ismodule(value) else dict(getattr(value, "__dict__", {}))


def _is_network(value: Any) -> bool:
    return hasattr(type(value), "state_dict") and hasattr(value, "training")


def _is_theirs(module: str | None) -> bool:
    file = getattr(sys.modules.get(module or ""), "__dict__", {}).get("__file__")
    return bool(file) and is_users(str(file)) and not str(module).startswith("diffcheck.")


@functools.cache
def _may_be_outdated(file: str) -> bool:
    """Whether this process may have run bytecode from before an edit, which the worker has not."""
    source = Path(file)
    caches = source.parent.glob(f"__pycache__/{source.stem}.*.pyc")
    return any(0 <= source.stat().st_mtime - cache.stat().st_mtime < 1 for cache in caches)


class _Reach:
    """The user's globals that a kernel's code names, followed through its callees."""

    def __init__(self, kernel: Any, home: transport.Home | None) -> None:
        self._found: dict[Place, Any] = {}
        self._written: set[Place] = set()  # the kernel's own state, which it builds again
        self._seen: set[int] = set()
        self._visit(kernel)
        if home is not None and _is_theirs(home.module):
            self._record((home.module, home.attribute), kernel)
        running = transport.running_modules()  # what those hold goes by value anyway
        self.values = {
            place: value
            for place, value in self._found.items()
            if _root(place) not in self._written
            and place[0] not in running
            and not _may_be_outdated(str(sys.modules[place[0]].__file__))
        }

    def _record(self, place: Place, value: Any) -> None:
        self._visit(value)
        own_class = value if inspect.isclass(value) else type(value)
        is_record = _is_theirs(own_class.__module__) or own_class.__name__.endswith("Namespace")
        if _is_network(value) or not is_record or not _attributes(value):
            self._found[place] = value
        if is_record and place[1].count(".") < _DEPTH - 2:
            for name, part in _attributes(value).items():
                private = name.startswith("__" if not _is_network(value) else "_")
                if not private and not inspect.isdatadescriptor(part):
                    self._record((place[0], f"{place[1]}.{name}"), part)

    def _visit(self, value: Any) -> None:
        if id(value) in self._seen:
            return
        self._seen.add(id(value))
        attributes = _attributes(value)
        inner: list[Any] = []
        if inspect.isfunction(value):
            inner += _enclosed(value)
            if _is_theirs(value.__globals__.get("__name__")) or value.__module__ == "__main__":
                self._read(value)
        elif inspect.isclass(value):
            if _is_theirs(value.__module__) or value.__module__ == "__main__":
                inner += [*attributes.values(), *value.__bases__]
        elif isinstance(value, functools.partial):
            inner += [value.func, *value.args, *value.keywords.values()]
        elif isinstance(value, (types.MethodType, staticmethod, classmethod)):
            inner += [value.__func__, getattr(value, "__self__", None)]
        elif isinstance(value, (list, tuple, dict)) and len(value) <= _MOST_ITEMS:
            inner += filter(callable, value.values() if isinstance(value, dict) else value)
        elif attributes:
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
            stores = (i for i in dis.get_instructions(code) if i.opname == "STORE_GLOBAL")
            self._written.update((own["__name__"], store.argval) for store in stores)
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
