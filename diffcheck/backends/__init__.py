"""Adapters between numpy and a framework's arrays, found by name and loaded on first use."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import numpy as np

from ..entry_points import entry_points, load
from ..errors import UsageError, describe, unknown

BackendClass = TypeVar("BackendClass", bound=type)

BUILT_IN = {"numpy": "NumpyBackend", "torch": "TorchBackend", "jax": "JaxBackend"}
_SPELLINGS = {"np": "numpy", "pytorch": "torch", "xla": "jax"}
_REQUIRED = ("unavailable", "to_device", "from_device", "synchronize")
_declared: dict[str, type] = {}


class Backend(Protocol):
    """What an adapter provides. The torch adapter shows most of these optional members:

    dtypes: the float and 4-bit types that it has. `check_backend` tries low-bit ones if listed.
    requires: modules to import before workers are forked. Importing them must compute nothing.
    environment(device, dtype): variables to set before the framework is imported.
    view(buffer, shape, strides, offset): a strided view of a flat array, counted in elements.
    layouts: those that `view` can express; by default all but "huge".
    allocate(length, dtype, device): a flat uninitialised array, or MemoryError. "huge" needs it.
    free_memory(device): in bytes, so that a size that cannot fit is refused; None for the host.
    fills_on_device: true if its arrays can be sliced, assigned to, compared and viewed as another
        type, as numpy's can. Large inputs are then made on the device.
    placement(value): whatever changes when an array is rearranged in place, such as its strides.
    watching(device): a context manager round each call. It yields a list, and each message that
        is added to that is an out-of-bounds failure.
    unwatched(function): its result, called where `watching` does not see its steps.
    snapshot(arrays): None, or a function that tells on the device whether a list of arrays has
        the bits that these have now, or with no argument whether these flat ones still do.
    in_one_thread(): a context manager that keeps the framework from using threads of its own.
    load_libraries(device): a generator that loads one slow library at each step.
    switches(), set_switches(switches): the settings that change results, as plain data.
    call(kernel, convention, values, config): the outputs of a kernel that is checked against a
        reference, gradients included; by default the forward alone.
    cases_per_shape: how many cases share a shape, where each new one costs a compilation.
    """

    def unavailable(self, device: str) -> str | None:
        """Why kernels cannot run on `device`, with what to install; None if they can."""

    def to_device(self, array: np.ndarray, device: str) -> Any:
        """The framework's array with the same bits as a C-contiguous numpy array."""

    def from_device(self, value: Any) -> np.ndarray:
        """A numpy array with the same bits. Raises TypeError if `value` is no array."""

    def synchronize(self, device: str) -> None:
        """Waits for the device, and raises any error that it holds."""


def backend(name: str) -> Callable[[BackendClass], BackendClass]:
    """Registers an adapter class, which is made without arguments, under `name`."""

    def register(adapter: BackendClass) -> BackendClass:
        _declared[name.lower()] = adapter
        get_backend.cache_clear()
        return adapter

    return register


def backend_names() -> list[str]:
    return list(dict.fromkeys([*BUILT_IN, *_declared, *entry_points("backends")]))


def backend_name(spelling: object) -> str:
    name = _SPELLINGS.get(str(spelling).lower(), str(spelling).lower())
    if name not in BUILT_IN and name not in backend_names():
        raise unknown("backend", spelling, backend_names())
    return name


@functools.cache
def get_backend(name: str) -> Backend:
    if name in _declared:
        factory = _declared[name]
    elif name in BUILT_IN:
        factory = getattr(importlib.import_module(f".{name}_backend", __name__), BUILT_IN[name])
    else:
        factory = load(entry_points("backends")[backend_name(name)])
    try:
        adapter: Backend = factory()
    except (Exception, SystemExit) as error:
        raise UsageError(f"the backend {name!r} is broken: {describe(error)}") from error
    if missing := [method for method in _REQUIRED if not hasattr(adapter, method)]:
        raise UsageError(f"the backend {name!r} is broken: it lacks {', '.join(missing)}")
    return adapter


def to_numpy(value: Any) -> np.ndarray:
    """An array of any built-in backend, or a nested list, as a numpy array."""
    is_tensor = any(base.__module__ == "torch" for base in type(value).__mro__)
    return get_backend("torch").from_device(value) if is_tensor else np.asarray(value)
