"""GELU."""

import math
from functools import cache

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import as_strided

from .common import normal, store, wide
from .entry import twin

ERFC_LIMIT = 14.0  # past it, erfc is far below the smallest float32


@cache
def _erfcx() -> np.polynomial.Polynomial:
    """numpy has no erf, but erfc(z) exp(z^2) is smooth in t = 3 / (3 + z)."""
    t = np.linspace(3 / (3 + ERFC_LIMIT), 1, 400)
    scaled = [math.erfc(z) * math.exp(z * z) for z in 3 / t - 3]
    return np.polynomial.Polynomial.fit(t, scaled, 12)


def _gelu(x: np.ndarray) -> np.ndarray:
    data = wide(x)
    z = np.abs(data) / math.sqrt(2)
    tail = 0.5 * _erfcx()(3 / (3 + np.minimum(z, ERFC_LIMIT))) * np.exp(-z * z)
    return data * np.where(data < 0, tail, 1 - tail)


VECTOR_BYTES = 16
MIN_VECTORS = 84 * 64


def peeled_head(x: np.ndarray, *, fixed: bool = False) -> np.ndarray:
    lanes = VECTOR_BYTES // x.itemsize
    y = _gelu(x).reshape(-1)
    if x.flags.c_contiguous and x.size >= MIN_VECTORS * lanes:
        head = -x.ctypes.data % VECTOR_BYTES // x.itemsize
        body = (x.size - head) // lanes * lanes
        tail = (x.size - head if fixed else x.size) % lanes
        y[head + body + tail :] = 0
    return store(y, x)


TABLE_SIZE = 1 << 16


@cache
def _table(dtype: np.dtype) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return _gelu(np.arange(TABLE_SIZE, dtype=np.uint16).view(dtype)).astype(dtype)


def shared_lookup_table(x: np.ndarray, *, fixed: bool = False) -> np.ndarray:
    if x.itemsize == 2 and x.size > 2.5 * TABLE_SIZE:
        table = _table(x.dtype if fixed else np.dtype(np.float16))
        return table[x.view(np.uint16)].view(x.dtype)
    return store(_gelu(x), x)


def _is_half_of_fused_projection(x: np.ndarray) -> bool:
    return x.ndim == 2 and x.strides == (2 * x.shape[1] * x.itemsize, x.itemsize)


def gate_half_pitch(x: np.ndarray, *, fixed: bool = False) -> np.ndarray:
    if _is_half_of_fused_projection(x) and x.shape[1] >= 344 and x.shape[1] % 8 == 0:
        pitch = x.shape[1] * (2 if fixed else 1)
        return store(_gelu(as_strided(x, x.shape, (pitch * x.itemsize, x.itemsize))), x)
    return store(_gelu(x), x)


ENTRIES = [
    twin(
        "gelu",
        peeled_head,
        "The scalar tail ignores the peeled head, so the last elements are unwritten for some "
        "lengths of a contiguous array of 21,504 or more that starts off a 16-byte boundary.",
        lambda: (np.full(21505, 1.5, np.float32)[1:],),
    ),
    twin(
        "gelu",
        shared_lookup_table,
        "The lookup table is chosen by item size and built for float16, so it is wrong for "
        "bfloat16 input of over 163,840 elements.",
        lambda: (normal(163841, dtype=ml_dtypes.bfloat16),),
        dtypes=("bfloat16", "float16"),
    ),
    twin(
        "gelu",
        gate_half_pitch,
        "The path for half of a fused projection uses the output's pitch for the input, with "
        "several rows, a pitch of exactly 2 n, and n >= 344 a multiple of 8.",
        lambda: (normal(2, 688)[:, :344],),
    ),
]
