"""A digest of all that a function computes with: its code, its helpers' and the values they hold.

Other code in the same file, and line numbers, are left out, so that an edit of a kernel does not
change its reference's digest. A library's code counts by its name.
"""

import contextlib
import dis
import hashlib
import os
import sys
import types
from typing import Any

import numpy as np

from ..backends import to_numpy
from ..errors import is_users
from ..introspect.static import codes_in, derives_from, enclosed, file_of, is_a, namespace_of
from .modules import has_a_source

_SCALARS = (type(None), bool, int, float, complex, str, bytes, range, type(...))
# Names by which code reaches what no reading of it shows. Behind `ops` there may be any code.
_UNSEEN = {"globals", "eval", "exec", "__import__", "import_module", "__globals__", "ops"}
_UNSEEN |= {"_getframe", "currentframe"}
_BY_NAME = {"getattr", "vars", "__dict__", "attrgetter", "methodcaller", "getmembers"}
_OF_THE_ENVIRONMENT = {"environ", "getenv"}
_BOOKKEEPING = {"__dict__", "__weakref__", "_abc_impl", "__firstlineno__", "__slotnames__"}
_MOST_BYTES = 2**28


class _Unknown(Exception):
    pass


def digest_of(*things: Any) -> bytes | None:
    """None if that cannot be told, as for a handle, or for code that looks names up as it runs."""
    with contextlib.suppress(Exception):
        return _Reader().digest(things)
    return None


def _is_a_librarys(module: Any) -> bool:
    """A script's, a notebook's and a generated module's code is the user's too."""
    if type(module) is not str or module == "__main__" or not has_a_source(module):
        return False
    file = file_of(module)
    return not (is_users(file) if file else "__path__" in namespace_of(sys.modules[module]))


class _Reader:
    def __init__(self) -> None:
        self._hash, self._bytes = hashlib.sha256(), 0
        self._seen: dict[int, tuple[int, Any]] = {}  # held, so that their ids stay their own
        self._names: set[str] = set()  # that the user's code has, also as attributes
        self._modules: list[Any] = []

    def digest(self, things: Any) -> bytes:
        self._read(things)
        done: set[tuple[int, str]] = set()
        while due := [
            (place, name)
            for place, module in enumerate(self._modules)
            for name in sorted(self._names & vars(module).keys())
            if (place, name) not in done
        ]:
            done.update(due)
            self._read([(name, vars(self._modules[place])[name]) for place, name in due])
        if self._names & _UNSEEN or (self._modules and self._names & _BY_NAME):
            raise _Unknown
        if self._names & _OF_THE_ENVIRONMENT:
            self._read(sorted(os.environ.items()))
        return self._hash.digest()

    def _word(self, *parts: Any) -> None:
        self._hash.update(ascii(parts).encode())

    def _read(self, thing: Any) -> None:
        kind = type(thing)
        if kind in _SCALARS:
            return self._word(thing)
        if kind is tuple:
            return self._parts("tuple", *thing)
        if kind in (set, frozenset):
            if any(type(item) not in _SCALARS for item in thing):
                raise _Unknown  # they have no order
            return self._word(kind.__name__, sorted(map(ascii, thing)))
        if id(thing) in self._seen:
            return self._word("as before", self._seen[id(thing)][0])
        self._seen[id(thing)] = len(self._seen), thing
        if kind is list:
            return self._parts("list", *thing)
        if kind in (dict, types.MappingProxyType):
            return self._parts("dict", *thing.items())
        return self._object(thing)

    def _parts(self, label: str, *parts: Any) -> None:
        self._word(label, len(parts))
        for part in parts:
            self._read(part)

    def _object(self, thing: Any) -> None:
        kind = type(thing)
        if kind is np.ndarray:
            self._array(thing)
        elif is_a(thing, np.dtype):
            self._word(thing)
        elif derives_from(thing, "torch", "Tensor"):
            form = (str(thing.device), thing.stride(), thing.requires_grad)
            self._parts("tensor", kind, form, vars(thing))
            self._array(to_numpy(thing))
        elif kind is types.FunctionType:
            self._function(thing)
        elif kind is types.CodeType:
            self._code(thing)
        elif is_a(thing, type):
            self._class(thing)
        elif is_a(thing, types.ModuleType):
            self._module(thing)
        elif kind is types.MethodType:
            self._parts("method", thing.__func__, thing.__self__)
        elif kind in (staticmethod, classmethod):
            self._parts(kind.__name__, thing.__func__)
        elif kind is property:
            self._parts("property", thing.fget, thing.fset)
        else:
            self._state(thing)

    def _array(self, array: np.ndarray) -> None:
        self._bytes += array.nbytes
        if array.dtype.hasobject or self._bytes > _MOST_BYTES:
            raise _Unknown
        self._word(array.dtype.type.__name__, array.dtype.str, array.shape)
        self._hash.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)

    def _function(self, function: Any) -> None:
        code, namespace = function.__code__, function.__globals__
        if _is_a_librarys(namespace.get("__name__")):
            # A library's decorator may hold the user's function.
            return self._parts(f"{code.co_filename} {code.co_qualname}", *enclosed(function))
        steps = [step for each in codes_in(code) for step in dis.get_instructions(each)]
        imported = [step.argval for step in steps if step.opname == "IMPORT_NAME"]
        if not all(map(_is_a_librarys, imported)):
            raise _Unknown
        read = sorted({s.argval for s in steps if "GLOBAL" in s.opname or s.opname == "LOAD_NAME"})
        used = {name: namespace[name] for name in read if name in namespace}
        defaults = function.__defaults__, function.__kwdefaults__
        self._parts("function", code, defaults, enclosed(function), vars(function), used)

    def _code(self, code: types.CodeType) -> None:
        self._names.update(code.co_names)
        counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
        names = code.co_name, code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
        self._word(code.co_code, code.co_exceptiontable, counts, names)
        self._parts("constants", *code.co_consts)

    def _class(self, kind: type) -> None:
        if _is_a_librarys(kind.__module__):
            return self._word(kind.__module__, kind.__qualname__)
        members = {name: part for name, part in vars(kind).items() if name not in _BOOKKEEPING}
        return self._parts(kind.__name__, kind.__bases__, sorted(members.items()))

    def _module(self, module: types.ModuleType) -> None:
        self._word("module", module.__name__)
        if module is sys:
            raise _Unknown  # by sys.modules and sys.argv
        if not _is_a_librarys(module.__name__) or sys.modules[module.__name__] is not module:
            if "__getattr__" in vars(module):
                raise _Unknown
            self._modules.append(module)

    def _state(self, thing: Any) -> None:
        """As pickle would save it."""
        reduced = thing.__reduce_ex__(4)
        if type(reduced) is str:  # it goes by name
            owner, wrapped = getattr(thing, "__module__", None), getattr(thing, "__wrapped__", None)
            if wrapped is None and owner is not None and not _is_a_librarys(owner):
                raise _Unknown
            return self._parts(f"{owner} {reduced}", type(thing), wrapped)
        items = [list(each or ()) for each in reduced[3:5]]
        return self._parts("object", *reduced[:3], *items)
