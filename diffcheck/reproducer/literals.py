"""A case's arrays as a framework's own source text, for a short reproducer."""

import itertools
import math
from typing import Any

import ml_dtypes
import numpy as np

from ..dtypes import widen
from ..generate.layouts import HUGE, bits, place, takes_effect

_MOST_RUNS = 300  # of equal values, in a literal
_MOST_NESTED = 32  # elements of a literal that is written in its shape


class TooUnusual(Exception):
    """It takes the long harness to show this failure."""


class Numpy:
    """It notes what its text needs: modules, and arrays in the .npz beside the script."""

    module = "np"

    def __init__(self, device: str) -> None:
        self.device = device
        self.imports: dict[str, None] = {}
        self.stored: dict[str, np.ndarray] = {}

    def argument(self, name: str, array: np.ndarray, layout: str, poison: str, guard: int) -> str:
        """With a `guard`, so many poisoned elements lie on each side of it."""
        if layout == HUGE:
            raise TooUnusual
        if not guard and (layout == "contiguous" or not takes_effect(array, layout)):
            return self.array(name, array)
        buffer, *view = place(array, layout, poison, guard)
        return self._view(self.array(name, buffer), array.dtype, *view)

    def array(self, name: str, array: np.ndarray) -> str:
        flat = array.reshape(-1)
        starts = np.flatnonzero(np.append(True, bits(flat)[1:] != bits(flat)[:-1]))[: flat.size]
        if len(starts) > _MOST_RUNS:
            self.stored[key := f"script.{name}"] = np.ascontiguousarray(array)
            self.imports["numpy as np"] = None
            return self._from_bits(f'np.load(__file__[:-3] + ".npz")[{key!r}]', array.dtype)
        values = [self.number(value, array.dtype) for value in widen(flat[starts]).tolist()]
        if len(values) <= 1:
            return self._made("full", f"{array.shape}, {(values or ['0'])[0]}", array.dtype)
        if array.size <= _MOST_NESTED:
            counts = np.diff(starts, append=flat.size)
            nested = np.repeat(values, counts).reshape(array.shape).tolist()
            return self._made("array", str(nested).replace("'", ""), array.dtype)
        runs = _runs(values, np.diff(starts, append=flat.size).tolist())
        reshape = f".reshape{array.shape}" if array.ndim > 1 else ""
        return self._made("array", runs, array.dtype, reshape)

    def number(self, value: Any, dtype: Any = np.float64) -> str:
        """In the fewest digits that give it back in `dtype`."""
        if not isinstance(value, float):
            return repr(value)
        if not math.isfinite(value):
            return f"-{self.module}.inf" if value < 0 else f"{self.module}.{value}"
        with np.errstate(over="ignore"):
            shorter = (float(f"{value:.{digits}g}") for digits in range(1, 18))
            return repr(next(x for x in shorter if _survives(x, value, dtype)))

    def on_host(self, value: str) -> str:
        """As something with a shape, whose elements `float` can read."""
        return value

    def _dtype(self, dtype: np.dtype[Any]) -> str:
        self.imports["numpy as np"] = None
        if dtype.type.__module__ == "ml_dtypes":
            self.imports["ml_dtypes"] = None
            return f"ml_dtypes.{dtype.name}"
        return f"np.{dtype.name}"

    def _made(self, function: str, arguments: str, dtype: np.dtype[Any], then: str = "") -> str:
        return self._on_device(f"np.{function}({arguments}, {self._dtype(dtype)}){then}")

    def _from_bits(self, source: str, dtype: np.dtype[Any]) -> str:
        return self._on_device(f"{source}.view({self._dtype(dtype)})")

    def _on_device(self, array: str) -> str:
        return array

    def _view(self, buffer: str, dtype: Any, shape: Any, strides: Any, offset: Any) -> str:
        in_bytes = offset * dtype.itemsize, tuple(each * dtype.itemsize for each in strides)
        where = f"offset={in_bytes[0]}, strides={in_bytes[1]}"
        return f"np.ndarray({shape}, {self._dtype(dtype)}, {buffer}.view('u1'), {where})"


class Torch(Numpy):
    module = "torch"

    def _dtype(self, dtype: np.dtype[Any]) -> str:
        self.imports["torch"] = None
        return f"torch.{dtype.name}"

    def _made(self, function: str, arguments: str, dtype: np.dtype[Any], then: str = "") -> str:
        device = "" if self.device == "cpu" else f", device={self.device!r}"
        function = function.replace("array", "tensor")
        return f"torch.{function}({arguments}, dtype={self._dtype(dtype)}{device}){then}"

    def _from_bits(self, source: str, dtype: np.dtype[Any]) -> str:
        return f"torch.from_numpy({source}).view({self._dtype(dtype)}).to({self.device!r})"

    def _view(self, buffer: str, dtype: Any, shape: Any, strides: Any, offset: Any) -> str:
        return f"{buffer}.as_strided({shape}, {strides}, {offset})"


class Jax(Numpy):
    def _on_device(self, array: str) -> str:
        kind, _, index = self.device.partition(":")
        self.imports["jax"] = None
        platform = kind.replace("cuda", "gpu")
        return f"jax.device_put({array}, jax.devices({platform!r})[{int(index or 0)}])"


class Plugin(Numpy):
    """Any other backend, through its adapter."""

    def on_host(self, value: str) -> str:
        return f"backend.from_device({value})"

    def _on_device(self, array: str) -> str:
        return f"backend.to_device({array}, {self.device!r})"

    def _view(self, buffer: str, dtype: Any, shape: Any, strides: Any, offset: Any) -> str:
        return f"backend.view({buffer}, {shape}, {strides}, {offset})"


FRAMEWORKS: dict[str, type[Numpy]] = {"numpy": Numpy, "torch": Torch, "jax": Jax}


def _survives(shorter: float, value: float, dtype: Any) -> bool:
    """torch rounds to a narrow type by way of float32, and refuses what is past its range."""
    ways = np.array(shorter), np.array(shorter, np.float64 if dtype == np.float64 else np.float32)
    is_same = all(float(way.astype(dtype)) == value for way in ways)
    return is_same and abs(shorter) <= float(ml_dtypes.finfo(dtype).max)


def _runs(values: list[str], counts: list[int]) -> str:
    """As in [0.0] * 128 + [1.0, 2.0]."""
    parts = []
    for is_long, runs in itertools.groupby(zip(values, counts, strict=True), lambda r: r[1] > 3):
        if is_long:
            parts += [f"[{value}] * {count}" for value, count in runs]
        else:
            parts.append(f"[{', '.join(value for value, count in runs for _ in range(count))}]")
    return " + ".join(parts)
