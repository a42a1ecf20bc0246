"""Lays an array out in a buffer, between guard bands. Reproducers carry a copy of this file."""

import math
from typing import Any, NamedTuple

import numpy as np

LAYOUTS = (
    *("contiguous", "transposed", "stepped", "padded", "offset", "reversed", "broadcast"),
    *("channels_last", "chunked"),
)
HUGE = "huge"  # on request: a leading stride that puts the last slice past 2^31 elements
ALIGNMENT = 256  # bytes, as a GPU allocator gives
GUARD = 4096  # elements on each side: a whole tile's overrun lands in them
_PADDED_AXES = 4  # each may double the buffer

# NaNs with payloads of their own, so that a stray read and a missing write can be told apart.
_POISON_BITS = {
    "nan": {1: 0x7F, 2: 0x7FDA, 4: 0x7FDA_DADA, 8: 0x7FFA_DADA_DADA_DADA},
    "unwritten": {1: 0xFF, 2: 0x7FE5, 4: 0x7FE5_A5A5, 8: 0x7FFC_A5A5_A5A5_A5A5},
    "huge": {1: 0x7B, 2: 0x7A00, 4: 0x7A00_0000, 8: 0x4A00_0000_0000_0000},
    "zero": {1: 0, 2: 0, 4: 0, 8: 0},
}


def bits(array: np.ndarray) -> np.ndarray:
    return array.view(f"u{array.itemsize}")


def poison_bits(dtype: np.dtype[Any], poison: str) -> int:
    if dtype.kind in "biu":
        return 0 if poison == "zero" else 1 if dtype.kind == "b" else np.iinfo(dtype).max // 3 * 2
    if dtype.itemsize == 1 and poison in ("nan", "unwritten") and dtype.name.endswith("fnuz"):
        return 0x80  # their only NaN
    return _POISON_BITS[poison][dtype.itemsize]


class Placed(NamedTuple):
    """A view into `buffer`. Strides and offset count elements."""

    buffer: np.ndarray
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    def view(self, buffer: np.ndarray | None = None) -> np.ndarray:
        buffer = self.buffer if buffer is None else buffer
        strides = [stride * buffer.itemsize for stride in self.strides]
        start = self.offset * buffer.itemsize
        return np.ndarray(self.shape, buffer.dtype, buffer.view(np.uint8), start, strides)


def strides_for(array: np.ndarray, layout: str) -> tuple[int, ...]:
    shape = [max(size, 1) for size in array.shape]
    order = list(range(array.ndim))
    if layout == "transposed":
        # Beyond a matrix, swapping the two axes before the last is as common (heads and tokens).
        first = -3 if array.ndim > 2 and sum(shape) % 2 else -2
        order[first:] = [*order[first:][:2][::-1], *order[first:][2:]]
    if layout == "channels_last" and array.ndim > 3:
        order.append(order.pop(1))
    strides, step = [0] * array.ndim, 2 if layout == "stepped" else 1
    constant = constant_axis(array) if layout == "broadcast" else None
    for axis in reversed(order):
        if axis != constant:
            strides[axis] = step
            step *= shape[axis]
        if layout == "chunked" and axis == array.ndim - 1:
            step *= 2 if sum(shape) % 3 else 3  # of a fused gate and up, or of q, k and v
        if layout == "padded" and axis >= array.ndim - _PADDED_AXES:
            # Some pitches keep rows aligned to a vector and some do not.
            row_padding = 8 - step % 8 if sum(shape) % 2 else 3
            step += row_padding if axis == array.ndim - 1 else step // shape[axis]
    if layout == "reversed" and array.ndim:
        strides[-1 if sum(shape) % 3 else 0] *= -1
    return tuple(strides)


def takes_effect(array: np.ndarray, layout: str) -> bool:
    """Whether a kernel could tell it from "contiguous". A transposed vector is a plain one."""
    if layout in ("contiguous", "offset"):
        return array.size > 0
    if layout == HUGE:
        return array.size > 1
    strides = zip(array.shape, strides_for(array, layout), strides_for(array, ""), strict=True)
    return array.size > 0 and any(size > 1 and own != plain for size, own, plain in strides)


def constant_axis(array: np.ndarray) -> int | None:
    for axis, size in enumerate(array.shape):
        if size > 1 and (bits(array) == np.take(bits(array), [0], axis)).all():
            return axis
    return None


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def place(array: np.ndarray, layout: str, poison: str, guard: int = GUARD) -> Placed:
    """A copy of `array` in `layout`. The guard bands and all gaps hold `poison`."""
    strides = strides_for(array, layout)
    reaches = [stride * (size - 1) for stride, size in zip(strides, array.shape, strict=True)]
    span = sum(map(abs, reaches)) + 1 if array.size else 0
    start = guard + (layout == "offset")
    length = start + span + guard
    raw = np.empty(length * array.itemsize + ALIGNMENT, np.uint8)
    aligned = -raw.ctypes.data % ALIGNMENT
    buffer = raw[aligned : aligned + length * array.itemsize].view(array.dtype)
    filler = poison_bits(array.dtype, poison)
    if span > array.size:
        bits(buffer)[:] = filler
    else:
        bits(buffer)[:start] = bits(buffer)[start + span :] = filler
    backwards = sum(reach for reach in reaches if reach < 0) if array.size else 0
    placed = Placed(buffer, array.shape, strides, start - backwards)
    placed.view(bits(buffer))[...] = bits(array)
    return placed
