"""numpy's functions that only create, move or copy elements: the radius goes along."""

from typing import Any

import numpy as np

from ...dtypes import is_float
from .functions import Function, implements
from .interval import measure
from .tracked import Tracked, Untracked, arithmetic_of, interval_of, lifted, plain_index

_MOVES = (
    "reshape ravel transpose swapaxes moveaxis rollaxis matrix_transpose squeeze expand_dims "
    "broadcast_to repeat tile flip fliplr flipud roll rot90 tril triu diag "
    "diagonal split array_split hsplit vsplit delete copy atleast_1d atleast_2d atleast_3d real"
)
_JOINS = "concatenate stack hstack vstack dstack column_stack"


def _move(function: Function) -> Function:
    def move(x: Any, *rest: Any, **options: Any) -> Any:
        rest = plain_index(rest)
        options = {name: plain_index(option) for name, option in options.items()}
        if not isinstance(x, Tracked):
            return function(x, *rest, **options)
        return x.moved(lambda array: function(array, *rest, **options))

    return move


def _gather(function: Function) -> Function:
    def gather(x: Any, indices: Any, *rest: Any, **options: Any) -> Any:
        if not isinstance(x, Tracked):
            x = lifted(indices.arithmetic, x)
        return x.gathered(lambda array, key: function(array, key, *rest, **options), indices)

    return gather


def _join(function: Function) -> Function:
    def join(parts: Any, *rest: Any, dtype: Any = None, **options: Any) -> Tracked:
        parts = list(parts)
        arithmetic = arithmetic_of(*parts)
        pieces = [interval_of(arithmetic, part) for part in parts]
        value = function([piece.value for piece in pieces], *rest, **options)
        radius = function([piece.spread for piece in pieces], *rest, **options)
        if all(getattr(part, "dtype", value.dtype).kind in "biu" for part in parts):
            value = value.astype(np.result_type(*(part.dtype for part in parts)))
        return Tracked(arithmetic, value, radius, [all(piece.whole for piece in pieces)])

    return join


for _name in _MOVES.split():
    implements(getattr(np, _name))(_move(getattr(np, _name)))
for _name in _JOINS.split():
    implements(getattr(np, _name))(_join(getattr(np, _name)))
for _function in (np.take, np.take_along_axis):
    implements(_function)(_gather(_function))
_windows = np.lib.stride_tricks.sliding_window_view
implements(_windows)(_move(_windows))

implements(np.shape)(lambda x: x.shape)
implements(np.ndim)(lambda x: x.ndim)
implements(np.size)(lambda x, axis=None: np.size(x.value, axis))
implements(np.result_type)(lambda *xs: np.result_type(*(getattr(x, "dtype", x) for x in xs)))


@implements(np.broadcast_arrays)
def _broadcast_arrays(*arrays: Any) -> tuple[Any, ...]:
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    return tuple(np.broadcast_to(array, shape) for array in arrays)


@implements(np.append)
def _append(x: Any, items: Any, axis: int | None = None) -> Any:
    if axis is None:
        return np.concatenate([np.ravel(x), np.ravel(items)])
    return np.concatenate([x, items], axis)


@implements(np.full_like)
def _full_like(x: Tracked, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    shape = x.shape if shape is None else shape
    if not is_float(np.dtype(x.dtype if dtype is None else dtype)):
        return np.full(shape, fill_value, x.dtype if dtype is None else dtype)
    filled = Tracked(x.arithmetic, np.zeros(shape), None, [True])
    filled[...] = fill_value
    return filled


implements(np.zeros_like, np.empty_like)(lambda x, *rest, **kw: _full_like(x, 0, *rest, **kw))
implements(np.ones_like)(lambda x, *rest, **kw: _full_like(x, 1, *rest, **kw))


@implements(np.pad)
def _pad(x: Tracked, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    if mode in ("edge", "wrap", "reflect", "symmetric") and not options:
        return x.moved(lambda array: np.pad(array, pad_width, mode))
    if mode != "constant":
        raise Untracked(f"np.pad with mode {mode!r} has no error rule")
    old, fill = x.interval, interval_of(x.arithmetic, options.get("constant_values", 0))
    value = np.pad(old.value, pad_width, constant_values=fill.value)
    radius = np.pad(old.spread, pad_width, constant_values=fill.spread)
    padded = measure(value, radius, x.arithmetic.largest, old.whole and fill.whole)
    return Tracked.of(x.arithmetic, padded)


@implements(np.put_along_axis)
def _put_along_axis(x: Any, indices: Any, values: Any, axis: int) -> None:
    key: list[Any] = list(np.indices(np.shape(x), sparse=True))
    key[axis] = indices if isinstance(x, Tracked) else plain_index(indices)
    x[tuple(key)] = values


@implements(np.copyto)
def _copyto(target: Any, source: Any, *, where: Any = True) -> None:
    target[...] = np.where(where, source, target)


@implements(np.apply_along_axis)
def _apply_along_axis(function: Function, axis: int, x: Any, *args: Any, **options: Any) -> Any:
    axis %= x.ndim
    rows = np.moveaxis(x, axis, -1)
    results = [function(rows[index], *args, **options) for index in np.ndindex(rows.shape[:-1])]
    stacked = np.stack(results).reshape(rows.shape[:-1] + np.shape(results[0]))
    new_axes = range(x.ndim - 1, stacked.ndim)
    return np.moveaxis(stacked, new_axes, range(axis, axis + len(new_axes)))
