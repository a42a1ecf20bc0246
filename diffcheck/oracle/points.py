"""A point at which a kernel may round a value, to its input's type or to a format of its own."""

import contextlib
import numbers
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from ..dtypes import Format, format_of, limits
from ..errors import UsageError
from .contract import INTERMEDIATES, Arithmetic

_LEAST_PEAK = 2.0**-9  # kernels keep a scale from 0, with floors up to about this
_SCALE_ERROR = 2.0**-10  # a scale may be stored in float16
JAX_PREFIX = "diffcheck.rounded"


class Point(NamedTuple):
    name: str | None
    default: bool
    to: str | None
    per: int | str | None  # so many along the last axis share a scale, or a "row" or "tensor" does

    @classmethod
    def parse(cls, name: str | None, default: bool, to: Any, per: Any) -> "Point":
        is_length = isinstance(per, numbers.Integral) and int(per) > 0
        if not (per in (None, "row", "tensor") or is_length) or (per is not None and to is None):
            raise UsageError(
                f'rounded takes per= beside to=, as a length, "row" or "tensor", not {per!r}'
            )
        return cls(name, bool(default), to and format_of(to).name, int(per) if is_length else per)

    def counts(self, arithmetic: Arithmetic) -> bool:
        """Whether the contract admits it. The evaluation takes note of it either way."""
        contract = arithmetic.contract
        arithmetic.has_float8 |= str(self.to).startswith("float8")
        admitted = self.name is None or contract.allows(self.name, self.default)
        if self.name is not None:
            arithmetic.rounding_points[self.name] = self.default
            if self.to is not None:
                arithmetic.quantising[self.name] = self.to
        arithmetic.quantises |= admitted and self.to is not None
        return admitted or (self.to is None and contract.allows(INTERMEDIATES))

    def error(self, size: np.ndarray) -> np.ndarray:
        """The most that values of these magnitudes may move. Past an unscaled range, any way."""
        storage = format_of(self.to)
        scale = self._scales(size, storage)
        if not storage.is_float:
            # Without a sign, the codes span both sides of 0.
            error = scale * (0.5 if storage.lowest < 0 or self.per is None else 1.0)
        else:
            own = limits(storage.held_as)  # a scale that is a power of two may be twice as large
            error = np.maximum(size * own.unit, scale * own.smallest_subnormal)
        error = error + size * _SCALE_ERROR * (self.per is not None)
        error = np.minimum(error, size) if storage.lowest < 0 else error
        return np.where((size > storage.largest) & (self.per is None), np.inf, error)

    def applied(self, values: np.ndarray) -> np.ndarray:
        storage = format_of(self.to)
        scale = self._scales(np.abs(values), storage)
        return np.asarray(storage.nearest(values / scale) * scale)

    def _scales(self, size: np.ndarray, storage: Format) -> np.ndarray:
        if self.per is None or not size.size:
            return np.ones(size.shape)
        if isinstance(self.per, str) or not size.ndim:
            axis = -1 if self.per == "row" and size.ndim else None
            peak = np.broadcast_to(size.max(axis, keepdims=True), size.shape)
        else:
            peaks = np.maximum.reduceat(size, np.arange(0, size.shape[-1], self.per), -1)
            peak = peaks[..., np.arange(size.shape[-1]) // self.per]
        return np.asarray(np.maximum(peak, _LEAST_PEAK) / storage.largest)


# Set by the front end that is recording a torch or numpy reference.
_mark: ContextVar[Callable[[Any, Point], Any] | None] = ContextVar("mark", default=None)


@contextlib.contextmanager
def marking(mark: Callable[[Any, Point], Any]) -> Iterator[None]:
    token = _mark.set(mark)
    try:
        yield
    finally:
        _mark.reset(token)


def marked(x: Any, point: Point) -> Any:
    """`x` of a reference, in a way that its recording will show."""
    if "jax" in sys.modules and isinstance(x, sys.modules["jax"].Array):
        from jax.ad_checkpoint import checkpoint_name

        return checkpoint_name(x, f"{JAX_PREFIX}{tuple(point)!r}")  # a jit may keep this trace
    mark = _mark.get()
    return x if mark is None else mark(x, point)
