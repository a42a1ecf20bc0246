"""The numpy adapter. Reproducers carry a copy of this file."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..generate.layouts import HUGE, LAYOUTS, Placed, bits, poison_bits


class NumpyBackend:
    layouts = (*LAYOUTS, HUGE)
    fills_on_device = True

    def unavailable(self, device: str) -> str | None:
        return None if device == "cpu" else f"numpy runs on the CPU only, not on {device!r}"

    def to_device(self, array: np.ndarray, device: str) -> np.ndarray:
        return array

    def from_device(self, value: Any) -> np.ndarray:
        # Only the base classes' methods, as a subclass's could show other values than it holds.
        kind = type(value)
        if issubclass(kind, np.ndarray):
            return np.ndarray.view(value, type=np.ndarray)
        if issubclass(kind, np.generic):
            return np.asarray(np.generic.__array__(value))
        if issubclass(kind, float):
            return np.asarray(float.__float__(value))
        if issubclass(kind, int):
            return np.asarray(value if kind is bool else int.__int__(value))
        raise TypeError("it is no numpy array")

    def synchronize(self, device: str) -> None:
        pass

    def view(
        self, buffer: np.ndarray, shape: tuple[int, ...], strides: tuple[int, ...], offset: int
    ) -> np.ndarray:
        return Placed(buffer, shape, strides, offset).view()

    def placement(self, value: np.ndarray) -> object:
        return value.shape, value.strides, value.dtype

    def allocate(self, length: int, dtype: np.dtype[Any], device: str) -> np.ndarray:
        return np.zeros(length, dtype)  # pages that are never touched cost nothing

    @contextlib.contextmanager
    def watching(self, device: str) -> Iterator[list[str]]:
        """Makes np.empty return poison, so that an element left unwritten cannot pass by luck."""
        originals = {name: getattr(np, name) for name in ("empty", "empty_like")}
        if "numba" not in sys.modules:  # it knows numpy's functions by their identity
            vars(np).update({name: _poisoning(plain) for name, plain in originals.items()})
        try:
            with np.errstate(all="ignore"):
                yield []
        finally:
            vars(np).update(originals)


def _poisoning(allocate: Callable[..., Any]) -> Any:
    def allocate_poisoned(*args: Any, **options: Any) -> Any:
        array = allocate(*args, **options)
        is_float = type(array) is np.ndarray and "float" in array.dtype.type.__name__
        if is_float and array.itemsize <= 8 and array.size < 2**26:
            bits(array)[...] = poison_bits(array.dtype, "unwritten")
        return array

    return allocate_poisoned
