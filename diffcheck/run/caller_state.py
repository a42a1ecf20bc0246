"""Carries to a worker what the caller has changed in the user's modules since they were imported.

A worker imports them afresh. So both sides take a fingerprint of each global that the kernel can
reach, and where the two differ, the caller's value is sent.
"""

import contextlib
import functools
import importlib
import inspect
import pickle
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import transport
from .fingerprints import OPAQUE, fingerprint
from .modules import Place
from .pickling import by_value
from .reach import Reach, root_of


class CallerState:
    def __init__(self, kernel: Any, home: transport.Home | None) -> None:
        reach = Reach(kernel, (home.module, home.attribute) if home else None)
        self._values, self._unsafe = reach.values, reach.unsafe
        self.fingerprints = {place: fingerprint(value) for place, value in self._values.items()}

    def parcel(self, differing: list[Place]) -> dict[Place, bytes]:
        """An object's attributes go together or not at all: a flag may vouch for a handle."""
        pickled, withheld = {}, set()
        for place in differing:
            if OPAQUE not in self.fingerprints[place] and place not in self._unsafe:
                with contextlib.suppress(Exception):
                    pickled[place] = by_value(self._values[place], own=root_of(place)[1])
            if place not in pickled:
                withheld.add(root_of(place))
        return {place: data for place, data in pickled.items() if root_of(place) not in withheld}


def differing(fingerprints: Mapping[Place, str]) -> list[Place]:
    found = []
    for place, theirs in fingerprints.items():
        try:
            holder, name = _holder(place)
            same = fingerprint(inspect.getattr_static(holder, name)) == theirs
        except Exception:
            same = False
        if not same:
            found.append(place)
    return found


def adopt(parcel: Mapping[Place, bytes]) -> None:
    for place, data in parcel.items():
        with contextlib.suppress(Exception):  # it then still differs, and the report says so
            (holder, name), new = _holder(place), pickle.loads(data)
            old: Any = inspect.getattr_static(holder, name, None)
            arrays = type(old) is type(new) is np.ndarray and old.flags.writeable
            if arrays and (old.shape, old.dtype) == (new.shape, new.dtype):
                old[...] = new  # others may hold its address, or a view of it
            elif type(old) is type(new) is list:
                old[:] = new
            elif type(old) is type(new) and type(old) in (dict, set):
                old.clear()
                old.update(new)
            else:
                setattr(holder, name, new)


def _holder(place: Place) -> tuple[Any, str]:
    *path, name = place[1].split(".")
    return functools.reduce(getattr, path, importlib.import_module(place[0])), name
