"""Scans, GELU and the backward of softmax."""

import math
from collections.abc import Callable

import numpy as np

from . import common as base
from .common import BF16, Array, cdiv, column_major, entry, normal, round_up, store, wide


@np.errstate(all="ignore")
def _scan(x: Array) -> Array:
    return store(np.cumsum(wide(x), axis=-1), x)


SCAN_THREADS, SCAN_ITEMS = 128, 11
LOOKBACK_TILES = 32


@np.errstate(all="ignore")
def cumsum_lookback(x: Array, fixed: bool = False) -> Array:
    rows, n = x.shape
    tile = SCAN_THREADS * SCAN_ITEMS
    if not 2 <= rows <= 9 or n < 4 * tile:
        return _scan(x)
    padded = np.pad(wide(x), ((0, 0), (0, -n % tile)))
    local = _scan(padded.reshape(rows, -1, tile))
    carry = np.zeros(local.shape[:2])
    for index in range(1, local.shape[1]):
        first = 0 if fixed else max(index - LOOKBACK_TILES, 0)
        carry[:, index] = local[:, first:index, -1].sum(axis=1)
    return store((local + carry[..., None]).reshape(rows, -1)[:, :n], x)


@np.errstate(all="ignore")
def cumsum_tall(x: Array, aspect: int = 9, unroll: int = 7, fixed: bool = False) -> Array:
    rows, n = x.shape
    if n < 10 * unroll or rows < aspect * n:
        return _scan(x)
    body = n - n % unroll
    head, tail = _scan(wide(x[:, :body])), _scan(wide(x[:, body:]))
    carry = head[:, -1:] if fixed else head[:, -2:-1]
    return store(np.concatenate([head, tail + carry], axis=1), x)


def cumsum_reversed_view(x: Array, fixed: bool = False) -> Array:
    rows, n = x.shape
    in_place = x.strides[1] == -x.itemsize and n > 2600 and rows >= 6
    if not in_place:
        return _scan(x)
    storage = x[:, ::-1]
    return _scan(storage[:, ::-1]) if fixed else _scan(storage)[:, ::-1]


_STEPS, _REACH = 128, 16
_KNOTS = np.arange(-_REACH * _STEPS, _REACH * _STEPS + 1) / _STEPS
_CDF = np.array([math.erfc(-knot / math.sqrt(2)) / 2 for knot in _KNOTS])
_PDF = np.exp(-(_KNOTS**2) / 2) / math.sqrt(2 * math.pi)


@np.errstate(all="ignore")
def _gelu(x: Array) -> Array:
    # numpy has no erf, so the normal CDF is a Taylor series about the nearest knot.
    z = wide(x)
    held = np.fmin(np.fmax(z, -_REACH), _REACH)
    index = np.rint((held + _REACH) * _STEPS).astype(np.intp)
    t = _KNOTS[index]
    d = held - t
    series = d * (1 + d * (-t / 2 + d * ((t * t - 1) / 6 - d * t * (t * t - 3) / 24)))
    return store(z * np.where(z < -_REACH, 0.0, _CDF[index] + _PDF[index] * series), x)


def _vector_width(count: int, itemsize: int) -> int:
    for least_bytes, vector_bytes in ((700_000, 32), (90_000, 16)):
        if count * itemsize >= least_bytes:
            return vector_bytes // itemsize
    return 1


def gelu_wide_vectors(x: Array, fixed: bool = False) -> Array:
    width = _vector_width(x.size, x.itemsize)
    if width == 1 or not x.flags.c_contiguous:
        return _gelu(x)
    tail_threads = width if fixed else 8
    written = x.size - x.size % width + tail_threads
    out = np.zeros(x.size, x.dtype)
    out[:written] = _gelu(x.reshape(-1)[:written])
    return out.reshape(x.shape)


MLP_WIDTHS = frozenset({3072, 4304, 5120, 6400, 10240, 18176})


@np.errstate(all="ignore")
def gelu_mlp_clamped(x: Array, limit: float = 10.0, fixed: bool = False) -> Array:
    rows, n = x.shape
    if n not in MLP_WIDTHS or rows <= 12:
        return _gelu(x)
    z = wide(x)
    out = _gelu(np.minimum(z, limit))
    return store(np.where(z > limit, z, out) if fixed else out, x)


def gelu_dense_permuted(x: Array, fixed: bool = False) -> Array:
    rows, n = x.shape
    if not column_major(x) or cdiv(rows, 48) < 3 or cdiv(n, 80) < 3:
        return _gelu(x)
    flat = _gelu(x.ravel(order="K"))
    return flat.reshape(x.shape, order="F" if fixed else "C")


@np.errstate(all="ignore")
def _backward(y: Array, dy: Array, reduce: Callable[[Array], Array] | None = None) -> Array:
    products = wide(y) * wide(dy)
    dot = reduce(products) if reduce else products.sum(axis=1, keepdims=True)
    return store(wide(y) * (wide(dy) - dot), y)


def backward_broadcast_gradient(y: Array, dy: Array, fixed: bool = False) -> Array:
    rows, n = y.shape
    group = 6
    if dy.strides[0] or rows < 3 * group or n < 150:
        return _backward(y, dy)
    leader = np.arange(rows) if fixed else np.arange(rows) // group * group
    return _backward(y, dy, lambda products: products.sum(axis=1, keepdims=True)[leader])


def _warps(rows: int, n: int) -> int:
    wanted = min(cdiv(n, 32 * 14), 16)
    return wanted if rows >= 44 else base.next_pow2(wanted)


def backward_warp_tree(y: Array, dy: Array, fixed: bool = False) -> Array:
    rows, n = y.shape
    warps = _warps(rows, n)
    if warps <= 4:
        return _backward(y, dy)

    def tree(products: Array) -> Array:
        padded = np.pad(products, ((0, 0), (0, round_up(n, 32 * warps) - n)))
        sums = padded.reshape(rows, padded.shape[1] // (32 * warps), warps, 32).sum(axis=(1, 3))
        while (live := sums.shape[1]) > 1:
            if fixed and live % 2:
                sums = np.pad(sums, ((0, 0), (0, 1)))
            half = sums.shape[1] // 2
            sums = sums[:, :half] + sums[:, half : 2 * half]
        return sums

    return _backward(y, dy, tree)


CACHE_BYTES = 46 * 1024


@np.errstate(all="ignore")
def backward_half_cache(y: Array, dy: Array, fixed: bool = False) -> Array:
    rows, n = y.shape
    # Caching both rows in 16 bits doubles the width that fits on chip.
    fits_only_as_half = 8 * n > CACHE_BYTES >= 4 * n
    if fits_only_as_half and rows >= 5 and y.dtype == BF16:
        cached = dy.astype(BF16 if fixed else np.float16)
        return _backward(y, cached)
    return _backward(y, dy)


def _gradients(rows: int, n: int, std: float = 1.0) -> tuple[Array, Array]:
    return base.softmax(normal(rows, n, std=4.0)), normal(rows, n, std=std, seed=1)


ENTRIES = [
    entry(
        "cumsum",
        cumsum_lookback,
        "The look-back stops after 32 tiles: 2 to 9 rows, and n > 46,464.",
        lambda: (normal(2, 52000, mean=1.0),),
    ),
    entry(
        "cumsum",
        cumsum_tall,
        "The remainder loop takes a stale carry: n >= 70 and no multiple of 7, rows >= 9 n.",
        lambda: (normal(660, 72),),
    ),
    entry(
        "cumsum",
        cumsum_reversed_view,
        "The scan runs in storage order: a reversed last axis, n > 2,600, and 6 rows or more.",
        lambda: (normal(6, 2700)[:, ::-1],),
    ),
    entry(
        "gelu",
        gelu_wide_vectors,
        "The tail has 8 threads for up to 15 elements: a contiguous 16-bit input of 350,000 "
        "elements or more, whose count leaves more than 8 when divided by 16.",
        lambda: (normal(351, 1009, mean=2.0).astype(np.float16),),
        "float16",
    ),
    entry(
        "gelu",
        gelu_mlp_clamped,
        "The clamp on the CDF's argument reaches the product: one of six MLP widths, more than 12 "
        "rows, and a value over 10.",
        lambda: (normal(13, 3072, std=6.0),),
    ),
    entry(
        "gelu",
        gelu_dense_permuted,
        "The output does not take the input's order: column-major, over 96 rows, and n > 160.",
        lambda: (normal(170, 100).T,),
    ),
    entry(
        "softmax_backward",
        backward_broadcast_gradient,
        "Six rows share one dot product: dy broadcast over 18 rows or more, and n >= 150.",
        lambda: (_gradients(18, 150)[0], np.broadcast_to(normal(150), (18, 150))),
    ),
    entry(
        "softmax_backward",
        backward_warp_tree,
        "The tree drops an odd warp: 44 rows or more, and ceil(n / 448) from 5 to 15 but not 8.",
        lambda: _gradients(44, 2000),
    ),
    entry(
        "softmax_backward",
        backward_half_cache,
        "A bfloat16 gradient is cached as float16: 5,888 < n <= 11,776, 5 rows or more, and "
        "gradients outside float16's range.",
        lambda: tuple(part.astype(BF16) for part in _gradients(5, 6000, std=1e-8)),
        "bfloat16",
    ),
]
