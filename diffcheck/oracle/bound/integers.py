"""Integer arguments: exact to all of numpy, and tracked from the step that makes floats of them.

They then err as floats would, since a kernel's rotary angle rounds at the size of its position.
"""

import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from ...dtypes import is_float
from ..contract import Arithmetic
from .interval import is_whole, measure
from .scalar import Parameter
from .tracked import Tracked

# A kernel may do these in floats instead, with a later scale moved in front of them.
_LINEAR = (np.add, np.subtract, np.multiply, np.negative, np.matmul)
_PRODUCTS = (np.einsum, np.dot, np.tensordot, np.inner, np.convolve, np.correlate)
_REDUCTIONS = (np.sum, np.cumsum, np.mean, np.var, np.std, np.average, np.linalg.norm)
_SELECTIONS = (np.argsort, np.argpartition, np.argmax, np.argmin)


class Integers(np.ndarray[Any, Any]):
    arithmetic: Arithmetic
    _in_floats: Callable[[], Any] | None  # the step that gave it, on tracked operands

    @classmethod
    def of(cls, arithmetic: Arithmetic, value: Any, again: Callable[[], Any] | None = None) -> Self:
        integers = np.asarray(value).view(cls)
        integers.arithmetic, integers._in_floats = arithmetic, again
        return integers

    def __array_finalize__(self, source: Any) -> None:
        vars(self).update(arithmetic=getattr(source, "arithmetic", None), _in_floats=None)

    def tracked(self) -> Tracked:
        arithmetic, value = self.arithmetic, np.asarray(self, np.float64)
        if self._in_floats is not None:
            again = self._in_floats()
            # It differs after a store, or where the integers wrapped.
            if isinstance(again, Tracked) and np.array_equal(again.value, value):
                return again
        whole, radius = is_whole(value, arithmetic.whole_limit), None
        if not whole:
            size = np.abs(value)
            radius = np.asarray(size * arithmetic.unit * (size > arithmetic.whole_limit))
        return Tracked.of(arithmetic, measure(value, radius, arithmetic.largest, whole))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(item, Tracked) for item in (*inputs, *options.get("out", ()))):
            return NotImplemented
        step = getattr(ufunc, method)
        result = step(*_plain(inputs), **{key: _plain(item) for key, item in options.items()})
        if "out" in options or method in ("at", "reduceat") or ufunc.nout > 1:
            return self._kept(result)
        return self._followed(result, lambda: step(*_tracked(inputs), **options), ufunc in _LINEAR)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if Tracked in types:
            return NotImplemented
        if function in _SELECTIONS and args and args[0] is self:
            keys = Tracked(self.arithmetic, np.asarray(self), None, [True])
            return self._kept(function(keys, *args[1:], **options))
        result = function(*_plain(args), **{key: _plain(item) for key, item in options.items()})
        if function in _PRODUCTS or function in _REDUCTIONS:
            return self._followed(result, lambda: function(*_tracked(args), **options), True)
        return self._kept(result)

    def _followed(self, result: Any, again: Callable[[], Any], linear: bool) -> Any:
        if is_float(np.asarray(result).dtype):
            return again()
        return self._kept(result, functools.cache(again) if linear else None)

    def _kept(self, result: Any, again: Callable[[], Any] | None = None) -> Any:
        is_array = type(result) is np.ndarray and result.dtype.kind in "iu"
        return Integers.of(self.arithmetic, result, again) if is_array else result

    def astype(self, dtype: Any, *rest: Any, **options: Any) -> Any:
        if is_float(np.dtype(dtype)):
            return self.tracked().astype(dtype)
        return self._kept(np.asarray(self).astype(dtype, *rest, **options), self._in_floats)


def _plain(item: Any) -> Any:
    if type(item) in (list, tuple):
        return type(item)(map(_plain, item))
    if isinstance(item, Parameter):
        return float(item)
    return np.asarray(item) if isinstance(item, Integers) else item


def _tracked(items: Any) -> list[Any]:
    return [item.tracked() if isinstance(item, Integers) else item for item in items]


# ndarray's own would bypass the above.
for _function in (np.mean, np.var, np.std, np.dot, *_SELECTIONS):
    setattr(Integers, _function.__name__, lambda *args, f=_function, **kw: f(*args, **kw))
